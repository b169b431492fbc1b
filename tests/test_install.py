"""EMDI installed as users install it, outside the checkout and with no extras."""

import subprocess
import sys

import pytest

from tests.processes import BIN, clean_environment, run
from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs(source, tmp_path):
    if source == "wheel":
        run(BIN / "uv", "build", "--wheel", "--out-dir", tmp_path, "--python", sys.executable)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"emdi @ git+{ROOT.as_uri()}"
    run(BIN / "uv", "venv", "--python", sys.executable, tmp_path / "env")
    run(BIN / "uv", "pip", "install", "--python", tmp_path / "env", "--constraint", ROOT / "requirements.lock", package)
    output = run(tmp_path / "env/bin/emdi", "demo", cwd=tmp_path, PATH="", JAVA_HOME="")
    assert "synthetic" in output and (tmp_path / "emdi-demo/view/_emdi.json").exists()
    words = [
        tmp_path / "env/bin/emdi",
        "fetch",
        "bologna",
        "--traces",
        "emdi-demo/synthetic_traces.csv",
        "--url",
        "http://127.0.0.1:9",
    ]
    refused = subprocess.run(words, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True)
    assert refused.returncode == 2 and 'pip install ".[fetch]"' in refused.stderr
