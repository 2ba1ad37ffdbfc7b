"""Seeded damage to real model files, and all that a model must survive if it loads."""

import collections
import contextlib
import json
import zlib

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

import gpugbdt
from gpugbdt import ModelFileError, load_model
from gpugbdt.estimators.loading import ESTIMATORS
from gpugbdt.model.ensemble import LINKS
from gpugbdt.serialization import model_file
from gpugbdt.serialization.model_file import NODE, PREAMBLE
from gpugbdt.shap.explainer import shap_values

from ..helpers import classifier, ranker, regressor, saved

INTEGERS = [0, 1, 2, 3, 4, -1, -2, 255, 256, 2**15 - 1, 2**31 - 1, -(2**31), 2**32, 2**63 - 1]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 5e-324, 1e308, -1e308, np.inf, -np.inf, np.nan]
WORDS = [
    "",
    "\ud800",
    "number",
    "date",
    "duration",
    "time",
    "text",
    "category",
    "object",
    "float16",
    "V9",
    *LINKS,
]
OTHERS = [
    None,
    True,
    False,
    [],
    [[]],
    {},
    10**30,
    {"pairs": [[[], 1]]},
    {"float": "nan"},
    {"decimal": "sNaN"},
]
VALUES = [*INTEGERS, *FLOATS, *WORDS, *OTHERS, *ESTIMATORS]


class Cut(Exception):
    pass


def _cut_at_round_2(state):
    if state.index == 2:
        raise Cut


def originals(directory):
    """For each kind of model, its file and the arguments of its fit."""
    random, n_rows = np.random.default_rng(0), 200
    area, city, shop = random.random(n_rows), random.integers(0, 4, n_rows), random.integers(0, 9, n_rows)
    y = 2 * area + city % 3 + shop % 2
    frame = pd.DataFrame(
        {
            "city": np.array(["Bern", "Cork", "Graz", None], object)[city],
            "shop": shop.astype(str),
            "area": np.where(shop == 3, np.nan, area),
            "day": pd.to_datetime(city + shop, unit="D"),
        }
    )
    plain, labels = (
        np.column_stack([area, city, shop]),
        np.array(["low", "mid", "top"])[np.digitize(y, [2, 3])],
    )
    boosted = {"n_estimators": 4, "max_native_levels": 5, "min_child_weight": 0.1}
    fits = [
        (classifier(**boosted, class_weight={"low": 2}, validation_fraction=0.2), frame, labels, {}),
        (classifier(**boosted), frame, y > 2, {}),
        (regressor(n_estimators=4, max_depth=12, objective="poisson"), plain, np.c_[y, area], {}),
        (ranker(n_estimators=2), plain, y.round(), {"qid": shop}),
        (gpugbdt.DecisionTreeClassifier(algorithm="c4.5"), frame, labels, {}),
        (gpugbdt.DecisionTreeClassifier(algorithm="id3"), frame[["city", "shop"]], labels, {}),
        (gpugbdt.DecisionTreeRegressor(max_depth=5), plain, y, {}),
        (gpugbdt.RandomForestClassifier(n_estimators=4, max_depth=4), frame, y > 2, {}),
    ]
    files = [(saved(model.fit(X, target, **more)), (X, target, more)) for model, X, target, more in fits]
    path = directory / "original"
    model = regressor(**boosted, early_stopping_rounds=3, callbacks=[_cut_at_round_2])
    with contextlib.suppress(Cut):
        model.set_params(checkpoint=path, checkpoint_seconds=0).fit(frame, y)
    return [*files, (path.read_bytes(), (frame, y, {}))]


def _pick(random, choices):
    return choices[random.integers(len(choices))]


def taken_apart(content):
    stop = PREAMBLE.size + PREAMBLE.unpack_from(content)[3]
    return json.loads(content[PREAMBLE.size : stop]), bytearray(content[stop:])


def put_together(header, arrays):
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    body = text + arrays
    return (
        PREAMBLE.pack(model_file.MAGIC, model_file.FORMAT_VERSION, zlib.crc32(body), len(text), len(body))
        + body
    )


def _change_header(random, header):
    owner, key = header, _pick(random, sorted(header))
    while isinstance(owner[key], list | dict) and owner[key] and random.random() < 0.85:
        owner = owner[key]
        key = _pick(random, sorted(owner) if isinstance(owner, dict) else range(len(owner)))
    way = random.integers(6)
    if way == 0:
        del owner[key]
    elif way == 1 and isinstance(owner, list):
        owner.insert(random.integers(len(owner)), json.loads(json.dumps(owner[key])))
    elif way == 2 and isinstance(owner, list):
        owner.append(owner.pop(key))
    elif way == 3 and isinstance(owner[key], int | float):
        owner[key] += _pick(random, [-1, 1])
    else:
        owner[key] = json.loads(json.dumps(_pick(random, VALUES)))


def _change_arrays(random, sizes, arrays):
    n_outputs, n_trees, n_sets, n_nodes = sizes
    words = np.frombuffer(arrays, np.int64)
    first = n_outputs + n_trees + 4 * n_sets
    stop = first + n_nodes * NODE.itemsize // 8
    nodes = words[first:stop].view(NODE)
    parts = [words[:n_outputs].view(float), words[n_outputs:first], words[stop:].view(float)]
    array = _pick(random, [part for part in parts if len(part)] + [nodes[name] for name in NODE.names])
    near = _pick(random, array) if random.random() < 0.4 else None
    value = _pick(random, FLOATS if array.dtype.kind == "f" else INTEGERS) if near is None else near
    share = _pick(random, [0, 0, 0.1, 1])
    array[(random.random(len(array)) < share) | (np.arange(len(array)) == random.integers(len(array)))] = (
        np.array(value).astype(array.dtype)
    )


