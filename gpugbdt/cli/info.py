"""The command ``info``: the machine, or a model."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from .. import __version__
from ..data.columns import CATEGORY
from ..devices import DeviceError, open_gpu
from ..devices.cpu import count_threads
from ..readers.messages import format_count, format_list
from .console import print_table

PACKAGES = ("numpy", "numba", "scikit-learn", "pyarrow")
OPTIONAL_PACKAGES = ("cupy", "cupy-cuda12x", "cupy-cuda13x", "matplotlib", "onnx")


def column_names(estimator: Any) -> list[str]:
    """Columns that had no names in training are numbered from 0."""
    return estimator.model_.schema.names or list(map(str, range(estimator.n_features_in_)))


def size_of(estimator: Any) -> str:
    return f"{type(estimator).__name__} with {format_count(len(estimator.model_.trees), 'tree')}"


def _versions() -> list[tuple[str, str]]:
    found = [("gpugbdt", __version__), ("python", f"{platform.python_version()} on {platform.platform()}")]
    for name in (*PACKAGES, *OPTIONAL_PACKAGES):
        found += [(name, each.version) for each in metadata.distributions(name=name)][:1]
    return found


def _gpus() -> list[tuple[str, str]]:
    """Each is opened as training would open it, so the reason for passing it over is the real one."""
    try:
        rows = [("device auto", open_gpu(None).name)]
    except DeviceError as error:
        rows = [("device auto", "cpu"), ("gpu", f"not used: {' '.join(str(error).split())}")]
    try:
        from cupy.cuda import runtime

        n_gpus, driver = runtime.getDeviceCount(), runtime.driverGetVersion()
    except (ImportError, RuntimeError):  # which the row above has explained
        return rows
    rows.append(("cuda driver", f"{driver // 1000}.{driver % 1000 // 10}"))
    for index in range(n_gpus):
        try:
            open_gpu(index)
            card = runtime.getDeviceProperties(index)
            state = (
                f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB,"
                f" compute capability {card['major']}.{card['minor']}"
            )
        except DeviceError as error:
            state = f"not usable: {' '.join(str(error).split())}"
        rows.append((f"cuda:{index}", state))
    return rows


def describe_machine() -> None:
    print_table([*_versions(), ("cpu", format_count(count_threads(None), "thread")), *_gpus()])


def describe_model(path: Path) -> None:
    from ..estimators.loading import load_model

    estimator = load_model(path)
    defaults = type(estimator)().get_params()
    chosen = {name: value for name, value in estimator.get_params().items() if value != defaults[name]}
    rows = [("model", size_of(estimator)), ("task", estimator.task)]
    if hasattr(estimator, "classes_"):
        rows.append(("classes", format_list(estimator.classes_.tolist())))
    objective = {"objective": estimator.objective} if hasattr(estimator, "objective") else {}
    parameters = objective | chosen | getattr(estimator, "parameters_", {})
    print_table([*rows, *parameters.items()])
    print()
    kinds = [
        f"{each.kind}, {format_count(len(each.levels), 'level')}" if each.kind == CATEGORY else each.kind
        for each in estimator.model_.schema.inputs
    ]
    print_table([("column", "kind"), *zip(column_names(estimator), kinds, strict=True)])
