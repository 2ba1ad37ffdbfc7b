import io
import itertools
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.exceptions import NotFittedError

import gpugbdt
from gpugbdt import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, plot
from gpugbdt.plot.labels import shorten_label

from .helpers import classifier, flats, numbers, regressor
from .processes import ROOT, run_python

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("error")

NAMES = [
    r"cost in $ per $\frac",
    "Средняя температура воздуха за последние тридцать дней",
    "customer_lifetime_value_A_rolling_mean_over_ninety_days",
    "customer_lifetime_value_B_rolling_mean_over_ninety_days",
    "_two\nlines",
    "ηλικία の",  # the last letter is not in the default font, but is in another that Matplotlib ships
]


@pytest.fixture(autouse=True)
def closed():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture(scope="module")
def wide():
    X = np.random.default_rng(0).normal(size=(600, 200))
    frame = pd.DataFrame(X, columns=NAMES + [f"sensor {n}" for n in range(194)])
    return regressor().fit(frame, X[:, :6] @ np.linspace(2, 1, 6)), frame


def texts(artists):
    return [artist.get_text() for artist in artists]


def assert_legible(ax, artists):
    ax.figure.savefig(io.BytesIO(), format="raw")
    boxes = [artist.get_window_extent() for artist in artists]
    assert not any(a.padded(-1).overlaps(b.padded(-1)) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())
    assert min(artist.get_fontsize() for artist in artists) >= 6


@pytest.mark.parametrize("figure", [None, {}, {"layout": "constrained"}, {"figsize": (6, 3.5)}], ids=str)
@pytest.mark.parametrize("picture", ["tree", "importances", "shap_summary"])
def test_awkward_names_and_200_columns_stay_legible(wide, picture, figure):
    given = None if figure is None else Figure(**figure).subplots()
    ax = getattr(plot, picture)(*wide[: 1 + (picture == "shap_summary")], ax=given)
    assert given in (None, ax)
    artists = ax.texts if picture == "tree" else ax.get_yticklabels()
    assert_legible(ax, artists)
    assert NAMES[0] in texts(artists)
    if picture != "tree":
        assert len(set(texts(artists))) == 20 and ax.get_title("right") == "top 20 of 200 columns"
        assert {NAMES[-1], "_two lines", "customer_lifetim…ver_ninety_days [3]"} < set(texts(artists))


def test_a_name_that_no_font_has_gets_its_position():
    X, y = numbers(n_columns=2)
    model = regressor().fit(pd.DataFrame(X, columns=["\U000f0001", "b"]), y)
    assert sorted(texts(plot.importances(model).get_yticklabels())) == ["b", "\U000f0001 [0]"]


@given(st.text(), st.integers(4, 40))
def test_a_shortened_name_is_one_visible_line(name, width):
    text = shorten_label(name, width)
    assert text and "\n" not in text and shorten_label(text, width + 99) == text


@pytest.mark.parametrize("kind", ["gain", "cover", "count"])
def test_bars_are_the_importances_in_order(kind):
    model = regressor().fit(*numbers(noise=0.3))
    ax, values = plot.importances(model, kind, max_features=None), model.importances(kind)
    order = np.argsort(-values, kind="stable")
    assert texts(ax.get_yticklabels()) == [f"X[{place}]" for place in order]
    expected = values[order] / (1 if kind == "count" else values.sum())
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected)


def test_a_model_without_splits_can_be_drawn():
    X = np.ones((20, 2))
    model = regressor(n_estimators=1).fit(X, np.arange(20.0))
    assert texts(plot.tree(model).texts) == ["+0\nweight 20"]
    assert [bar.get_width() for bar in plot.importances(model).patches] == [0, 0]
    assert not plot.shap_summary(model, X).collections[0].get_offsets()[:, 0].any()


