"""The commands. Each imports its work only when it runs, so that the help is quick."""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import __version__
from .options import (
    ColumnOptions,
    FitOptions,
    FormatFlags,
    ModelOptions,
    OutputOptions,
    RuntimeOptions,
    Text,
    argument,
    option,
)
from .startup import freeze_gc_after_imports

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Data = Annotated[Path, argument("DATA", "A CSV, TSV, Parquet, LibSVM or ARFF file, or a Parquet directory.")]
Model = Annotated[Path, argument("MODEL", "A model file.")]


def _command(function: Callable[..., None]) -> None:
    """Declares a command. Typer sees each dataclass among its parameters as an option for each field."""
    groups: dict[str, Any] = {}
    flat = []
    for name, parameter in inspect.signature(function).parameters.items():
        members = [parameter]
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            members = list(inspect.signature(groups[name]).parameters.values())
        for each in members:
            is_plain = each.default is each.empty or isinstance(each.default, str | int)
            flat.append(each.replace(kind=each.KEYWORD_ONLY, default=each.default if is_plain else None))

    def call(**options: Any) -> None:
        for name, group in groups.items():
            values = {field.name: options.pop(field.name) for field in dataclasses.fields(group)}
            options[name] = group(**{key: value for key, value in values.items() if value is not None})
        function(**options)

    call.__annotations__ = {each.name: each.annotation for each in flat}
    vars(call)["__signature__"] = inspect.Signature(flat)
    app.command(function.__name__, help=function.__doc__)(call)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpugbdt {__version__}")
        raise typer.Exit


@app.callback()
def _group(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Gradient-boosted trees for tables in files, on a GPU or the CPU."""


@_command
def train(
    data: Data,
    *,
    output: Annotated[Path, option("--output -o", "MODEL", "The model file to write.")],
    roles: ColumnOptions,
    validation: Annotated[Path | None, option("--validation", "DATA", "Rows to measure it on.")] = None,
    recipe: ModelOptions,
    form: FormatFlags,
    running: FitOptions,
) -> None:
    """Train a model and save it."""
    with freeze_gc_after_imports():
        from .training import FileTrainer
    FileTrainer(data, roles, recipe, form, running).train(validation, output)


@_command
def predict(
    model: Model, data: Data, results: OutputOptions, form: FormatFlags, running: RuntimeOptions
) -> None:
    """Write each row's prediction, and its class probabilities."""
    with freeze_gc_after_imports():
        from . import inference
    inference.predict(inference.BatchPredictor(model, data, results, form, running))


@_command
def cv(
    data: Data,
    *,
    roles: ColumnOptions,
    folds: Annotated[int, typer.Option(min=2, metavar="N", help="The number of folds.")] = 5,
    group: Annotated[Text, option("--group", "COLUMN", "Keep rows that share its value in one fold.")] = None,
    recipe: ModelOptions,
    form: FormatFlags,
    running: FitOptions,
) -> None:
    """Cross-validate, and print the held-out metrics."""
    with freeze_gc_after_imports():
        from .training import FileTrainer
    FileTrainer(data, roles, recipe, form, running).cross_validate(folds, group)


@_command
def explain(
    model: Model,
    data: Annotated[Path | None, argument("DATA", "Rows to explain with SHAP values.")] = None,
    *,
    results: OutputOptions,
    form: FormatFlags,
    running: RuntimeOptions,
) -> None:
    """Rank the columns by importance, and write each row's SHAP values."""
    with freeze_gc_after_imports():
        from . import inference
    inference.explain(inference.BatchPredictor(model, data, results, form, running))


@_command
def info(model: Annotated[Path | None, argument("MODEL", "Describe this model instead.")] = None) -> None:
    """Print versions and devices, and why a GPU is not used."""
    with freeze_gc_after_imports():
        from .info import describe_machine, describe_model
    if model is None:
        describe_machine()
    else:
        describe_model(model)
