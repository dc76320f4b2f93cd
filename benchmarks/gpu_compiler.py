"""Compiles for H100s with XLA's own GPU compiler, which needs no GPU, and reads what the programs ask of them."""

import math
import re
from collections import Counter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import _jax
from jaxtyping import PyTree

from policy_jax.devices import AXIS

# An H100 SXM 80 GB with CUDA 13, in the fields of XLA's GpuDeviceInfoProto.
H100 = {
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "clock_rate_ghz": 1.98,
    "core_count": 132,
    "fpus_per_core": 128,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    **{f"registers_per_{unit}_limit": 2**16 for unit in ("core", "block")},
    **{f"thread_dim_limit_{axis}": limit for axis, limit in zip("xyz", (1024, 1024, 64), strict=True)},
    **{f"block_dim_limit_{axis}": 2**bits - 1 for axis, bits in zip("xyz", (31, 16, 16), strict=True)},
    **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
    "dnn_version": '"9.10.0"',
    "cub_version": '"3.1.2"',
}
BOOKKEEPING = {"after-all", "bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple"}
COLLECTIVES = "all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter"


def h100_mesh(count: int = 1) -> Mesh:
    jax.devices()  # loads the CUDA plugin
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = (
        'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        f"dnn_version_info {{ major: 9 minor: 10 }} gpu_device_info {{ {fields} }}"
    )
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology=f"1x1x{count}")
    return Mesh(np.array(topology.devices), (AXIS,))


def shapes_on(tree: PyTree, shardings: PyTree) -> PyTree:
    """Stand-ins for arrays on devices that can hold none. `shardings` may also be a mesh, for a copy on each."""
    if isinstance(shardings, Mesh):
        shardings = NamedSharding(shardings, P())
    shapes = jax.eval_shape(lambda tree: tree, tree)
    return jax.tree.map(
        lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        shapes,
        jax.tree.broadcast(shardings, shapes),
    )


class Instruction(NamedTuple):
    operation: str
    output_bytes: int
    text: str

    def called(self, attribute: str) -> str:
        return re.findall(rf"{attribute}=%?([\w.-]+)", self.text)[0]

    @property
    def operands(self) -> list[str]:
        return re.findall(r"%([\w.-]+)", self.text.split(")")[0])


def _size(shapes: str) -> int:
    total = 0
    for kind, bits, dimensions in re.findall(r"\b(pred|bf|[fsu])(\d*)\[([\d,]*)\]", shapes):
        elements = math.prod(int(size) for size in dimensions.split(",") if size)
        total += elements * (1 if kind == "pred" else int(bits) // 8)
    return total


def _instruction(shapes: str, operation: str, text: str) -> Instruction:
    if "__cublas" in text:  # the last output is scratch space, which is reserved but seldom written
        shapes = re.sub(r"s8\[\d+\]\S*\)$", "", shapes)
    return Instruction(operation, _size(shapes), text)


def _computations(hlo: str) -> dict[str, dict[str, Instruction]]:
    """Each computation's instructions by name. Its result is named "root"."""
    computations = {}
    for entry, name, body in re.findall(r"^(ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL):
        lines = re.findall(r"^ +(ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*)$", body, re.MULTILINE)
        instructions = {"root" if is_root else label: _instruction(*rest) for is_root, label, *rest in lines}
        computations["entry" if entry else name] = instructions
    return computations


def _bytes_written(fused: dict[str, Instruction], name: str = "root") -> int:
    """What a fusion writes. It updates a slice of an array in place, as a scan does to its outputs."""
    instruction = fused[name]
    if instruction.operation in ("tuple", "bitcast"):
        return sum(_bytes_written(fused, operand) for operand in instruction.operands)
    if instruction.operation == "dynamic-update-slice":
        return fused[instruction.operands[1]].output_bytes
    return instruction.output_bytes


def count_work(hlo: str) -> Counter[str]:
    """One run's `launches`, `bytes` written and `host_reads`, and the bytes that each kind of collective delivers.

    A loop whose length depends on data is a host read, and its body counts once. So does a branch's costliest side.
    """
    computations = _computations(hlo)

    def of_instruction(instruction: Instruction) -> Counter[str]:
        operation = instruction.operation
        if operation == "while":
            body = of_computation(instruction.called("body"))
            if rounds := re.search(r'"known_trip_count":\{"n":"(\d+)"', instruction.text):
                return Counter({name: amount * int(rounds[1]) for name, amount in body.items()})
            return body + Counter(host_reads=1)
        if operation == "conditional":
            named = instruction.text.split("_computation", 1)[1].split("metadata=")[0]
            branches = [of_computation(name) for name in re.findall(r"%([\w.-]+)", named)]
            return max(branches, key=lambda branch: branch["launches"]) + Counter(host_reads=1)
        if operation == "call":
            return of_computation(instruction.called("to_apply"))
        if operation in BOOKKEEPING:
            return Counter()
        if operation.endswith("-done"):
            kind = next((kind for kind in COLLECTIVES if kind in operation + instruction.text.split(")")[0]), None)
            return Counter({kind: instruction.output_bytes} if kind else {})
        if operation in ("fusion", "fusion-start"):
            return Counter(launches=1, bytes=_bytes_written(computations[instruction.called("calls")]))
        work = Counter(launches=1, bytes=instruction.output_bytes)
        return work + Counter({operation: instruction.output_bytes} if operation in COLLECTIVES else {})

    def of_computation(name: str) -> Counter[str]:
        return sum(map(of_instruction, computations[name].values()), Counter())

    return of_computation("entry")


def flops(compiled: Any) -> float:
    """XLA's count for the fused program, so recomputation shows. It takes a loop once, and no library call."""
    module = compiled.runtime_executable().hlo_modules()[0]
    return _jax.hlo_module_cost_analysis(jax.devices()[0].client, module)["flops"]


def memory_bytes(compiled: jax.stages.Compiled) -> int:
    """What one device holds while the program runs."""
    sizes = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return held - sizes.alias_size_in_bytes