def test_a_tree_shows_conditions_in_the_users_terms():
    def drawn(column, y):
        return texts(plot.tree(DecisionTreeRegressor().fit(pd.DataFrame({"x": column}), y)).texts)

    assert drawn([1, 2, np.nan], [5, 7, 7]) == [
        "x",
        "≤ 1.5",
        "> 1.5\nor missing",
        "5\nweight 1",
        "7\nweight 2",
    ]
    assert drawn([1, 2, np.nan], [5, 5, 7])[1:3] == ["present", "missing"]
    assert set(drawn(["a", "$b$", "c", None], [5, 7, 5, 7])[1:3]) == {"a, c", "$b$\nor missing"}
    assert "≤ 2030-01-02" in " ".join(drawn(pd.to_datetime(["2030-01-01", "2030-01-03"]), [5, 7]))
    assert "≤ 3 h" in " ".join(drawn(pd.to_timedelta(["2h", "4h"]), [5, 7]))
    assert "≤ 1700000000.5" in " ".join(drawn([1.7e9, 1.7e9 + 1], [5, 7]))
    close = " ".join(drawn([0.500001, 0.500003, 0.500005], [1e6, 1e6 + 1, 1e6 + 3]))
    assert "≤ 0.500002" in close and "≤ 0.500004" in close and "1000003\n" in close


@pytest.mark.parametrize("algorithm", ["id3", "c4.5"])
def test_a_split_with_many_branches_is_one_node(algorithm):
    table = pd.read_csv(ROOT / "tests/classic/tables/weather_nominal.csv")
    model = DecisionTreeClassifier(algorithm=algorithm).fit(table.iloc[:, :-1], table.iloc[:, -1])
    found = texts(plot.tree(model).texts)
    assert found[:5] == ["outlook", "overcast", "rainy", "sunny", "yes: 100%\nweight 4"]
    assert sum("weight" in text for text in found) == model.get_n_leaves() == 5


@pytest.mark.parametrize("make", [regressor, lambda: RandomForestClassifier(n_estimators=3)])
def test_closed_branches_count_the_leaves_that_are_not_shown(make):
    X, y = flats()
    model = make().fit(X, np.rint(y + np.arange(600) % 3))
    found = texts(plot.tree(model, 2, max_depth=2).texts)
    hidden = sum(map(int, re.findall(r"(\d+) leaves", " ".join(found))))
    assert hidden and hidden + sum("weight" in text for text in found) == len(model.export_rules(2))


def test_curves_are_the_history_with_the_best_round():
    X, y = numbers(noise=1)
    model = regressor(n_estimators=99, early_stopping_rounds=3, eval_metric=["mae", "rmse"])
    model.fit(X[:400], y[:400], eval_set=[(X[:400], y[:400]), (X[400:], y[400:])])
    for metric in ("mae", None):
        ax = plot.learning_curves(model, metric)
        for line, metrics in zip(ax.lines, model.evals_result_.values(), strict=False):
            assert line.get_xydata().tolist() == list(map(list, enumerate(metrics[metric or "rmse"])))
        assert ax.get_ylabel() == (metric or "rmse")
        assert ax.lines[2].get_xdata()[0] == model.best_iteration_


@pytest.mark.parametrize("early_stopping_window", [None, 3])
def test_a_warm_starts_curve_begins_at_its_first_round(early_stopping_window):
    X, y = numbers()
    model = regressor(n_estimators=5, warm_start=True).fit(X, y)
    model.set_params(n_estimators=9, early_stopping_rounds=early_stopping_window).fit(X, y, eval_set=[(X, y)])
    assert plot.learning_curves(model).lines[0].get_xdata().tolist() == [5, 6, 7, 8]


def test_the_curve_of_cross_validation():
    result = gpugbdt.cv(regressor(), *numbers(), folds=3)
    ax = plot.learning_curves(result)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), result.mean["rmse"])
    assert texts(ax.get_legend().get_texts()) == ["mean of 3 folds", "± one standard deviation"]


def dots_of(ax, row):
    dots = ax.collections[0]
    mine = np.rint(dots.get_offsets()[:, 1]) == row
    return dots.get_offsets()[mine, 0], dots.get_facecolors()[mine]


