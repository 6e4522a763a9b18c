"""From a run's directory to a model or an agent."""

from pathlib import Path
from typing import Any

from sequoia_like.core.errors import UserError
from sequoia_like.core.method import Method
from sequoia_like.core.plain import holds_object
from sequoia_like.core.user_code import importing_from
from sequoia_like.experiments.stored import method_of, stored_options
from sequoia_like.experiments.trained.agent import Agent
from sequoia_like.experiments.trained.model import Model
from sequoia_like.runs.runtime import resolve_device
from sequoia_like.runs.stored_run import StoredRun

# Those that prepare the inputs, and so may have to be given again.
_OF_SETTING = {"sl": ("transforms", "encoding"), "rl": ("dataset", "wrappers")}


def load_model(
    directory: str | Path,
    *,
    after_task: int | None = None,
    device: str = "cpu",
    method: Method | None = None,
    env: Any = None,
    **options: Any,
) -> Any:
    """A run's trained `Model` or, in RL, its `Agent`. The training data is not needed.

    `after_task` picks the model from the end of that task. What the run was given as Python objects
    must be given again: `method`, and among the options `transforms`, or `dataset` and `wrappers`.
    """
    run = StoredRun(directory, resolve_device(device), after_task)
    kind = run.view.assumptions.kind
    if unknown := [*options.keys() - {*_OF_SETTING[kind]}, *["env"] * (kind == "sl" and bool(env))]:
        raise UserError(f"For this run, load_model has no option {unknown[0]}.")
    stored = stored_options(run.directory, run.manifest) | {"encoding": None} | options
    for name in {*_OF_SETTING[kind]} - options.keys():
        if holds_object(stored.get(name)):
            raise UserError(f"The run was given Python objects as {name}. Pass them to load_model.")
    trained = method_of(run, method)
    with importing_from(run.manifest["working_directory"]):
        return Model(run, trained, stored) if kind == "sl" else Agent(run, trained, stored, env)
