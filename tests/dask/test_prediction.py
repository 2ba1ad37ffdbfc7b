"""Lazy results equal those of the in-memory estimator. Only ``score`` needs a cluster."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from gpugbdt.dask import GBDTRegressor, from_local

from ..helpers import classifier, flats, numbers, regressor
from .clusters import spread

METHODS = "predict", "predict_proba", "decision_function", "shap_values", "apply"


def labels_of(y, n_classes):
    return np.array(["a", "b", "c"])[np.digitize(y, [1.5, 3][: n_classes - 1])]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_arrays(n_classes):
    X, y = numbers()
    local = classifier(n_estimators=3).fit(X, labels_of(y, n_classes))
    known = da.from_array(X, ((100, 0, 500), (3, 1)))
    for method in METHODS:
        lazy, expected = getattr(from_local(local), method), getattr(local, method)(X)
        assert (lazy(known).shape, lazy(known).dtype) == (expected.shape, expected.dtype)
        assert np.array_equal(lazy(known).compute(), expected)
        assert np.array_equal(lazy(known[known[:, 0] > 0.5]).compute(), expected[X[:, 0] > 0.5])
        assert np.array_equal(lazy(X), expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_frames_keep_their_index(n_classes):
    X, y = flats()
    X.index += 1000
    local, table = classifier(n_estimators=3).fit(X, labels_of(y, n_classes)), dd.from_pandas(X, 3)
    model = from_local(local)
    for method in METHODS:
        assert np.array_equal(getattr(model, method)(table).compute(), getattr(local, method)(X))
    assert model.predict_proba(table).columns.tolist() == local.classes_.tolist()
    late = table.loc[1501:]
    result = late.assign(label=model.predict(late)).compute()
    assert result["label"].tolist() == local.predict(X[501:]).tolist()


def test_base_margins(client):
    X, y = numbers()
    local = regressor(objective="poisson").fit(X, y, base_margin=X[:, 3])
    model, frame = from_local(local), dd.from_pandas(pd.DataFrame(X), 4)
    expected = local.predict(X, base_margin=X[:, 3], output_margin=True)
    for table, margins in [(da.from_array(X, 250), da.from_array(X[:, 3], 70)), (frame, frame[3])]:
        assert np.array_equal(
            model.predict(table, base_margin=margins, output_margin=True).compute(), expected
        )
        assert np.array_equal(model.predict(table, base_margin=0).compute(), local.predict(X, base_margin=0))
    for lazy_offsets, offsets in [(0, 0), (frame[3], X[:, 3])]:
        assert np.isclose(
            model.score(frame, y, base_margin=lazy_offsets), local.score(X, y, base_margin=offsets)
        )


def test_nothing_is_computed_early_and_a_later_fit_changes_nothing():
    X, y = numbers()
    local, seen = regressor().fit(X, y), []
    model, expected = from_local(local), local.predict(X)
    lazy = model.predict(da.from_array(X, 300).map_blocks(lambda block: seen.append(1) or block, meta=X[:0]))
    model._fit = regressor().fit(X, -y)._fit
    assert not seen
    assert np.array_equal(lazy.compute(), expected)


def test_mistakes_show_at_once():
    X, y = flats()
    with pytest.raises(NotFittedError):
        GBDTRegressor().predict(dd.from_pandas(X, 2))
    model = from_local(regressor().fit(X, y))
    with pytest.raises(ValueError, match="lacks the column"):
        model.predict(dd.from_pandas(X[["area"]], 2))
    with pytest.raises(ValueError, match=r"base_margin has 3 partition\(s\), but X has 2"):
        model.predict(dd.from_pandas(X, 2), base_margin=dd.from_pandas(X["area"], 3))
    with pytest.raises(TypeError, match="needs a table in memory"):
        next(model.staged_predict(dd.from_pandas(X, 2)))


def test_scores(client):
    X, y = numbers(noise=1)
    table, weights = spread(client, X, [100, 100, 350]), np.where(np.arange(600) < 100, 0, X[:, 2])
    outputs = np.column_stack([y + 1e9, X[:, 2]])
    for local, target in [(classifier(), labels_of(y, 3)), (regressor(), y), (regressor(), outputs)]:
        model = from_local(local.fit(X, target))
        for given in (None, weights):
            assert model.score(table, target, given) == pytest.approx(local.score(X, target, given), abs=1e-7)
    assert from_local(regressor().fit(X, y)).score(table, np.ones(600)) == 0
