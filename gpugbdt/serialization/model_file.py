"""The model file, as docs/model-format.md describes it."""

import json
import math
import os
import struct
import zlib
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from gpugbdt_kernels.common.tree_format import TreeNode

from ..atomic_file import open_atomic
from ..data.category_features import CategoryFeature, NativeFeature, NumericFeature
from ..data.float32_rounding import Float32Sides
from ..data.schema import ColumnSpec, Schema
from ..model.ensemble import CheckpointState, FitResult, Model
from ..model.trees import Trees
from ..parameters import RUN_PARAMETERS
from .json_codec import from_json, labels_from_json, labels_to_json, to_json
from .migration import FORMAT_VERSION, READABLE_VERSIONS, migrate_header
from .validation import check_fit

MAGIC = b"gpugbdt\0"
PREAMBLE = struct.Struct("<8sIIQQ")  # magic, version, checksum of all that follows the preamble, two sizes
NODE = TreeNode.dtype.newbyteorder("<")
ALIGNMENT = 8  # of the arrays, which kernels read where they lie
NATIVE, PENALIZED, TARGET, RANK = "native", "penalized", "target", "rank"  # the kinds of categorical feature
HEADER_TYPES: dict[str, Any] = {
    **dict.fromkeys(["estimator", "link"], str),
    **dict.fromkeys(["parameters", "resolved", "history"], dict),
    **dict.fromkeys(["checkpoint", "flat", "classic", "needs_offsets"], bool),
    **dict.fromkeys(["missing_words", "inputs", "sizes"], list),
    **dict.fromkeys(["classes", "names", "float32_sides", "target_names"], list | None),
    "best_score": float | dict | None,
    "progress": dict | None,
}

Contents = tuple[str, dict[str, Any], FitResult]  # the estimator's name, its parameters and its fit


class ModelFileError(ValueError):
    """A file is not a sound model. The message says why."""


def _without_code(name: str, value: Any) -> Any:
    if name == "objective" and callable(value):
        return "custom"
    if name == "cv":
        return value if isinstance(value, int | np.integer) else None
    if name == "eval_metric":
        names = [
            each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, str)
        ]
        return value if isinstance(value, str) else names or None
    return None if isinstance(value, np.random.RandomState | np.random.Generator) else value


def plain_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    return {
        name: to_json(_without_code(name, value), name)
        for name, value in parameters.items()
        if name not in RUN_PARAMETERS
    }


def describe(estimator: Any) -> tuple[str, dict[str, Any]]:
    """The name and parameters to save. A file holds no code, so a subclass is saved as its base."""
    kind: Any = next(
        each for each in type(estimator).__mro__ if each.__module__.startswith("gpugbdt.estimators.")
    )
    return kind.__name__, {
        field.name: getattr(estimator, field.name, field.default) for field in fields(kind)
    }


def _encode_feature(feature: CategoryFeature) -> list[Any]:
    if isinstance(feature, NativeFeature):
        return [PENALIZED if feature.is_penalized else NATIVE, feature.level_indices.tolist()]
    return [RANK if feature.is_rank else TARGET]


def _encode_input(column: ColumnSpec) -> list[Any]:
    return [column.kind, column.levels, list(map(_encode_feature, column.features)), column.value_type]


def _encode_float32_sides(sides: Float32Sides | None) -> Any:
    return None if sides is None else to_json([[*key, sides[key]] for key in sorted(sides)], "the thresholds")


def _decode_float32_sides(entries: list[Any] | None) -> Float32Sides | None:
    if entries is None:
        return None
    return {(feature, threshold): sides for feature, threshold, sides in from_json(entries)}


def _header(estimator: str, parameters: dict[str, Any], fit: FitResult, labels: bool) -> dict[str, Any]:
    model, trees, inputs = fit.model, fit.model.trees, fit.model.schema.inputs
    classes = model.classes if labels or model.classes is None else np.arange(len(model.classes))
    return {
        "estimator": estimator,
        "parameters": plain_parameters(parameters),
        "resolved": {name: to_json(value, name) for name, value in fit.resolved.items()},
        "history": to_json(fit.history, "evals_result_"),
        "best_score": to_json(fit.best_score, "best_score_"),
        "missing_words": fit.missing_words,
        "checkpoint": fit.is_checkpoint,
        "progress": fit.progress and to_json(asdict(fit.progress), "the checkpoint"),
        "flat": fit.flat,
        "target_names": fit.target_names,
        "needs_offsets": model.needs_offsets,
        "link": model.link,
        "classic": trees.vectors is not None,
        "classes": None if classes is None else labels_to_json(classes),
        "names": model.schema.names,
        "inputs": list(map(_encode_input, inputs)),
        "float32_sides": _encode_float32_sides(model.float32_sides),
        "sizes": [model.n_outputs, len(trees), len(trees.category_sets), len(trees.nodes)],
    }


