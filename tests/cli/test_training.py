"""train and cv give what the estimators give."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpugbdt
from gpugbdt import load_model

from ..helpers import saved
from .tables import QUICK, flats, save

FRAME = flats(120)
X, RENT = FRAME.drop(columns="rent"), FRAME["rent"]
SIZE = np.array(["low", "middle", "high"], object)[np.digitize(RENT, [1400, 1900])]
FIXED = {"n_estimators": 8, "learning_rate": 0.5, "device": "cpu"}
TRAIN = "train data.csv --target y --output model.gbdt"


def is_saved(model):
    return Path("model.gbdt").read_bytes() == saved(model)


def scores(out):
    return {line.rsplit(maxsplit=1)[0]: float(line.split()[-1]) for line in out.splitlines()}


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["yes", "no"], "", ["no", "yes"]),
        (["TRUE", "false"], "", [False, True]),
        (["1.0", "0"], "", [0, 1]),
        (["007", "7", "08"], "", ["007", "08", "7"]),
        (list(map(str, range(20))), "", list(range(20))),
        (["NA", "EU"], "--missing ''", ["EU", "NA"]),
        (["1", "2", "3+"], "--task classification", ["1", "2", "3+"]),
        (["0.5", "1.5"], "--task classification", [0.5, 1.5]),
        (["9007199254740993", "9007199254740992"], "--task classification", None),
        (["0.5", "1.5"], "", "regression"),
        (list(map(str, range(0, 40, 2))), "", "regression"),
        (["0", "1", "2"], "--objective poisson", "regression"),
        (["01", "02"], "--task regression", "regression"),
    ],
)
def test_the_task_and_the_classes(labels, options, classes, command):
    save("data.csv", X.assign(y=np.resize(labels, len(X))))
    said, model = command(f"{TRAIN} {QUICK} {options}").err, load_model("model.gbdt")
    assert f"Task: {model.task}" in said
    if classes == "regression":
        assert model.task == classes
    else:
        assert repr(model.classes_.tolist()) == repr(classes or sorted(labels))


@pytest.mark.parametrize(
    ("options", "model", "y"),
    [
        ("--estimator cart --max-depth 3", gpugbdt.DecisionTreeRegressor(max_depth=3), RENT),
        ("--estimator c4.5", gpugbdt.DecisionTreeClassifier(algorithm="c4.5"), SIZE),
        ("--estimator forest --n-estimators 5", gpugbdt.RandomForestClassifier(n_estimators=5), SIZE),
        ("", gpugbdt.GBDTRegressor(device="cpu"), RENT),
        (
            f"{QUICK} --objective quantile -s quantile-alpha=0.9 -s 'monotone_constraints={{\"area\": 1}}'",
            gpugbdt.GBDTRegressor(
                **FIXED, objective="quantile", quantile_alpha=0.9, monotone_constraints={"area": 1}
            ),
            RENT,
        ),
        (
            f"{QUICK} --set 'class_weight={{\"1\": 3}}' --random-state 4 --set subsample=0.5",
            gpugbdt.GBDTClassifier(**FIXED, class_weight={1: 3}, random_state=4, subsample=0.5),
            (RENT > 1500).astype(int),
        ),
    ],
    ids=["cart", "c4.5", "forest", "automatic", "quantile", "class_weight"],
)
def test_options_are_the_estimators_parameters(options, model, y, command):
    save("data.csv", X.assign(y=y))
    command(f"{TRAIN} {options}")
    assert is_saved(model.fit(X, y))


@pytest.mark.gpu
def test_the_gpu_writes_the_same_file(command):
    save("data.csv", X.assign(y=RENT))
    assert "on cuda:0" in command(f"{TRAIN} --n-estimators 2 --device cuda").err
    assert is_saved(gpugbdt.GBDTRegressor(n_estimators=2, device="cpu").fit(X, RENT))


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_weights_dropped_columns_categories_and_unlabelled_rows(name, command):
    floor, weights = np.arange(120) % 5, np.arange(120) % 3
    frame = X.assign(floor=floor, id=RENT, w=weights, y=RENT.mask(RENT > 2300))
    save(name, frame if name.endswith("csv") else frame.to_parquet())
    options = "--weight W --drop id --categorical floor --skip-unlabelled"
    assert "with no target" in command(f"{TRAIN.replace('data.csv', name)} {QUICK} {options}").err
    kept = RENT <= 2300
    features = X.assign(floor=pd.Categorical(floor))[kept]
    assert is_saved(gpugbdt.GBDTRegressor(**FIXED).fit(features, RENT[kept], weights[kept]))


def test_ranking_and_several_targets(command):
    queries, grades = np.arange(120) % 12, np.digitize(RENT, [1400, 1900])
    save("data.csv", X.assign(y=grades, other=queries))
    command(f"{TRAIN} {QUICK} --query other")
    assert is_saved(gpugbdt.GBDTRanker(**FIXED).fit(X, grades, qid=queries))
    assert command("predict model.gbdt data.csv").out.startswith("prediction\n")
    command(f"{TRAIN} {QUICK} --target other")
    assert is_saved(gpugbdt.GBDTRegressor(**FIXED).fit(X, np.column_stack([grades, queries])))
    assert command("predict model.gbdt data.csv").out.startswith("prediction_0,prediction_1\n")


def test_a_validation_file_is_read_with_the_training_kinds(command, refusal):
    valid = flats(40, seed=1).assign(zip="100")
    save("data.csv", X.assign(y=RENT))
    save("valid.csv", valid.rename(columns={"rent": "Y"}).to_csv(sep=";", decimal=","))
    out = command(f"{TRAIN} {QUICK} --validation valid.csv --early-stopping-rounds 2 --eval-metric mae").out
    model = gpugbdt.GBDTRegressor(**FIXED, early_stopping_rounds=2, eval_metric=["mae"])
    assert is_saved(model.fit(X, RENT, eval_set=[(valid, valid["rent"])]))
    assert scores(out) == {"validation mae": pytest.approx(model.best_score_, rel=1e-5)}
    out = command(f"{TRAIN} --validation valid.csv --estimator cart").out
    r2 = load_model("model.gbdt").score(valid, valid["rent"])
    assert scores(out) == {"validation r2": pytest.approx(r2, rel=1e-5)}
    save("data.csv", X.assign(y=SIZE))
    save("valid.csv", X.assign(y="huge"))
    assert "classes that training lacks: 'huge'" in refusal(f"{TRAIN} --validation valid.csv")


def test_cv_prints_the_held_out_scores(command):
    groups = np.arange(120) // 4
    save("data.csv", X.assign(y=RENT, house=groups))
    header, row = command(f"cv data.csv --target y --folds 3 --group house {QUICK}").out.splitlines()
    result = gpugbdt.cv(gpugbdt.GBDTRegressor(**FIXED), X, RENT, folds=3, groups=groups)
    assert header.split() == ["metric", "mean", "std"] and row.split()[0] == "rmse"
    assert list(map(float, row.split()[1:])) == pytest.approx(
        [result.best_score, result.std["rmse"][-1]], 1e-5
    )


def test_cv_of_a_tree_scores_rows_that_it_did_not_see(command):
    save("data.csv", X.assign(y=SIZE, noise=np.random.default_rng(0).permutation(SIZE)))
    for target, least, most in (("y", 0.6, 0.99), ("noise", 0.1, 0.55)):
        name, mean, _ = command(f"cv data.csv -t {target} --estimator cart").out.splitlines()[1].split()
        assert name == "accuracy" and least < float(mean) < most


def test_progress_is_shown_or_not(command):
    save("data.csv", X.assign(y=np.arange(120) / 7).drop(columns="zip"))
    assert "8/8" in command(f"{TRAIN} {QUICK} --progress").err
    assert command(f"{TRAIN} {QUICK} --quiet").err == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train data.csv --output model.gbdt", "--target"),
        ("fit data.csv", "fit"),
        ("train absent.csv -t y -o model.gbdt", "absent.csv: No such file"),
        ("train . -t y -o model.gbdt", "cannot be read as Parquet"),
        ("train data.csv -t y -o ./data.csv", "would overwrite an input"),
        ("train data.csv -t y -o cut.parquet", "would replace a table"),
        ("train data.csv -t y -o absent/model.gbdt", "does not exist"),
        ("train cut.parquet -t y -o model.gbdt", "cut.parquet cannot be read as Parquet"),
        ("train data.csv -t id -o model.gbdt", "too many to be likely classes"),
        (f"{TRAIN} --set max_dept=3", "Did you mean 'max_depth'?"),
        (f"{TRAIN} --set subsample", "NAME=VALUE"),
        (f"{TRAIN} --max-depth 2 --set max_depth=3", "given twice"),
        (f"{TRAIN} --learning-rate -1", "learning_rate must be"),
        (f"{TRAIN} --estimator cart --learning-rate 1", "not a parameter of --estimator cart"),
        (f"{TRAIN} --estimator id3 --task regression", "cannot do regression"),
        (f"{TRAIN} --task ranking", "--query"),
        (f"{TRAIN} --weight city", "line 2, column 'city'"),
        (f"{TRAIN} --drop nothing", "no column 'nothing'"),
        (f"{TRAIN} --device cuda:99", "cuda"),
        (f"{TRAIN} --encoding klingon", "not the name of an encoding"),
        (f"{TRAIN} --date-format %S.%f", "has no %f"),
        ("cv data.csv -t y --folds 5 --group lift", "--folds 5 is too many"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(line, message, refusal):
    save("data.csv", X.assign(y=RENT, id=[f"flat {number}" for number in range(120)]))
    save("cut.parquet", FRAME.to_parquet()[:-20])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in refusal(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
