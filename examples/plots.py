"""Draws a tree, importances, learning curves and SHAP values. Give a path to save the picture there."""

import sys

from matplotlib import pyplot
from PIL import Image
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from gpugbdt import GBDTClassifier, plot

cancer = load_breast_cancer(as_frame=True)
X, X_test, y, y_test = train_test_split(cancer.data, cancer.target_names[cancer.target], random_state=0)
model = GBDTClassifier(n_estimators=300, max_depth=3, early_stopping_rounds=20, validation_fraction=0.2)
model.fit(X, y, eval_set=[(X, y)])

figure = pyplot.figure(figsize=(11, 6.5), layout="constrained")
top, bottom = figure.subfigures(2, height_ratios=[4, 3])
(first, second), (third, fourth) = top.subplots(1, 2, width_ratios=[2, 1]), bottom.subplots(1, 2)
plot.tree(model, max_depth=3, ax=first)
plot.learning_curves(model, ax=second)
plot.importances(model, max_features=8, ax=third)
plot.shap_summary(model, X, max_features=8, ax=fourth)

print(f"test accuracy: {model.score(X_test, y_test):.3f}")
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=100)
    Image.open(sys.argv[1]).convert("RGB").quantize().save(sys.argv[1])  # a third of the size
else:
    pyplot.show()
