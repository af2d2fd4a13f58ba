"""The data sets that ship with the package."""

import tomllib
from pathlib import Path

import pandas as pd

DATA_DIRECTORY = Path(__file__).parent / "data"


def catalogue() -> pd.DataFrame:
    """List the bundled data sets, with each one's title, units, source and licence.

    Examples
    --------
    >>> from stickbreak import datasets
    >>> datasets.catalogue().loc["quakes", "title"]
    '1,000 earthquakes near Fiji'
    """
    entries = tomllib.loads((DATA_DIRECTORY / "catalogue.toml").read_text(encoding="utf-8"))
    return pd.DataFrame.from_dict(entries, orient="index").rename_axis("name").sort_index()


def load(name: str) -> pd.DataFrame:
    """Load a bundled data set. Its catalogue entry is in the table's ``attrs``.

    Examples
    --------
    >>> from stickbreak import datasets
    >>> datasets.load("faithful").shape
    (272, 2)
    """
    entries = catalogue()
    if name not in entries.index:
        raise ValueError(f"name: no bundled data set is called {name!r}. Choose from {', '.join(entries.index)}.")
    table = pd.read_csv(DATA_DIRECTORY / f"{name}.csv")
    table.attrs = entries.loc[name].to_dict()
    return table
