"""Running a command line as a user would, in a directory that is named after it, and tables."""

import contextlib
import io
import re
import shlex
import zlib
from pathlib import Path

import numpy as np

from sequoia_like import Results
from sequoia_like.main import main


def folder_name(text: str) -> str:
    name = re.sub(r"[^\w.]+", "-", text).strip("-")
    # File systems allow 255 bytes.
    return name if len(name) <= 255 else f"{zlib.crc32(name.encode()):08x}-{name[-240:]}"


def run_directory(flags: str, seed: int, output_dir: Path, dataset: str | None = None) -> Path:
    return output_dir / folder_name(dataset or "") / folder_name(flags) / str(seed)


def run(flags: str, seed: int, output_dir: Path, dataset: str | None = None) -> Results:
    """A finished run is not repeated. One whose options have changed since is an error."""
    directory = run_directory(flags, seed, output_dir, dataset)
    arguments = [*shlex.split(flags), "--seed", str(seed), "--threads", "1", "--progress", "false"]
    arguments += ["--dataset", dataset] if dataset else []
    arguments += ["--output_dir", str(directory), "--resume", str(directory.exists())]
    with contextlib.redirect_stdout(io.StringIO()):
        if main(arguments):
            raise RuntimeError(f"sequoia-like {shlex.join(arguments)} failed.")
    return Results.load(directory)


def figure(percents: np.ndarray) -> str:
    spread = f" ± {percents.std(ddof=1):.1f}" if len(percents) > 1 else ""
    return f"{percents.mean():.1f}{spread}"


def write_table(path: Path, name: str, header: list[str], rows: list[list[str]]) -> None:
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows)]
    marked = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)
    page, found = marked.subn(lambda _: "".join(lines), path.read_text("utf-8"), count=1)
    if not found:
        raise SystemExit(f"{path} has no place for the table {name}.")
    path.write_text(page, "utf-8")
    print("".join(lines), flush=True)