def mutated(random, content, other):
    """Most have a right checksum, so that they reach the checks behind it."""
    way = random.integers(10)
    if way < 2:
        changed = bytearray(content)
        for place in random.integers(0, len(content), random.integers(1, 4)):
            changed[place] = _pick(random, [*b'\0\1\xff09-"[', random.integers(256)])
        changed = changed[: random.integers(len(content))] if random.random() < 0.1 else changed
        if way and len(changed) > PREAMBLE.size:
            changed[12:16] = zlib.crc32(changed[PREAMBLE.size :]).to_bytes(4, "little")
        return bytes(changed)
    (header, arrays), (other_header, other_arrays) = taken_apart(content), taken_apart(other)
    if way == 2:
        keys = ["sizes", "classic", "inputs", "names", "link", "classes", "flat"]
        keys, arrays = (
            (keys, other_arrays) if random.random() < 0.5 else ([_pick(random, sorted(header))], arrays)
        )
        return put_together(header | {key: other_header[key] for key in keys}, arrays)
    for _ in range(_pick(random, [1, 1, 2, 3])):
        _change_header(random, header) if way < 6 else _change_arrays(random, header["sizes"], arrays)
    return put_together(header, arrays)


def _table_for(random, schema, n_rows):
    columns = {}
    for place, each in enumerate(schema.inputs):
        values = np.where(
            random.random(n_rows) < 0.1, np.nan, random.random(n_rows) * random.choice([1, 9], n_rows)
        )
        if each.kind == "category":
            values = (
                pd.Series(
                    [*each.levels, *["unseen"] * (each.value_type in ("text", "mixed")), None], dtype=object
                )
                .sample(n_rows, replace=True, random_state=random)
                .reset_index(drop=True)
            )
        elif each.kind == "time":
            values = pd.Series(pd.to_datetime(values, unit="h").time)
        elif each.kind != "number":
            values = (pd.to_datetime if each.kind == "date" else pd.to_timedelta)(values, unit="D")
        columns[place] = values
    return pd.DataFrame(columns)


def exercise(random, estimator, device, path):
    model, n_rows = estimator.model_, 40
    X, predict = (
        _table_for(random, model.schema, n_rows),
        getattr(estimator, "predict_proba", estimator.predict),
    )
    sizes, table = np.diff(model.trees.roots, append=len(model.trees.nodes)), estimator._read(X)[1]
    leaves = device.download(model.leaves(device, table))
    assert ((leaves >= 0) & (leaves < sizes)).all() and not model.trees.nodes["left"][
        model.trees.roots + leaves
    ].any()
    assert model.margins(device, table).shape == (n_rows, model.n_outputs)
    assert shap_values(model, device, table, None).shape[-1] == estimator.n_features_in_ + 1
    if device.name != "cpu":
        return
    expected = predict(X)
    np.testing.assert_array_equal(predict(X.iloc[0].tolist()), expected[:1])
    if model.schema.all_numbers:
        np.testing.assert_array_equal(predict(sparse.csr_array(X.to_numpy())), expected)
    assert (
        len(estimator.predict(X)) == len(estimator.apply(X)) == n_rows
        and len(estimator.shap_values(X[:1])) == 1
    )
    assert len(estimator.feature_importances_) == estimator.n_features_in_
    assert str(estimator.export_rules(random.integers(len(model.trees))))
    estimator.save_model(path)
    assert saved(load_model(path)) == path.read_bytes()


def train_further(estimator, content, data, path):
    """A resumed fit and a warm start hand a file's trees and parameters to the training kernels."""
    (X, y, more), stop = data, [lambda state: True]
    if estimator.task != "ranking":  # the mutation may have changed the class
        more = {name: values for name, values in more.items() if name != "qid"}
    path.write_bytes(content)
    with contextlib.suppress(ValueError):
        clone(estimator).set_params(checkpoint=path, callbacks=stop, device="cpu").fit(X, y, **more)
    with contextlib.suppress(ValueError):
        estimator.set_params(warm_start=True, n_estimators=9, callbacks=stop, device="cpu").fit(X, y, **more)


def fuzz(files, seeds, device, directory):
    """Counts the outcomes. Anything but ``ModelFileError`` is a failure."""
    outcomes, path = collections.Counter(), directory / "mutant"
    for seed in seeds:
        random, (original, data) = np.random.default_rng(seed), files[seed % len(files)]
        path.write_bytes(content := mutated(random, original, _pick(random, files)[0]))
        try:
            estimator = load_model(path)
        except ModelFileError:
            outcomes["refused"] += 1
            continue
        try:
            with np.errstate(all="ignore"):  # values near 1e308 are valid, and overflow
                exercise(random, estimator, device, path)
                if device.name == "cpu" and hasattr(estimator, "warm_start"):
                    train_further(estimator, content, data, path)
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise
        outcomes["loaded"] += 1
    return outcomes
