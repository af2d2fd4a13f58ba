"""The report of each family on bundled data, and a report with special characters in a real browser."""

import json
import re
import shutil

import pandas as pd
import pytest

from stickbreak import datasets, models, posterior
from stickbreak.cli.input_columns import COLUMN_FLAGS
from stickbreak.cli.main import main
from stickbreak.cli.report import write_report
from support.fitting import sample_short_chains

CLUSTER_FILES = ["co_clustering.pdf", "cluster_count.pdf", "clusters.csv", "ball.csv", "partition.csv"]
# The files specific to each model. One dictionary per family.
FAMILIES = [
    {
        "dp_regression": ["effects.csv", *CLUSTER_FILES],
        "linear_regression": ["effects.csv"],
        "dp_mixture": CLUSTER_FILES,
        "finite_mixture": CLUSTER_FILES,
    },
    {
        "hdp_fda": ["classes.pdf", "atoms.pdf", *CLUSTER_FILES],
        "dp_fda": ["classes.pdf"],
        "gp_fda": [],
        "dp_anova": ["classes.pdf"],
        "hierarchical_anova": [],
    },
    {
        "ar_mixture": ["share.pdf", "atoms.pdf", *CLUSTER_FILES],
        "convex_mixture": ["share.pdf"],
        "hdp_mixture": ["atoms.pdf"],
        "nested_dp": ["classes.pdf"],
        "independent_dps": CLUSTER_FILES,
    },
    {
        "kernel_sbp": ["experts.pdf", *CLUSTER_FILES],
        "probit_sbp": CLUSTER_FILES,
        "ddp": CLUSTER_FILES,
        "mixture_of_experts": ["experts.pdf"],
        "gp_regression": [],
        "logistic_gp_density": [],
    },
    {"hdp_lda": ["topics.pdf", "shares.csv", "topic_count.pdf"], "lda": ["topics.csv"]},
]
CASES = [
    pytest.param(*case, marks=[pytest.mark.slow] * (case[0] not in ("dp_regression", "ar_mixture")), id=case[0])
    for family in FAMILIES
    for case in family.items()
]


def test_the_cases_cover_the_catalogue():
    assert {name for family in FAMILIES for name in family} == set(models.CATALOGUE)


@pytest.mark.parametrize(("name", "expected_files"), CASES)
def test_a_family_is_reported_saved_and_predicted_from(name, expected_files, tmp_path, capsys):
    entry = models.CATALOGUE[name]
    arguments = [
        word for key, names in entry.columns.items() for column in names for word in (COLUMN_FLAGS[key], column)
    ]
    arguments += [f"--{key}={value}" for key, value in entry.required.items()]
    assert main(["fit", name, entry.data, *arguments, "--draws=8", "--max-sweeps=40", "--out", str(tmp_path)]) == 3
    page, files = (tmp_path / "report.html").read_text(encoding="utf-8"), {path.name for path in tmp_path.iterdir()}
    assert "Not available" not in page
    assert {
        f"{name}.{suffix}"
        for suffix in ("nc", "priors.csv", "verdict.csv", "traces.pdf", "fit.pdf", "check.pdf", *expected_files)
    } <= files
    assert set(re.findall(r'href="([^"]+)"', page)) | {"report.html", "result.json"} == files
    assert all(path.read_bytes().startswith(b"%PDF") for path in tmp_path.glob("*.pdf"))
    assert "~" in page.partition("<pre>")[2].partition("</pre>")[0]

    datasets.load(entry.data).head(3).to_csv(tmp_path / "new.csv", index=False)
    capsys.readouterr()
    text = ["--text", "text"] * ("corpus" in entry.columns)
    assert main(["predict", str(tmp_path / f"{name}.nc"), str(tmp_path / "new.csv"), "--json", *text]) == 3
    table = pd.DataFrame(json.loads(capsys.readouterr().out)["predictions"])
    assert len(table.dropna()) == 3
    assert (
        table.iloc[:, 1:].sum(axis=1).to_numpy() == pytest.approx(1)
        if text
        else (table["lower"] < table["upper"]).all()
    )


SPECIAL_LABELS = ["</td><script>document.title='run'</script>", "=HYPERLINK(1)", "東京 $x^$\x1b[0m", "{{ 7*7 }}&amp;"]


