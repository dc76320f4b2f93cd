"""Writes a TFLite file, operator by operator."""

import hashlib
from typing import Any, NamedTuple, TypeAlias

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from policy_torch.export.graphs import SMALLEST_QUANTIZED, Quantize, to_int8

BUFFER_ALIGNMENT = 16  # the schema's, which its Python code does not apply


class Value(NamedTuple):
    """A tensor that is computed when the model runs."""

    number: int
    shape: tuple[int, ...]
    dtype: np.dtype


Operand: TypeAlias = Value | np.ndarray


def _record(kind: str, **fields: Any) -> Any:
    record = getattr(schema, f"{kind}T")()
    vars(record).update(fields)
    return record


def operator_version(name: str, inputs: list[Value]) -> int:
    """The oldest version of a TFLite kernel that takes these inputs, for the operators and types that we write.

    A runtime or a delegate goes by this to refuse what it would otherwise compute wrongly.
    """
    first, rank = inputs[0].dtype, max(len(value.shape) for value in inputs)
    if name == "FULLY_CONNECTED":  # 5 has keepNumDims, and 12 a scale for each output of int8 weights
        return 12 if inputs[1].dtype == np.int8 else 5
    if rank > 4 or (first == np.bool_ and name in ("GATHER", "PAD", "TRANSPOSE")):
        raise NotImplementedError(f"the version of {name} for {inputs} is not known")
    return 3 if name == "DEQUANTIZE" else 1  # 3 reads float16


class _AlignedBuilder(flatbuffers.Builder):
    def CreateNumpyVector(self, array: np.ndarray) -> int:
        self.Prep(BUFFER_ALIGNMENT, array.nbytes)
        return super().CreateNumpyVector(array)


class FileWriter:
    """Holds what graphs share: operator codes, and constants, each stored once."""

    def __init__(self, quantize: Quantize) -> None:
        self.quantize = quantize
        self.model = _record(
            "Model", version=3, buffers=[_record("Buffer")], subgraphs=[], signatureDefs=[], metadata=[]
        )
        self.versions: dict[str, int] = {}
        self._buffers: dict[bytes, int] = {}

    def buffer(self, array: np.ndarray) -> int:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(data.data).digest()
        if digest not in self._buffers:
            self._buffers[digest] = len(self.model.buffers)
            self.model.buffers.append(_record("Buffer", data=data))
        return self._buffers[digest]

    def operator_code(self, name: str, version: int) -> int:
        """An operator has one code, with the highest version that any of its uses needs."""
        self.versions[name] = max(version, self.versions.get(name, 1))
        return list(self.versions).index(name)

    def finish(self, metadata: dict[str, bytes]) -> bytes:
        for name, data in metadata.items():
            self.model.metadata.append(
                _record("Metadata", name=name, buffer=self.buffer(np.frombuffer(data, np.uint8)))
            )
        codes = {getattr(schema.BuiltinOperator, name): version for name, version in self.versions.items()}
        self.model.operatorCodes = [
            _record("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)
            for code, version in codes.items()
        ]
        builder = _AlignedBuilder(sum(b.data.size for b in self.model.buffers[1:]) + 2**20)
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


class Graph:
    """One signature of the file."""

    def __init__(self, file: FileWriter, name: str) -> None:
        self.file, self.record = file, _record("SubGraph", name=name, tensors=[], operators=[])

    def tensor(self, shape: tuple[int, ...], dtype: Any, **fields: Any) -> Value:
        number, kind = len(self.record.tensors), getattr(schema.TensorType, np.dtype(dtype).name.upper())
        self.record.tensors.append(
            _record("Tensor", name=f"{self.record.name}{number}", shape=list(shape), type=kind, **fields)
        )
        return Value(number, tuple(shape), np.dtype(dtype))

    def value(self, operand: Operand, **fields: Any) -> Value:
        if isinstance(operand, Value):
            return operand
        return self.tensor(operand.shape, operand.dtype, buffer=self.file.buffer(operand), **fields)

    def weights(self, matrix: np.ndarray, allow_int8: bool = True) -> Value:
        """A layer's weights, outputs first. Nothing else is ever quantised."""
        if self.file.quantize == "fp16" and matrix.size >= SMALLEST_QUANTIZED:
            return self.add("DEQUANTIZE", [matrix.astype(np.float16)], matrix.shape, np.float32)
        if self.file.quantize == "int8" and matrix.size >= SMALLEST_QUANTIZED and allow_int8:
            steps, scales = to_int8(matrix)
            quantization = _record("QuantizationParameters", scale=scales.tolist(), zeroPoint=[0] * len(scales))
            return self.value(steps, quantization=quantization)
        return self.value(matrix)

    def add(
        self,
        name: str,
        inputs: list[Operand],
        shape: tuple[int, ...],
        dtype: Any,
        options: str | None = None,
        **settings: Any,
    ) -> Value:
        values = [self.value(operand) for operand in inputs]
        operator = _record("Operator", opcodeIndex=self.file.operator_code(name, operator_version(name, values)))
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = _record(f"{options}Options", **settings)
        result = self.tensor(shape, dtype)
        operator.inputs, operator.outputs = [value.number for value in values], [result.number]
        self.record.operators.append(operator)
        return result

    def close(self, inputs: dict[str, Value], outputs: dict[str, Operand]) -> None:
        def listed(tensors: dict[str, Any]) -> list[Any]:
            return [_record("TensorMap", name=name, tensorIndex=self.value(t).number) for name, t in tensors.items()]

        model = self.file.model
        signature = _record(
            "SignatureDef",
            signatureKey=self.record.name,
            subgraphIndex=len(model.subgraphs),
            inputs=listed(inputs),
            outputs=listed(outputs),
        )
        self.record.inputs = [entry.tensorIndex for entry in signature.inputs]
        self.record.outputs = [entry.tensorIndex for entry in signature.outputs]
        model.signatureDefs.append(signature)
        model.subgraphs.append(self.record)
