"""Times whole processes of the command, beside the shortest PyArrow or pandas script for XGBoost."""

import argparse
import fnmatch
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from .cases import MATCHED, REAL_TASKS, synthetic

N_COLUMNS = 28
N_FOLDS = 5
CITIES = np.array([f"city {number}" for number in range(40)])
SETTINGS = {name: value for name, value in MATCHED.items() if name != "min_child_samples"}
REAL_TABLES = ("bank", "california", "flights")
MOST_ROWS = {"cv": 200_000, "explain": 30_000}  # XGBoost would take minutes on more

# Each leaves a data frame in `frame`, in which the text columns are categories.
READERS = {
    "csv": [
        "import pandas; frame = pandas.read_csv(data, dtype=dict.fromkeys(texts, 'category'))",
        "import pyarrow.csv as c; nulls = c.ConvertOptions(strings_can_be_null=True)\n"
        "frame = c.read_csv(data, convert_options=nulls).to_pandas(strings_to_categorical=True)",
    ],
    "parquet": ["import pyarrow.parquet as p; frame = p.read_table(data, read_dictionary=texts).to_pandas()"],
}
START = f"""
labels, settings = frame.pop('target'), {SETTINGS!r}
rounds = settings.pop('n_estimators')
settings['objective'] = 'binary:logistic' if binary else 'reg:squarederror'
"""
WRITE = """
import pyarrow, pyarrow.csv, pyarrow.parquet
(pyarrow.csv.write_csv if output.endswith('csv') else pyarrow.parquet.write_table)(pyarrow.table(new), output)
"""
SCRIPTS = {
    "train": """
rows = xgboost.QuantileDMatrix(frame, labels, enable_categorical=True, max_bin=settings['max_bin'])
xgboost.train(settings, rows, rounds).save_model(model)""",
    "predict": """
p = xgboost.Booster(model_file=model).inplace_predict(frame)
new = {'prediction': (p > 0.5) * 1, 'probability_0': 1 - p, 'probability_1': p} if binary else {'p': p}"""
    + WRITE,
    "cv": f"""
rows = xgboost.DMatrix(frame, labels, enable_categorical=True)
print(xgboost.cv(settings, rows, rounds, nfold={N_FOLDS}).tail(1))""",
    "explain": """
rows = xgboost.DMatrix(frame, enable_categorical=True)
new = dict(zip([*frame, 'bias'], xgboost.Booster(model_file=model).predict(rows, pred_contribs=True).T))"""
    + WRITE,
}
COMMAND = ["-m", "gpugbdt"]
# What every command but the help imports, with the settings that the command imports it under.
DEPENDENCIES = """
import importlib.util
from gpugbdt.cli.startup import configure_process
with configure_process():
    import typer, tqdm, pyarrow.compute, pyarrow.csv, sklearn.base, narwhals, llvmlite.binding
    sklearn.base.BaseEstimator, narwhals.DataFrame, tqdm.tqdm  # which lazy imports would put off
    if importlib.util.find_spec('pydantic'): import pydantic.types  # with which newer Typers read options
"""


def _synthetic(n_rows: int) -> pa.Table:
    part = synthetic(n_rows, N_COLUMNS, "binary")[0]
    columns = {f"x{place}": part.X[:, place] for place in range(1, N_COLUMNS)}
    city = CITIES[np.digitize(part.X[:, 0], np.linspace(-2, 2, len(CITIES) - 1))]
    return pa.table(columns | {"city": city, "target": part.y.astype(np.int64)})


def _real(path: Path) -> pa.Table:
    table = pyarrow.parquet.read_table(path).drop_columns("is_test")
    types = [pa.string() if pa.types.is_dictionary(kind) else kind for kind in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, types, strict=True)))


def _best_times(runs: Sequence[Sequence[str]], repeats: int) -> list[float]:
    best = [np.inf] * len(runs)
    for place, arguments in list(enumerate(runs)) * repeats:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        best[place] = min(best[place], time.perf_counter() - start)
    return best


def _runs(step: str, table: pa.Table, binary: bool, directory: Path, suffix: str) -> list[list[str]]:
    """Writes the file, and gives the command's arguments and then each script's."""
    data, ours, theirs, output = (
        str(directory / name) for name in (f"data.{suffix}", "model.gbdt", "model.ubj", f"out.{suffix}")
    )
    (pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table)(table, data)
    texts = [field.name for field in table.schema if field.type == pa.string()]
    recipe = [data, "--target=target", *(f"--set={name}={value}" for name, value in MATCHED.items())]
    arguments = {"train": [*recipe, f"--output={ours}"], "cv": [*recipe, f"--folds={N_FOLDS}"]}
    own = [step, *arguments.get(step, [ours, data, f"--output={output}"]), "--device=cpu", "--quiet"]
    names = (
        f"import xgboost; data, model, output, texts, binary = {(data, theirs, output, texts, binary)!r}\n"
    )
    return [COMMAND + own, *(["-c", names + reader + START + SCRIPTS[step]] for reader in READERS[suffix])]


def _tables(patterns: Sequence[str], data: Path | None) -> Iterator[tuple[str, pa.Table, bool]]:
    """Each one's name, its rows, and whether its target is binary."""
    sizes = {"small": 10_000, "large": 1_000_000}
    for name in (*sizes, *(REAL_TABLES if data else ())):
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            table = _synthetic(sizes[name]) if name in sizes else _real(Path(data or "", f"{name}.parquet"))
            yield name, table, REAL_TASKS.get(name, "binary") == "binary"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.command_line", description=__doc__)
    parser.add_argument("tables", nargs="*", default=["*"], help="small, large, or a real table's name")
    parser.add_argument("--data", type=Path, help="the directory of the real tables")
    parser.add_argument("--steps", nargs="+", choices=list(SCRIPTS), default=list(SCRIPTS))
    parser.add_argument("--formats", nargs="+", choices=list(READERS), default=list(READERS))
    parser.add_argument("--repeats", type=int, default=3, help="the best counts, so the first may compile")
    options = parser.parse_args(arguments)
    if {"predict", "explain"} & set(options.steps) and "train" not in options.steps:
        parser.error("predict and explain need the models of train")
    times = _best_times(
        [[*COMMAND, "--help"], ["-c", DEPENDENCIES], ["-c", "import xgboost"]], options.repeats
    )
    print(
        "--help takes {:.2f} s, importing the dependencies {:.2f} s, and XGBoost {:.2f} s.\n".format(*times)
    )
    print("| Table | Step | File | Rows | gpugbdt, s | XGBoost, s | Speed-up |" + "\n" + "|---" * 7 + "|")
    speed_ups = []
    with tempfile.TemporaryDirectory() as directory:
        for name, table, binary in _tables(options.tables, options.data):
            for suffix in options.formats:
                for step in filter(options.steps.__contains__, SCRIPTS):
                    head = table[: MOST_ROWS.get(step)]
                    ours, *peers = _best_times(
                        _runs(step, head, binary, Path(directory), suffix), options.repeats
                    )
                    speed_ups.append(min(peers) / ours)
                    figures = f"{len(head):,} | {ours:.2f} | {min(peers):.2f} | {speed_ups[-1]:.2f}x"
                    print(f"| {name} | {step} | {suffix} | {figures} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(speed_ups):.2f}x, least {min(speed_ups):.2f}x")


if __name__ == "__main__":
    main()
