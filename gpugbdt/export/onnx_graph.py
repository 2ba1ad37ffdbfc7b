"""Builds an ONNX graph, and names the values in it."""

from typing import Any

import numpy as np

try:
    import onnx
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("export_onnx needs the package onnx: pip install 'gpugbdt[onnx]'") from error

OPSET = 13  # old enough for most servers
ML = "ai.onnx.ml"
ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
MAX_BYTES = 2**31 - 1  # of a protocol buffer


def type_number(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, output_names: list[str]) -> None:
        self.ml_opset = 3
        self._model = onnx.ModelProto(producer_name="gpugbdt")
        self._graph = self._model.graph
        self._graph.name = "gpugbdt"
        self._taken = {"", *output_names}

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: Any, width: int) -> str:
        """Declare the inputs first, so that they keep their names."""
        name = self._fresh(name)
        self._graph.input.append(
            onnx.helper.make_tensor_value_info(name, type_number(dtype), ["rows", width])
        )
        return name

    def output(self, name: str, value: str, dtype: Any, *widths: int) -> None:
        self._graph.node.add(op_type="Identity", input=[value], output=[name])
        self._graph.output.append(
            onnx.helper.make_tensor_value_info(name, type_number(dtype), ["rows", *widths])
        )

    def _constant(self, array: np.ndarray) -> str:
        name = self._fresh(f"constant{len(self._graph.initializer)}")
        self._graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def add(self, operator: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        """Applies an operator to values and constants. Arrays of integers or bytes are list attributes."""
        name = self._fresh(f"{operator}{len(self._graph.node)}")
        node = self._graph.node.add(
            op_type=operator,
            domain=ML if operator in ML_OPERATORS else "",
            input=[each if isinstance(each, str) else self._constant(each) for each in operands],
            output=[name],
        )
        for key, value in attributes.items():
            # ONNX's own helper would check the type of each of millions of items.
            if not isinstance(value, np.ndarray):
                node.attribute.append(onnx.helper.make_attribute(key, value))
            elif value.dtype.kind == "f":
                node.attribute.append(onnx.helper.make_attribute(key, onnx.numpy_helper.from_array(value)))
            elif value.dtype.kind == "O":
                node.attribute.add(name=key, type=onnx.AttributeProto.STRINGS, strings=value.tolist())
            else:
                node.attribute.add(name=key, type=onnx.AttributeProto.INTS, ints=value.tolist())
        return name

    def encode(self, metadata: dict[str, str]) -> bytes:
        self._model.opset_import.add(domain="", version=OPSET)
        self._model.opset_import.add(domain=ML, version=self.ml_opset)
        self._model.ir_version = onnx.helper.find_min_ir_version_for(self._model.opset_import)
        onnx.helper.set_model_props(self._model, metadata)
        return self._model.SerializeToString()
