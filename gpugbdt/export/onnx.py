"""A model as an ONNX graph, from the user's own columns to labels and probabilities."""

import json
import os

import numpy as np

from gpugbdt_kernels.common.tree_format import MISSING_TO_BOTH

from ..data.category_features import NativeFeature
from ..data.columns import CATEGORY
from ..data.dataset import CLASSIFICATION
from ..data.schema import ColumnSpec, Schema
from ..model.ensemble import FitResult, Model
from ..serialization import model_file
from .onnx_categories import add_level_indices, get_input_numbers
from .onnx_graph import Graph
from .onnx_trees import add_blend, add_ensemble


def _level_features(graph: Graph, each: ColumnSpec, column: str) -> str:
    """A categorical column's features. A native one is its code plus 1, or 0 for a level without a code."""
    level_indices = np.arange(len(each.levels) + 2)
    columns = [
        np.nan_to_num(feature.encode(level_indices) + 1.0)
        if isinstance(feature, NativeFeature)
        else feature.encode(level_indices)
        for feature in each.features
    ]
    table = np.column_stack(columns).astype(np.float64)
    return graph.add("Flatten", graph.add("Gather", table, add_level_indices(graph, each, column)))


def _features(graph: Graph, schema: Schema) -> str:
    """Declares one matrix as the input if every column holds numbers, and otherwise each column."""
    inputs = schema.inputs
    is_text = [each.kind == CATEGORY and get_input_numbers(each) is None for each in inputs]
    if any(is_text):
        names = schema.names or [f"x{place}" for place in range(len(inputs))]
        columns = [
            graph.input(name, object if text else np.float64, 1)
            for name, text in zip(names, is_text, strict=True)
        ]
    else:
        matrix = graph.input("X", np.float64, len(inputs))
        if not any(each.kind == CATEGORY for each in inputs):
            return matrix
        columns = [graph.add("Gather", matrix, np.array([place]), axis=1) for place in range(len(inputs))]
    features = [
        _level_features(graph, each, column) if each.kind == CATEGORY else column
        for each, column in zip(inputs, columns, strict=True)
    ]
    return graph.add("Concat", *features, axis=1)


def _classify(graph: Graph, model: Model, margins: str) -> None:
    assert model.classes is not None
    if "logit" in model.link:
        margins = graph.add("Mul", margins, np.array([0.0, 2.0 if model.link == "half_logit" else 1.0]))
    labels = model.classes
    if all(isinstance(label, int | float) for label in labels):
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biuf":
        labels = np.array(list(map(str, model.classes)), object)
    best = graph.add("ArgMax", margins, axis=1, keepdims=0)
    graph.output("label", graph.add("Gather", labels, best), labels.dtype)
    shares = margins if model.link == "identity" else graph.add("Softmax", margins, axis=1)
    graph.output("probabilities", shares, np.float64, len(labels))


def export_onnx(fit: FitResult, task: str, path: str | os.PathLike[str]) -> None:
    model = fit.model
    graph = Graph(["label", "probabilities"] if task == CLASSIFICATION else ["prediction"])
    add_trees = add_blend if model.trees.nodes["flags"][0] & MISSING_TO_BOTH else add_ensemble
    margins = add_trees(graph, model, _features(graph, model.schema))
    if model.needs_offsets:
        margins = graph.add("Add", margins, graph.input("base_margin", np.float64, model.n_outputs))
    metadata = {"columns": json.dumps(model.schema.names)} if model.schema.names else {}
    if model.classes is None:
        means = graph.add("Exp", margins) if model.link == "log" else margins
        graph.output("prediction", means, np.float64, model.n_outputs)
    else:
        _classify(graph, model, margins)
        metadata["classes"] = json.dumps(list(map(str, model.classes)))
    model_file.write(path, graph.encode(metadata))
