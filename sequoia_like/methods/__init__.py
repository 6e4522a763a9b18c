"""Methods, strategies, and building them by name."""

from typing import TYPE_CHECKING

from sequoia_like.core.lazy import lazy_exports

if TYPE_CHECKING:
    from sequoia_like.methods.agents.a2c import A2CHead as A2CHead
    from sequoia_like.methods.agents.ppo import PPOHead as PPOHead
    from sequoia_like.methods.agents.reinforce import PolicyHead as PolicyHead
    from sequoia_like.methods.baseline.heads.base import HeadSpec as HeadSpec
    from sequoia_like.methods.baseline.heads.base import OutputHead as OutputHead
    from sequoia_like.methods.baseline.heads.classification import (
        ClassificationHead as ClassificationHead,
    )
    from sequoia_like.methods.baseline.heads.classification import CosineHead as CosineHead
    from sequoia_like.methods.baseline.heads.regression import RegressionHead as RegressionHead
    from sequoia_like.methods.baseline.method import BaselineMethod as BaselineMethod
    from sequoia_like.methods.baseline.model import BaselineModel as BaselineModel
    from sequoia_like.methods.chance import RandomMethod as RandomMethod
    from sequoia_like.methods.data.replay_buffer import ReplayBuffer as ReplayBuffer
    from sequoia_like.methods.data.rows import Rollout as Rollout
    from sequoia_like.methods.data.rows import Rows as Rows
    from sequoia_like.methods.data.rows import Targets as Targets
    from sequoia_like.methods.encoders.transformer.adapted import Transformer as Transformer
    from sequoia_like.methods.encoders.transformer.branches import Bottleneck as Bottleneck
    from sequoia_like.methods.encoders.transformer.branches import LowRank as LowRank
    from sequoia_like.methods.encoders.transformer.prompts import Prompts as Prompts
    from sequoia_like.methods.factory import make_method as make_method
    from sequoia_like.methods.networks.learner import Learner as Learner
    from sequoia_like.methods.networks.learner import Progress as Progress
    from sequoia_like.methods.networks.modes import FreezeParameters as FreezeParameters
    from sequoia_like.methods.networks.modes import evaluating as evaluating
    from sequoia_like.methods.rollouts.cuts import FixedLength as FixedLength
    from sequoia_like.methods.strategies.base import AddedRows as AddedRows
    from sequoia_like.methods.strategies.base import Step as Step
    from sequoia_like.methods.strategies.base import Strategy as Strategy
    from sequoia_like.methods.strategies.phase import Phase as Phase

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "agents.a2c": ["A2CHead"],
        "baseline.heads.base": ["HeadSpec", "OutputHead"],
        "baseline.heads.classification": ["ClassificationHead", "CosineHead"],
        "agents.reinforce": ["PolicyHead"],
        "agents.ppo": ["PPOHead"],
        "baseline.heads.regression": ["RegressionHead"],
        "baseline.method": ["BaselineMethod"],
        "baseline.model": ["BaselineModel"],
        "chance": ["RandomMethod"],
        "data.replay_buffer": ["ReplayBuffer"],
        "encoders.transformer.adapted": ["Transformer"],
        "encoders.transformer.branches": ["Bottleneck", "LowRank"],
        "encoders.transformer.prompts": ["Prompts"],
        "rollouts.cuts": ["FixedLength"],
        "networks.learner": ["Learner", "Progress"],
        "networks.modes": ["FreezeParameters", "evaluating"],
        "data.rows": ["Rollout", "Rows", "Targets"],
        "strategies.base": ["AddedRows", "Step", "Strategy"],
        "strategies.phase": ["Phase"],
        "factory": ["make_method"],
    },
)
