import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpugbdt import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier

from ..helpers import classifier, regressor

MODELS = {
    "cart": lambda: DecisionTreeClassifier(max_depth=5),
    "regression": lambda: DecisionTreeRegressor(max_depth=5),
    "id3": lambda: DecisionTreeClassifier(algorithm="id3", max_depth=3),
    "c4.5": lambda: DecisionTreeClassifier(algorithm="c4.5", max_depth=4, confidence=None),
    "forest": lambda: RandomForestClassifier(n_estimators=1, max_depth=5, max_bin=20),
    "boosted": lambda: regressor(n_estimators=1, max_depth=5),
}


def table(n_rows, seed, strangers=()):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({name: random.choice([*"abcd", *strangers], n_rows) for name in ("one", "two")})
    X["size"] = random.choice([-np.inf, 0, 0.5, 1, 1.5, 2, 3, np.inf], n_rows)
    X["shop"] = random.integers(0, 300 + 99 * len(strangers), n_rows).astype(str)
    y = (
        (X["one"] < "c")
        + (X["size"] > 1) * 1.0
        + X["shop"].astype(int) % 2
        + (X["two"] == "a")
        + random.normal(size=n_rows)
    )
    X = X.mask(random.random(X.shape) < (0.25 if strangers else 0.1 * (seed % 2)))
    return X, np.digitize(y, [1, 2.5])


def lacks(condition, value, known):
    return pd.isna(value) or (condition.kind == "category" and value not in known[condition.column])


def holds(condition, value, known):
    if lacks(condition, value, known):
        return condition.missing if pd.isna(value) else condition.unseen
    if condition.kind == "category":
        return value in (condition.levels or ())
    low, high = condition.above, condition.at_most
    return condition.present and (low is None or value > low) and (high is None or value <= high)


def answer(rules, row, known):
    (rule,) = [
        rule for rule in rules if all(holds(each, row[each.column], known) for each in rule.conditions)
    ]
    if rule.blends is None:
        return rule.probabilities or rule.value

    def share(each):
        blended = lacks(each, row[each.column], known) and len(known.get(each.column, ())) <= 255
        return each.share if blended else holds(each, row[each.column], known)

    return sum(
        np.prod([share(each) for each in rules[i].conditions]) * np.array(rules[i].probabilities)
        for i in rule.blends
    )


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=6)
@given(seed=st.integers(0, 999))
def test_exactly_one_rule_holds_and_it_says_what_the_tree_does(name, seed):
    (X, y), asked = table(1500, seed), table(80, seed, ["new"])[0]
    X = X[["one", "two"]] if name == "id3" else X
    model = MODELS[name]().fit(X, y)
    rules, known = model.export_rules(), {column: set(X[column].dropna()) for column in X if column != "size"}
    expected = getattr(model, "predict_proba", model.predict)(asked) - model.model_.base
    assert np.array([answer(rules, row, known) for row in asked.to_dict("records")]) == pytest.approx(
        expected
    )
    assert len(str(rules).splitlines()) == len(rules) > 3


def test_rules_read_in_the_users_terms():
    X = pd.DataFrame(
        {
            "home town": ["Bern", "Cork", "New\nYork", "Bern"],
            "day": pd.to_datetime(["2024-01-01"] * 3 + ["2024-01-03"]),
        }
    )
    assert str(DecisionTreeRegressor().fit(X, [0, 9, 9, 1]).export_rules()).splitlines() == [
        "0: if 'home town' = Bern and day <= 2024-01-02T00:00:00 then 0 (weight 1)",
        "1: if 'home town' = Bern and (day > 2024-01-02T00:00:00 or day is missing) then 1 (weight 1)",
        "2: if ('home town' in {Cork, 'New\\nYork'} or 'home town' is missing or unseen) then 9 (weight 2)",
    ]
    assert (
        str(DecisionTreeClassifier().fit([[1]] * 4, list("aaab")).export_rules())
        == "0: always a (75% of weight 4)"
    )


def test_any_boosted_tree_can_be_asked_for():
    X, y = table(900, 0)
    model = classifier(n_estimators=2).fit(X, y)
    leaves = model.model_.trees[-1]
    assert {rule.value for rule in model.export_rules(5)} <= set(leaves["value"][leaves["left"] == 0])
    with pytest.raises(ValueError, match="from 0 to 5"):
        model.export_rules(6)


def test_a_rule_gives_a_date_as_its_label():
    days = np.array(["2024-01-01", "2024-01-02"], "M8[ns]")
    assert [rule.value for rule in DecisionTreeClassifier().fit([[0], [1]], days).export_rules()] == list(
        days
    )