@pytest.fixture(scope="module")
def special_report(tmp_path_factory):
    directory, liver = tmp_path_factory.mktemp("odd"), datasets.load("liver_dose")[::4]
    table = pd.DataFrame(
        {"<i>$y_$": liver["alt"], "@dose": liver["dose_level"].map(dict(enumerate(SPECIAL_LABELS, 1)))}
    )
    table.to_csv(directory / "<b>.csv", index=False)
    arguments = [
        "--y",
        "<i>$y_$",
        "--x",
        "@dose",
        "--models",
        "normal",
        "--draws",
        "100",
        "--out",
        str(directory / "out"),
    ]
    assert main(["compare", str(directory / "<b>.csv"), *arguments]) in (0, 3)
    return directory / "out"


def test_a_spreadsheet_gets_users_text_as_text(special_report):
    cells = pd.concat(
        pd.read_csv(path, dtype=str, header=None).stack() for path in special_report.glob("*.csv")
    ).dropna()
    words = cells[pd.to_numeric(cells, errors="coerce").isna()]
    assert words.str.startswith("'@dose").any()
    assert not words.str.match(r"[=+@-]").any()


def test_the_page_in_a_browser(special_report, tmp_path):
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if executable is None:
        pytest.skip("Chromium is not on the PATH.")
    copied_page, requests, errors = shutil.copy(special_report / "report.html", tmp_path), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable).new_page(viewport={"width": 400, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(f"file://{copied_page}")
        assert page.title().startswith("<b>.csv: 152 rows of <i>$y_$")
        assert page.locator("h2").first.inner_text() == "The answer"
        assert "normal (log) clearly predicts best" in page.locator("#answer").inner_text()
        assert all(
            label in page.locator("#overview").inner_text()
            for label in (SPECIAL_LABELS[0], SPECIAL_LABELS[1], SPECIAL_LABELS[3], "東京 $x^$")
        )
        assert page.locator("script, i, b").count() == 0
        assert not (last := page.locator("details").last.locator("img").first).is_visible()
        page.locator("summary").last.click()
        assert last.is_visible()
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert len(widths) >= 8
    assert min(widths) > 300
    assert ([url for url in requests if not url.startswith("data:")], errors) == ([f"file://{copied_page}"], [])


def test_an_earlier_result_is_replaced_only_with_overwrite_and_by_a_complete_one(
    special_report, tmp_path, velocity, capsys
):
    directory = shutil.copytree(special_report, tmp_path / "out")
    (directory / "mine.txt").write_text("keep")
    before = {path.name: path.read_bytes() for path in directory.iterdir()}
    assert main(["compare", "galaxies", "--y", "velocity", "--out", str(directory)]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main(["compare", "galaxies", "--y", "speed", "--out", str(tmp_path / "new")]) == 2
    assert not (tmp_path / "new").exists()
    fit = (model := models.finite_mixture(velocity, components=1), sample_short_chains(model))

    def iterate_then_interrupt():
        yield "../edited", fit
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_report(directory, iterate_then_interrupt(), overwrite=True)
    assert {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()} == before
    assert posterior.load(next(directory.glob(".partial-*/edited.nc"))).idata["posterior"].sizes["draw"] == 50
    page = write_report(directory, {"../edited": fit, "lost": ValueError("no data")}, overwrite=True).read_text(
        encoding="utf-8"
    )
    assert "lost could not be fitted" in page
    assert "Not available" not in page
    assert {path.name for path in directory.glob("*.nc")} == {"edited.nc"}
    assert (directory / "mine.txt").read_text() == "keep"


def test_files_of_the_user_or_of_another_run_are_never_replaced(tmp_path, velocity, capsys):
    fit = (model := models.finite_mixture(velocity, components=1), sample_short_chains(model))
    (tmp_path / "waic.csv").write_text("mine")
    page = write_report(tmp_path, {"one": fit}, overwrite=True)
    assert (tmp_path / "waic.csv").read_text() == "mine"
    assert (page.parent.parent, (page.parent / "one.nc").exists()) == (tmp_path, True)
    assert str(page.parent) in capsys.readouterr().err

    def iterate_after_concurrent_write():
        write_report(tmp_path / "out", {"first": fit})
        yield "second", fit

    page = write_report(tmp_path / "out", iterate_after_concurrent_write())
    assert [(page.parent / "second.nc").exists(), (tmp_path / "out" / "first.nc").exists()] == [True, True]
