"""Reads and writes the container of an `.om` file: a header, a partition table and the partitions."""

from __future__ import annotations

import enum
import hashlib
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tensorbus.plugin import Array
from tensorbus_ascend_sim._status import OmError, Status

Chunk: TypeAlias = bytes | memoryview

MAGIC = b"IMOD"
HEADER_SIZE = 256
OUR_MARK = b"tensorbus"

_VERSION = 0x20000000
_HEADER = struct.Struct("<4sII64sIBBBB32sI32sII20sB3xQBB62x")
_CHECKSUM = slice(12, 76)
_OLD_TABLE = struct.Struct("<I"), struct.Struct("<III")
_NEW_TABLE = struct.Struct("<I4x"), struct.Struct("<I4xQQ")
_MOST_PARTITIONS = 64
_WEIGHTS_ALIGNMENT = 64
_STANDARD_MODEL, _MINI = 1, 1


class Partition(enum.IntEnum):
    MODEL_DEF = 0
    WEIGHTS_DATA = 1
    TASK_INFO = 2
    TBE_KERNELS = 3
    CUST_AICPU_KERNELS = 4


class _Header(NamedTuple):
    magic: bytes = MAGIC
    size: int = HEADER_SIZE
    version: int = _VERSION
    checksum: bytes = b""
    length: int = 0
    is_encrypt: int = 0
    skip_checksum: int = 0
    model_type: int = _STANDARD_MODEL
    generation_mode: int = 0
    name: bytes = b""
    ops: int = 0
    user_info: bytes = OUR_MARK
    ir_version: int = 2
    model_count: int = 1
    platform_version: bytes = b""
    platform_type: int = _MINI
    model_length: int = 0
    check_os: int = 0
    is_dynamic: int = 0


@dataclass(frozen=True)
class Container:
    """The partitions of a file's first model, which is the root of any others.

    `is_signed` says that Tensorbus wrote the file, and that its checksum matches.
    """

    partitions: Mapping[int, Array]
    is_dynamic: bool
    is_signed: bool


def short_data_code(size: int) -> Status | None:
    """The model manager's error code if `size` bytes cannot hold a header. Otherwise None."""
    if size >= HEADER_SIZE:
        return None
    return Status.ACL_ERROR_GE_PARAM_INVALID if size else Status.ACL_ERROR_GE_EXEC_MODEL_DATA_SIZE_INVALID


def unpack(data: Array, label: str, key: object = None) -> Container:
    """Check a file and find its partitions, or raise `OmError`."""

    def bad_size(problem: str, code: Status = Status.ACL_ERROR_GE_PARAM_INVALID) -> OmError:
        return OmError(
            f"cannot read {label}: {problem}", code, Status.ACL_ERROR_GE_EXEC_MODEL_DATA_SIZE_INVALID
        )

    if code := short_data_code(data.size):
        raise bad_size(f"an .om file has a header of {HEADER_SIZE} bytes, but there are {data.size}", code)
    header = _Header(*_HEADER.unpack_from(data.data))
    if header.magic != MAGIC:
        raise bad_size(f"an .om file starts with {MAGIC!r}, but this starts with {header.magic!r}")
    expected = HEADER_SIZE + (header.model_length or header.length)
    if data.size != expected:
        raise bad_size(
            f"its header announces {expected:,} bytes, but there are {data.size:,}. Was it cut short?"
        )
    if header.is_encrypt == 1:
        raise OmError(f"cannot read {label}: it is encrypted, and encrypted models are not supported")
    if header.is_encrypt:
        raise OmError(f"cannot read {label}: its encryption flag is {header.is_encrypt}, but must be 0 or 1")
    if key:
        raise OmError(f"cannot read {label}: a key was given, but the model is not encrypted")
    is_signed = header.user_info.rstrip(b"\0") == OUR_MARK
    if is_signed and header.checksum != _checksum(data[:HEADER_SIZE].tobytes(), [data[HEADER_SIZE:].data]):
        raise OmError(
            f"cannot read {label}: it is damaged, since its checksum does not match. Build it again."
        )

    counter, entry = _NEW_TABLE if header.model_length else _OLD_TABLE
    count = counter.unpack_from(data.data, HEADER_SIZE)[0] if data.size >= HEADER_SIZE + counter.size else 0
    if not 0 < count <= _MOST_PARTITIONS:
        raise OmError(f"cannot read {label}: its table has {count} partitions")
    start = HEADER_SIZE + counter.size + count * entry.size
    if start > data.size:
        raise bad_size(f"a table of {count} partitions does not fit the file")
    partitions: dict[int, Array] = {}
    for kind, offset, size in entry.iter_unpack(data[HEADER_SIZE + counter.size : start].data):
        if size and start + offset + size > data.size:
            raise bad_size(f"partition {kind} ends at byte {start + offset + size:,} of {data.size:,}")
        if size:
            partitions.setdefault(kind, data[start + offset : start + offset + size])
    return Container(partitions, header.is_dynamic == 1, is_signed)


def pack(name: str, is_dynamic: bool, partitions: Mapping[Partition, Sequence[Chunk]]) -> list[Chunk]:
    """Build a file as a list of chunks, with the newer table of 24-byte entries.

    The weights come first, so that they are aligned.
    """
    counter, entry = _NEW_TABLE
    table, body, offset = [counter.pack(len(Partition))], list[Chunk](), 0
    assert (HEADER_SIZE + counter.size + len(Partition) * entry.size) % _WEIGHTS_ALIGNMENT == 0
    for kind in sorted(Partition, key=lambda kind: kind is not Partition.WEIGHTS_DATA):
        chunks = partitions.get(kind, ())
        size = sum(map(len, chunks))
        table.append(entry.pack(kind, offset, size))
        body += chunks
        offset += size
    rest = [b"".join(table), *body]
    header = _Header(name=name.encode()[:31], model_length=sum(map(len, rest)), is_dynamic=is_dynamic)
    return [_HEADER.pack(*header._replace(checksum=_checksum(_HEADER.pack(*header), rest))), *rest]


def _checksum(header: bytes, rest: Sequence[Chunk]) -> bytes:
    """The SHA-256 of the whole file but the checksum's own field, as the 64 hex digits that fill it."""
    digest = hashlib.sha256(header[: _CHECKSUM.start] + header[_CHECKSUM.stop :])
    for chunk in rest:
        digest.update(chunk)
    return digest.hexdigest().encode()
