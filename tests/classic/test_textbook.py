"""Worked examples, and the trees of Weka's J48."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpugbdt import Dataset, DecisionTreeClassifier
from gpugbdt.classic.multiway import MultiwayBuilder
from gpugbdt.classic.ordinal_features import compute_exact_codes
from gpugbdt.classic.training_data import prepare_rows
from gpugbdt.devices import Cpu
from gpugbdt_kernels.common.tree_format import MULTIWAY_CONTINUATION

TABLES = Path(__file__).parent / "tables"
J48 = json.loads((TABLES / "j48_expected.json").read_text())["sets"]
OPTIONS = {"pruned": {}, "unpruned": {"confidence": None}, "no_raising": {"subtree_raising": False}}


def table(name):
    frame = pd.read_csv(TABLES / f"{name}.csv", keep_default_na=False, na_values=[""])
    return frame.drop(columns="class"), frame["class"]


def as_j48_prints(model, index=0, depth=0):
    nodes, vectors, schema = model.model_.trees.nodes, model.model_.trees.vectors, model.model_.schema
    node, branches = nodes[index], []
    name, levels = schema.names[node["feature"]], schema.inputs[node["feature"]].levels
    tests = [f"= {level}" for level in levels] or [f"{sign} {node['threshold']:g}" for sign in ("<=", ">")]
    while not branches or node["flags"] & MULTIWAY_CONTINUATION:
        branches.append(node["left"])
        node = nodes[branches[-1] + 1]
    for test, child in zip(tests, [*branches, branches[-1] + 1], strict=True):
        line, weight = "|   " * depth + f"{name} {test}", nodes["cover"][child]
        if nodes["left"][child]:
            yield line
            yield from as_j48_prints(model, child, depth + 1)
        else:
            wrong = weight * (1 - vectors[child].max())
            counts = "/".join(
                str(round(float(each) + 1e-9, 2)) for each in [weight, wrong][: 1 + int(wrong > 1e-6)]
            )
            yield f"{line}: {model.classes_[vectors[child].argmax()]} ({counts})"


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("name", J48)
def test_c45_grows_j48s_tree(name, option):
    (X, y), expected = table(name), J48[name][option]
    model = DecisionTreeClassifier(algorithm="c4.5", **OPTIONS[option]).fit(X, y)
    assert list(as_j48_prints(model)) == expected["tree"]
    assert model.get_n_leaves() == expected["leaves"]
    assert model.get_depth() == 1 + max(line.count("|   ") for line in expected["tree"])
    assert (model.predict(X) == y).sum() == expected["train_correct"]


def measures(X, y):
    """Each column's gain, split information and gain ratio."""
    rows = prepare_rows(Dataset(X, y).sample(Cpu(), "classification"), None)
    builder = MultiwayBuilder(
        compute_exact_codes(Cpu(), rows.table, rows.schema.level_counts),
        rows.targets.values[0],
        2,
        True,
        1,
        0,
    )
    found = builder.measure((np.arange(len(y)), np.ones(len(y))))
    return found["gain"], found["split_information"], found["gain"] / found["split_information"]


def close(values):
    return pytest.approx(values, abs=1e-6)


def root(X, y, **parameters):
    node = DecisionTreeClassifier(max_depth=1, **parameters).fit(X, y).model_.trees.nodes[0]
    return node["value"] / len(y), node["gain"] / len(y)


def test_the_loan_tables_figures():
    X, y = table("loan")
    assert (root(X, y, algorithm="id3")[0], root(X, y)[0]) == close((0.970951, 0.48))
    gains, informations, ratios = measures(X, y)
    assert gains == close([0.083007, 0.323650, 0.419973, 0.362990])
    assert informations == close([1.584963, 0.918296, 0.970951, 1.565596])
    assert ratios == close([0.052372, 0.352447, 0.432538, 0.231854])
    renting = X["owns_house"] == "no"
    gains, _, ratios = measures(X[renting].drop(columns="owns_house"), y[renting])
    assert gains == close([0.251629, 0.918296, 0.473851]) and ratios == close([0.164411, 1, 0.340374])
    ginis = {
        "age": {"young": 0.44, "middle": 0.48, "old": 0.44},
        "has_job": {"yes": 0.32},
        "owns_house": {"yes": 0.266667},
        "credit": {"excellent": 0.363636, "good": 0.474074, "fair": 0.32},
    }
    for name, levels in ginis.items():
        assert [0.48 - root(X[[name]] == level, y)[1] for level in levels] == close(list(levels.values()))


@pytest.mark.parametrize("algorithm", ["id3", "c4.5", "cart"])
def test_every_algorithm_grows_one_loan_tree(algorithm):
    model = DecisionTreeClassifier(algorithm=algorithm).fit(*table("loan"))
    leaves = {
        (*((each.column, *each.levels) for each in rule.conditions), rule.value, rule.cover)
        for rule in model.export_rules()
        if all(each.levels for each in rule.conditions)
    }
    assert leaves == {
        (("owns_house", "yes"), "yes", 6),
        (("owns_house", "no"), ("has_job", "yes"), "yes", 3),
        (("owns_house", "no"), ("has_job", "no"), "no", 6),
    }
    assert (model.get_n_leaves(), model.get_depth()) == (3, 2)


def test_the_weather_tables_figures():
    X, y = table("weather_nominal")
    assert (root(X, y, criterion="entropy")[0], root(X, y)[0]) == close((0.940286, 0.459184))
    gains, informations, ratios = measures(X, y)
    assert gains == close([0.246750, 0.029223, 0.151836, 0.048127])
    assert informations == close([1.577406, 1.556657, 1.0, 0.985228])
    assert ratios == close([0.156428, 0.018773, 0.151836, 0.048849])
    for outlook, expected in {
        "sunny": [0.570951, 0.970951, 0.019973],
        "rainy": [0.019973, 0.019973, 0.970951],
    }.items():
        rows = X["outlook"] == outlook
        assert measures(X[rows].drop(columns="outlook"), y[rows])[0] == close(expected)
    id3 = DecisionTreeClassifier(algorithm="id3").fit(X, y)
    assert (id3.get_n_leaves(), id3.score(X, y)) == (5, 1)
    assert id3.feature_importances_.nonzero()[0].tolist() == [0, 2, 3]


def test_gain_ratio_alone_would_choose_badly():
    X, y = table("weather_numeric")
    gains, _, ratios = measures((X[["temperature"]] > 84).astype(str), y)
    assert (gains[0], ratios[0]) == close((0.113401, 0.305471))
    # With no minimum to stop that cut, only the guard on the average gain does.
    X["temperature"] = (X["temperature"] > 84).astype(str)
    model = DecisionTreeClassifier(algorithm="c4.5", min_child_samples=1, confidence=None).fit(X, y)
    assert model.export_rules()[0].conditions[0].column == "outlook"
