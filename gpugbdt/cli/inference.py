"""The commands ``predict`` and ``explain``, which stream a file through a model."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import CATEGORY
from ..data.dataset import CLASSIFICATION
from ..devices.cpu import count_threads
from ..estimators.loading import load_model
from ..parameters import SERVING_RANGES, check_parameters
from ..readers.base import Column, TableFile
from ..readers.category_parser import LevelReader
from ..readers.detection import open_table, read_typed_batches
from ..readers.libsvm_file import LibsvmFile
from ..readers.messages import format_count, quote_value
from ..readers.type_inference import Reader, make_reader
from .console import Console, print_table
from .info import column_names
from .options import FormatFlags, OutputOptions, RuntimeOptions
from .writers import check_output, write_tables

RESULT_CELLS = 1 << 22  # the most that are computed at once

type Batch = tuple[list[Column], Any]  # the kept columns, and the features


def _count_empty_rows(X: pa.Table) -> int:
    if not all(column.null_count for column in X.columns):
        return 0
    return pc.sum(functools.reduce(pc.and_, (column.is_null() for column in X.columns))).as_py()


class BatchPredictor:
    """A model, and a file whose columns are read as the kinds that the model was trained with."""

    def __init__(
        self,
        model: Path,
        data: Path | None,
        results: OutputOptions,
        form: FormatFlags,
        running: RuntimeOptions,
    ) -> None:
        self.data, self.asked = data, results
        self.console = Console(running.quiet, running.progress)
        self.output = None if results.output == Path("-") else results.output
        if self.output:
            check_output(self.output, [model, data])
        self.estimator = load_model(model).set_params(device=running.device, n_jobs=running.n_jobs)
        check_parameters(self.estimator, SERVING_RANGES)
        self._form = replace(form, missing=form.missing or list(self.estimator._fit.missing_words))
        self.schema = self.estimator.model_.schema
        self.n_rows = 0

    def _feature_places(self, file: TableFile) -> list[int]:
        names = column_names(self.estimator)
        named = self.schema.names is not None and self._form.header is not False
        if named or set(names) == set(file.names) - {""}:
            return file.find(names)
        places = [place for place, name in enumerate(file.names) if name]
        if len(places) > len(names) and self.asked.keep:
            places = [place for place in places if place not in file.find(self.asked.keep)]
        if len(places) == len(names):
            return places
        if self.schema.names and set(names) <= set(file.names):  # it was trained without a header too
            return file.find(names)
        raise ValueError(
            f"With no names to go by, {file.path} must have just the model's"
            f" {format_count(len(names), 'column')},"
            f" in order, besides any given to --keep. It has {len(places)}."
        )

    def _read_columns(self, file: TableFile, kept: list[int], max_rows: int) -> Iterator[Batch]:
        features, places = column_names(self.estimator), self._feature_places(file)
        readers: list[Reader] = [
            LevelReader(file.parse_options, each)
            if each.kind == CATEGORY
            else make_reader(each.kind, file.parse_options, place)
            for place, each in zip(places, self.schema.inputs, strict=True)
        ]
        readings: list[tuple[int, Reader | None]] = [(place, None) for place in kept]
        readings += zip(places, readers, strict=True)
        n_empty = 0
        for batch in read_typed_batches(file, readings):
            for start in range(0, max(len(batch[0]), 1), max_rows):
                piece = [column[start : start + max_rows] for column in batch]
                X = pa.table(piece[len(kept) :], names=features)
                yield piece[: len(kept)], X
                n_empty += _count_empty_rows(X)
        if n_empty:
            self.console.warn(f"All the model's columns are missing in {format_count(n_empty, 'row')}.")
        for name, reader in zip(features, readers, strict=True):
            if isinstance(reader, LevelReader) and reader.n_unseen:
                self.console.warn(
                    f"{quote_value(name)} has a level that training lacked in"
                    f" {format_count(reader.n_unseen, 'row')},"
                    f" such as {quote_value(reader.first_unseen)}.{reader.describe_case_mismatch()}"
                )

    def _read_sparse(self, file: LibsvmFile, kept: list[int], max_rows: int) -> Iterator[Batch]:
        matrix = file.select_features(self.schema.names, len(self.schema.inputs))
        if n_ignored := file.data.features.nnz - matrix.nnz:
            self.console.warn(
                f"Ignored {format_count(n_ignored, 'value')} whose index the model does not have."
            )
        max_rows = min(max_rows, file.batch_rows)
        for start in range(0, max(matrix.shape[0], 1), max_rows):
            columns = [file.table.column(index).slice(start, max_rows) for index in kept]
            yield columns, matrix[start : start + max_rows]

    def tables(
        self, label: str, names: Sequence[str], compute: Callable[[Any], Sequence[Any]]
    ) -> Iterator[pa.Table]:
        """The kept columns, and those that ``compute`` makes of the features: a table or a sparse matrix."""
        assert self.data is not None
        expected_names = self.schema.names or ()
        file = open_table(self.data, self._form, expected_names, self.estimator.n_jobs, keep_blank_rows=True)
        kept = list(dict.fromkeys(file.find(self.asked.keep)))
        kept = list(range(len(file.names))) if self.asked.keep_all else kept
        header = [*(file.names[place] for place in kept), *names]
        if repeated := [name for name, count in Counter(header).items() if count > 1 and name]:
            raise ValueError(
                f"The output would have two columns named {quote_value(repeated[0])}. Keep other columns."
            )
        max_rows = max(RESULT_CELLS // len(names), 1)
        if isinstance(file, LibsvmFile):
            batches = self._read_sparse(file, kept, max_rows)
        else:
            batches = self._read_columns(file, kept, max_rows)
        with self.console.bar(label, file.n_rows) as bar:
            for kept_columns, X in batches:
                yield pa.table([*kept_columns, *compute(X)], names=header)
                self.n_rows += X.shape[0]
                bar.update(X.shape[0])
        self.console.report_reading(file.path, self.n_rows, file.remarks())

    def write(self, tables: Iterator[pa.Table]) -> None:
        write_tables(tables, self.output, self.console, count_threads(self.estimator.n_jobs))
        if self.output:
            self.console.say(f"Wrote {format_count(self.n_rows, 'row')} to {self.output}")


def _labels(classes: np.ndarray) -> pa.Array:
    """A model from Python may have labels of several types, or of a type that no file has."""
    values = classes.tolist()
    awkward = len(set(map(type, values))) > 1 or isinstance(values[0], tuple)
    return pa.array(list(map(str, values)) if awkward else classes)


def _class_names(classes: np.ndarray) -> list[str]:
    """As the prediction column spells them."""
    return _labels(classes).cast(pa.string()).to_pylist()


def predict(stream: BatchPredictor) -> None:
    estimator, n_outputs = stream.estimator, stream.estimator.model_.n_outputs
    if estimator.task == CLASSIFICATION:
        names = ["prediction", *(f"probability_{name}" for name in _class_names(estimator.classes_))]
        labels = _labels(estimator.classes_)

        def compute(X: Any) -> Sequence[Any]:
            probabilities = estimator.predict_proba(X)
            return [labels.take(probabilities.argmax(axis=1)), *probabilities.T]
    else:
        names = ["prediction"] if n_outputs == 1 else [f"prediction_{place}" for place in range(n_outputs)]

        def compute(X: Any) -> Sequence[Any]:
            return list(estimator.predict(X).reshape(X.shape[0], n_outputs).T)

    stream.write(stream.tables("Predicting", names, compute))


def _mean_contributions(stream: BatchPredictor) -> np.ndarray:
    """Each column's mean absolute SHAP value. Each row's values go to the output, if there is one."""
    estimator, columns = stream.estimator, column_names(stream.estimator)
    n_outputs = estimator.model_.n_outputs
    outputs = _class_names(estimator.classes_) if estimator.task == CLASSIFICATION else range(n_outputs)
    suffixes = [""] if n_outputs == 1 else [f"[{each}]" for each in outputs]
    names = [name + suffix for suffix in suffixes for name in (*(f"shap_{each}" for each in columns), "bias")]
    totals = np.zeros(len(columns) + 1)

    def compute(X: Any) -> Sequence[Any]:
        values = estimator.shap_values(X).reshape(X.shape[0], len(names))
        totals[:] += np.abs(values).reshape(-1, len(totals)).sum(axis=0)
        return list(values.T)

    tables = stream.tables("Explaining", names, compute)
    if stream.asked.output:
        stream.write(tables)
    else:
        for _ in tables:
            pass
    return totals[:-1] / max(stream.n_rows * n_outputs, 1)


def explain(stream: BatchPredictor) -> None:
    asked = stream.asked
    if asked.output and not stream.data:
        raise ValueError("--output writes the SHAP values of rows, so give a DATA file too.")
    if (asked.keep or asked.keep_all) and not asked.output:
        raise ValueError("--keep copies columns to --output, so give that too.")
    estimator = stream.estimator
    measures = {"mean_abs_shap": _mean_contributions(stream)} if stream.data else {}
    measures |= {
        "gain_share": estimator.feature_importances_,
        "splits": estimator.importances("count").astype(int),
    }
    if stream.output or not asked.output:  # otherwise standard output holds the rows
        rows = zip(column_names(estimator), *measures.values(), strict=True)
        print_table([("column", *measures), *sorted(rows, key=lambda row: -row[1])])
