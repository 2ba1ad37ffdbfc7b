"""Times the first fit and prediction of a new process, with an empty compile cache and then a warm one."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence

# Each makes X and y, and gives the model's parameters.
CASES = {
    "readme": """
from sklearn.datasets import load_breast_cancer
X, y = load_breast_cancer(return_X_y=True, as_frame=True)
parameters = {}
""",
    "large": """
X = random.standard_normal((500_000, 28), np.float32)
y = X[:, 0] * X[:, 1] + random.normal(size=len(X)) > 0
parameters = {"n_estimators": 30}
""",
    "messy": """
import pandas as pd
n = 5000
X = pd.DataFrame({
    "city": random.choice(["Bern", "Cork", "Graz", None], n),
    "street": random.integers(600, size=n).astype(str),
    "listed": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(360, size=n), "D"),
    "area": np.where(random.random(n) < 0.2, np.nan, random.uniform(20, 90, n)),
    "lift": random.random(n) < 0.5,
})
central = (X["city"] == "Bern") | (random.random(n) < 0.2)
y = np.array(["low", "middle", "high"])[(X["area"] > 50) * 1 + central]
parameters = {}
""",
}
PROGRAM = """
import json, time
def timed(statement):
    start = time.perf_counter()
    exec(statement, globals())
    return time.perf_counter() - start
seconds = [timed("import numpy as np, pyarrow, narwhals.stable.v2, sklearn.base, llvmlite.binding")]
seconds.append(timed("from gpugbdt import GBDTClassifier"))
random = np.random.default_rng(0)
{case}
steps = ["model = GBDTClassifier(**parameters, device={device!r}).fit(X, y)", "model.predict_proba(X)"]
print(json.dumps(seconds + [timed(step) for step in steps * 2]))
"""


def measure(case: str, device: str, cache: str) -> list[float]:
    """Seconds to import the dependencies and gpugbdt, to fit and predict, and to do those two again."""
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    program = PROGRAM.format(case=CASES[case], device=device)
    return json.loads(subprocess.check_output([sys.executable, "-c", program], env=environment))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    print("In seconds. The overhead is gpugbdt's import, and what the first calls take beyond the second.\n")
    titles = "Case", "Cache", "Dependencies", "Import", "Fit", "Predict", "Fit again", "Overhead"
    print("| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|")
    for case in options.cases:
        with tempfile.TemporaryDirectory() as cache:
            for state in ("empty", "warm"):
                seconds = measure(case, options.device, cache)
                figures = *seconds[:5], sum(seconds[1:4]) - sum(seconds[4:])
                print(
                    f"| {case} | {state} | " + " | ".join(f"{each:.2f}" for each in figures) + " |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
