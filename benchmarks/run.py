"""`make bench`: run every case, or those named, and write benchmarks/results/speed.json and docs/speed.md."""

from __future__ import annotations

import json
import sys
from importlib.metadata import version

from benchmarks.cases import CASES
from benchmarks.checks import CHECKS
from benchmarks.measure import ROOT, hardware
from benchmarks.page import speed_page
from benchmarks.race import race

_PACKAGES = ("pysail", "pyspark", "sedonadb", "duckdb", "geopandas", "apache-sedona")


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in CASES and name not in CHECKS]:
        raise SystemExit(f"There is no case {unknown[0]}. There are: {', '.join([*CASES, *CHECKS])}.")
    file = ROOT / "benchmarks/results/speed.json"
    results = json.loads(file.read_text()) if names and file.exists() else {}
    if results.get("machine") != hardware():  # one page holds one machine's figures
        results = {"machine": hardware(), "races": {}, "checks": {}}
    results["versions"] = {name: version(name) for name in _PACKAGES}
    for name in names or [*CASES, *CHECKS]:
        if name in CASES:
            results["races"][name] = race(CASES[name])
        else:
            results["checks"][name] = CHECKS[name]()
            print(*results["checks"][name], sep="\n", file=sys.stderr)
        file.write_text(json.dumps(results, indent=1))
        (ROOT / "docs/speed.md").write_text(speed_page(results))


if __name__ == "__main__":
    main(sys.argv[1:])
