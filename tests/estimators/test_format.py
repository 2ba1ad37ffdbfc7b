"""The files in tests/models open in every later release, so they are never made again.

``by_the_manual`` reads them with nothing but docs/model-format.md.
"""

import datetime
import decimal
import json
import re
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpugbdt import load_model
from gpugbdt.estimators.loading import ESTIMATORS
from gpugbdt.model.ensemble import LINKS
from gpugbdt.serialization import model_file
from gpugbdt.serialization.migration import READABLE_VERSIONS

from ..processes import ROOT

MODELS = ROOT / "tests" / "models"
FILES = sorted(MODELS.glob("format-1*.gbdt"))
MANUAL = (ROOT / "docs" / "model-format.md").read_text()
NODE = np.dtype(
    [(name, kind) for name, kind in re.findall(r"^\| `(\w+)` \| (\w+\d\d) \|", MANUAL, re.MULTILINE)]
)
LABELS = {
    "format-1": np.array(["high", "low", "mid"], object),
    "format-1-classic": np.array(["high", "low", "mid"], object),
    "format-1-binary": np.array([False, True]),
    "format-1-exponential": np.array(["2024-01-01", "2024-07-01"], "M8[s]"),
    "format-1-cart": np.array([0.5, 1.5, 2.5], np.float32),
    "format-1-id3": np.array([-1, 0, 1], np.int8),
    "format-1-forest": np.fromiter(
        [
            decimal.Decimal("1.10"),
            b"\xff",
            datetime.date(2024, 1, 31),
            datetime.datetime(2024, 1, 31, 12),
            (1, "a"),
        ],
        object,
    ),
}