def test_dots_are_shap_values_coloured_by_the_columns_value():
    X, y = flats()
    model = regressor().fit(X, y)
    ax = plot.shap_summary(model, X[["area", "city"]])
    assert texts(ax.get_yticklabels()) == ["city", "area"]
    for row in (0, 1):
        np.testing.assert_array_equal(np.sort(dots_of(ax, row)[0]), np.sort(model.shap_values(X)[:, row]))
    values, colours = dots_of(ax, 1)
    assert np.corrcoef(values, colours[:, 0])[0, 1] > 0.9
    assert len(np.unique(dots_of(ax, 0)[1], axis=0)) == 1


def test_a_large_sparse_table_is_thinned():
    X = sparse.random_array((3000, 5), density=0.3, format="csr", rng=0)
    model = regressor().fit(X, X.toarray()[:, 3])
    values, colours = dots_of(plot.shap_summary(model, X), 0)
    assert len(values) == 2000 and np.corrcoef(values, colours[:, 0])[0, 1] > 0.9


@pytest.mark.parametrize("make", [classifier, lambda: RandomForestClassifier(n_estimators=3, max_depth=3)])
def test_shap_values_of_classes(make):
    X, y = numbers(n_columns=1)
    two, three = make().fit(X, np.where(y > 2, "yes", "no")), make().fit(X, np.digitize(y, [1, 4]))
    default, other = plot.shap_summary(two, X), plot.shap_summary(two, X, output="no")
    assert (default.get_xlabel(), other.get_xlabel()) == ("SHAP value for yes", "SHAP value for no")
    np.testing.assert_allclose(dots_of(default, 0)[0], -dots_of(other, 0)[0], atol=1e-12)
    values = three.shap_values(X)[:, :, 0]
    bars = plot.shap_summary(three, X).patches
    np.testing.assert_allclose([bar.get_width() for bar in bars], np.abs(values).mean(axis=0))
    assert sorted(dots_of(plot.shap_summary(three, X, output=1), 0)[0]) == sorted(values[:, 1])


def test_class_labels_are_shown_as_they_are():
    X, y = numbers()
    labels = ["$\\bad$", "_hidden", "третий"]
    model = classifier().fit(X, np.array(labels)[np.digitize(y, [1, 4])])
    ax = plot.shap_summary(model, X)
    assert texts(ax.get_legend().get_texts()) == labels
    assert_legible(ax, ax.get_legend().get_texts())
    ax = plot.tree(model, 3)
    assert ax.get_title("left") == "tree 3 of 60, for $\\bad$"
    assert_legible(ax, ax.texts)


def test_bad_arguments_name_the_cause():
    X, y = numbers(n_rows=1500, noise=1)
    model = regressor().fit(X, y)
    for error, message, draw in [
        (NotFittedError, "not fitted", lambda: plot.tree(regressor())),
        (TypeError, "not ndarray", lambda: plot.importances(X)),
        (ValueError, "from 0 to 19", lambda: plot.tree(model, 20)),
        (ValueError, "max_depth must", lambda: plot.tree(model, max_depth=0)),
        (ValueError, "smaller", lambda: plot.tree(DecisionTreeRegressor().fit(X, y), max_depth=99)),
        (ValueError, "kind must", lambda: plot.importances(model, "weight")),
        (ValueError, "max_features must", lambda: plot.importances(model, max_features=0)),
        (ValueError, "output must", lambda: plot.shap_summary(model, X, output=1)),
        (ValueError, "no rows|0 sample", lambda: plot.shap_summary(model, X[:0])),
        (ValueError, "eval_set", lambda: plot.learning_curves(model)),
        (ValueError, "rmse", lambda: plot.learning_curves(regressor().fit(X, y, eval_set=[(X, y)]), "auc")),
        (TypeError, "boosting", lambda: plot.learning_curves(DecisionTreeRegressor())),
    ]:
        with pytest.raises(error, match=message):
            draw()


def test_without_matplotlib_the_error_names_the_extra():
    code = """
        import sys, gpugbdt
        sys.modules["matplotlib"] = None
        try:
            gpugbdt.plot
        except ImportError as error:
            print(error)
    """
    assert "gpugbdt[plot]" in run_python(code, emulator=False)
