"""The directory of a run: who may write to it, and what it says of the run."""

import json
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from sequoia_like.core import formats
from sequoia_like.core.absence import RecordedOptions
from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.files import atomic_write, has_locks, remove_partial_files
from sequoia_like.core.plain import as_recorded, holds_object, to_plain
from sequoia_like.core.results.results import FILE_NAME as RESULTS

MANIFEST = "run.json"
CONFIG = "config.yaml"
METRICS = "metrics.csv"
CHECKPOINTS = "checkpoints"
# What several checkpoints share.
PARTS = "checkpoint_parts"
IMAGES = "images"
# What a study or a sweep says of a run of its own.
CELL = "cell.json"
_SAME_OBJECTS = (
    " An object must hold the same weights and values as before, so seed any that are random. If"
    f" the difference does not matter, delete ' #' and the digest after it in {MANIFEST}."
)


def read_record(path: Path, file_format: formats.Format) -> dict[str, Any]:
    """A JSON file with a format number. Empty if there is none."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error
    return file_format.upgraded(record, path)


def read_manifest(directory: Path) -> dict[str, Any]:
    if manifest := read_record(directory / MANIFEST, formats.RUN):
        return manifest
    within = min(directory.glob(f"*/*/seed_*/{MANIFEST}"), default=None)
    hint = "" if within is None else f" It is a study, and one of its runs is {within.parent}."
    raise UserError(f"{directory} holds no run: it has no {MANIFEST}.{hint}")


def config_to_resume(config: Config) -> dict[str, Any]:
    """The recorded options of the run that `config` goes on with. Empty if there is none."""
    if not config.resume or config.output_dir is None:
        return {}
    options: dict[str, Any] = read_record(config.output_dir / MANIFEST, formats.RUN).get(
        "config", {}
    )
    return options


def has_begun(directory: Path) -> bool:
    return (directory / MANIFEST).exists()


def is_finished(directory: Path) -> bool:
    return (directory / RESULTS).exists()


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Find out before training whether the results can be kept, and keep other processes out."""
    # The system releases the lock when its process dies, however it dies.
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            if has_locks(directory):
                stack.enter_context(FileLock(directory / ".lock", timeout=0))
            else:
                warn(
                    "The file system of the output_dir has no locks, so nothing keeps a second "
                    "process from writing there."
                )
        except Timeout:
            raise UserError(f"Another process is running in {directory}.") from None
        except OSError as error:
            cause = error.strerror
            raise UserError(f"Cannot write to the output_dir {directory}: {cause}.") from error
        yield


@contextmanager
def claimed(directory: Path, resume: bool) -> Iterator[None]:
    with locked(directory):
        _refuse_to_overwrite(directory, resume)
        remove_partial_files(directory)
        remove_partial_files(directory / CHECKPOINTS)
        remove_partial_files(directory / PARTS)
        yield


def _refuse_to_overwrite(directory: Path, resume: bool) -> None:
    if not resume and is_finished(directory):
        raise UserError(
            f"{directory} holds a finished run. Choose another output_dir, or delete it."
        )
    if not has_begun(directory):
        for name in (CONFIG, METRICS, CHECKPOINTS, RESULTS):
            if (directory / name).exists():
                raise UserError(
                    f"{directory} has a {name} that is not from a run. Choose another output_dir."
                )
    elif not resume and any((directory / CHECKPOINTS).glob("[0-9]*.pt")):
        raise UserError(
            f"{directory} holds an unfinished run. Continue it with `sequoia-like resume`, or "
            "delete it."
        )


def check_same_run(directory: Path, options: RecordedOptions, data: int | None) -> dict[str, Any]:
    """Refuse to join two different experiments into one result. Returns the manifest."""
    manifest = read_manifest(directory)
    for name, (before, now) in sorted(RecordedOptions.of(manifest).differences(options).items()):
        hint = _SAME_OBJECTS if holds_object(before) and holds_object(now) else ""
        raise UserError(
            f"Cannot resume {directory}: {name} was {before!r}, and is now {now!r}.{hint}"
        )
    if manifest["data_checksum"] != data:
        raise UserError(f"Cannot resume {directory}: the data has changed since the run began.")
    return manifest


def describe_run(
    directory: Path,
    options: RecordedOptions,
    data: int | None,
    versions: dict[str, str],
    data_dir: Path,
    resume: bool,
) -> dict[str, Any]:
    """Write the manifest and the config, or check a resumed run against them."""
    if goes_on := resume and has_begun(directory):
        manifest = check_same_run(directory, options, data)
        if manifest["versions"] != versions:
            warn(
                f"The run began with other versions, {manifest['versions']}, so it may not "
                "repeat exactly."
            )
    else:
        manifest = {
            "id": uuid.uuid4().hex[:12],
            "versions": versions,
            "working_directory": as_recorded(Path.cwd()),
            "data_dir": str(data_dir.absolute()),
            "data_checksum": data,
            "config": to_plain(options.config),
            "when_absent": options.when_absent,
        }
        with atomic_write(directory / MANIFEST) as file:
            file.write(json.dumps(formats.RUN.stamped(manifest), indent=1).encode() + b"\n")
    if not (goes_on and (directory / CONFIG).exists()):
        with atomic_write(directory / CONFIG) as file:
            text = yaml.safe_dump(options.config, sort_keys=False, allow_unicode=True)
            file.write(text.encode())
    return manifest
