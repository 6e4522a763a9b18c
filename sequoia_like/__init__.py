"""Continual learning: apply a Setting to a Method and get Results."""

from typing import TYPE_CHECKING

from sequoia_like.core.lazy import lazy_exports
from sequoia_like.core.version import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from sequoia_like.core.absence import AS_CONFIGURED as AS_CONFIGURED
    from sequoia_like.core.assumptions import Assumptions as Assumptions
    from sequoia_like.core.assumptions import Needs as Needs
    from sequoia_like.core.batch import Actions as Actions
    from sequoia_like.core.batch import Batch as Batch
    from sequoia_like.core.batch import ForwardPass as ForwardPass
    from sequoia_like.core.batch import Observations as Observations
    from sequoia_like.core.batch import Rewards as Rewards
    from sequoia_like.core.config import Config as Config
    from sequoia_like.core.distributions import Categorical as Categorical
    from sequoia_like.core.distributions import Distribution as Distribution
    from sequoia_like.core.distributions import MultiCategorical as MultiCategorical
    from sequoia_like.core.distributions import Normal as Normal
    from sequoia_like.core.distributions import Prediction as Prediction
    from sequoia_like.core.distributions import Readouts as Readouts
    from sequoia_like.core.environment import Environment as Environment
    from sequoia_like.core.errors import BudgetExhausted as BudgetExhausted
    from sequoia_like.core.errors import NotApplicable as NotApplicable
    from sequoia_like.core.errors import ProtocolError as ProtocolError
    from sequoia_like.core.errors import SequoiaWarning as SequoiaWarning
    from sequoia_like.core.errors import TrainingDiverged as TrainingDiverged
    from sequoia_like.core.errors import UserError as UserError
    from sequoia_like.core.errors import WorkerFailed as WorkerFailed
    from sequoia_like.core.loss import Loss as Loss
    from sequoia_like.core.method import Method as Method
    from sequoia_like.core.metrics import ClassificationMetrics as ClassificationMetrics
    from sequoia_like.core.metrics import EpisodeMetrics as EpisodeMetrics
    from sequoia_like.core.metrics import GradientUsageMetric as GradientUsageMetric
    from sequoia_like.core.metrics import RegressionMetrics as RegressionMetrics
    from sequoia_like.core.probes import at_task_ends as at_task_ends
    from sequoia_like.core.results.results import Results as Results
    from sequoia_like.core.search import tunable as tunable
    from sequoia_like.core.text import rows_of_texts as rows_of_texts
    from sequoia_like.core.text import texts_of as texts_of
    from sequoia_like.core.view import SettingView as SettingView
    from sequoia_like.experiments.stored import load_method as load_method
    from sequoia_like.experiments.trained.extending import extend_run as extend_run
    from sequoia_like.experiments.trained.loading import load_model as load_model
    from sequoia_like.methods.registry import register_method as register_method
    from sequoia_like.methods.registry import register_strategy as register_strategy

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "core.absence": ["AS_CONFIGURED"],
        "core.assumptions": ["Assumptions", "Needs"],
        "core.batch": ["Actions", "Batch", "ForwardPass", "Observations", "Rewards"],
        "core.config": ["Config"],
        "core.distributions": [
            "Categorical",
            "Distribution",
            "MultiCategorical",
            "Normal",
            "Prediction",
            "Readouts",
        ],
        "core.environment": ["Environment"],
        "core.errors": [
            "BudgetExhausted",
            "NotApplicable",
            "ProtocolError",
            "SequoiaWarning",
            "TrainingDiverged",
            "UserError",
            "WorkerFailed",
        ],
        "core.loss": ["Loss"],
        "core.method": ["Method"],
        "core.metrics": [
            "ClassificationMetrics",
            "EpisodeMetrics",
            "GradientUsageMetric",
            "RegressionMetrics",
        ],
        "core.probes": ["at_task_ends"],
        "core.results.results": ["Results"],
        "core.search": ["tunable"],
        "core.text": ["rows_of_texts", "texts_of"],
        "core.view": ["SettingView"],
        "experiments.stored": ["load_method"],
        "experiments.trained.extending": ["extend_run"],
        "experiments.trained.loading": ["load_model"],
        "methods.registry": ["register_method", "register_strategy"],
    },
)
