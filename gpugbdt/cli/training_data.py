"""A training file as features, targets, weights and queries, with the task that they imply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import CATEGORY, NUMBER
from ..data.dataset import CLASSIFICATION, RANKING, REGRESSION
from ..data.input_adapter import InputAdapter
from ..data.temporal import DATE, DURATION, TIME
from ..readers.base import TableFile
from ..readers.category_parser import convert_to_value_type
from ..readers.detection import add_error_location, as_text, convert_column, open_table
from ..readers.libsvm_file import LibsvmFile
from ..readers.messages import format_count, format_list, quote_value
from ..readers.number_parser import CellError, raise_on_invalid, raise_on_nulls
from ..readers.prefetch import open_thread_pool
from ..readers.type_inference import (
    find_case_variants,
    get_type_kind,
    get_type_warning,
    get_value_type,
    infer_column,
    is_text,
    make_reader,
)
from .console import Console
from .declared_categories import convert_declared_categories
from .options import ColumnOptions, FormatFlags
from .out_of_core import LargeSource, MemoryPolicy, read_columns
from .task_inference import differing_in_case, ends_in_total, infer_task, read_labels

KIND_NAMES = {
    NUMBER: "Numbers",
    CATEGORY: "Categories",
    DATE: "Dates",
    TIME: "Times of day",
    DURATION: "Durations",
}


@dataclass(frozen=True)
class LoadOptions:
    """How a command reads each of its files."""

    form: FormatFlags
    roles: ColumnOptions
    console: Console
    n_jobs: int | None
    holding: MemoryPolicy


@dataclass
class TrainingData:
    task: str
    kinds: dict[str, str]  # of each feature
    X: pa.Table | InputAdapter  # a Source is sparse, or the batches of a large file
    y: np.ndarray
    weights: np.ndarray | None
    queries: np.ndarray | None
    groups: np.ndarray | None
    value_kinds: dict[str, str] = field(default_factory=dict)  # for a category of dates, DATE, and so on


@dataclass
class _Feature:
    kind: str
    is_empty: bool
    doubt: str | None  # of its kind
    case_variants: list[str]
    value_kind: str
    type: pa.DataType
    values: Any  # None if the file is large


def _check_no_overlap(file: TableFile, names: dict[str, Sequence[str | None]]) -> None:
    """No column may be given to two of these options."""
    options: dict[int, str] = {}
    for option, given in names.items():
        for place in file.find(list(filter(None, given))):
            if (other := options.setdefault(place, option)) != option:
                raise ValueError(f"{quote_value(file.names[place])} is given to both {other} and {option}.")


class _TrainingDataLoader:
    """One file. Each column's text is let go once it has been converted."""

    def __init__(self, path: Path, manner: LoadOptions, like: TrainingData | None, group: str | None) -> None:
        roles, console, holding = manner.roles, manner.console, manner.holding
        self.roles, self.console, self.like = roles, console, like
        named = [*roles.target, *filter(None, (roles.weight, roles.query, group))]
        self.file = file = open_table(
            path, manner.form, named + list(like.kinds if like else ()), manner.n_jobs
        )
        self.targets = file.find(roles.target)
        reserved = set(file.find(named))
        _check_no_overlap(
            file, {"--target": roles.target, "--weight": [roles.weight], "--query": [roles.query]}
        )
        self.features: dict[str, int] = {}
        self.forced: dict[int, str] = {}
        if isinstance(file, LibsvmFile):
            self._check_sparse_roles()
        elif like:
            self.features = dict(zip(like.kinds, file.find(list(like.kinds)), strict=True))
            self.forced = {place: like.kinds[name] for name, place in self.features.items()}
        else:
            self._select_features(reserved)
        features = set(self.features.values())
        pointed = set(filter(file.parse_options.has_point, features - reserved))
        numeric = {place for place in pointed if self.forced.get(place, NUMBER) == NUMBER}
        try:
            read = read_columns(file, reserved, features, numeric, holding, console)
        except CellError:  # only the whole of that column's text can tell what it is
            read = None
        self.columns, self.large = read or read_columns(file, reserved, features, set(), holding, console)
        self.n_rows = len(self.columns[self.targets[0]])
        self.rows = np.arange(self.n_rows)  # in the file

    def _select_features(self, reserved: set[int]) -> None:
        file, roles = self.file, self.roles
        _check_no_overlap(file, {"--numeric": roles.numeric, "--categorical": roles.categorical})
        self.forced = dict.fromkeys(file.find(roles.numeric), NUMBER)
        self.forced |= dict.fromkeys(file.find(roles.categorical), CATEGORY)
        excluded = reserved | {index for name in roles.drop for index in self._all_named(name)}
        names = [name for index, name in enumerate(file.names) if name and index not in excluded]
        self.features = dict(zip(names, file.find(names), strict=True))

    def _check_sparse_roles(self) -> None:
        if set(self.roles.categorical) - set(self.roles.target):
            raise ValueError(f"{self.file.path} is LibSVM, whose features cannot be --categorical.")

    def _all_named(self, name: str) -> list[int]:
        """Dropping a name that a header repeats drops every such column."""
        return [i for i, each in enumerate(self.file.names) if each == name] or self.file.find([name])

    def _located(self, place: int) -> Any:
        return add_error_location(self.file, place, lambda row: int(self.rows[row]))

    def _absent(self, column: Any, clean: Callable[[Any], Any]) -> np.ndarray:
        if is_text(column):
            column = as_text(column) if self.file.typed else clean(column)
        return pc.is_null(column, nan_is_null=True).to_numpy()

    def drop_unlabelled(self, clean: Callable[[Any], Any]) -> None:
        for place in self.targets:
            absent = self._absent(self.columns[place], clean)
            if not absent.any():
                continue
            if absent.all():
                raise ValueError(
                    f"{self.file.path}: the target {quote_value(self.file.names[place])} is empty."
                )
            if not self.roles.skip_unlabelled:
                row = int(absent.argmax())
                word = self.columns[place][row].as_py()
                is_word = isinstance(word, str) and bool(word.strip())
                advice = f" If {quote_value(word)} is a label, give --missing ''." * is_word
                with self._located(place):
                    raise CellError(
                        row,
                        f"the target is missing, in {format_count(absent.sum(), 'row')} in all. Give"
                        f" --skip-unlabelled to leave such rows out.{advice}",
                    )
            self.console.say(f"Left out {format_count(absent.sum(), 'row')} with no target")
            self.columns = {each: column.filter(~absent) for each, column in self.columns.items()}
            self.rows = self.rows[~absent]
            if self.large:
                self.large.kept = np.isin(np.arange(self.n_rows), self.rows, kind="table")

    def numbers(self, place: int) -> np.ndarray:
        column = self.columns[place]
        with self._located(place):
            values = convert_column(make_reader(NUMBER, self.file.parse_options, place), column)
            if get_type_kind(values.type) != NUMBER:
                raise CellError(0, f"it should hold numbers, but its type is {values.type}.")
            values = values.cast(pa.float64(), safe=False)
            raise_on_nulls(values, "the number is missing.")
            raise_on_invalid(column, pc.invert(pc.is_finite(values)), "is not a finite number.")
        return values.to_numpy()

    def weights(self) -> np.ndarray | None:
        if self.roles.weight is None:
            return None
        (place,) = self.file.find([self.roles.weight])
        weights = self.numbers(place)
        with self._located(place):
            raise_on_invalid(
                self.columns[place], pa.array(weights < 0), "is negative, which no weight may be."
            )
        return weights

    def keys(self, name: str | None) -> np.ndarray | None:
        """A number for each row's query or group, in the order of their text."""
        if name is None:
            return None
        (place,) = self.file.find([name])
        text = pc.utf8_trim_whitespace(as_text(self.columns[place]))
        with self._located(place):
            raise_on_nulls(text, "every row needs a value here.")
        values = text.unique()
        whole = pc.all(pc.ascii_is_decimal(values)).as_py()
        order = sorted(values.to_pylist(), key=lambda value: (len(value) * whole, value))
        return pc.index_in(text, pa.array(order)).to_numpy()

    def read_target(self) -> tuple[str, np.ndarray]:
        task, place = self.like.task if self.like else self.roles.task, self.targets[0]
        reason = ""
        if task in (None, CLASSIFICATION):
            as_words = self.like is not None and self.like.y.dtype.kind == "O"
            with self._located(place):
                labels = read_labels(self.columns[place], self.file, task, as_words)
            if task is None:
                task, reason = infer_task(labels, self.file.names[place])
            if task == CLASSIFICATION:
                if not self.like:
                    classes = sorted(pc.unique(pa.array(labels)).to_pylist())
                    self.console.say(f"Task: classification into {format_list(classes)}{reason}")
                    if alike := differing_in_case(classes):
                        self.console.warn(
                            f"{format_list(alike)} differ only in case, but are separate classes."
                        )
                return task, labels
        y = np.column_stack([self.numbers(each) for each in self.targets])
        if not self.like:
            self.console.say(f"Task: {task}{reason}")
        last_row = [column[-1].as_py() for column in self.columns.values()] if not self.file.typed else []
        last_row += self.large.text_at(int(self.rows[-1])) if self.large else []
        if ends_in_total(y[:, 0], last_row):
            with self._located(place):
                raise CellError(len(y) - 1, "this is the sum of the rows above. Delete the row of totals.")
        assert task is not None
        return task, y[:, 0] if len(self.targets) == 1 else y

    def read_feature(self, place: int) -> _Feature:
        column = (
            self.large.column(place) if self.large and place not in self.columns else self.columns.pop(place)
        )
        kind, values = self._converted(place, column)
        # An empty column has no kind, and the wrong one would stop a later prediction.
        is_empty = values.null_count == len(values) and place not in self.forced
        guessed_text = place not in self.forced and is_text(values)
        doubt = get_type_warning(as_text(values), not self.file.typed) if guessed_text else None
        case_variants = find_case_variants(as_text(values)) if is_text(values) and not self.like else []
        if self.large:
            self.large.keep(place, column, values)
        value_kind = get_type_kind(get_value_type(values))
        return _Feature(
            kind, is_empty, doubt, case_variants, value_kind, values.type, None if self.large else values
        )

    def read_features(self) -> list[_Feature]:
        places = self.features.values()
        if not self.large:
            with open_thread_pool(self.file.n_threads) as pool:
                return list(pool.map(self.read_feature, places))
        found = []
        with self.console.bar("Checking columns", len(self.rows)) as bar:
            for place in places:
                found.append(self.read_feature(place))
                bar.update(len(self.rows) // len(places))
        self.large.drop_text()
        return found

    def _read_categories(self, index: int, column: Any) -> Any:
        """Values other than text get a dictionary type, which is how Arrow declares them categories."""
        if not self.file.typed:
            if not self.like:
                column = convert_declared_categories(column, self.file.parse_options)
            else:
                name = next(name for name, each in self.features.items() if each == index)
                column = convert_to_value_type(column, self.file.parse_options, self.like.value_kinds[name])
            if is_text(column):
                return column
        return column.dictionary_encode()

    def _converted(self, place: int, column: Any) -> tuple[str, Any]:
        kind, parse_options = self.forced.get(place), self.file.parse_options
        with self._located(place):
            if kind == CATEGORY:
                return kind, self._read_categories(place, column)
            if kind:
                return kind, convert_column(make_reader(kind, parse_options, place), column)
            is_typed = self.file.typed or not is_text(column)
            return (get_type_kind(column.type), column) if is_typed else infer_column(column, parse_options)


def _report_columns(kinds: dict[str, str], empty: list[str], file: TableFile, console: Console) -> None:
    for kind, title in KIND_NAMES.items():
        if names := [name for name in kinds if kinds[name] == kind]:
            console.say(f"{title}: {format_list(names)}")
    if empty:
        console.say(f"Left out, for having no values: {format_list(empty)}")
    if n_unnamed := file.names.count(""):
        console.say(f"Left out {format_count(n_unnamed, 'column')} with no name")


def read_training_data(
    path: Path, manner: LoadOptions, like: TrainingData | None = None, group: str | None = None
) -> TrainingData:
    """With ``like``, the columns are read as the kinds that they have there."""
    reading, roles, console = _TrainingDataLoader(path, manner, like, group), manner.roles, manner.console
    file, n_rows = reading.file, reading.n_rows
    numeric = (like.task if like else roles.task) in (REGRESSION, RANKING)
    reading.drop_unlabelled(file.parse_options.quantities if numeric else file.parse_options.levels)
    task, y = reading.read_target()
    weights = reading.weights()
    queries, groups = reading.keys(roles.query), reading.keys(group)
    if isinstance(file, LibsvmFile):
        console.report_reading(file.path, n_rows, file.remarks())
        names = list(like.kinds) if like else file.list_feature_names(roles.drop)
        if not names:
            raise ValueError(f"{path} has no features.")
        source = file.make_source(names, reading.rows)
        return TrainingData(task, dict.fromkeys(names, NUMBER), source, y, weights, queries, groups)
    found = dict(zip(reading.features, reading.read_features(), strict=True))
    for name, feature in found.items():
        if feature.doubt:
            console.warn(
                f"{quote_value(name)} is read as categories, because it has {feature.doubt}. Name it with"
                " --categorical if that is right, or else with --numeric."
            )
        if feature.case_variants:
            console.warn(
                f"{quote_value(name)} has categories that differ only in letter case, and are kept separate:"
                f" {format_list(feature.case_variants)}."
            )
    console.report_reading(file.path, n_rows, file.remarks())
    empty = [name for name, feature in found.items() if feature.is_empty]
    columns = {name: feature for name, feature in found.items() if not feature.is_empty}
    kinds = {name: feature.kind for name, feature in columns.items()}
    if not like:
        _report_columns(kinds, empty, file, console)
    if not columns:
        raise ValueError(f"{path} has no column to learn from, besides {format_list(roles.target)}.")
    if reading.large:
        places = {name: reading.features[name] for name in columns}
        X = LargeSource(
            reading.large, places, [get_type_kind(each.type) for each in columns.values()], len(y)
        )
    else:
        X = pa.table({name: feature.values for name, feature in columns.items()})
    value_kinds = {name: feature.value_kind for name, feature in columns.items()}
    return TrainingData(task, kinds, X, y, weights, queries, groups, value_kinds)
