"""Tunes with Optuna. Every trial trains on one Dataset, which is binned only once."""

import optuna
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from gpugbdt import Dataset, GBDTClassifier, Round

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
X_train, X_valid, y_train, y_valid = train_test_split(X, y, stratify=y, random_state=0)
training, validation = Dataset(X_train, y_train), Dataset(X_valid, y_valid)


def loss(trial: optuna.Trial) -> float:
    def prune(state: Round) -> None:
        if state.index % 25 == 24:
            trial.report(state.evals_result["validation_0"]["log_loss"][-1], state.index)
            if trial.should_prune():
                raise optuna.TrialPruned

    model = GBDTClassifier(
        n_estimators=500,
        early_stopping_rounds=20,
        learning_rate=trial.suggest_float("learning_rate", 0.03, 0.3, log=True),
        max_depth=trial.suggest_int("max_depth", 2, 8),
        min_child_samples=trial.suggest_int("min_child_samples", 1, 50, log=True),
        colsample_bynode=trial.suggest_float("colsample_bynode", 0.1, 1.0),
        callbacks=[prune],
    ).fit(training, eval_set=[validation])
    trial.set_user_attr("parameters", trial.params | model.parameters_)
    return model.best_score_


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(loss, n_trials=30)
best = GBDTClassifier(**study.best_trial.user_attrs["parameters"]).fit(X, y)
print(f"best parameters: {study.best_params}")
print(f"test accuracy: {best.score(X_test, y_test):.3f}")
