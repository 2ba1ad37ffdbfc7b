"""A fit from batches gives the model file of a fit on the whole table, however the rows are cut."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.model_selection import ShuffleSplit

import gpugbdt
from gpugbdt import Dataset, GBDTRegressor, RandomForestRegressor
from gpugbdt.data import batches, cut_points

from ..helpers import classifier, numbers, ranker, regressor, saved

CUTS = (0, 1, 1, 40, 41, 300, 650)


def mixed(n_rows=700, seed=0):
    """Sorted by "city" and "note", so that most batches lack some levels, and some have only gaps."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": np.where(random.random(n_rows) < 0.1, np.nan, random.random(n_rows)).astype(np.float32),
            "city": np.sort(random.choice(["Bern", "Cork", "Graz", "Lyon"], n_rows))[::-1],
            "street": pd.Categorical(random.integers(0, 300, n_rows).astype(str)),
            "built": pd.Timestamp("2001-01-01") + pd.to_timedelta(random.integers(0, 10**8, n_rows), "s"),
            "floor": random.integers(0, 9, n_rows),
            "note": pd.Series([None] * 50 + list(random.choice(["a", "b"], n_rows - 50)), dtype=object),
            "price": pd.Series([None] * 45 + random.random(n_rows - 45).tolist(), dtype=object),
        }
    )
    y = X["area"].fillna(0) + (X["city"] == "Cork") + X["street"].astype(int) % 3 + X["floor"] % 2
    return X, (y + (X["built"] > "2002-06-01") + random.normal(0, 0.3, n_rows)).to_numpy()


def in_batches(X, y, cuts=CUTS, cache_dir=None, **extras):
    def make():
        make.n_passes += 1
        for start, stop in itertools.pairwise([0, *cuts, len(y)]):
            yield {name: values[start:stop] for name, values in {"X": X, "y": y, **extras}.items()}

    make.n_passes = 0
    data = Dataset.from_batches(make, cache_dir=cache_dir)
    data.make = make
    return data


def assert_same(make_model, X, y, cuts=CUTS, **extras):
    whole = make_model().fit(X, y, **extras)
    assert saved(make_model().fit(in_batches(X, y, cuts, **extras))) == saved(whole)
    return whole


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(cut_points, "SAMPLE_ROWS", 300)


@settings(max_examples=12)
@given(st.lists(st.integers(0, 700), max_size=6).map(sorted))
def test_any_cuts_give_the_same_file(cuts):
    assert_same(lambda: regressor(n_estimators=4, categorical_features=["floor"]), *mixed(), cuts)


@pytest.mark.parametrize("sampled", [False, True])
def test_weights_sampling_means_and_early_stopping(device_name, sampled, request):
    if sampled:
        request.getfixturevalue("small_sample")
    X, y = mixed()
    weights = np.random.default_rng(1).choice([0, 0.5, 3], len(y))
    weights[:45] = 0
    parameters = {"n_estimators": 6, "subsample": 0.7, "colsample_bynode": 0.7, "early_stopping_rounds": 2}
    parameters |= {"max_native_levels": 20, "device": device_name}
    whole = assert_same(lambda: regressor(**parameters), X, y, sample_weight=weights)
    assert whole.model_.schema.inputs[2].is_target_encoded


def test_text_labels_class_weights_and_offsets():
    X, y = mixed()
    labels = np.array(["low", "middle", "highest"])[np.digitize(y, [2, 3.5])]
    offsets = np.random.default_rng(0).normal(size=(len(y), 3))
    assert_same(lambda: classifier(class_weight="balanced"), X, labels, base_margin=offsets)


def test_several_targets():
    X, y = numbers(700)
    assert_same(regressor, X, np.column_stack([y, -y]))


def test_queries_may_span_batches():
    X, y = mixed()
    grades, qid = np.digitize(y, [2, 3, 4]), np.arange(len(y)) // 13
    assert_same(lambda: ranker(early_stopping_rounds=3), X, grades, qid=qid)


def test_self_tuned_defaults():
    assert_same(lambda: GBDTRegressor(device="cpu", learning_rate=0.3), *mixed())


def test_a_value_that_the_sample_misses_gets_its_bin(small_sample):
    X, y = numbers(5000)
    X[:, 2:] = 0
    X[4321, 2], X[17, 3], y[4321], y[17] = 1, np.nan, 100, -100
    assert assert_same(regressor, X, y).importances("count")[2:].all()


def test_evaluation_sets(device_name):
    (X, y), (other, truth) = mixed(), mixed(seed=1)
    other = other[other.columns[::-1]]
    parameters = {"n_estimators": 5, "early_stopping_rounds": 2, "device": device_name}
    whole = regressor(**parameters).fit(X, y, eval_set=[(other, truth)])
    batched = regressor(**parameters).fit(in_batches(X, y), eval_set=[in_batches(other, truth)])
    assert saved(batched) == saved(whole)
    assert batched.evals_result_ == whole.evals_result_


def test_warm_start():
    X, y = mixed()
    files = []
    for data in (Dataset(X, y), in_batches(X, y)):
        model = regressor(n_estimators=3, warm_start=True, max_native_levels=20).fit(data)
        files.append(saved(model.set_params(n_estimators=6).fit(data)))
    assert files[0] == files[1]


