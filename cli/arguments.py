"""Argument parsing for the ``stickbreak`` command."""

import argparse
import ast
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

COMMANDS_WITH_BUILDER_OPTIONS = "fit", "compare", "template"
"""The subcommands that forward unrecognized options to a model builder."""
EPILOG = (
    "Any option of a builder may follow, as in `--transform log` or `--truncation 60`. "
    "Exit codes: 0 on success, 2 on invalid input, 3 if any fit failed or did not converge."
)


class CommandParser(argparse.ArgumentParser):
    """A parser that raises one-line errors.

    Abbreviations are disabled, so that a builder option is never parsed as a prefix of a command option.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, suggest_on_error=True, **options)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def create_parser() -> CommandParser:
    """Return the parser of the command and its subcommands."""
    parser = CommandParser(prog="stickbreak", description="Bayesian nonparametric models, compared by WAIC.")
    parser.add_argument("--version", action="version", version=f"stickbreak {version('stickbreak')}")
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, help_text: str, **parser_options: Any) -> Any:
        return subparsers.add_parser(
            name, help=help_text, description=f"{help_text[0].upper()}{help_text[1:]}.", **parser_options
        )

    fit = add_command("fit", "fit one model to the given columns", epilog=EPILOG)
    fit.add_argument("model", metavar="MODEL", help="a model from `stickbreak list`")
    compare = add_command("compare", "fit and rank the models that apply to the given columns", epilog=EPILOG)
    compare.add_argument("--models", metavar="A,B", help="fit just these candidates, or models from `stickbreak list`")
    for subparser in (fit, compare):
        _add_analysis_arguments(subparser)
    predict = add_command("predict", "predict at new rows, from a saved fit")
    predict.add_argument("fit", metavar="FIT", help="a .nc file from --out")
    predict.add_argument(
        "data", metavar="NEWDATA", help="a table with the fit's columns, or the name of a bundled data set"
    )
    predict.add_argument("--prob", type=float, default=0.9, help="the probability of the intervals (default: 0.9)")
    predict.add_argument("--text", metavar="COLUMN", help="the documents, for a topic model")
    _add_output_arguments(predict, "FILE", "write the table to a CSV file")
    _add_reader_arguments(predict)
    add_command("list", "show each model with the question that it answers")
    _add_template_arguments(add_command("template", "print a script that builds, fits, checks and plots one model"))
    warmup = add_command("warmup", "compile the samplers now, so that later fits use the cache")
    warmup.add_argument("models", metavar="MODEL", nargs="*", help="just these models")
    return parser


def parse_builder_options(tokens: Sequence[str], valid_names: Sequence[str], owner_name: str) -> dict[str, Any]:
    """Parse ``--option value`` and ``--option=value`` in `tokens`. Each value is a Python literal or else a string.

    Raise `ValueError`, naming `owner_name`, for an option that is not in `valid_names`.
    """
    parts, options = (
        [part for token in tokens for part in (token.split("=", 1) if token.startswith("--") else [token])],
        {},
    )
    for flag, text in zip(parts[::2], [*parts[1::2], None], strict=False):
        key = flag.removeprefix("--").replace("-", "_")
        if not flag.startswith("--") or key not in valid_names:
            valid_flags = ", ".join(f"--{name.replace('_', '-')}" for name in valid_names)
            raise ValueError(f"{owner_name} has no option {flag!r}. Its options are {valid_flags}.")
        if text is None:
            raise ValueError(f"{flag} needs a value.")
        try:
            options[key] = ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
        except ValueError, SyntaxError:
            options[key] = text
    return options


def _add_column_arguments(parser: Any) -> None:
    parser.add_argument("--y", action="append", default=[], metavar="COLUMN", help="the response; repeat for several")
    parser.add_argument("--x", action="append", default=[], metavar="COLUMN", help="a predictor; repeat for several")
    parser.add_argument("--group", metavar="COLUMN", help="each row's group or subject")
    parser.add_argument("--time", metavar="COLUMN", help="each row's period or dose; with --group, its time on a curve")
    parser.add_argument("--cohort", metavar="COLUMN", help="the cohort of each curve's subject")
    parser.add_argument("--text", metavar="COLUMN", help="documents, for topic models")


def _add_analysis_arguments(parser: Any) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a CSV, TSV, Excel, Parquet or LDA-C file, or the name of a bundled data set"
    )
    _add_column_arguments(column_group := parser.add_argument_group("columns"))
    column_group.add_argument(
        "--formula", help="in place of --x, and of --y too: 'y ~ age + age**2 + arm * dose + C(year)'"
    )
    column_group.add_argument(
        "--factor", action="append", default=[], metavar="COLUMN", help="treat this predictor as categorical"
    )
    fit_group = parser.add_argument_group("fitting")
    fit_group.add_argument(
        "--unit", choices=("row", "group"), help="predict a new row, or a whole new group (default: group for subjects)"
    )
    fit_group.add_argument("--kfold", type=int, metavar="K", help="also cross-validate, by refitting K times")
    fit_group.add_argument("--seed", type=int, default=1, help="the random seed (default: 1)")
    fit_group.add_argument("--draws", type=int, help="the number of draws per chain")
    fit_group.add_argument("--max-sweeps", type=int, metavar="N", help="the maximum number of sweeps per chain")
    fit_group.add_argument("--scheduler", metavar="ADDRESS", help="fit candidates and folds on this Dask cluster")
    _add_output_arguments(parser, "DIR", "write report.html, the fits, tables and figures to DIR")
    _add_reader_arguments(parser).add_argument(
        "--vocabulary", metavar="FILE", help="the words of an LDA-C file, one on each line"
    )


def _add_output_arguments(parser: Any, metavar: str, help_text: str) -> None:
    output_group = parser.add_argument_group("output")
    output_group.add_argument("--out", metavar=metavar, help=help_text)
    output_group.add_argument("--overwrite", action="store_true", help="replace existing results at --out")
    output_group.add_argument("--json", action="store_true", help="print JSON only")


def _add_reader_arguments(parser: Any) -> Any:
    reader_group = parser.add_argument_group("file parsing")
    reader_group.add_argument("--encoding", help="such as cp1252, cp949 or cp932")
    reader_group.add_argument("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    reader_group.add_argument(
        "--missing", action="append", default=[], metavar="WORD", help="an additional missing-value marker"
    )
    reader_group.add_argument(
        "--not-missing", action="append", default=[], metavar="WORD", help="a marker such as NA to read as a label"
    )
    reader_group.add_argument("--date-order", metavar="ORDER", help="of dates such as 01/02/03: dmy, mdy or ymd")
    reader_group.add_argument("--sheet", help="the sheet of a workbook")
    reader_group.add_argument("--footer", type=int, metavar="N", help="the number of rows at the end that are not data")
    return reader_group


def _add_template_arguments(parser: Any) -> None:
    parser.epilog = "Any option of the builder, as in `--residuals location`, gives just that variant with its priors."
    parser.add_argument("name", metavar="NAME", help="a model from `stickbreak list`")
    parser.add_argument("--priors", action="store_true", help="inline every prior, with the default options")
    parser.add_argument("--data", help="a bundled data set or a file, in place of the example's")
    _add_column_arguments(parser)
