"""Methods, strategies, and building them by name."""

from typing import TYPE_CHECKING

from sequoia_like.core.lazy import lazy_exports

if TYPE_CHECKING:
    from sequoia_like.methods.baseline.heads.a2c import A2CHead as A2CHead
    from sequoia_like.methods.baseline.heads.base import HeadSpec as HeadSpec
    from sequoia_like.methods.baseline.heads.base import OutputHead as OutputHead
    from sequoia_like.methods.baseline.heads.classification import (
        ClassificationHead as ClassificationHead,
    )
    from sequoia_like.methods.baseline.heads.policy import PolicyHead as PolicyHead
    from sequoia_like.methods.baseline.heads.ppo import PPOHead as PPOHead
    from sequoia_like.methods.baseline.heads.regression import RegressionHead as RegressionHead
    from sequoia_like.methods.baseline.method import BaselineMethod as BaselineMethod
    from sequoia_like.methods.baseline.model import BaselineModel as BaselineModel
    from sequoia_like.methods.chance import RandomMethod as RandomMethod
    from sequoia_like.methods.driver.buffer import ReplayBuffer as ReplayBuffer
    from sequoia_like.methods.driver.cuts import FixedLength as FixedLength
    from sequoia_like.methods.driver.learner import Learner as Learner
    from sequoia_like.methods.driver.learner import Progress as Progress
    from sequoia_like.methods.driver.modes import FreezeParameters as FreezeParameters
    from sequoia_like.methods.driver.modes import evaluating as evaluating
    from sequoia_like.methods.driver.rows import Rollout as Rollout
    from sequoia_like.methods.driver.rows import Rows as Rows
    from sequoia_like.methods.driver.rows import Targets as Targets
    from sequoia_like.methods.driver.strategy import AddedRows as AddedRows
    from sequoia_like.methods.driver.strategy import Phase as Phase
    from sequoia_like.methods.driver.strategy import Step as Step
    from sequoia_like.methods.driver.strategy import Strategy as Strategy
    from sequoia_like.methods.factory import make_method as make_method

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "baseline.heads.a2c": ["A2CHead"],
        "baseline.heads.base": ["HeadSpec", "OutputHead"],
        "baseline.heads.classification": ["ClassificationHead"],
        "baseline.heads.policy": ["PolicyHead"],
        "baseline.heads.ppo": ["PPOHead"],
        "baseline.heads.regression": ["RegressionHead"],
        "baseline.method": ["BaselineMethod"],
        "baseline.model": ["BaselineModel"],
        "chance": ["RandomMethod"],
        "driver.buffer": ["ReplayBuffer"],
        "driver.cuts": ["FixedLength"],
        "driver.learner": ["Learner", "Progress"],
        "driver.modes": ["FreezeParameters", "evaluating"],
        "driver.rows": ["Rollout", "Rows", "Targets"],
        "driver.strategy": ["AddedRows", "Phase", "Step", "Strategy"],
        "factory": ["make_method"],
    },
)
