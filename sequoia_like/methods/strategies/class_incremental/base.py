"""What the class-incremental classics share: exemplars, and the old and the new classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor, nn

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.distributions import Categorical, categorical_of
from sequoia_like.core.errors import NotApplicable, UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Positive
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.consolidating import warn_if_one_task
from sequoia_like.methods.strategies.maths.distillation import distillation_loss
from sequoia_like.methods.strategies.maths.teacher import Teacher
from sequoia_like.methods.strategies.replay.base import ExemplarStrategy


def require_disjoint_classes(name: str, setting: SettingView) -> None:
    if setting.nb_fits > setting.nb_tasks or (setting.classes_by_task().sum(0) > 1).any():
        raise NotApplicable(f"{name} does not apply here: a class comes in several tasks.")


class ClassIncrementalStrategy(ExemplarStrategy):
    """It trains and predicts among the classes so far, as if the head grew with each task."""

    @dataclass
    class HParams(ExemplarStrategy.HParams):
        # How exemplars are replayed: pooled shuffles them into the task's data, so that an epoch
        # passes over each once, and apart draws a batch of them in each update.
        replay: Literal["apart", "pooled"] = "pooled"

    needs = Needs("sl", boundaries=True, classes=True, new_classes=True)
    saved: ClassVar[tuple[str, ...]] = ("old", "new", "nb_old", "nb_new")

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        warn_if_one_task(self.name, setting)
        require_disjoint_classes(self.name, setting)
        if self.learner.nb_heads > 1:
            raise UserError(f"{self.name} needs one head for all tasks, and not multihead.")
        # Masks: the classes of the earlier tasks, and those of the current one.
        self.old, self.new = setting.no_classes(), setting.no_classes()
        self.nb_old = self.nb_new = 0

    def linear_classifier(self) -> nn.Linear:
        if not isinstance(layer := self.learner.get_classifier(), nn.Linear):
            raise UserError(f"{self.name} needs a linear head, and not a cosine one.")
        return layer

    def on_task_start(self, task_id: int) -> None:
        self.old = self.old | self.new
        self.new = self.setting.classes_by_task()[task_id].to(self.setting.device)
        self.nb_old, self.nb_new = int(self.old.sum()), int(self.new.sum())

    def edit_logits(self, logits: Tensor, representations: Tensor) -> Tensor:
        return Categorical(logits).among(self.old | self.new).logits


class TaughtStrategy(ClassIncrementalStrategy):
    """One that keeps the previous task's network as its teacher."""

    saved: ClassVar[tuple[str, ...]] = ("teacher",)

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        self.teacher = Teacher(self.learner)

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        self.teacher.follow(renamed)


class DistillingStrategy(TaughtStrategy):
    """Loss: (1 − λ)·CE + λ·KD, where λ is the old classes' share of those seen."""

    @dataclass
    class HParams(TaughtStrategy.HParams):
        # The distillation temperature. The teacher's and the student's logits are divided by it.
        temperature: Positive = tunable(2.0, low=1, high=4)

    def replace_loss(self, step: Step) -> Loss:
        rows, now = self.with_replayed(step)
        own = self.learner.get_loss(now, rows)
        if not self.nb_old:
            return own
        student, teacher = categorical_of(now), categorical_of(self.teacher(now.observations))
        distillation = distillation_loss(student, teacher, self.old, self.hparams.temperature)
        share = self.nb_old / (self.nb_old + self.nb_new)
        terms = {"classification": (1 - share) * own.loss, "distillation": share * distillation}
        return Loss.of_terms(self.name, terms)
