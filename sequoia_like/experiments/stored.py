"""Going back to a run directory: resuming it, or loading its trained method."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.method import Method
from sequoia_like.core.plain import options_with_objects
from sequoia_like.core.results.results import Results
from sequoia_like.core.user_code import importing_from
from sequoia_like.experiments.config_files import read_options
from sequoia_like.experiments.experiment import Choices
from sequoia_like.runs.directory import CONFIG, is_finished, read_manifest

if TYPE_CHECKING:
    from sequoia_like.runs.stored_run import StoredRun


def stored_options(directory: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    # YAML holds them exactly, but a run can be killed before it has written that file.
    return read_options(directory / CONFIG) if (directory / CONFIG).exists() else manifest["config"]


def resume(directory: str | Path) -> Results:
    """Finish an interrupted run, and return its results. A finished run is not repeated."""
    directory = Path(directory).expanduser()
    manifest = read_manifest(directory)
    options = stored_options(directory, manifest)
    if is_finished(directory):
        return Results.load(directory)
    if objects := options_with_objects(options):
        raise UserError(
            f"The run was given Python objects as {', '.join(objects)}. "
            "Run its script again with Config(resume=True)."
        )
    local = {
        "output_dir": directory,
        "data_dir": manifest["data_dir"],
        "resume": True,
    }
    with importing_from(manifest["working_directory"]):
        return Choices(options | local).as_stored().build().run()


def _rebuilt_method(options: dict[str, Any]) -> Method:
    # The Trainer's callbacks and loggers play no part in acting.
    options = {name: value for name, value in options.items() if name != "trainer_options"}
    # A relative one would be made afresh wherever the method is loaded.
    if not Path(options.get("feature_cache") or "").is_absolute():
        options.pop("feature_cache", None)
    choices = Choices(options)
    if objects := options_with_objects(choices.method_options()):
        raise UserError(
            f"The method was given Python objects as {', '.join(objects)}. Pass it as `method`."
        )
    return choices.as_stored().build_method()


def load_method(
    directory: str | Path, method: Method | None = None, device: str = "cpu", env: Any = None
) -> Method:
    """The trained method of a run, ready for `get_actions`. The run's data is not needed.

    If the method was built from Python objects, pass one that is built in the same way. In RL,
    `env` is the environment that it will act in, whose wrappers then get training's statistics.
    """
    from sequoia_like.runs.runtime import resolve_device
    from sequoia_like.runs.stored_run import StoredRun
    from sequoia_like.settings.rl.statistics import hand_over

    run = StoredRun(directory, resolve_device(device))
    hand_over(run.source_state.get("statistics", {}), env)
    return method_of(run, method)


def method_of(run: StoredRun, method: Method | None) -> Method:
    from sequoia_like.core.seeding import seeded_globals
    from sequoia_like.settings.snapshots import load_into

    view, manifest = run.view, run.manifest
    if not run.is_at_end:
        warn(f"This is the method at step {run.checkpoint['step']}, not at the end of training.")
    with importing_from(manifest["working_directory"]), seeded_globals(view.seed, view.device):
        method = method or _rebuilt_method(stored_options(run.directory, manifest))
        # A method that was trained on a GPU may be loaded where these do nothing.
        method.optional |= {"precision", "cuda_graphs"}
        method.configure(view)
    load_into(method, run.checkpoint)
    method.training, method._has_learned = False, True
    method.prepare_evaluation()
    return method
