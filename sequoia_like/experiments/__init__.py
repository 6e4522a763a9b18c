"""From presets, config files and flags to runs, studies, sweeps and reports."""

from typing import TYPE_CHECKING

from sequoia_like.core.lazy import lazy_exports

if TYPE_CHECKING:
    from sequoia_like.experiments.experiment import Experiment as Experiment
    from sequoia_like.experiments.experiment import make_experiment as make_experiment
    from sequoia_like.experiments.report.report import Report as Report
    from sequoia_like.experiments.stored import resume as resume
    from sequoia_like.experiments.studies.study import Cell as Cell
    from sequoia_like.experiments.studies.study import StudyResults as StudyResults
    from sequoia_like.experiments.studies.study import run_study as run_study
    from sequoia_like.experiments.studies.sweep import SweepResults as SweepResults
    from sequoia_like.experiments.studies.sweep import Trial as Trial
    from sequoia_like.experiments.studies.sweep import run_sweep as run_sweep
    from sequoia_like.experiments.trained.agent import Agent as Agent
    from sequoia_like.experiments.trained.extending import extend_run as extend_run
    from sequoia_like.experiments.trained.model import Model as Model

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "experiment": ["Experiment", "make_experiment"],
        "report.report": ["Report"],
        "stored": ["resume"],
        "studies.study": ["Cell", "StudyResults", "run_study"],
        "studies.sweep": ["SweepResults", "Trial", "run_sweep"],
        "trained.agent": ["Agent"],
        "trained.extending": ["extend_run"],
        "trained.model": ["Model"],
    },
)
