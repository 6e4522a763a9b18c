"""The base of strategies that keep a buffer of raw rows and replay them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.batch import ForwardPass
from sequoia_like.core.distributions import Prediction
from sequoia_like.core.errors import UserError
from sequoia_like.core.options import Count
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.strategies.base import AddedRows, Role, Step, Strategy
from sequoia_like.methods.strategies.phase import Phase
from sequoia_like.methods.strategies.replay.exemplars import Exemplars, Selection


class BufferStrategy(Strategy):
    """A store whose size is given in all, or for each class."""

    @dataclass
    class HParams:
        # The capacity of the replay buffer, in samples.
        buffer_size: Count = 200
        # The number of samples to store for each class, in place of buffer_size. The replay buffer
        # then grows with the number of classes.
        rows_per_class: Count | None = None

    role: ClassVar[Role] = "protects"

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        if self.hparams.rows_per_class is None:
            return {}
        # The user's own buffer_size prevails over a preset's rows_per_class.
        if "rows_per_class" in self.optional and "buffer_size" in self.given.keys() - self.optional:
            return {"rows_per_class": "with buffer_size"}
        return {"buffer_size": "with rows_per_class"}

    def make_buffer(self, selection: Selection, parts: int = 1) -> Exemplars:
        """One of so many `parts` of the whole."""
        setting, total, per_class = (
            self.setting,
            self.hparams.buffer_size,
            self.hparams.rows_per_class,
        )
        if not setting.is_classification and (per_class or selection != "reservoir"):
            asked = f"buffer {selection}" if per_class is None else "rows_per_class"
            raise UserError(f"{self.name}.{asked} needs classes, but this is regression.")
        if per_class is not None and selection == "reservoir":
            raise UserError(f"{self.name}.rows_per_class needs the buffer balanced or herding.")
        if per_class is None and selection != "reservoir":
            # Where tasks are told, a class is a label within a task.
            counts = [len(own) for own in setting.task_classes or [setting.no_classes()]]
            if total < (classes := sum(counts)) or (parts > 1 and total // parts < max(counts)):
                raise UserError(f"{self.name}.buffer_size leaves some of {classes} classes no row.")
        return Exemplars(self.learner, self.generator, selection, total // parts, per_class)


class ReplayStrategy(BufferStrategy):
    @dataclass
    class HParams(BufferStrategy.HParams):
        # The number of samples replayed in each update. Unset: the setting's batch_size.
        replay_batch_size: Count | None = None
        # What the replay buffer retains: reservoir holds a uniform sample of the stream (reservoir
        # sampling), balanced holds equally many of each class, and herding holds those whose mean
        # feature is nearest to their class's. Unset: reservoir, or balanced with rows_per_class.
        buffer: Selection | None = None
        # When samples enter the replay buffer: as they arrive (stream), or when their task ends
        # (task_end). Herding and pooled replay imply task_end.
        fill: Literal["stream", "task_end"] = "stream"
        # Offer a sample to the replay buffer in every update that uses it, and not only once.
        offer_again: bool = False

        when_absent: ClassVar[dict[str, Any]] = {"offer_again": False}

    needs = Needs("sl")
    saved: ClassVar[tuple[str, ...]] = ("buffer",)

    @property
    def is_pooled(self) -> bool:
        return False

    def settled_fill(self, setting: SettingView) -> str:
        must_wait = self.hparams.buffer == "herding" or self.is_pooled
        if must_wait and self.given.get("fill") == "stream" and "fill" not in self.optional:
            raise UserError(f"{self.name}.fill must be task_end with herding or pooled replay.")
        return "task_end" if must_wait else self.hparams.fill

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        unused = super().unused_options(setting)
        if self.settled_fill(setting) == "task_end":
            unused["offer_again"] = "with fill task_end"
        return unused

    def configure(self, setting: SettingView) -> None:
        options, per_class = self.hparams, self.hparams.rows_per_class
        options.fill = self.settled_fill(setting)
        options.buffer = options.buffer or ("reservoir" if per_class is None else "balanced")
        if options.buffer == "herding":
            if not setting.assumptions.boundaries_told:
                self.require_boundaries("buffer")
        elif options.fill == "task_end":
            self.require_boundaries("replay" if self.is_pooled else "fill")
        self.buffer = self.make_buffer(options.buffer)
        self.settle_batch_size()
        self.sample_size = None if options.fill == "task_end" else 0

    def settle_batch_size(self) -> None:
        options = self.hparams
        # A default, or a preset's value, yields to a smaller buffer.
        is_asked = "replay_batch_size" in self.given.keys() - self.optional
        if is_asked and (options.replay_batch_size or 0) > self.buffer.capacity:
            raise UserError(f"{self.name}.replay_batch_size is larger than its buffer_size.")
        options.replay_batch_size = min(
            options.replay_batch_size or self.setting.batch_size, self.buffer.capacity
        )

    def require_boundaries(self, option: str) -> None:
        if not self.setting.assumptions.fit_per_task:
            raise UserError(
                f"{self.name}.{option} {getattr(self.hparams, option)} needs task boundaries, and "
                f"{self.setting.name} tells none."
            )

    def draw(self) -> Rows:
        return self.buffer.sample(self.hparams.replay_batch_size)

    def with_replayed(self, step: Step) -> tuple[Rows, ForwardPass]:
        """The incoming rows, followed by those that were added under the strategy's name."""
        if self.name not in step.added:
            return step.rows, step.forward_pass
        rows, forward_pass = step.added[self.name]
        return Rows.cat([step.rows, rows]), ForwardPass.cat([step.forward_pass, forward_pass])

    def to_store(self, rows: Rows, step: Step | None) -> Rows:
        """The rows with whatever is to be kept beside them. `step` is None at a task's end."""
        return rows

    def after_step(self, step: Step) -> None:
        self.buffer.forget_means()
        if (step.is_new or self.hparams.offer_again) and self.hparams.fill == "stream":
            self.buffer.add(self.to_store(step.rows, step))

    def remember(self, sample: Rows | None) -> None:
        if sample is not None:
            self.buffer.add(self.to_store(sample, None))

    def on_task_end(self, sample: Rows | None) -> Phase | Iterator[Phase] | None:
        self.remember(sample)
        return None

    def prepare_evaluation(self) -> None:
        # A phase, early stopping or another strategy may have changed the network.
        self.buffer.forget_means()

    def nearest_mean(self, forward_pass: ForwardPass) -> Prediction | None:
        is_told = self.setting.assumptions.test_task_labels
        return self.buffer.classify(forward_pass, self.task_sample, is_told)

    @property
    def scores_means(self) -> bool:
        """Whether the nearest mean of the exemplars is scored beside the head."""
        return self.hparams.buffer == "herding"

    def other_predictions(self, forward_pass: ForwardPass) -> dict[str, Tensor]:
        nearest = self.nearest_mean(forward_pass) if self.scores_means else None
        if nearest is None:
            return {}
        return {"head": self.heads_choice(forward_pass), "nearest_mean": nearest.y_pred}

    def heads_choice(self, forward_pass: ForwardPass) -> Tensor:
        """Among the outputs that the strategy's loss has reached."""
        return forward_pass.actions.y_pred

    def statistics(self) -> dict[str, float]:
        return {"buffer_bytes": self.buffer.nbytes}


