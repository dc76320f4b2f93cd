"""The checksum that ends an exported file, since a flatbuffer or a protobuf cannot itself tell that it is damaged."""

import zlib

METADATA_NAME, SEAL = "mousehive", b"MHIV"
# The start of one more `metadata_props` entry of an ONNX model: the key `crc32`, and a value of 8 characters.
ONNX_SEAL = b"\x72\x11\x0a\x05crc32\x12\x08"


def _seal(content: bytes | memoryview) -> bytes:
    return SEAL + zlib.crc32(content).to_bytes(4, "little")


def sealed(flatbuffer: bytes) -> bytes:
    """Other TFLite readers ignore what is appended."""
    return flatbuffer + _seal(flatbuffer)


def is_sealed(content: bytes) -> bool:
    return content[-8:] == _seal(memoryview(content)[:-8])


def _onnx_seal(content: bytes | memoryview) -> bytes:
    return ONNX_SEAL + b"%08x" % zlib.crc32(content)


def sealed_onnx(protobuf: bytes) -> bytes:
    """A protobuf's fields may come in any order, so other ONNX readers see a valid file."""
    return protobuf + _onnx_seal(protobuf)


def is_sealed_onnx(content: bytes) -> bool:
    size = len(ONNX_SEAL) + 8
    return content[-size:] == _onnx_seal(memoryview(content)[:-size])