@pytest.mark.parametrize("folds", [3, ShuffleSplit(2, test_size=0.3, random_state=0)])
def test_cross_validation(folds, small_sample, monkeypatch):
    monkeypatch.setattr(batches, "GATHERED_BYTES", 10_000)
    X, y = mixed()
    whole, batched = (
        gpugbdt.cv(regressor(n_estimators=4), data, folds=folds) for data in (Dataset(X, y), in_batches(X, y))
    )
    np.testing.assert_equal(batched.scores, whole.scores)


def test_sparse_batches():
    X = sparse.random_array((700, 30), density=0.05, format="csr", rng=0)
    assert_same(regressor, X, X @ np.arange(30.0))


def test_batches_on_a_gpu(device):
    X, y = numbers(700)
    data = in_batches(device.upload(X), device.upload(y))
    assert saved(regressor().fit(data)) == saved(regressor().fit(X, y))


def test_a_forest():
    X, y = mixed()
    assert_same(lambda: RandomForestRegressor(n_estimators=2, random_state=0), X, y)


def test_a_model_predicts_and_explains_batches():
    X, y = mixed()
    data = in_batches(X, y)
    model = regressor(n_estimators=3).fit(data)
    for method in (model.predict, model.apply, model.shap_values, lambda X: list(model.staged_predict(X))):
        np.testing.assert_array_equal(method(data), method(X))


def test_three_passes_serve_a_fit_and_none_the_next(small_sample):
    X, y = numbers(700, 40)
    data = in_batches(X, y)
    regressor().fit(data)
    regressor(max_depth=2).fit(data)
    assert data.make.n_passes == 3


def test_an_iterator_may_reuse_its_arrays_and_change_its_sizes(small_sample):
    X, y = numbers(720)
    sizes = itertools.cycle([60, 45, 720])

    def make():
        size = next(sizes)
        piece, targets = np.empty((size, 4), order="F" if size == 45 else "C"), np.empty(size)
        for start in range(0, 720, size):
            piece[:], targets[:] = X[start : start + size], y[start : start + size]
            yield piece, targets

    assert saved(regressor().fit(Dataset.from_batches(make))) == saved(regressor().fit(X, y))


def two_batches():
    X, y = mixed()
    return [(X[:100], y[:100]), (X[100:], y[100:], None)]


def test_a_dataset_of_batches_can_be_pickled():
    data = pickle.loads(pickle.dumps(Dataset.from_batches(two_batches)))
    assert saved(regressor().fit(data)) == saved(regressor().fit(*mixed()))


def _changed(X, row, column, value):
    X = X.copy()
    X.loc[row, column] = value
    return X


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:-1], y[:-1]), "had 700 rows at first, and now have 699"),
        (lambda X, y: (X[:0], y[:0]), "now have 0"),
        (lambda X, y: (pd.concat([X, X]), np.tile(y, 2)), "now have more"),
        (lambda X, y: (X[::-1], y), "'area' changed between two passes"),
        (lambda X, y: (_changed(X, 699, "floor", 10), y), "'floor' changed"),
        (lambda X, y: (_changed(X, 60, "price", None), y), "'price' changed"),
        (lambda X, y: (X, -y), "y changed"),
        (lambda X, y: (X.rename(columns={"area": "size"}), y), r"lacks \['area'\] and adds \['size'\]"),
    ],
)
def test_other_rows_on_a_later_pass_are_refused(change, message):
    passes = iter([mixed(), change(*mixed())])
    data = Dataset.from_batches(lambda: [next(passes)])
    with pytest.raises(ValueError, match=message):
        regressor().fit(data)


def test_a_change_is_reported_without_reading_to_the_end():
    seeds, n_read = itertools.count(), []

    def make():
        random = np.random.default_rng(next(seeds))
        n_read.append(0)
        for _ in range(5):
            n_read[-1] += 1
            yield random.random((70_000, 1)), np.arange(70_000)

    with pytest.raises(ValueError, match="Column 0 changed"):
        regressor().fit(Dataset.from_batches(make))
    assert n_read == [5, 1]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda X, y: (X.drop(columns="city"), y), r"at row 700 .* lacks \['city'\]"),
        (lambda X, y: (X[X.columns[::-1]], y), "order differs"),
        (lambda X, y: (X.assign(floor="top"), y), "'floor' changes from numbers to text"),
        (lambda X, y: (X.assign(built=1.5), y), "'built' changes from dates to numbers at row 700"),
        (lambda X, y: (X, y, np.ones(700)), "sample_weight with every batch or with none"),
        (lambda X, y: (X, y[:-1]), "lengths must match"),
        (lambda X, y: (X, y.astype(str)), "numbers in one batch and text in another"),
        (lambda X, y: (X, np.column_stack([y, y])), r"\(700,\) in one batch and \(700, 2\)"),
    ],
)
def test_a_changed_schema_is_refused_at_once(second, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_batches(lambda: [mixed(), second(*mixed())])


def test_arrays_that_change_form_are_refused():
    X, y = numbers()
    with pytest.raises(ValueError, match="Column 0 changes from numbers to text"):
        Dataset.from_batches(lambda: [(X, y), (X, y), (np.full(X.shape, "a"), y)])
    with pytest.raises(ValueError, match="sparse and some are dense"):
        Dataset.from_batches(lambda: [(X, y), (sparse.csr_array(X), y)])


def test_what_is_not_a_function_of_batches_is_refused():
    X, y = numbers()
    with pytest.raises(TypeError, match="needs a function"):
        Dataset.from_batches(iter([(X, y)]))
    with pytest.raises(TypeError, match="A batch must be"):
        Dataset.from_batches(lambda: [X])
    with pytest.raises(ValueError, match="0 rows"):
        Dataset.from_batches(lambda: [([], [])])