class PoolingStrategy(ReplayStrategy):
    """One whose exemplars can also be pooled with each task's data."""

    @dataclass
    class HParams(ReplayStrategy.HParams):
        # How stored samples are replayed: apart draws a batch of them in each update, and pooled
        # shuffles them into the task's data, so that an epoch passes over each once.
        replay: Literal["apart", "pooled"] = "apart"

        when_absent: ClassVar[dict[str, Any]] = {"replay": "apart"}

    @property
    def is_pooled(self) -> bool:
        return self.hparams.replay == "pooled"

    @property
    def reads_task(self) -> bool:
        return self.is_pooled or type(self).prepare_task is not PoolingStrategy.prepare_task

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        pooled = {"replay_batch_size": "with pooled replay"} if self.is_pooled else {}
        return super().unused_options(setting) | pooled

    def with_exemplars(self, rows: Rows) -> Rows:
        return Rows.cat([rows, self.buffer.rows]) if len(self.buffer) else rows

    def prepare_task(self, rows: Rows) -> Rows | None:
        return self.with_exemplars(rows) if self.is_pooled else None

    def add_rows(self, rows: Rows) -> list[AddedRows]:
        has_draw = len(self.buffer) and not self.is_pooled
        return [AddedRows(self.name, self.draw())] if has_draw else []


class ExemplarStrategy(PoolingStrategy):
    """One that herds its exemplars, unless it is told otherwise."""

    @dataclass
    class HParams(PoolingStrategy.HParams):
        # How exemplars are chosen: herding takes those whose mean feature is nearest to their
        # class's, balanced takes equally many of each class at random, and reservoir takes a
        # uniform sample of the stream.
        buffer: Selection = "herding"
        # When samples become exemplars: as they arrive (stream), or when their task ends
        # (task_end). Herding and pooled replay need task_end.
        fill: Literal["stream", "task_end"] = "task_end"

        when_absent: ClassVar[dict[str, Any]] = {"buffer": "herding", "fill": "task_end"}

    needs = Needs("sl", boundaries=True, classes=True)
    trains_all_seen = True
