"""The checksum that follows an export's flatbuffer, which cannot itself tell that it is damaged."""

import zlib

METADATA_NAME, SEAL = "mousehive", b"MHIV"


def _seal(content: bytes | memoryview) -> bytes:
    return SEAL + zlib.crc32(content).to_bytes(4, "little")


def sealed(flatbuffer: bytes) -> bytes:
    """Other TFLite readers ignore what is appended."""
    return flatbuffer + _seal(flatbuffer)


def is_sealed(content: bytes) -> bool:
    return content[-8:] == _seal(memoryview(content)[:-8])
