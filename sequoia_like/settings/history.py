"""All that an extended run must know of the runs before it. Its checkpoints hold this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from sequoia_like.core.absence import declared_when_absent
from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError
from sequoia_like.core.plain import holds_object, identified, mean_the_same, to_plain
from sequoia_like.core.state import unpack
from sequoia_like.core.view import SettingView
from sequoia_like.runs.checkpoints import Checkpoints
from sequoia_like.runs.stored_run import StoredRun


@dataclass(frozen=True)
class History:
    # For each run so far, its `config`, and the numbers of the `tasks` that it brought.
    origins: list[dict[str, Any]]
    # As in `Results`.
    tasks: list[dict[str, Any]]
    row_tasks: list[int | None]
    labels: list[Any] | None
    features: list[dict[str, Any]] | None
    # The parent's, as a checkpoint holds them.
    stored_view: dict[str, Any]
    preparation: dict[str, Any] | None
    # Of each task's test samples. None where they are unknown, as for release 0.1.0, and -1 where
    # they have been found to differ.
    test_checksums: list[int | None]
    # For each task, the checksums of a few of them. Empty where they are unknown.
    test_markers: list[np.ndarray]

    @classmethod
    def up_to(cls, parent: StoredRun) -> Self:
        results, state = parent.results, parent.source_state
        if not parent.is_at_end:
            raise UserError(f"{parent.directory} has lost its last checkpoint.")
        origins = state["history"]["origins"] if "history" in state else []
        own = range(origins[-1]["tasks"][-1] + 1 if origins else 0, len(results.tasks))
        return cls(
            [*origins, {"config": results.config, "tasks": list(own)}],
            results.tasks,
            results.row_tasks,
            results.labels,
            results.features,
            parent.view.to_dict(),
            state.get("preparation"),
            state.get("test_checksums", [None] * len(results.tasks)),
            state.get("test_markers", [np.empty(0, int)] * len(results.tasks)),
        )

    @classmethod
    def before(cls, config: Config) -> Self:
        """Once the run has a checkpoint, its parent is no longer needed."""
        assert config.extends is not None
        cpu = torch.device("cpu")
        if config.resume and config.output_dir is not None:
            own = Checkpoints(config.output_dir).load_latest(cpu, set_damaged_aside=False)
            if own is not None and "history" in own.get("source", {}):
                return cls(**unpack(own["source"]["history"]))
        return cls.up_to(StoredRun(config.extends, cpu))

    @property
    def view(self) -> SettingView:
        return SettingView.from_dict(self.stored_view, torch.device("cpu"))


def setting_of(
    origin: Mapping[str, Any], kind: Any, names: Any = None, objects: Sequence[Any] = ()
) -> Any:
    """An earlier run's setting as a `kind`, with all its options or those in `names`.

    A run records only descriptions of Python objects. Those among `objects` take their places.
    """
    own = {field.name for field in fields(kind)}
    known, options = own if names is None else own & {*names}, dict[str, Any]()
    for name, value in (declared_when_absent(kind) | origin["config"]).items():
        if name in known:
            same = (each for each in objects if mean_the_same(value, to_plain(identified(each))))
            options[name] = next(same, value) if holds_object(value) else value
    return kind(**options)
