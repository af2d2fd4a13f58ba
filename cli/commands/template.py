"""``stickbreak list`` and ``stickbreak template``: list the models, and generate a script from a builder's source."""

import ast
import inspect
import io
import json
import textwrap
import tokenize
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import pandas as pd

from stickbreak import datasets, models
from stickbreak.cli.arguments import parse_builder_options
from stickbreak.cli.candidates import list_option_names
from stickbreak.cli.input_columns import COLUMN_FLAGS
from stickbreak.cli.template_specialization import generate_imports, parse_function, specialize_builder

MAX_LINE_LENGTH = 120
POISSON_EXAMPLE = "school_absence", {"y": ["days_absent"]}


def run(arguments: Namespace) -> bool:
    """Print the model list or the generated script."""
    print(format_model_list() if arguments.command == "list" else generate_template(arguments))
    return True


def format_model_list() -> str:
    """Return one line per model, with the question that it answers."""
    width = max(map(len, [*models.CATALOGUE, *models.FOR_TEACHING]))
    lines = [f"{name:<{width}}  {entry.question}" for name, entry in models.CATALOGUE.items()]
    lines += ["", "`stickbreak template NAME --priors` prints a script to copy and adapt.", "", "From Python only:"]
    return "\n".join([*lines, *(f"{name:<{width}}  {question}" for name, question in models.FOR_TEACHING.items())])


def generate_template(arguments: Namespace) -> str:
    """Return the script's source. The model is built once, so that an invalid option or column raises now."""
    models.check_choice("NAME", name := arguments.name, tuple(models.CATALOGUE))
    entry, builder = models.CATALOGUE[name], getattr(models, name)
    parameters = inspect.signature(builder).parameters
    user_options = parse_builder_options(arguments.extra_arguments, list_option_names(name), name)
    options, (data_source, columns) = (
        {**entry.required, **user_options},
        _resolve_data(arguments, entry, user_options, parameters),
    )
    loading_code, values = _generate_loading_code(data_source, columns), dict[str, Any]()
    exec(
        f"{loading_code}\nvalues.update({_format_data_arguments(columns)})",
        {"datasets": datasets, "pd": pd, "values": values},
    )
    builder(**values, **options)
    source, option_arguments = inspect.getsource(builder), [f"{key}={value!r}" for key, value in options.items()]
    if user_options or arguments.priors:
        defaults = {key: parameter.default for key, parameter in parameters.items() if key not in columns}
        source, option_arguments = _generate_variant_source(builder, defaults | options, columns), []
    lines = [
        f'"""{entry.question}"""',
        "",
        *generate_imports(f"{source}\n{loading_code}"),
        "",
        "",
        source.strip(),
        "",
        "",
        loading_code,
    ]
    lines += [
        f"model = {name}({', '.join([_format_data_arguments(columns), *option_arguments])})",
        "print(sampling.plan(model))",
    ]
    lines += ["idata = sampling.sample(model, random_seed=1)", "print(diagnostics.convergence(idata))"]
    lines += ["print(diagnostics.waic(idata))", f"posterior.{entry.plot}(model, idata).figure.savefig('{name}.png')"]
    return "\n".join(map(_wrap_line, _normalize_quotes("\n".join(lines)).split("\n")))


def _resolve_data(
    arguments: Namespace, entry: models.Entry, options: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter]
) -> tuple[str, dict[str, list[str]]]:
    """Return the data source and the columns of each data argument, from `arguments` or else the example."""
    data_source, columns = POISSON_EXAMPLE if options.get("kernel") == "poisson" else (entry.data, entry.columns)
    flag_values = {key: getattr(arguments, flag[2:]) for key, flag in COLUMN_FLAGS.items()}
    user_columns = {key: [value] if isinstance(value, str) else value for key, value in flag_values.items() if value}
    for key in user_columns.keys() - parameters.keys():
        raise ValueError(f"{COLUMN_FLAGS[key]}: {arguments.name} takes no {key}.")
    for key in columns.keys() - user_columns.keys() if arguments.data else ():
        raise ValueError(
            f"{COLUMN_FLAGS[key]} is missing. With --data, name the column for each argument of {arguments.name}."
        )
    return arguments.data or data_source, {
        key: names for key in parameters if (names := user_columns.get(key, columns.get(key)))
    }


