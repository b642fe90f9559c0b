"""Every example in the README and the docs runs and prints what it shows. Every notebook runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# A block of Python, and the output that is shown straight after it, if any is.
EXAMPLE = re.compile(r"^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
END_OF_BLOCK = "<end of block>"

pytestmark = pytest.mark.slow


def examples(page):
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


def run(program, folder):
    (script := folder / "example.py").write_text(
        f"import matplotlib\nmatplotlib.use('Agg')\n{program}", encoding="utf-8"
    )
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda p: p.name)
def test_a_page_prints_what_it_shows(page, tmp_path):
    blocks, shown = zip(*examples(page), strict=True)
    output = run(f"print({END_OF_BLOCK!r})\n".join(blocks), tmp_path)
    for expected, printed in zip(shown, output.split(END_OF_BLOCK), strict=True):
        if expected:
            assert printed.split() == expected.split()


def test_the_script_is_the_readmes_example():
    [(code, _)] = examples(PAGES[0])
    script = (ROOT / "examples" / "beat_the_blues.py").read_text()
    assert script.split('"""')[-1].split() == code.split()


def test_the_trial_is_set_up_in_one_way():
    text = "".join(code for page in PAGES for code, _ in examples(page))
    for name in ("trial", "wide", "visits"):
        assert len(set(re.findall(rf"^{name} = .*", text, re.MULTILINE))) == 1


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_runs(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
