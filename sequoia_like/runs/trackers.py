"""What differs between Lightning's loggers: how they start, take pictures and tables, and end."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from sequoia_like.core import formats, ranks
from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError, require_extra, warn
from sequoia_like.core.files import atomic_write
from sequoia_like.core.results.results import Results
from sequoia_like.core.results.tables import row_names
from sequoia_like.core.results.transfer import with_none
from sequoia_like.runs.directory import CELL, read_record

# An argument would override its environment variable, and Lightning passes all of these.
_WANDB_VARIABLES = {
    "name": "WANDB_NAME",
    "group": "WANDB_RUN_GROUP",
    "project": "WANDB_PROJECT",
    "save_dir": "WANDB_DIR",
    "id": "WANDB_RUN_ID",
    "resume": "WANDB_RESUME",
}


class ImageFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def log_image(self, name: str, pixels: np.ndarray, step: int) -> None:
        from PIL import Image

        self._folder.mkdir(exist_ok=True)
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        with atomic_write(self._folder / f"{quote(name, safe='')}-{step:09d}.png") as file:
            picture.save(file, "PNG")


class LoggerTracker:
    """Any Lightning logger."""

    def __init__(self, logger: Any) -> None:
        self.logger = logger

    def start(self, config: dict[str, Any]) -> None:
        self.logger.log_hyperparams(config)

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        self.logger.log_metrics(metrics, step)

    def log_image(self, name: str, pixels: np.ndarray, step: int) -> None:
        """`pixels` is uint8, channels last."""

    def log_matrix(self, results: Results, step: int) -> None:
        pass

    def save(self) -> None:
        self.logger.save()

    def close(self, succeeded: bool) -> None:
        self.logger.finalize("success" if succeeded else "failed")


class TensorBoardTracker(LoggerTracker):
    def start(self, config: dict[str, Any]) -> None:
        import yaml

        self.logger.experiment.add_text(
            "config", f"```\n{yaml.safe_dump(config, sort_keys=False)}```"
        )

    def log_image(self, name: str, pixels: np.ndarray, step: int) -> None:
        self.logger.experiment.add_image(name, pixels, step, dataformats="HWC")

    def log_matrix(self, results: Results, step: int) -> None:
        self.logger.experiment.add_text("summary", f"```\n{results.summary()}\n```", step)

    def save(self) -> None:
        self.logger.experiment.flush()


class WandbTracker(LoggerTracker):
    def __init__(self, logger: Any, is_ours: bool) -> None:
        super().__init__(logger)
        self._is_ours = is_ours

    def log_image(self, name: str, pixels: np.ndarray, step: int) -> None:
        self.logger.log_image(name, [pixels], step)

    def log_matrix(self, results: Results, step: int) -> None:
        columns = ["row", *(f"task {task}" for task in range(len(results.initial_scores)))]
        rows = zip(row_names(results), map(with_none, results.transfer_matrix), strict=True)
        self.logger.log_table(
            "transfer_matrix", columns, [[name, *row] for name, row in rows], step=step
        )

    def close(self, succeeded: bool) -> None:
        super().close(succeeded)
        # Lightning leaves the run open, and the next one in this process would join it.
        if self._is_ours:
            self.logger.experiment.finish(exit_code=0 if succeeded else 1)


def check_trackers(config: Config) -> None:
    if config.tensorboard:
        require_extra("tensorboard")
    if config.loggers:
        from pytorch_lightning.loggers import Logger

        if not all(isinstance(logger, Logger) for logger in config.loggers):
            raise UserError(
                "loggers takes Lightning logger objects. Use tensorboard or wandb as flags."
            )


def tell_lightning_the_rank() -> None:
    """It would go by Slurm's task number, and independent runs under `srun` would log nothing."""
    from pytorch_lightning.utilities import rank_zero_only

    rank_zero_only.rank = ranks.place().rank  # type: ignore[attr-defined]


def _wandb_arguments(config: Config, directory: Path, run_id: str) -> dict[str, Any]:
    ours = {"name": directory.name, "project": "sequoia-like", "save_dir": directory, "id": run_id}
    users = {name: value for name, key in _WANDB_VARIABLES.items() if (value := os.getenv(key))}
    if cell := read_record(directory / CELL, formats.CELL):
        group = "/".join(cell[key] for key in ("problem", "tunes", "name") if key in cell)
        ours |= {"group": group, "name": f"{group}/seed_{cell['seed']}"}
        if users.pop("id", None):
            warn("WANDB_RUN_ID is not used: each run of a study or a sweep needs its own id.")
    return ours | users | ({"project": config.wandb_project} if config.wandb_project else {})


def make_trackers(config: Config, run_id: str, first_step: int) -> list[LoggerTracker]:
    if not (config.loggers or config.tensorboard or config.wandb):
        return []
    from pytorch_lightning.loggers import TensorBoardLogger, WandbLogger

    tell_lightning_the_rank()
    trackers: list[LoggerTracker] = []
    for logger in config.loggers:
        if isinstance(logger, WandbLogger):
            trackers.append(WandbTracker(logger, is_ours=False))
        else:
            trackers.append(
                (TensorBoardTracker if isinstance(logger, TensorBoardLogger) else LoggerTracker)(
                    logger
                )
            )
    directory = Path(config.output_dir or "").absolute()
    if config.tensorboard:
        # Purging hides what an interrupted attempt logged after its last checkpoint.
        purge_step = first_step + 1 if first_step else 0
        trackers.append(
            TensorBoardTracker(
                TensorBoardLogger(directory, "tensorboard", "", purge_step=purge_step)
            )
        )
    if config.wandb:
        import wandb

        # Lightning joins a run that the user has open, which is then not ours to finish.
        is_ours = wandb.run is None
        logger = WandbLogger(**_wandb_arguments(config, directory, run_id))
        trackers.append(WandbTracker(logger, is_ours))
    return trackers
