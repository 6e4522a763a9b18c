"""From presets, config files and flags to runs."""

from sequoia_like.experiments.experiment import Experiment, make_experiment

__all__ = ["Experiment", "make_experiment"]