def shops():
    row = np.arange(900)
    city = np.array(["Bern", "Cork", 'Zürich "Süd"', None], object)[row % 4]
    X = pd.DataFrame(
        {"city": city, "shop": (row % 300).astype(str), "area": np.where(row % 7, row % 11, np.nan)}
    )
    return X, np.array(["low", "mid", "high"])[(row % 4 // 2 + (row % 11 > 5) + (row % 300 > 250)) % 3]


def asked(model):
    """The rows whose predictions are beside each file."""
    row, names = np.arange(44), list(getattr(model, "feature_names_in_", ["area"]))
    X = shops()[0][:44].assign(day=pd.to_datetime(row * 9, unit="D"), stay=pd.to_timedelta(row % 7, unit="h"))
    return X[names]


def convert_to_current_format(path):
    return model_file.encode(*model_file.decode(path.read_bytes()))


def predictions(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def taken_apart(content):
    magic, version, checksum, n_header, n_body = struct.unpack_from("<8sIIQQ", content)
    body = content[32:]
    assert (magic, checksum, n_body, n_header % 8) == (b"gpugbdt\0", zlib.crc32(body), len(body), 0)
    assert version in (1, 2)
    return json.loads(body[:n_header].decode("ascii")), body[n_header:]


def by_the_manual(content, X):
    header, rest = taken_apart(content)

    def take(kind, *shape):
        nonlocal rest
        array = np.frombuffer(rest, kind, np.prod(shape)).reshape(shape)
        rest = rest[array.nbytes :]
        return array

    n_outputs, n_trees, n_sets, n_nodes = header["sizes"]
    base, roots, sets, nodes = (
        take("<f8", n_outputs),
        take("<i8", n_trees),
        take("<u8", n_sets, 4),
        take(NODE, n_nodes),
    )
    vectors = take("<f8", n_nodes, n_outputs) if header["classic"] else None
    features = []
    for (kind, levels, encodings, *_), (_, column) in zip(header["inputs"], X.items(), strict=True):
        if kind == "category":
            if type(encodings) is int:  # version 1
                encodings = [["target"]] * encodings or [["native", range(len(levels))]]
            index_by_name = {level: index for index, level in enumerate(levels)}
            indices = [len(levels) if pd.isna(value) else index_by_name.get(value) for value in column]
            for encoding, *level_indices in encodings:
                if level_indices:
                    value_by_index = {index: code for code, index in enumerate(level_indices[0])}
                else:
                    value_by_index = dict(enumerate(take("<f8", len(levels) + 1)))
                default = 0 if encoding == "target" else np.nan
                features.append([value_by_index.get(index, default) for index in indices])
        else:
            column = column - pd.Timestamp(0) if kind == "date" else column
            features.append(column if kind == "number" else column.dt.total_seconds())
    assert not rest

    def answer(row, tree, index=0):
        node = nodes[roots[tree] + index]
        left, value = int(node["left"]), row[node["feature"]]
        if not left:
            return (
                vectors[roots[tree] + index] / n_trees
                if header["classic"]
                else node["value"] * (np.arange(n_outputs) == tree % n_outputs)
            )
        if np.isnan(value) and node["flags"] & 2:
            covers = nodes["cover"][roots[tree] + left :][:2]
            return np.average([answer(row, tree, left), answer(row, tree, left + 1)], 0, covers)
        if np.isnan(value):
            goes_left = node["missing_left"]
        elif node["categories"] >= 0:
            goes_left = int.from_bytes(sets[node["categories"]].tobytes(), "little") >> int(value) + 1 & 1
        else:
            goes_left = value <= node["threshold"]
        return answer(row, tree, left + (not goes_left))

    margins = np.array(
        [base + sum(answer(row, tree) for tree in range(n_trees)) for row in np.transpose(features)]
    )
    if header["link"] in ("logit", "half_logit"):
        second = 1 / (1 + np.exp(-margins * (2 if header["link"] == "half_logit" else 1)))
        return np.column_stack([1 - second, second])
    if header["link"] == "softmax":
        return np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
    return (np.exp(margins) if header["link"] == "log" else margins).squeeze()


each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def test_the_files_cover_every_kind_of_model():
    models = list(map(load_model, FILES))
    assert {type(model).__name__ for model in models} == set(ESTIMATORS)
    assert {model.model_.link for model in models} == set(LINKS)
    assert {getattr(model, "algorithm", "cart") for model in models} == {"cart", "id3", "c4.5"}
    assert all((MODELS / f"format-{version}.gbdt").exists() for version in READABLE_VERSIONS)


@each_file
def test_a_saved_model_predicts_as_it_always_did(path):
    model, expected = load_model(path), np.loadtxt(path.with_suffix(".txt"))
    assert_array_equal(predictions(model, asked(model)[: len(expected)]), expected)
    assert repr(getattr(model, "classes_", None)) == repr(LABELS.get(path.stem))


def test_a_saved_model_keeps_what_its_fit_found():
    model = load_model(MODELS / "format-1.gbdt")
    assert model.feature_names_in_.tolist() == ["city", "shop", "area"]
    assert model.class_weight == {"low": 2} and len(model.evals_result_["validation_0"]["log_loss"]) == 3
    model = load_model(MODELS / "format-1-checkpoint.gbdt")
    assert model.n_estimators_ == 3 and model.evals_result_["validation_0"]["endless"] == [np.inf] * 3
    assert load_model(MODELS / "format-1-cart-regressor.gbdt").ccp_alpha_ == 0.01
    assert 0 < load_model(MODELS / "format-1-forest-regressor.gbdt").oob_score_ < 1
    assert load_model(MODELS / "format-1-regressor.gbdt")._fit.missing_words == ("", "-999")


@each_file
def test_migration_keeps_the_arrays_and_every_header_value(path):
    old_header, old_arrays = taken_apart(path.read_bytes())
    content = convert_to_current_format(path)
    header, arrays = taken_apart(content)
    assert arrays == old_arrays
    assert [
        [kind, levels, encodings.count(["target"])] for kind, levels, encodings, _ in header["inputs"]
    ] == old_header.pop("inputs")
    assert {key: header[key] for key in old_header} == old_header
    assert model_file.encode(*model_file.decode(content)) == content


@each_file
def test_the_manual_is_enough_to_predict(path):
    model = load_model(path)
    X = asked(model).replace({"Cork": "unseen", "7": "unseen"})
    for content in (path.read_bytes(), convert_to_current_format(path)):
        assert_allclose(by_the_manual(content, X), predictions(model, X), rtol=1e-12)


def make_format_2_table():
    X, _ = shops()
    row = np.arange(len(X))
    X["size"] = pd.Categorical.from_codes(row % 3, ["small", "medium", "large"], ordered=True)
    Y = pd.DataFrame({"sales": (row % 300) ** 2 % 7 * X["area"].fillna(3), "visits": row % 3 + row % 4})
    return X, Y


def test_a_format_2_file_predicts_as_it_did_and_as_the_manual_says():
    path = MODELS / "format-2.gbdt"
    model = load_model(path)
    X = make_format_2_table()[0][:44].replace({"Cork": "unseen", "7": "unseen"})
    expected = np.loadtxt(path.with_suffix(".txt"))
    assert_array_equal(model.predict(X, base_margin=0), expected)
    assert_allclose(by_the_manual(path.read_bytes(), X), expected, rtol=1e-12)
    header, _ = taken_apart(path.read_bytes())
    assert header["needs_offsets"] and header["target_names"] == ["sales", "visits"]
    kinds = {encoding[0] for column in header["inputs"] for encoding in column[2]}
    assert kinds == {"native", "penalized", "target", "rank"}


def test_the_manual_lists_the_headers_keys():
    table = MANUAL.split("| Header key |")[1].split("\n\n")[0]
    listed = {key for line in table.splitlines()[1:] for key in re.findall(r"`(\w+)`", line.split("|")[1])}
    assert all(set(taken_apart(convert_to_current_format(path))[0]) == listed for path in FILES)
