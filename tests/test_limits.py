"""What is beyond a limit is refused at once, and a setting that only bounds a fit costs nothing."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpugbdt import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, limits
from gpugbdt.classic import cart
from gpugbdt.model import trees
from gpugbdt_kernels.growth.margin_update import COLUMN_MASK

from .helpers import flats, numbers, regressor, relative_error, saved
from .processes import ROOT, run_python

# What to run, and part of the error that it must raise, or None.
ATTEMPTS = {
    "regressor().fit(view(2**31, 2), view(2**31))": "2,147,483,648 rows, and the limit",
    "fitted.predict(view(2**31, 4))": "2,147,483,648 rows, and the limit",
    "regressor().fit(view(2**31 - 1, 2), view(2**31 - 1))": "too little memory",
    "DecisionTreeRegressor().fit(view(2**31 - 1, 2), view(2**31 - 1))": "too little memory",
    "regressor().fit(sparse.csr_array((600, 10**9)), y)": "1,000,000,000 columns, and the limit",
    "RandomForestRegressor().fit(view(600, 2**22), y)": "4,194,304 columns, and the limit",
    "cv(regressor(), sparse.csr_array((600, 2**22)), y)": "4,194,304 columns, and the limit",
    "regressor().fit(sparse.csr_array((600, 2**22 - 1)), y)": "too little memory",
    "regressor().fit(X, view(600, 10**7))": "y has 10,000,000 columns, and the limit",
    "classifier().fit(view(90_000, 4), np.arange(90_000) // 3)": "30,000 classes, and the limit",
    "classifier().fit(view(90_000, 4), np.arange(90_000) / 7)": "y is continuous",
    "GBDTClassifier().fit(view(5000, 4), np.arange(5000).astype(str))": "5,000 classes in 5,000 rows",
    "RandomForestClassifier().fit(view(50_000, 4), np.arange(50_000))": "50,000 classes, and the limit",
    "classifier().fit(view(10**6, 4), np.arange(10**6) % 10_000)": "too little memory",
    "regressor(n_estimators=10**12).fit(X, y)": "n_estimators must be an integer from 1 to 2,147,483,647",
    "RandomForestRegressor(n_estimators=10**12).fit(X, y)": "n_estimators must be",
    "RandomForestRegressor(n_estimators=10**9).fit(X, y)": "too little memory",
    "RandomForestRegressor(n_estimators=10**6).fit(X, y)": "too little memory",
    "RandomForestRegressor(n_estimators=10**6).fit(*numbers(5000))": "nodes, and the limit",
    "regressor(learning_rate=10**400).fit(X, y)": "learning_rate must be",
    "regressor().fit(X, y, np.append(1e12, np.ones(599)))": "weights span too wide a range",
    "regressor().fit(X, y, view(600) * 1e31)": "largest magnitude in sample_weight",
    "classifier(class_weight={True: 1e300}).fit(X, y > 2)": "class_weight must hold",
    "classifier(class_weight={True: 1e12}).fit(X, y > 4.9)": "weights span too wide a range",
    "load_model(huge_file(b'a,b,c'))": "not a gpugbdt model",
    "load_model(huge_file(saved(fitted)))": "bytes follow its end",
    "regressor(n_estimators=2**31 - 1, early_stopping_rounds=2).fit(X, y)": None,
    "regressor(max_depth=10**30, max_leaves=10**30, min_child_samples=10**30).fit(X, y)": None,
    "DecisionTreeRegressor(max_depth=10**30, max_leaves=10**30).fit(X, y)": None,
    "DecisionTreeClassifier(max_depth=2).fit(view(10**5, 1), np.arange(10**5) % 10_000)": None,
}
CAPPED = """
    import json, os, resource, signal, tempfile
    from scipy import sparse
    from gpugbdt import *
    from gpugbdt.devices import cpu
    from tests.helpers import *

    def view(*shape):
        return np.broadcast_to(np.float32(1), shape)

    def huge_file(start):
        file.seek(0), file.write(start), file.truncate(1 << 36)
        return file.name

    def late(*_):
        raise TimeoutError("It took too long")

    (X, y), file, outcomes = numbers(), tempfile.NamedTemporaryFile(), []
    fitted = regressor(early_stopping_rounds=2, max_leaves=9).fit(X, y)
    RandomForestRegressor(n_estimators=2).fit(X, y), classifier().fit(X, y > 2, y)  # these compile
    cpu.free_memory = lambda: 3e9
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + (1 << 30), resource.RLIM_INFINITY))
    signal.signal(signal.SIGPROF, late)
    for attempt in json.loads(os.environ["ATTEMPTS"]):
        signal.setitimer(signal.ITIMER_PROF, 5)
        try:
            eval(attempt)
            outcomes.append(None)
        except Exception as error:
            outcomes.append(f"{type(error).__name__}: {error}")
    print(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def outcomes():
    """Each attempt has 1 GB of address space and 5 s of processor time, on a machine that seems larger."""
    printed = run_python(CAPPED, ATTEMPTS=json.dumps(list(ATTEMPTS)), OMP_NUM_THREADS="2")
    return dict(zip(ATTEMPTS, json.loads(printed), strict=True))


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_it_is_settled_under_a_cap_on_memory_and_time(outcomes, attempt):
    if ATTEMPTS[attempt] is None:
        assert outcomes[attempt] is None
    else:
        assert ATTEMPTS[attempt] in outcomes[attempt] and "Unable to allocate" not in outcomes[attempt]


def test_the_limits_are_those_of_the_kernels_and_of_the_manual():
    assert limits.MAX_FEATURES == COLUMN_MASK
    page = (ROOT / "docs" / "limits.md").read_text()
    assert all(f"{value:,}" in page for name, value in vars(limits).items() if name.startswith("MAX_"))


def test_a_model_of_too_many_nodes_is_refused(monkeypatch):
    monkeypatch.setattr(trees, "MAX_NODES", 100)
    with pytest.raises(ValueError, match="nodes, and the limit is 100"):
        regressor().fit(*numbers())


def test_a_vast_bound_is_no_bound(device_name):
    X, y = numbers(200, noise=1.0)
    expected = regressor(n_estimators=2, max_depth=0).fit(X, y).model_.trees.nodes
    for bounds in ({"max_depth": 10**9}, {"max_depth": 10**30, "max_leaves": 10**30}):
        model = regressor(n_estimators=2, device=device_name, **bounds).fit(X, y)
        assert_array_equal(model.model_.trees.nodes, expected)


def test_weights_at_the_limit_fit_as_well_as_none():
    X, y = numbers(2000, noise=0.1)
    one_heavy, decaying = np.append(limits.WEIGHT_SPAN, np.ones(1999)), np.logspace(0, -40, 2000)
    for weights in (one_heavy, decaying):
        assert relative_error(regressor(n_estimators=60).fit(X, y, weights).predict(X), y) < 0.15


def test_the_most_classes():
    labels = np.arange(2 * limits.MAX_OUTPUTS) // 2
    model = DecisionTreeClassifier(max_depth=3).fit(labels[:, None], labels)
    assert model.predict_proba([[0]]).shape == (1, limits.MAX_OUTPUTS)


def test_a_classic_tree_outgrows_its_first_buffers(monkeypatch):
    X, y = flats()
    models = DecisionTreeRegressor(), RandomForestClassifier(n_estimators=3)
    expected = [saved(model.fit(X, y.round())) for model in models]
    monkeypatch.setattr(cart, "FIRST_ROOM_BYTES", 500)
    assert [saved(model.fit(X, y.round())) for model in models] == expected


def test_a_tree_may_be_deeper_than_python_can_recurse():
    rows = np.arange(3000)
    model = DecisionTreeClassifier().fit(rows[:, None], rows % 2)
    assert model.get_depth() == 2999 and len(model.export_rules()) == 3000
    X = sparse.eye_array(1200, format="csr")
    model = regressor(n_estimators=1, max_depth=0, reg_lambda=0).fit(X, rows[:1200] ** 2)
    assert len(model.model_.trees.nodes) == 2399
    np.testing.assert_allclose(model.shap_values(X[599:601]).sum(axis=1), model.predict(X[599:601]))
