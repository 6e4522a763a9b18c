"""Folders of IDX files, the format of MNIST and its relatives."""

import gzip
import hashlib
import io
import math
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl.data import LabelledData, Part, blocks, check_memory

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# The usual name of each file, and the spellings met in the wild. Hidden files never match.
_PARTS = {
    "train-images-idx3-ubyte": r"train[-_.]images",
    "train-labels-idx1-ubyte": r"train[-_.]labels",
    "t10k-images-idx3-ubyte": r"(t10k|test)[-_.]images",
    "t10k-labels-idx1-ubyte": r"(t10k|test)[-_.]labels",
}
# A study's worker reads the same folder for each run. The key is the content, so it is never stale.
_unpack = lru_cache(len(_PARTS))(gzip.decompress)
_MOST_CACHED_BYTES = 2**26


@contextmanager
def _opened(path: Path, cached: bool = False) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            # Browsers unpack a download and keep its name, so the name says nothing.
            if file.peek(2)[:2] != b"\x1f\x8b":
                yield file
            else:
                yield io.BytesIO(_unpack(file.read())) if cached else gzip.GzipFile(fileobj=file)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error


def _header(path: Path) -> tuple[np.dtype, tuple[int, ...]]:
    with _opened(path) as file:
        start = file.read(4)
        if len(start) < 4 or start[:2] != b"\0\0" or start[2] not in _TYPES:
            raise UserError(f"{path} is not an IDX file.")
        sides = file.read(4 * start[3])
    if len(sides) < 4 * start[3]:
        raise UserError(f"{path} is cut short within its header.")
    return np.dtype(_TYPES[start[2]]), struct.unpack(f">{start[3]}I", sides)


def _unpacked_size(path: Path) -> int:
    dtype, shape = _header(path)
    return math.prod(shape) * dtype.itemsize


def read_idx(path: Path) -> np.ndarray:
    (dtype, shape), size = _header(path), _unpacked_size(path)
    header, content = 4 + 4 * len(shape), np.empty(size, np.uint8)
    with _opened(path, cached=size <= _MOST_CACHED_BYTES) as file:
        file.seek(header)
        for block in blocks(size, 1):
            file.readinto(content[block].data)
        if (held := file.seek(0, io.SEEK_END)) != header + size:
            raise UserError(
                f"{path} is damaged or cut short: it holds {held} bytes, not {header + size}."
            )
    array = content.view(dtype).reshape(shape)
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())


def _digest(path: Path) -> bytes:
    with _opened(path, cached=_unpacked_size(path) <= _MOST_CACHED_BYTES) as file:
        return hashlib.file_digest(file, "sha1").digest()


def _find(folder: Path, usual_name: str) -> Path:
    pattern = re.compile(
        rf"([^.].*)?{_PARTS[usual_name]}[-_.]idx\d[-_.][a-z]+(\.gz)?", re.IGNORECASE
    )
    paths = sorted(
        path for path in folder.iterdir() if path.is_file() and pattern.fullmatch(path.name)
    )
    if not paths:
        raise UserError(f"{folder} has no {usual_name} or {usual_name}.gz.")
    # A file often lies beside its own archive.
    if len(paths) > 1 and len(set(map(_digest, paths))) > 1:
        names = " and ".join(path.name for path in paths)
        raise UserError(f"{folder} has {names}, which differ. Keep one data set in a folder.")
    # One that is not packed, if there is one.
    return max(paths, key=lambda path: path.stat().st_size)


def load_idx_folder(folder: Path, limit_gb: float) -> LabelledData:
    paths = [_find(folder, name) for name in _PARTS]
    check_memory(folder, sum(map(_unpacked_size, paths)), limit_gb)
    x_train, y_train, x_test, y_test = map(read_idx, paths)
    try:
        return LabelledData(
            Part.checked("_train", x_train, y_train, owned=True),
            Part.checked("_test", x_test, y_test, owned=True),
        )
    except UserError as error:
        raise UserError(f"The IDX files in {folder} do not fit together: {error}") from error


def load_idx_test_set(folder: Path) -> LabelledData:
    x, y = (read_idx(_find(folder, name)) for name in _PARTS if name.startswith("t10k"))
    return LabelledData(Part.checked("_test", x, y, owned=True))
