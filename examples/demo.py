"""Trains an untuned classifier on the handwritten digits that scikit-learn ships."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from gpugbdt import GBDTClassifier

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

print("Compiling the kernels, which is slow only the first time on a machine.")
GBDTClassifier(n_estimators=1).fit(X, y, eval_set=[(X, y)])

start = time.perf_counter()
model = GBDTClassifier().fit(X, y)
print(f"device: {model.device_}")
print(f"time: {time.perf_counter() - start:.2f} s for {model.n_estimators_} rounds")
print(f"test accuracy: {model.score(X_test, y_test):.3f}")
