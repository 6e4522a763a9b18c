"""The files in which a study or a sweep describes itself, and each of its runs' ends."""

import json
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from sequoia_like.core import formats
from sequoia_like.core.errors import UserError
from sequoia_like.core.files import atomic_write
from sequoia_like.core.plain import options_with_objects, to_plain
from sequoia_like.core.user_code import importing_from
from sequoia_like.runs import directory as run_directory
from sequoia_like.runs.directory import CELL, MANIFEST, locked

STUDY = "study.json"
SWEEP = "sweep.json"
_FORMATS = {STUDY: formats.STUDY, SWEEP: formats.SWEEP, CELL: formats.CELL}


def write_record(path: Path, content: Mapping[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(
                json.dumps(to_plain(_FORMATS[path.name].stamped(content)), indent=1).encode()
            )
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def read_record(path: Path) -> dict[str, Any]:
    return run_directory.read_record(path, _FORMATS[path.name])


def title_of(cell: Mapping[str, Any]) -> str:
    return "{name} on {problem}, seed {seed}".format(**cell)


def refuse_other_kinds(directory: Path, own: str) -> None:
    for name, kind in {MANIFEST: "single run", STUDY: "study", SWEEP: "sweep"}.items():
        if name != own and (directory / name).exists():
            raise UserError(f"{directory} holds a {kind}. Choose another output_dir.")


@contextmanager
def claimed_as(directory: Path, own: str) -> Iterator[None]:
    refuse_other_kinds(directory, own)
    with locked(directory):
        yield


@contextmanager
def working_in(folder: str) -> Iterator[None]:
    with chdir(folder if Path(folder).is_dir() else "."), importing_from(Path.cwd()):
        yield


@contextmanager
def as_it_was_started(path: Path) -> Iterator[dict[str, Any]]:
    """The options in a study's or a sweep's record, in the folder that their paths start from."""
    record, directory = read_record(path), path.parent.absolute()
    if objects := options_with_objects(record["options"]):
        raise UserError(
            f"It was given Python objects as {', '.join(objects)}. Run its script again."
        )
    with working_in(record["working_directory"]):
        yield record["options"] | {"output_dir": directory}
