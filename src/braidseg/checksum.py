"""The checksum that weights and exports carry in their model spec.

It is the file's length and the CRC-32 of all its other bytes. Damage that leaves a file readable
keeps its length. A tool that rewrites it, such as an ONNX optimiser, copies the metadata but
changes the length, and the checksum then no longer speaks for the file.
"""

import json
import re
import zlib
from pathlib import Path

from braidseg.errors import UserError
from braidseg.spec import METADATA_KEY, ModelSpec

_FORM = "crc32 {:08x} of {:012d} bytes"
_PATTERN = re.compile(rb"crc32 ([0-9a-f]{8}) of ([0-9]{12}) bytes")


def metadata_to_seal(spec: ModelSpec) -> dict[str, str]:
    """The spec, with room for the checksum that `sealed` fills in."""
    # Not a second entry: safetensors orders them at random, and equal weights must hash alike.
    return {METADATA_KEY: json.dumps({"checksum": _FORM.format(0, 0)} | json.loads(spec.to_json()))}


def sealed(contents: bytes) -> bytes:
    room = _PATTERN.search(contents)
    assert room, "the metadata comes from `metadata_to_seal`"
    return contents.replace(room[0], _FORM.format(_crc_around(room), len(contents)).encode(), 1)


def read_verified(path: Path, fix: str) -> bytes:
    """A file's bytes. One without a checksum is taken as it is."""
    contents = path.read_bytes()
    stored = _PATTERN.search(contents)
    if stored and int(stored[2]) == len(contents) and int(stored[1], 16) != _crc_around(stored):
        raise UserError(
            f"{path} is damaged: its bytes do not match its checksum. {fix}\n"
            f'If you edited it on purpose, take "checksum" out of its "{METADATA_KEY}" metadata.'
        )
    return contents


def _crc_around(checksum: re.Match[bytes]) -> int:
    contents = memoryview(checksum.string)
    return zlib.crc32(contents[checksum.end() :], zlib.crc32(contents[: checksum.start()]))
