"""Reading a user's NumPy archive."""

import zipfile
import zlib
from collections.abc import Callable, Container
from pathlib import Path

import numpy as np

from sequoia_like.core.errors import UserError


def read_arrays(
    path: Path,
    check_size: Callable[[int], None] = lambda size: None,
    only: Container[str] | None = None,
) -> dict[str, np.ndarray]:
    """By their names in lower case. `check_size` is first told the bytes that they will take."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except zipfile.BadZipFile as error:
        raise UserError(f"Cannot read {path}, which may be cut short: {error}.") from error
    check_size(size)
    arrays: dict[str, np.ndarray] = {}
    with np.load(path) as stored:
        for name in stored.files:
            if only is not None and name.lower() not in only:
                continue
            try:
                arrays[name.lower()] = stored[name]
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                raise UserError(f"Cannot read the array {name} of {path}: {error}.") from error
    return arrays
