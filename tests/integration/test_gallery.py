"""Every lesson runs, with its fits cut short. `make docs` runs them whole."""

import re
import runpy

import pytest
from matplotlib import pyplot, rc_context

from stickbreak import sampling
from stickbreak.posterior import recipes
from support.repository import ROOT

GALLERY = ROOT / "gallery"
LESSONS = sorted(GALLERY.glob("[0-9]*.py"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::stickbreak.diagnostics.ConvergenceWarning")
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs(lesson, monkeypatch, capsys):
    sample = sampling.sample

    def sample_briefly(model, **options):
        return sample(model, **options | {"draws": 50, "tune": 20, "chains": 2, "thin": 1, "extend": False})

    for module in (sampling, recipes):
        monkeypatch.setattr(module, "sample", sample_briefly)
    with rc_context():
        runpy.run_path(str(lesson))
    assert capsys.readouterr().out
    assert pyplot.get_fignums()


def test_the_readme_shows_every_lesson():
    text = (GALLERY / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\]\((\w+\.py)\)", text) == [path.name for path in LESSONS]
    assert re.findall(r'src="([^"]+)"', text) == [
        f"thumbnails/{path.name}" for path in sorted(GALLERY.glob("thumbnails/*"))
    ]
    assert len([*GALLERY.glob("thumbnails/*")]) == len(LESSONS)
