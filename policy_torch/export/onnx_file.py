"""Makes one self-describing `.onnx` file. `torch.onnx.export` writes its graphs, and this module only joins them."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from jaxtyping import Float
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper
from onnxscript import rewriter
from onnxscript.rewriter.rules.common import collapse_slice2_rule
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelSpec
from mousehive_core.seal import METADATA_NAME, sealed_onnx
from policy_torch.export.graphs import SMALLEST_QUANTIZED, Quantize, Signature, describe, signatures, to_int8

OPSET = 20  # the first with Gelu
MAX_WEIGHT_BYTES = 2_000_000_000  # a protobuf message ends at 2 GiB


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that these networks do not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


class _Int64Indices(TorchFunctionMode):
    """The twin indexes with int32, as its tables and TFLite do. ONNX's GatherND takes only int64."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func is Tensor.__getitem__:
            table, indices = args
            args = table, pytree.tree_map_only(Tensor, lambda i: i.long() if i.dtype == torch.int32 else i, indices)
        return func(*args, **(kwargs or {}))


def export_graph(signature: Signature, opset: int, optimize: bool, any_batch: bool = False) -> ModelProto:
    """In ONNX an output cannot share an input's name, so `memory` comes out as `next_memory`."""
    module, inputs, outputs = signature
    batch = torch.export.Dim("batch")
    shapes = [{0: batch + 1 if name == "step" else batch} for name in inputs] if any_batch else None
    with _quietly(), _Int64Indices():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[f"next_{name}" if name in ("memory", "remembered") else name for name in outputs],
            opset_version=opset,
            dynamic_shapes=shapes,
            dynamo=True,
            optimize=optimize,
            verbose=False,
        )
    assert program is not None
    # With any batch, torch writes the `:` of `x[:, 1:]` as a Slice, which a runtime would carry out as a copy.
    rewriter.rewrite(program.model, [collapse_slice2_rule])
    model = program.model_proto
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)  # older tools refuse a newer one
    graph = model.graph
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer:
        del part.metadata_props[:]  # stack traces, which hold the paths of this machine
    return model


def _branch(graph: GraphProto, name: str) -> GraphProto:
    """The graph as a branch of an `If`, which takes its inputs and weights from the graph around it."""
    branch = compose.add_prefix_graph(graph, f"{name}/", rename_inputs=False, rename_initializers=False)
    outer = {f"{name}/{weight.name}": weight.name for weight in graph.initializer}
    for node in branch.node:
        node.input[:] = [outer.get(source, source) for source in node.input]
    return helper.make_graph(branch.node, name, [], branch.output)


def _joined(prefill: GraphProto, decode: GraphProto) -> GraphProto:
    """An ONNX file has one graph, so ours chooses between the two by the position: `prefill` at 0."""
    weights = {weight.name: weight for graph in (prefill, decode) for weight in graph.initializer}
    # Both branches must have the same outputs. Only the grammar limits a later token, so all of those are legal.
    legal = prefill.output[2]
    logits, true = decode.output[0].name, numpy_helper.from_array(np.array([True]))
    decode.node.append(helper.make_node("Shape", [logits], ["legal_shape"]))
    decode.node.append(helper.make_node("ConstantOfShape", ["legal_shape"], [legal.name], value=true))
    decode.output.insert(2, legal)
    if prefill.output[-1].name == "next_remembered":  # which a later token leaves as it was given
        decode.node.append(helper.make_node("Identity", ["remembered"], ["next_remembered"]))
        decode.input.append(prefill.input[-1])
        decode.output.append(prefill.output[-1])
    branches = {"then_branch": _branch(decode, "decode"), "else_branch": _branch(prefill, "prefill")}
    nodes = [
        helper.make_node("Constant", [], ["position_index"], value_int=-1),
        helper.make_node("Gather", ["step", "position_index"], ["position"]),
        helper.make_node("Cast", ["position"], ["is_decoding"], to=TensorProto.BOOL),
        helper.make_node("If", ["is_decoding"], [output.name for output in prefill.output], **branches),
    ]
    inputs = {entry.name: entry for entry in (*prefill.input, *decode.input)}
    return helper.make_graph(nodes, "mousehive", [*inputs.values()], prefill.output, [*weights.values()])


def _stored_smaller(weight: TensorProto, quantize: Quantize) -> tuple[list[TensorProto], list[NodeProto]]:
    """What to store for one weight, and the nodes that make it float32 again. A runtime folds those as it loads."""
    name, stored = weight.name, f"{weight.name}/{quantize}"
    is_layer = name.endswith(".weight") and (len(weight.dims) == 2 or quantize == "fp16")
    if not is_layer or np.prod(weight.dims) < SMALLEST_QUANTIZED:
        return [weight], []
    matrix = numpy_helper.to_array(weight)
    if quantize == "fp16":
        cast = helper.make_node("Cast", [stored], [name], to=TensorProto.FLOAT)
        return [numpy_helper.from_array(matrix.astype(np.float16), stored)], [cast]
    steps, scales = to_int8(matrix)
    tensors = [numpy_helper.from_array(steps, stored), numpy_helper.from_array(scales[:, None], f"{name}/scales")]
    cast = helper.make_node("Cast", [stored], [f"{name}/steps"], to=TensorProto.FLOAT)
    return tensors, [cast, helper.make_node("Mul", [f"{name}/steps", f"{name}/scales"], [name])]


def _quantized(graph: GraphProto, quantize: Quantize) -> GraphProto:
    tensors: list[TensorProto] = []
    nodes: list[NodeProto] = []
    for weight in graph.initializer:
        stored, restoring = _stored_smaller(weight, quantize)
        tensors += stored
        nodes += restoring
    return helper.make_graph([*nodes, *graph.node], graph.name, graph.input, graph.output, tensors)


@torch.no_grad()
def to_onnx(
    model: nn.Module, spec: ModelSpec, samples: Float[np.ndarray, "samples ..."], quantize: Quantize = None
) -> bytes:
    """`samples` are stored in the file, so that it can be tried and timed with no game at hand."""
    if 4 * sum(weight.numel() for weight in model.parameters()) > MAX_WEIGHT_BYTES:
        raise UserError(f"{spec.source} has more than the {MAX_WEIGHT_BYTES:,} bytes of weights that ONNX can hold")
    # The optimiser would copy weights into each graph, and would drop the cursor's `+ FAINT` as if it added 0.
    examples = signatures(model, spec, batch=2)  # torch would take a size of 1 to be fixed
    parts = [export_graph(signature, OPSET, optimize=False, any_batch=True) for signature in examples.values()]
    graph = parts[0].graph if len(parts) == 1 else _joined(parts[0].graph, parts[1].graph)
    if quantize:
        graph = _quantized(graph, quantize)
    file = helper.make_model(
        graph, ir_version=parts[0].ir_version, opset_imports=parts[0].opset_import, producer_name="mousehive"
    )
    helper.set_model_props(file, {METADATA_NAME: describe(spec, samples, quantize)})
    content = sealed_onnx(file.SerializeToString())
    onnx.checker.check_model(content)
    return content
