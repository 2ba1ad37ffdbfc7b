"""The options that several commands share, in groups."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ..readers.format_options import FormatOptions

Text = str | None
Count = int | None


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"
    RANKING = "ranking"


class EstimatorType(StrEnum):
    BOOSTING = "boosting"
    FOREST = "forest"
    CART = "cart"
    ID3 = "id3"
    C45 = "c4.5"


def option(names: str, metavar: str | None, meaning: str) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=meaning, show_default=False)


def argument(metavar: str, meaning: str) -> Any:
    return typer.Argument(metavar=metavar, help=meaning, show_default=False)


@dataclass(frozen=True)
class ColumnOptions:
    """What the columns of a training file are for."""

    target: Annotated[
        list[str], option("--target -t", "COLUMN", "What to predict. Required, except for LibSVM.")
    ] = field(default_factory=list)
    task: Annotated[Task | None, option("--task", None, "Inferred from the target by default.")] = None
    weight: Annotated[Text, option("--weight", "COLUMN", "Each row's weight.")] = None
    query: Annotated[Text, option("--query", "COLUMN", "Each row's query, for ranking.")] = None
    drop: Annotated[list[str], option("--drop", "COLUMN", "Leave it out. Repeatable.")] = field(
        default_factory=list
    )
    categorical: Annotated[list[str], option("--categorical", "COLUMN", "Read it as categories.")] = field(
        default_factory=list
    )
    numeric: Annotated[list[str], option("--numeric", "COLUMN", "Read it as numbers, even 007.")] = field(
        default_factory=list
    )
    skip_unlabelled: Annotated[bool, option("--skip-unlabelled", None, "Skip rows with no target.")] = False


@dataclass(frozen=True)
class ModelOptions:
    """The model to train. Between the first field and the last are parameters, by their own names."""

    estimator: Annotated[EstimatorType, option("--estimator", None, "Boosting by default.")] = (
        EstimatorType.BOOSTING
    )
    n_estimators: Annotated[Count, option("--n-estimators", "N", "Without it, boosting tunes itself.")] = None
    learning_rate: Annotated[float | None, option("--learning-rate", "RATE", "Multiplies each leaf.")] = None
    max_depth: Annotated[Count, option("--max-depth", "N", "The most splits above a leaf.")] = None
    objective: Annotated[Text, option("--objective", "NAME", "Such as quantile or poisson.")] = None
    eval_metric: Annotated[list[str], option("--eval-metric", "NAME", "Such as auc. Repeatable.")] = field(
        default_factory=list
    )
    early_stopping_rounds: Annotated[
        Count, option("--early-stopping-rounds", "N", "Stop when N rounds bring nothing.")
    ] = None
    random_state: Annotated[Count, option("--random-state", "N", "The seed; 0 by default.")] = None
    settings: Annotated[list[str], option("--set -s", "NAME=VALUE", "Any other parameter.")] = field(
        default_factory=list
    )


@dataclass(frozen=True)
class OutputOptions:
    """Where a result for each row goes, and what goes with it."""

    output: Annotated[Path | None, option("--output -o", "FILE", "CSV, TSV, Parquet, or - to print.")] = None
    keep: Annotated[list[str], option("--keep -k", "COLUMN", "Copy it to the output. Repeatable.")] = field(
        default_factory=list
    )
    keep_all: Annotated[bool, option("--keep-all", None, "Copy every column to the output.")] = False


@dataclass(frozen=True)
class FormatFlags(FormatOptions):
    """``FormatOptions`` as command-line options."""

    delimiter: Annotated[Text, option("--delimiter", "CHARACTER", "Or tab, or whitespace.")] = None
    decimal: Annotated[Text, option("--decimal", ".|,", "The decimal mark, where it is unclear.")] = None
    date_format: Annotated[Text, option("--date-format", "FORMAT", "Such as %d/%m/%Y.")] = None
    encoding: Annotated[str, option("--encoding", "NAME", "Such as cp1252; utf-8 by default.")] = "utf-8"
    header: Annotated[bool | None, option("--header/--no-header", None, "Without, columns are 0, 1...")] = (
        None
    )
    missing: Annotated[list[str], option("--missing", "TEXT", "Means no value, in place of NA.")] = field(
        default_factory=list
    )
    first_index: Annotated[
        Count, typer.Option(min=0, max=1, metavar="0|1", help="LibSVM's index for the model's first column.")
    ] = None


@dataclass(frozen=True)
class RuntimeOptions:
    """How the work is done, which never changes its result."""

    device: Annotated[str, option("--device", "NAME", "auto (the default), cpu, cuda or cuda:N.")] = "auto"
    n_jobs: Annotated[Count, option("--n-jobs", "N", "CPU threads; all cores by default.")] = None
    progress: Annotated[bool | None, option("--progress/--no-progress", None, "Bars, or none.")] = None
    quiet: Annotated[bool, option("--quiet -q", None, "Print only results, warnings and errors.")] = False


@dataclass(frozen=True)
class FitOptions(RuntimeOptions):
    cache_dir: Annotated[
        Path | None, option("--cache-dir", "DIRECTORY", "Keep the table there, not in memory.")
    ] = None
