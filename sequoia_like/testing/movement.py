"""The check that every parameter moves, and that each strategy acts at all."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sequoia_like.core.phrases import listed
from sequoia_like.testing.outcomes import Outcome
from sequoia_like.testing.parameters import History, ParameterWatch
from sequoia_like.testing.report import PASSED, Verdict, failed, skipped
from sequoia_like.testing.trial import Trial


def _watch(outcome: Outcome) -> ParameterWatch:
    assert outcome.trace.parameters is not None
    return outcome.trace.parameters


@dataclass
class Movement:
    """In one setting."""

    trial: Trial
    owned: list[History]
    # The strategies without which the run has the same weights and answers.
    inert: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, trial: Trial) -> "Movement":
        subject, histories = trial.subject, _watch(trial.first).histories
        if not (names := list(subject.recipe.strategies)):
            return cls(trial, histories)
        # A strategy may hold the learner's weights still, so those are judged without it.
        bare = trial.run(subject.without(*names), follows_parameters=True)
        learners = _watch(bare).original_paths
        added = [h for h in histories if not (h.is_original and h.path in learners)]
        inert = [
            name
            for name in names
            if trial.first.learned_as(trial.run(subject.without(name)) if names[1:] else bare)
        ]
        if not names[1:] and any(history.moved for history in added):
            inert = []
        return cls(
            trial, added + (_watch(bare).histories if subject.includes_learner else []), inert
        )

    @property
    def moved(self) -> set[str]:
        return {h.path for h in self.owned} - {h.path for h in self.owned if not h.moved}

    def verdict(self, of_kind: Sequence["Movement"]) -> Verdict:
        """What moves in another setting of its kind, SL or RL, may be idle in this one."""
        if not self.owned:
            return skipped("it has no trainable parameters of its own.")
        moved, trial = set().union(*(other.moved for other in of_kind)), self.trial
        still = [history for history in self.owned if not history.moved]
        if forgotten := [h for h in still if h.had_gradient and not h.is_meant_to_train]:
            is_driven = hasattr(trial.first.trace.method, "strategies")
            remedy = "returned from modules()" if is_driven else "given to one, and step called"
            return failed(
                f"gradients reach {_names(forgotten)}, but no optimiser moves it. Is it {remedy}? "
                "If it is to stay fixed, call requires_grad_(False)."
            )
        # In SL there is no warm-up to excuse a method that learns nothing.
        expects_all = not trial.has_learned and trial.kind == "sl"
        if fixed := [h for h in still if not (h.is_meant_to_train or expects_all)]:
            trial.findings.notes.append(
                f"no gradient and no optimiser reached {_names(fixed)}, which was taken to be "
                "fixed on purpose."
            )
        still = [history for history in still if history not in fixed]
        stuck = [h for h in still if h.path not in moved and not h.is_spare(moved)]
        if held := [history for history in stuck if history.had_gradient]:
            return failed(
                f"gradients reach {_names(held)}, but training leaves it as it was. Is the "
                "learning rate 0, or is each step undone?"
            )
        silent = [name for name, gave in trial.first.trace.gave_loss.items() if not gave]
        if stuck and silent:
            return skipped(f"{listed(silent)} returned no loss in so short a run.")
        if flat := [history for history in stuck if history.had_backward_pass]:
            return failed(
                f"the gradient of {_names(flat)} is always 0, so it never moves. Is it multiplied "
                "by a coefficient of 0, or by other weights that start at 0?"
            )
        if stuck:
            return failed(
                f"no gradient reaches {_names(stuck)}, so it never moves. Is it left out of the "
                "loss, or used after a detach or under no_grad? If it first trains after more "
                f"than {trial.steps} steps, give options that make it train sooner."
            )
        if not any(history.moved for history in self.owned):
            return skipped("none of its parameters was trained here.")
        if still:
            trial.findings.notes.append(f"{_names(still)} had no turn to train.")
        return PASSED


def _names(histories: list[History]) -> str:
    return listed(dict.fromkeys(history.path for history in histories), most=4)