def _generate_loading_code(data_source: str, columns: Mapping[str, list[str]]) -> str:
    column_names = [name for names in columns.values() for name in names]
    if data_source in datasets.catalogue().index:
        available_names = tuple(datasets.load(data_source))
        for name in column_names:
            models.check_choice(f"a column of {data_source}", name, available_names)
        return f"table = datasets.load({data_source!r})"
    labels = [name for key in ("group", "cohort") for name in columns.get(key, ())]
    roles = f"texts={column_names!r}" if "corpus" in columns else f"labels={labels!r}"
    lines = [f"table = datasets.read_table({data_source!r}, {column_names!r}, {roles})"]
    if predictors := columns.get("X"):
        for name, dtype in datasets.read_table(data_source, predictors).dtypes.items():
            column = f"table[{name!r}]"
            if dtype.kind in "mM":
                unit = "days" if dtype.kind == "M" else "hours"
                lines.append(f"{column} = ({column} - {column}.min()) / pd.Timedelta({unit}=1)")
    return "\n".join(lines)


def _format_data_arguments(columns: Mapping[str, list[str]]) -> str:
    return ", ".join(
        f"{key}=table[{names if len(names) > 1 or key == 'X' else names[0]!r}]" for key, names in columns.items()
    )


def _generate_variant_source(builder: Any, options: Mapping[str, Any], columns: Mapping[str, list[str]]) -> str:
    """Return the source of `builder` specialized to `options`, with its model description and references."""
    ndim = int(len(columns.get("y", ())) > 1)
    expression_values: dict[str, int] = {"data.X is None": "X" not in columns, "data.X is not None": "X" in columns}
    expression_values |= {"registered.response.ndim": 1 + ndim, "registered.scale.ndim": ndim, "unit.ndim": ndim}
    docstring = ast.get_docstring(parse_function(builder)) or ""
    docstring = docstring.split("\nParameters\n")[0] + "".join(docstring.partition("\nReferences\n")[1:]).replace(
        "\n----------", ":"
    )
    body = "\n".join(
        ast.unparse(ast.fix_missing_locations(statement))
        for statement in specialize_builder(builder, options, expression_values)
    )
    return f"def {builder.__name__}({', '.join(columns)}):\n" + textwrap.indent(
        f'"""{docstring.strip()}\n"""\n{body}', "    "
    )


def _normalize_quotes(source: str) -> str:
    lines = source.split("\n")
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(source).readline))):
        if token.type == tokenize.STRING and token.string.startswith("'") and token.string.isascii():
            (row, start), line = token.start, lines[token.start[0] - 1]
            text = ast.literal_eval(token.string)
            quoted = json.dumps(text) if text.isascii() else token.string
            lines[row - 1] = line[:start] + quoted + line[token.end[1] :]
    return "\n".join(lines)


def _wrap_line(line: str) -> str:
    """Wrap a call or import longer than `MAX_LINE_LENGTH` after its opening parenthesis and between its items."""
    prefix, _, remainder = line.partition("(")
    if len(line) <= MAX_LINE_LENGTH or '"' in prefix or not line.endswith(")"):
        return line.replace("import (", "import ").removesuffix(")") if line.startswith("from ") else line
    try:
        call = ast.parse(call_source := f"f({remainder}", mode="eval").body
    except SyntaxError:
        return line
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        return line
    indent, wrapped_lines = " " * (len(line) - len(line.lstrip())), [""]
    for item in (f" {ast.get_source_segment(call_source, argument)}," for argument in (*call.args, *call.keywords)):
        wrapped_lines[-1:] = (
            [wrapped_lines[-1] + item]
            if len(indent + wrapped_lines[-1] + item) + 3 <= MAX_LINE_LENGTH
            else [wrapped_lines[-1], item]
        )
    return "\n".join(
        [f"{prefix}(", *(f"{indent}   {wrapped_line}" for wrapped_line in wrapped_lines if wrapped_line), f"{indent})"]
    )
