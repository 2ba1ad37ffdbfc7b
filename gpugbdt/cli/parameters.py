"""From the options to an estimator."""

import ast
import difflib
import json
from typing import Any

from ..data.dataset import CLASSIFICATION, RANKING, REGRESSION
from ..estimators.loading import ESTIMATORS
from ..parameters import FOREST_RANGES, RANGES, check_value
from ..readers.messages import format_list, quote_value
from .options import ColumnOptions, ModelOptions, RuntimeOptions

ELSEWHERE = {
    "categorical_features": "give --categorical",
    "verbose": "give --progress or --no-progress",
    "device": "give --device",
    "n_jobs": "give --n-jobs",
    "algorithm": "give --estimator",
    "callbacks": "it needs Python",
    "warm_start": "it needs Python",
}
PREFIXES = {"boosting": "GBDT", "forest": "RandomForest"}
SUFFIXES = {CLASSIFICATION: "Classifier", REGRESSION: "Regressor", RANKING: "Ranker"}
TASKS = {"log_loss": CLASSIFICATION, "exponential": CLASSIFICATION, "lambdarank": RANKING}


def _value(text: str) -> Any:
    """JSON, a Python literal, or else a word."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError):
            pass
    return text


def collect_parameters(recipe: ModelOptions, running: RuntimeOptions) -> dict[str, Any]:
    """What no estimator would take is refused here, before a large file is read."""
    named = vars(recipe) | {"device": running.device, "n_jobs": running.n_jobs}
    del named["estimator"], named["settings"]
    given = {name: value for name, value in named.items() if value not in (None, [])}
    known = {*RANGES, *named}
    for setting in recipe.settings:
        name, equals, text = setting.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, such as subsample=0.8, not {quote_value(setting)}.")
        if name in ELSEWHERE:
            raise ValueError(f"--set cannot set {name}: {ELSEWHERE[name]}.")
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            raise ValueError(
                f"There is no parameter {quote_value(name)}."
                + f" Did you mean {format_list(close)}?" * len(close)
            )
        if name in given:
            raise ValueError(f"{name} is given twice.")
        given[name] = _value(text.strip())
    for name, value in given.items():
        if name in RANGES and value is not None:
            check_value(name, value, FOREST_RANGES if recipe.estimator == "forest" else RANGES)
    return given


def get_implied_task(roles: ColumnOptions, recipe: ModelOptions, given: dict[str, Any]) -> str | None:
    """The task, if the options settle it without a look at the target."""
    task: str | None = roles.task
    several = len(roles.target) > 1
    if task is None and roles.query:
        task = RANKING
    elif task is None and given.get("objective"):
        task = TASKS.get(str(given["objective"]), REGRESSION)
    elif task is None and (recipe.estimator in ("id3", "c4.5") or set(roles.target) & set(roles.categorical)):
        task = CLASSIFICATION
    elif task is None and several:
        task = REGRESSION
    if (task == RANKING) != bool(roles.query):
        raise ValueError("Ranking needs --query COLUMN, and --query is only for ranking.")
    if several and task != REGRESSION:
        raise ValueError("Only regression takes several targets.")
    return task and str(task)


def make_estimator(family: str, task: str, given: dict[str, Any], verbose: bool | None) -> Any:
    kind = ESTIMATORS.get(PREFIXES.get(family, "DecisionTree") + SUFFIXES[task])
    if kind is None or (family in ("id3", "c4.5") and task != CLASSIFICATION):
        raise ValueError(f"--estimator {family} cannot do {task}.")
    known = kind().get_params()
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"{unknown[0]} is not a parameter of --estimator {family} for {task}.")
    own = {"algorithm": str(family), "verbose": verbose}
    return kind(**given, **{name: value for name, value in own.items() if name in known})
