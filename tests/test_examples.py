"""Every example in the README and the docs runs, and so does every notebook."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

pytestmark = pytest.mark.slow


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(program, folder):
    (script := folder / "example.py").write_text(
        f"import matplotlib\nmatplotlib.use('Agg')\n{program}"
    )
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_page_runs(page, tmp_path):
    run("\n".join(blocks(page, "python")), tmp_path)


def test_the_readme_shows_real_output(tmp_path):
    output = run((ROOT / "examples" / "beat_the_blues.py").read_text(), tmp_path)
    assert output.split() == blocks(PAGES[0], "text")[0].split()


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_runs(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
