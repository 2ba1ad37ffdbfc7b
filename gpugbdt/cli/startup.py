"""What the command does to a process that is its own. Most of a short command's time goes to imports."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import Any, cast

# What these import is loaded only if it is used. Others, such as the kernels, rely on imports' side effects.
LAZY_IMPORTERS = {"gpugbdt", "joblib", "narwhals", "sklearn", "tqdm"}


class _WithoutPandas:
    """Nothing here needs pandas, but PyArrow and scikit-learn spend time to import it if they can."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The command does without pandas", name=name)


def _is_lazy_importer(importer: str | None, *_: Any) -> bool:
    return (importer or "").partition(".")[0] in LAZY_IMPORTERS


def _terminate(number: int, frame: Any) -> None:
    sys.exit(128 + number)  # unwinds, which removes a half-written file


@contextmanager
def configure_process() -> Iterator[None]:
    sys.meta_path.insert(0, _WithoutPandas())
    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(_is_lazy_importer)
        sys.set_lazy_imports("all")
    gc.disable()  # searching new modules for garbage, again and again, would take a third of a short command
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing uses BLAS, whose new threads would spin
    warnings.showwarning = lambda message, *_, **__: print("warning:", *str(message).split(), file=sys.stderr)
    signal.signal(signal.SIGTERM, _terminate)
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # as standard error already is
    yield
    gc.freeze()  # or the interpreter would search everything for garbage as it ends


@contextmanager
def freeze_gc_after_imports() -> Iterator[None]:
    """Around the import of a command's work. Garbage is collected again after it."""
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
