"""The output directory of a run."""

import tempfile
from pathlib import Path

from sequoia_like.core.errors import UserError
from sequoia_like.core.results import FILE_NAME


def claim_directory(directory: Path) -> None:
    """Find out before training, not after, whether the results can be kept."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise UserError(f"Cannot write to the output_dir {directory}: {error.strerror}.") from error
    if (directory / FILE_NAME).exists():
        raise UserError(
            f"{directory} holds a finished run. Choose another output_dir, or delete it."
        )
