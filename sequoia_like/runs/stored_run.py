"""A run's directory, opened for reading."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from sequoia_like.core.errors import UserError
from sequoia_like.core.results.results import Results
from sequoia_like.core.state import unpack
from sequoia_like.core.view import SettingView
from sequoia_like.runs.checkpoints import Checkpoints
from sequoia_like.runs.directory import is_finished, read_manifest


class StoredRun:
    """With its latest checkpoint or, if it has kept it, the one from the end of a task."""

    def __init__(
        self, directory: str | Path, device: torch.device, after_task: int | None = None
    ) -> None:
        self.directory = directory = Path(directory).expanduser()
        self.manifest, files = read_manifest(directory), Checkpoints(directory)
        if (checkpoint := files.load_latest(device, set_damaged_aside=False)) is None:
            raise UserError(
                f"{directory} has no checkpoint. A method needs state_dict to be saved."
            )
        is_latest = after_task is None or (
            is_finished(directory) and self.results.row_tasks[-1] == after_task
        )
        self.checkpoint = checkpoint if is_latest else files.load_kept(after_task or 0, device)
        self.latest_source_state: dict[str, Any] = unpack(checkpoint.get("source", {}))
        self.view = SettingView.from_dict(unpack(self.checkpoint["view"]), device)
        self.is_at_end = not is_latest or checkpoint["scores"]["fits"] >= self.view.nb_fits

    @cached_property
    def source_state(self) -> dict[str, Any]:
        """Release 0.1.0 stored none."""
        state: dict[str, Any] = unpack(self.checkpoint.get("source", {}))
        return state

    @cached_property
    def results(self) -> Results:
        if not is_finished(self.directory):
            raise UserError(
                f"The run in {self.directory} is not finished. Use `sequoia-like resume`."
            )
        return Results.load(self.directory)
