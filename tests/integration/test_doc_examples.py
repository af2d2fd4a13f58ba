"""The examples in docstrings, the manual and the README run."""

import doctest
import importlib
import re

import pytest

from stickbreak import datasets
from stickbreak.cli.main import main
from support.repository import ROOT, SOURCE_FILES


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", [file for file in SOURCE_FILES if ">>>" in file.read_text()], ids=lambda file: file.stem
)
def test_docstring_examples(file):
    module = importlib.import_module(".".join(["stickbreak", *file.relative_to(ROOT).with_suffix("").parts]))
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if "```python" in page.read_text()
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_in_the_documents(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), flags=re.DOTALL)), namespace)
    assert "idata" in namespace


COMMANDS = re.findall(r"^stickbreak ([^#>\n]+)", (ROOT / "README.md").read_text(), flags=re.MULTILINE)


@pytest.mark.slow
def test_the_commands_in_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in (("my_table.csv", 100), ("new_rows.csv", 3)):
        datasets.load("wages").head(rows).to_csv(name, index=False)
    assert len(COMMANDS) >= 4
    for arguments in map(str.split, COMMANDS):
        assert main(arguments + ["--draws", "20"] * (arguments[0] == "compare")) in (0, 3)


@pytest.mark.parametrize("name", ["architecture", "algorithms", "development"])
def test_paths_and_functions_in_the_developer_pages_exist(name):
    text = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
    paths = re.findall(r"`(\w+/[\w/.]*)`", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
    for definition, path in re.findall(r"`(\w+)` \(`([\w/]+\.py)`\)", text):
        assert re.search(rf"^(def|class) {definition}\b", (ROOT / path).read_text(), re.MULTILINE), definition
