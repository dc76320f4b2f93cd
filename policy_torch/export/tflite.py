"""Makes one self-describing `.tflite` file, by translating the twin's `torch.export` graphs into TFLite operators."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from ai_edge_litert.schema_py_generated import Padding, TensorType
from jaxtyping import Float

from mousehive_core.model_spec import ModelSpec
from mousehive_core.seal import METADATA_NAME, sealed
from policy_torch.export.flatbuffer import FileWriter, Graph, Operand, Value
from policy_torch.export.graphs import Quantize, describe, signatures

ARITHMETIC = {"add": "ADD", "sub": "SUB", "mul": "MUL", "div": "DIV"}
COMPARISONS = {"eq": "EQUAL", "ne": "NOT_EQUAL", "gt": "GREATER", "ge": "GREATER_EQUAL", "le": "LESS_EQUAL"}
REDUCTIONS = {"sum": "SUM", "mean": "MEAN", "amax": "REDUCE_MAX", "amin": "REDUCE_MIN"}
FUNCTIONS = {"log": "LOG", "tanh": "TANH", "relu": "RELU", "sqrt": "SQRT", "sigmoid": "LOGISTIC"}
RESHAPES = {"reshape", "view", "flatten", "unflatten", "unsqueeze", "alias", "dropout", "contiguous"}
ONLY_SHAPE_MATTERS = {"new_zeros", "new_ones", "new_full"}


def _integers(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.int() if tensor.dtype == torch.int64 else tensor).detach().numpy()


class _Lowering(torch.fx.Interpreter):
    """Runs the graph on `Value`s. A method named after an ATen operator lowers it; constants are just computed."""

    def __init__(self, module: torch.fx.GraphModule, graph: Graph) -> None:
        super().__init__(module)
        self.out = graph

    def run_node(self, node: torch.fx.Node) -> Any:
        if node.op == "call_module" or (node.op == "call_function" and node.meta.get("val") is None):
            return None  # guards and assertions
        if node.op != "call_function":
            return super().run_node(node)
        target: Any = node.target
        name, (arguments, keywords) = target.overloadpacket.__name__, self.fetch_args_kwargs_from_env(node)
        if name in ONLY_SHAPE_MATTERS:
            return target(torch.zeros((), dtype=node.meta["val"].dtype), *arguments[1:], **keywords)
        if not any(isinstance(self.env[source], Value) for source in node.all_input_nodes):
            return target(*arguments, **keywords)
        self.shape = tuple(node.meta["val"].shape)
        self.dtype = _numpy(torch.zeros((), dtype=node.meta["val"].dtype)).dtype
        plain = torch.utils._pytree.tree_map_only(
            torch.Tensor, _numpy, (arguments, keywords), lambda x: isinstance(x, Value)
        )
        return self._rule(name)(*plain[0], **plain[1])

    def _rule(self, name: str) -> Callable[..., Operand]:
        for table, rule in (ARITHMETIC, self._arithmetic), (COMPARISONS, self._compare), (REDUCTIONS, self._reduce):
            if name in table:
                return partial(rule, table[name])
        if name in FUNCTIONS:
            return partial(self._function, FUNCTIONS[name])
        return (lambda x, *_: self._reshape(x, self.shape)) if name in RESHAPES else getattr(self, f"lower_{name}")

    def _reshape(self, x: Operand, shape: tuple[int, ...]) -> Operand:
        if not isinstance(x, Value):
            return x.reshape(shape)
        return x if x.shape == shape else self.out.add("RESHAPE", [x, _integers(shape)], shape, x.dtype)

    def _cast(self, x: Any, dtype: Any) -> Operand:
        if not isinstance(x, Value):
            return np.asarray(x, dtype)
        return x if x.dtype == dtype else self.out.add("CAST", [x], x.shape, dtype)

    def _function(self, name: str, x: Operand) -> Value:
        return self.out.add(name, [x], x.shape, x.dtype)

    def _binary(self, name: str, a: Any, b: Any, dtype: Any, result: Any = None) -> Value:
        a, b = self._cast(a, dtype), self._cast(b, dtype)
        options = name.title() if name in ARITHMETIC.values() else None
        return self.out.add(name, [a, b], np.broadcast_shapes(a.shape, b.shape), result or dtype, options)

    def _arithmetic(self, name: str, a: Any, b: Any) -> Value:
        return self._binary(name, a, b, self.dtype)

    def _compare(self, name: str, a: Operand, b: Any) -> Value:
        return self._binary(name, a, b, a.dtype, bool)

    def _reduce(self, name: str, x: Operand, axes: list[int], keepdim: bool = False) -> Value:
        shape = np.zeros(x.shape).sum(tuple(axes), keepdims=keepdim).shape
        return self.out.add(name, [x, _integers(axes) % len(x.shape)], shape, x.dtype, "Reducer", keepDims=keepdim)

    def lower_to(self, x: Operand, *_: Any, **__: Any) -> Operand:
        return self._cast(x, self.dtype)

    def lower_clamp(self, x: Operand, min: float | None = None, max: float | None = None) -> Operand:
        x = x if min is None else self._arithmetic("MAXIMUM", x, min)
        return x if max is None else self._arithmetic("MINIMUM", x, max)

    def lower_minimum(self, a: Operand, b: Operand) -> Value:
        return self._arithmetic("MINIMUM", a, b)

    def lower_where(self, *operands: Operand) -> Value:
        return self.out.add("SELECT_V2", list(operands), self.shape, self.dtype)

    def lower_argmax(self, x: Operand, axis: int) -> Value:
        return self.out.add(
            "ARG_MAX", [x, _integers(axis)], self.shape, np.int32, "ArgMax", outputType=TensorType.INT32
        )

    def lower_slice(self, x: Operand, axis: int = 0, start: int | None = None, stop: int | None = None) -> Operand:
        begin, size = [0] * len(x.shape), list(x.shape)
        kept = range(x.shape[axis])[start:stop]
        begin[axis], size[axis] = kept.start, len(kept)
        return (
            x
            if tuple(size) == x.shape
            else self.out.add("SLICE", [x, _integers(begin), _integers(size)], tuple(size), x.dtype)
        )

    def lower_select(self, x: Operand, axis: int, index: int) -> Operand:
        return self._reshape(self.lower_slice(x, axis, index, index + 1), self.shape)

    def lower_permute(self, x: Operand, order: list[int]) -> Operand:
        shape, moved = tuple(x.shape[axis] for axis in order), [axis for axis in order if x.shape[axis] > 1]
        return (
            self._reshape(x, shape)
            if moved == sorted(moved)
            else self.out.add("TRANSPOSE", [x, _integers(order)], shape, x.dtype)
        )

    def lower_transpose(self, x: Operand, first: int, second: int) -> Operand:
        order = list(range(len(x.shape)))
        order[first], order[second] = order[second], order[first]
        return self.lower_permute(x, order)

    def lower_cat(self, parts: list[Operand], axis: int = 0) -> Operand:
        parts = [self._cast(part, self.dtype) for part in parts]
        return (
            parts[0]
            if len(parts) == 1
            else self.out.add("CONCATENATION", parts, self.shape, self.dtype, "Concatenation", axis=axis)
        )

    def lower_pad(self, x: Operand, padding: list[int]) -> Value:
        pairs = _integers([*padding, *[0] * (2 * len(x.shape) - len(padding))]).reshape(-1, 2)[::-1]
        return self.out.add("PAD", [x, pairs], tuple((x.shape + pairs.sum(1)).tolist()), x.dtype)

    def lower_index(self, table: Operand, indices: list[Operand | None]) -> Value:
        """Indices on neighbouring axes become one index into those axes, flattened."""
        axis, given = sum(index is None for index in indices), [index for index in indices if index is not None]
        sizes = table.shape[axis : len(indices)]

        def join(flat: Operand, pair: tuple[Operand, int]) -> Operand:
            scaled = self._binary("MUL", flat, pair[1], np.int32) if isinstance(flat, Value) else flat * pair[1]
            return self._binary("ADD", scaled, pair[0], np.int32)

        flat = reduce(join, zip(given[1:], sizes[1:], strict=True), given[0])
        table = self._reshape(table, (*table.shape[:axis], math.prod(sizes), *table.shape[len(indices) :]))
        return self.out.add("GATHER", [table, flat], self.shape, self.dtype, "Gather", axis=axis)

    def lower_linear(self, x: Operand, weight: np.ndarray, bias: np.ndarray) -> Value:
        inputs: list[Operand] = [x, self.out.weights(weight), bias]
        return self.out.add(
            "FULLY_CONNECTED",
            inputs,
            self.shape,
            self.dtype,
            "FullyConnected",
            keepNumDims=True,
            asymmetricQuantizeInputs=True,
        )

    def lower_conv2d(
        self, x: Operand, weight: np.ndarray, bias: np.ndarray, stride: list[int], padding: list[int]
    ) -> Operand:
        x = self.lower_pad(self.lower_permute(x, [0, 2, 3, 1]), [0, 0, *[padding[1]] * 2, *[padding[0]] * 2])
        inputs: list[Operand] = [x, self.out.weights(weight.transpose(0, 2, 3, 1), allow_int8=False), bias]
        batch, channels, rows, columns = self.shape
        settings = {"padding": Padding.VALID, "strideH": stride[0], "strideW": stride[1]}
        result = self.out.add("CONV_2D", inputs, (batch, rows, columns, channels), self.dtype, "Conv2D", **settings)
        return self.lower_permute(result, [0, 3, 1, 2])

    def lower_gelu(self, x: Operand, approximate: str = "none") -> Value:
        return self.out.add("GELU", [x], self.shape, self.dtype, "Gelu", approximate=approximate == "tanh")

    def lower_rms_norm(self, x: Operand, _: list[int], scale: np.ndarray, epsilon: float) -> Value:
        mean_square = self._reduce("MEAN", self._arithmetic("MUL", x, x), [-1], keepdim=True)
        inverse = self._function("RSQRT", self._arithmetic("ADD", mean_square, epsilon))
        return self._arithmetic("MUL", self._arithmetic("MUL", x, inverse), scale)

    def lower_scaled_dot_product_attention(
        self, queries: Operand, keys: Operand, values: Operand, visible: Operand, **_: Any
    ) -> Operand:
        (batch, heads, length, depth), (kv_heads, positions) = queries.shape, keys.shape[1:3]
        grouped = batch, kv_heads, heads // kv_heads * length
        queries = self._reshape(self._arithmetic("MUL", queries, depth**-0.5), (*grouped, depth))
        scores = self.out.add(
            "BATCH_MATMUL", [queries, keys], (*grouped, positions), self.dtype, "BatchMatMul", adjY=True
        )
        if isinstance(visible, Value):  # one query, so its row serves every head
            penalty: Operand = self._arithmetic("MUL", self._arithmetic("SUB", visible, 1), 1e30)
        else:
            penalty = np.tile(np.where(visible, 0, -1e30), (heads // kv_heads, 1))
        weights = self.out.add(
            "SOFTMAX", [self._arithmetic("ADD", scores, penalty)], scores.shape, self.dtype, "Softmax", beta=1.0
        )
        return self._reshape(
            self.out.add("BATCH_MATMUL", [weights, values], (*grouped, depth), self.dtype, "BatchMatMul"), self.shape
        )


def _lower(graph: Graph, module: torch.nn.Module, inputs: dict[str, torch.Tensor], outputs: tuple[str, ...]) -> None:
    """Makes `graph` compute `module(*inputs.values())`, for tensors of the same shapes."""
    exported = torch.export.export(module, tuple(inputs.values())).module()
    values = {name: graph.tensor(tuple(tensor.shape), _numpy(tensor).dtype) for name, tensor in inputs.items()}
    results = _Lowering(exported, graph).run(*values.values(), enable_io_processing=False)
    operands = (result if isinstance(result, Value) else _numpy(result) for result in results)
    graph.close(values, dict(zip(outputs, operands, strict=False)))


@torch.no_grad()
def to_tflite(
    model: torch.nn.Module, spec: ModelSpec, samples: Float[np.ndarray, "samples ..."], quantize: Quantize = None
) -> bytes:
    """`samples` are stored in the file, so that it can be tried and timed with no game at hand."""
    file = FileWriter(quantize)
    for name, signature in signatures(model, spec, batch=1).items():
        _lower(Graph(file, name), *signature)
    return sealed(file.finish({METADATA_NAME: describe(spec, samples, quantize).encode()}))
