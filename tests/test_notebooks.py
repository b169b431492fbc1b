import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, SHARED

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def test_notebooks_are_committed_without_output():
    assert len(NOTEBOOKS) == 3
    assert not [path for path in NOTEBOOKS for cell in nbformat.read(path, 4).cells if cell.get("outputs")]


@pytest.mark.slow
@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, real, tmp_path, request):
    notebook = nbformat.read(path, 4)
    if real:
        request.getfixturevalue("data")
        (cell,) = (cell for cell in notebook.cells if "DATA = None" in cell.source)
        cell.source = cell.source.replace("DATA = None", f"DATA = {str(SHARED / 'data')!r}")
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("text/html" in data for data in shown) >= 2