def encode(estimator: str, parameters: dict[str, Any], fit: FitResult, labels: bool = True) -> bytes:
    """Without ``labels``, the classes are saved as their numbers."""
    header, model, trees = _header(estimator, parameters, fit, labels), fit.model, fit.model.trees
    text = json.dumps(header, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
    parts: list[Any] = [text + b" " * (-len(text) % ALIGNMENT)]
    features = (feature for column in model.schema.inputs for feature in column.features)
    level_values = (feature.values for feature in features if isinstance(feature, NumericFeature))
    for array in (model.base, trees.roots, trees.category_sets, trees.nodes, trees.vectors, *level_values):
        if array is not None:
            parts.append(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().view(np.uint8))
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    preamble = PREAMBLE.pack(MAGIC, FORMAT_VERSION, checksum, len(parts[0]), sum(map(len, parts)))
    return b"".join([preamble, *parts])


def _decode_model(header: dict[str, Any], arrays: np.ndarray) -> Model:
    def take(dtype: Any, *shape: int) -> np.ndarray:
        nonlocal arrays
        if not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError(f"an array has the shape {shape}")
        n_bytes = np.dtype(dtype).itemsize * math.prod(shape)
        if n_bytes > len(arrays):
            raise ValueError("its header lists more than it holds")
        array, arrays = arrays[:n_bytes].view(dtype).reshape(shape), arrays[n_bytes:]
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def decode_feature(level_count: int, kind: str, level_indices: Any = None) -> CategoryFeature:
        if kind in (TARGET, RANK) and level_indices is None:
            return NumericFeature(take("<f8", level_count + 1), is_rank=kind == RANK)
        if (
            kind in (NATIVE, PENALIZED)
            and type(level_indices) is list
            and set(map(type, level_indices)) <= {int}
        ):
            return NativeFeature(np.array(level_indices, np.int64), is_penalized=kind == PENALIZED)
        raise ValueError("a categorical feature is invalid")

    n_outputs, n_trees, n_sets, n_nodes = header["sizes"]
    base, roots, sets = take("<f8", n_outputs), take("<i8", n_trees), take("<i8", n_sets, 4)
    nodes = take(NODE, n_nodes).view(TreeNode.dtype)
    vectors = take("<f8", n_nodes, n_outputs) if header["classic"] else None
    inputs = [
        ColumnSpec(kind, levels, [decode_feature(len(levels), *each) for each in features], value_type)
        for kind, levels, features, value_type in header["inputs"]
    ]
    if len(arrays):
        raise ValueError("it holds more than its header lists")
    classes = None if header["classes"] is None else labels_from_json(header["classes"])
    trees = Trees(nodes, roots, sets, vectors)
    float32_sides = _decode_float32_sides(header["float32_sides"])
    schema = Schema(inputs, header["names"])
    return Model(schema, header["link"], base, trees, classes, float32_sides, header["needs_offsets"])


def _decode_body(text: bytes, arrays: np.ndarray, version: int) -> Contents:
    header = migrate_header(json.loads(text), version)
    for key, kinds in HEADER_TYPES.items():
        if key not in header or not isinstance(header[key], kinds):
            raise ValueError(f"its header has no valid {key!r}")
    parameters, resolved = (
        {name: from_json(value) for name, value in header[key].items()} for key in ("parameters", "resolved")
    )
    if parameters.keys() & RUN_PARAMETERS:  # such as a path, to which the next fit would write
        raise ValueError("it says how to run a fit")
    fit = FitResult(
        _decode_model(header, arrays),
        resolved,
        from_json(header["history"]),
        from_json(header["best_score"]),
        header["flat"],
        tuple(header["missing_words"]),
        header["checkpoint"],
        None if header["progress"] is None else CheckpointState(**from_json(header["progress"])),
        header["target_names"],
    )
    check_fit(fit)
    return header["estimator"], parameters, fit


def _read_preamble(start: bytes, n_bytes: int | None) -> tuple[int, int, int]:
    """The version, the checksum and the header size, from the start of a file whose size may be known."""
    if not start.startswith(MAGIC):
        raise ModelFileError("it is not a gpugbdt model")
    if len(start) < PREAMBLE.size:
        raise ModelFileError("it is cut short")
    _, version, checksum, text_size, body_size = PREAMBLE.unpack(start)
    if version not in READABLE_VERSIONS:
        raise ModelFileError(
            f"it has format version {version}, and this gpugbdt reads 1 to {FORMAT_VERSION}; upgrade gpugbdt"
        )
    excess = 0 if n_bytes is None else n_bytes - PREAMBLE.size - body_size
    if excess < 0:
        raise ModelFileError(f"it is cut short: {-excess:,} bytes are missing")
    if excess > 0:
        raise ModelFileError(f"it is damaged: {excess:,} bytes follow its end")
    return version, checksum, text_size


def decode(content: bytes | np.ndarray) -> Contents:
    """An error completes "Cannot load, because". The model keeps an array of bytes, and copies others."""
    array = content if isinstance(content, np.ndarray) else np.frombuffer(content, np.uint8).copy()
    version, checksum, text_size = _read_preamble(array[: PREAMBLE.size].tobytes(), len(array))
    body = array[PREAMBLE.size :]
    if zlib.crc32(body.data) != checksum or text_size % ALIGNMENT:
        raise ModelFileError("it is damaged: its checksum does not match")
    try:
        return _decode_body(body[:text_size].tobytes(), body[text_size:], version)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(f"it is damaged: {error}") from None


def read(path: str | os.PathLike[str]) -> bytes | np.ndarray:
    """What ``decode`` takes. A file that is not a model may be of any size, so only its start is read."""
    with open(path, "rb") as file:
        start = file.read(PREAMBLE.size)
        _read_preamble(start, os.fstat(file.fileno()).st_size if file.seekable() else None)
        if not file.seekable():
            return start + file.read()
        file.seek(0)
        return np.fromfile(file, np.uint8)


def write(path: str | os.PathLike[str], content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)
