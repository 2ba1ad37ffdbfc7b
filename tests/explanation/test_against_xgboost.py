"""The values and their layout are XGBoost's, for the same model."""

import numpy as np
import pytest
import xgboost

from ..helpers import classifier, numbers
from .cases import thirds


@pytest.mark.parametrize("n_classes", [2, 3])
def test_values_match_pred_contribs(n_classes, tmp_path):
    X, y = numbers(noise=1)
    random = np.random.default_rng(0)
    X = np.where(random.random(X.shape) < 0.1, np.nan, X).astype(np.float32)
    estimator = classifier(n_estimators=5, max_depth=7).fit(X, thirds(y) % n_classes)
    estimator.export_xgboost(tmp_path / "model.ubj")
    peer = xgboost.Booster(model_file=tmp_path / "model.ubj")
    expected = peer.predict(xgboost.DMatrix(X), pred_contribs=True)
    np.testing.assert_allclose(estimator.shap_values(X), expected, atol=1e-5)
