"""Boosting at work on three friends and a party, and then beside a tree and a forest on a real table."""

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score

from gpugbdt import DecisionTreeClassifier, GBDTClassifier, GBDTRegressor, RandomForestClassifier

friends = pd.DataFrame({"age": [20, 22, 25], "likes_pizza": ["yes", "no", "yes"]})
comes = pd.Series([1, 0, 1])
print(friends.assign(comes=comes), end="\n\n")

# Each round fits a one-question tree to the errors so far, and takes half of its correction.
model = GBDTRegressor(n_estimators=4, max_depth=1, learning_rate=0.5, reg_lambda=0).fit(friends, comes)
guess = pd.Series(model.model_.base[0], friends.index)
print(f"The first guess for everyone is the mean, {guess[0]:.3f}.")
for index, better in enumerate(model.staged_predict(friends)):
    print(f"\nRound {index + 1}\n{model.export_rules(index)}")
    print(pd.DataFrame({"guess": guess, "error": comes - guess, "correction": better - guess}).round(3))
    guess = pd.Series(better)
print(f"\nThe last guesses are {guess.round(3).tolist()}.\n")

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
print("Five-fold cross-validation on the Wisconsin breast cancer table:")
rivals = {
    "tree": DecisionTreeClassifier(ccp_alpha="cv"),
    "forest": RandomForestClassifier(),
    "boosting": GBDTClassifier(),
}
for name, rival in rivals.items():
    print(f"{name:9}test accuracy: {cross_val_score(rival, X, y).mean():.3f}")
