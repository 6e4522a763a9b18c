"""Running a command line as a user would, in a directory that is named after it."""

import contextlib
import io
import re
import shlex
from pathlib import Path

from sequoia_like import Results
from sequoia_like.main import main


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip("-")


def run(flags: str, seed: int, output_dir: Path, dataset: str | None = None) -> Results:
    """A finished run is not repeated. One whose options have changed since is an error."""
    directory = output_dir / folder_name(dataset or "") / folder_name(flags) / str(seed)
    arguments = [*shlex.split(flags), "--seed", str(seed), "--threads", "1", "--progress", "false"]
    arguments += ["--dataset", dataset] if dataset else []
    arguments += ["--output_dir", str(directory), "--resume", str(directory.exists())]
    with contextlib.redirect_stdout(io.StringIO()):
        if main(arguments):
            raise RuntimeError(f"sequoia-like {shlex.join(arguments)} failed.")
    return Results.load(directory)
