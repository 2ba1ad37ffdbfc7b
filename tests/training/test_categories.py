"""Categorical columns of any size, with any objective, in order, and in warm starts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpugbdt
from gpugbdt import Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor

from ..helpers import regressor, relative_error, saved
from .test_same_bytes import assert_same_everywhere
from .test_workers import assert_same_shared, stretches


def make_stores(store_count, rows_per_store, seed=0):
    random = np.random.default_rng(seed)
    codes = random.integers(store_count, size=store_count * rows_per_store)
    return pd.DataFrame({"store": pd.Categorical(codes), "x": random.normal(size=len(codes))}), codes, random


@pytest.mark.parametrize("store_count", [32, 33, 255, 256, 2000])
def test_an_interaction_is_learned_at_any_category_count(store_count):
    X, codes, random = make_stores(store_count, 120)
    expected = random.choice([-1, 1], store_count)[codes] * X["x"].to_numpy()
    y = expected + 0.3 * random.normal(size=len(codes))
    model = GBDTRegressor(n_estimators=100, device="cpu").fit(X[::2], y[::2])
    assert relative_error(model.predict(X[1::2]), expected[1::2]) < 0.4  # target encodings alone give 1.0


@pytest.mark.parametrize("store_count", [100, 1000])
def test_a_noise_id_costs_little(store_count):
    X, _, random = make_stores(store_count, 20_000 // store_count)
    y = X["x"].to_numpy() + random.normal(size=len(X))
    with_id, without_id = (
        GBDTRegressor(n_estimators=60, device="cpu").fit(table[::2], y[::2]).predict(table[1::2])
        for table in (X, X[["x"]])
    )
    assert relative_error(with_id, y[1::2]) < 1.015 * relative_error(without_id, y[1::2])


def get_target_encoding(model):
    column = model.model_.schema.inputs[0]
    return column.features[0].values[[column.places[str(code)] for code in range(len(column.levels))]]


@pytest.mark.parametrize("objective", ["squared_error", "poisson", "log_loss", "absolute_error", "custom"])
def test_the_encoding_describes_what_the_offset_leaves(objective):
    X, codes, random = make_stores(60, 300)
    effects = 0.5 * random.normal(size=60)
    offsets = random.normal(size=60)[codes]
    margins = offsets + effects[codes]
    y = margins + 0.3 * random.normal(size=len(codes))
    model = regressor(objective=objective, n_estimators=1)
    if objective == "poisson":
        y = random.poisson(np.exp(margins))
    elif objective == "log_loss":
        y = margins + random.logistic(size=len(codes)) > 0
        model = GBDTClassifier(n_estimators=1, device="cpu")
    elif objective == "absolute_error":
        y[0] = 1e9
    elif objective == "custom":
        model.set_params(objective=lambda y, margin: (margin - y, np.ones_like(y)))
    model.fit(X, y, base_margin=offsets)
    assert np.corrcoef(get_target_encoding(model), effects)[0, 1] > 0.85


def test_a_quantile_encoding_sees_the_spread():
    X, codes, random = make_stores(60, 300)
    spreads = random.uniform(0.2, 3, 60)
    model = regressor(objective="quantile", quantile_alpha=0.9, n_estimators=1)
    model.fit(X, spreads[codes] * random.normal(size=len(codes)))
    assert np.corrcoef(get_target_encoding(model), spreads)[0, 1] > 0.8


def test_a_rankers_encoding_ignores_differences_between_queries():
    X, codes, random = make_stores(60, 100)
    queries = (codes // 10) * 50 + random.integers(50, size=len(codes))
    grades = 3 * (codes // 10) + codes % 2
    model = GBDTRanker(n_estimators=1, device="cpu").fit(X, grades, qid=queries)
    assert np.corrcoef(get_target_encoding(model), np.arange(60) % 2)[0, 1] > 0.95


def test_a_dataset_is_encoded_again_for_another_objective():
    X, codes, random = make_stores(60, 20)
    y = np.exp(random.normal(size=60)[codes] + random.normal(size=len(codes)))
    data = Dataset(X, y)
    regressor(n_estimators=2).fit(data)
    model = regressor(n_estimators=2, objective="absolute_error")
    assert saved(model.fit(data)) == saved(model.fit(X, y))


@pytest.mark.parametrize(("old_count", "new_count"), [(2, 4), (20, 50), (50, 400)])
def test_a_warm_start_learns_new_categories_and_keeps_its_trees(tmp_path, old_count, new_count):
    X, codes, random = make_stores(new_count, 40)
    X["last"] = random.normal(size=len(X))
    y = 3 * random.normal(size=new_count)[codes] + X["last"].to_numpy()
    is_old = codes >= new_count - old_count
    model = regressor(n_estimators=10).fit(X[is_old], y[is_old])
    earlier_predictions = model.predict(X)
    model.set_params(warm_start=True, n_estimators=60).fit(X, y)
    assert_array_equal(list(model.staged_predict(X))[9], earlier_predictions)
    assert relative_error(model.predict(X[~is_old]), y[~is_old]) < 0.15
    model.save_model(tmp_path / "model.gbdt")
    assert_array_equal(gpugbdt.load_model(tmp_path / "model.gbdt").predict(X), model.predict(X))


def test_a_warm_start_on_the_same_rows_equals_one_fit():
    X, codes, random = make_stores(300, 25)
    y = random.normal(size=300)[codes] * X["x"]
    model = regressor(n_estimators=3).fit(X, y).set_params(warm_start=True, n_estimators=6).fit(X, y)
    assert saved(model) == saved(regressor(n_estimators=6).fit(X, y))


def make_grades(container, codes, names):
    frame = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, names, ordered=True)})
    if container == "polars":
        polars = pytest.importorskip("polars")
        return polars.DataFrame(
            {"grade": polars.Series([names[code] for code in codes], dtype=polars.Enum(names))}
        )
    return pa.Table.from_pandas(frame) if container == "arrow" else frame


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize("grade_count", [9, 80])
def test_an_ordered_category_is_monotone_and_ranks_its_unused_levels(container, grade_count):
    random = np.random.default_rng(0)
    names = random.permutation(grade_count).astype(str).tolist()
    codes = 2 * random.integers(grade_count // 2, size=2000)
    model = regressor(monotone_constraints={"grade": 1})
    model.fit(make_grades(container, codes, names), codes + random.normal(size=len(codes)))
    predicted = model.predict(pd.DataFrame({"grade": names}))
    assert (np.diff(predicted) >= 0).all()
    assert_allclose(predicted, np.arange(grade_count), atol=2.5)
    assert model.predict({"grade": names[3]}) == predicted[3]


def test_batches_must_agree_on_an_order():
    codes = np.arange(40) % 3
    batches = [(make_grades("pandas", codes, list("cab")), codes)] * 2
    from_batches = regressor().fit(Dataset.from_batches(lambda: batches))
    assert saved(from_batches) == saved(regressor().fit(pd.concat([batches[0][0]] * 2), np.tile(codes, 2)))
    batches[1] = make_grades("pandas", codes, list("abc")), codes
    with pytest.raises(ValueError, match=r"'grade'.*order differs"):
        regressor().fit(Dataset.from_batches(lambda: batches))


def test_free_text_is_reported_by_name():
    X = pd.DataFrame({"review": [f"order {index}" for index in range(300)], "x": np.arange(300)})
    with pytest.warns(UserWarning, match="'review' has 300 distinct values") as caught:
        GBDTRegressor(device="cpu").fit(X, X["x"])
    assert len(caught) == 1


def make_interacting_stores():
    X, codes, random = make_stores(300, 22)
    X["grade"] = pd.Categorical.from_codes(codes % 5 - 1, list("dacb"), ordered=True)
    return X, (
        random.choice([-2, 2], 300)[codes] * (X["x"] > 0) + codes % 5 + random.normal(size=len(X))
    ).to_numpy()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "growth", [{"subsample": 0.8, "min_child_samples": 3}, {"max_depth": 0, "max_leaves": 14}]
)
def test_penalized_splits_are_the_same_on_every_device_and_worker_count(growth):
    X, y = make_interacting_stores()
    model = regressor(n_estimators=3, **growth)
    fitted = assert_same_everywhere(model, X, y).model_
    assert fitted.schema.is_penalized_feature[fitted.trees.nodes["feature"]].any()
    assert_same_shared(model, stretches(len(y)), X, y)


def test_several_features_of_one_column_export_and_explain(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = make_interacting_stores()
    X["store"] = X["store"].cat.add_categories([300]).where(np.arange(len(X)) % 50 > 0)
    model = regressor(n_estimators=6).fit(X, y)
    X.loc[:5, "store"] = 300
    expected = model.predict(X)
    assert_allclose(model.shap_values(X[:50]).sum(axis=1), expected[:50])
    assert_array_equal([model.predict(X[row : row + 1])[0] for row in range(60)], expected[:60])
    model.export_xgboost(tmp_path / "model.json")
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    seen = X[6:].assign(store=X["store"][6:].cat.remove_unused_categories())  # XGBoost refuses others
    assert_allclose(booster.inplace_predict(seen), expected[6:], atol=1e-4)
    model.export_onnx(tmp_path / "model.onnx")
    inputs = {name: X[[name]].to_numpy(float) for name in ("store", "x")}
    inputs["grade"] = X[["grade"]].astype(object).fillna("").to_numpy()
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert_allclose(outputs[0][:, 0], expected, atol=1e-4)
