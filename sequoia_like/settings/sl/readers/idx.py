"""Folders of IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl.data import LabelledData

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


def read_idx(path: Path) -> np.ndarray:
    try:
        content = path.read_bytes()
        # Browsers unpack a download and keep its name, so the name says nothing.
        content = _unpack(content) if content[:2] == b"\x1f\x8b" else content
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES:
        raise UserError(f"{path} is not an IDX file.")
    dtype, header = np.dtype(_TYPES[content[2]]), 4 + 4 * content[3]
    if len(content) < header:
        raise UserError(f"{path} is cut short within its header.")
    shape = struct.unpack(f">{content[3]}I", content[4:header])
    expected = header + math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise UserError(
            f"{path} is damaged or cut short: it holds {len(content)} bytes, not {expected}."
        )
    return (
        np.frombuffer(content, dtype, offset=header).reshape(shape).astype(dtype.newbyteorder("="))
    )


def _read_part(folder: Path, usual_name: str) -> np.ndarray:
    pattern = re.compile(
        rf"([^.].*)?{_PARTS[usual_name]}[-_.]idx\d[-_.][a-z]+(\.gz)?", re.IGNORECASE
    )
    paths = sorted(
        path for path in folder.iterdir() if path.is_file() and pattern.fullmatch(path.name)
    )
    if not paths:
        raise UserError(f"{folder} has no {usual_name} or {usual_name}.gz.")
    # A file often lies beside its own archive.
    first, *others = map(read_idx, paths)
    if not all(np.array_equal(first, other) for other in others):
        names = " and ".join(path.name for path in paths)
        raise UserError(f"{folder} has {names}, which differ. Keep one data set in a folder.")
    return first


def load_idx_folder(folder: Path) -> LabelledData:
    x_train, y_train, x_test, y_test = (_read_part(folder, name) for name in _PARTS)
    try:
        return LabelledData.from_arrays(x_train, y_train, x_test, y_test)
    except UserError as error:
        raise UserError(f"The IDX files in {folder} do not fit together: {error}") from error
