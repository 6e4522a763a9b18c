"""The built-in methods and strategies, described without importing them or torch.

A test holds each entry against its class.
"""

from dataclasses import dataclass, field

from sequoia_like.core.assumptions import Needs


@dataclass(frozen=True)
class BuiltIn:
    # Relative to `sequoia_like.methods`.
    path: str
    summary: str
    needs: Needs = field(default_factory=Needs)


METHODS = {
    "baseline": BuiltIn(
        "baseline.method:BaselineMethod",
        "Fine-tuning: an encoder and the head that suits the setting.",
    ),
    "reinforce": BuiltIn(
        "baseline.method:Reinforce", "The baseline with a REINFORCE head.", Needs("rl")
    ),
    "a2c": BuiltIn(
        "baseline.method:A2C", "The baseline with an advantage actor-critic head.", Needs("rl")
    ),
    "random": BuiltIn("chance:RandomMethod", "Chance level: random actions, and no learning."),
}

STRATEGIES = {
    "l2": BuiltIn(
        "strategies.l2:L2", "Penalise the distance from the weights at the task's start."
    ),
    "ewc": BuiltIn("strategies.ewc:EWC", "Elastic weight consolidation, with the exact Fisher."),
    "er": BuiltIn("strategies.er:ER", "Experience replay from a small buffer.", Needs("sl")),
}
