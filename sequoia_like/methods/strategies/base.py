"""The base class of strategies, which counter catastrophic forgetting in any learner."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.batch import Actions, ForwardPass, Inputs
from sequoia_like.core.errors import NotApplicable, UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.named import Configurable
from sequoia_like.core.seeding import torch_generator
from sequoia_like.core.state import Stateful
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.replay_buffer import ReplayBuffer
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.encoders.transformer.adapted import Transformer
from sequoia_like.methods.encoders.transformer.opening import as_transformer
from sequoia_like.methods.networks.learner import Encode, Learner
from sequoia_like.methods.strategies.phase import Phase

Role = Literal["protects", "resets", "isolates", "retrains", "expands", "adapts", "auxiliary"]


@dataclass(frozen=True)
class AddedRows:
    """Extra samples, such as replayed ones, that share a forward pass with the incoming batch."""

    name: str
    rows: Rows
    # Their share of the learner's loss; the incoming samples get the rest. If several `AddedRows`
    # have a share, each keeps its ratio to the incoming samples. With 0 they only go through the
    # network, for use in the strategy's own loss.
    share: float = 0.0
    # Give them a forward pass of their own, so that batch norm does not mix them with the others.
    own_pass: bool = False


@dataclass(frozen=True)
class Step:
    """The data of one update.

    `rows` holds the samples before data augmentation. The forward passes saw them augmented.
    """

    rows: Rows
    forward_pass: ForwardPass
    # By the name of each `AddedRows`.
    added: Mapping[str, tuple[Rows, ForwardPass]]
    # True once for every sample of the stream: in the first epoch, at the batch's last update.
    # Rows that `prepare_task` has put in a task's place, such as exemplars, count as its samples.
    is_new: bool


class Strategy(Configurable, Stateful):
    """A defence against catastrophic forgetting that can be combined with any learner.

    Override the hooks that you need, and list in `saved` the attributes that checkpoints must hold.
    Hyperparameters are the fields of a nested `HParams` dataclass.
    """

    name_suffix = "Strategy"
    saved: ClassVar[tuple[str, ...]] = ("generator", "task_sample")
    needs: ClassVar[Needs] = Needs()
    # What it does to the learner's weights, which decides what it can be combined with.
    role: ClassVar[Role | None] = None
    # If true, its hooks run before other strategies', so it sees unmodified gradients and steps.
    goes_first: ClassVar[bool] = False
    # If true, its training must weigh old classes against new ones: not `active_classes current`.
    trains_all_seen: ClassVar[bool] = False
    # If true, `active_classes` is `current` unless it is set: the paper's mask on the logits.
    masks_logits: ClassVar[bool] = False
    # If true, it only penalises or changes weights, and needs neither replay nor the learner's
    # loss. Only such a strategy can serve Dreamer.
    acts_on_weights: ClassVar[bool] = False

    # How many of a task's samples `on_task_end` gets, drawn uniformly; None for all of them.
    sample_size: int | None = 0
    # Where boundaries are hidden, `on_task_end` is called every so many steps of the stream.
    task_length: int | None = None

    @classmethod
    def overrides(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Strategy, hook)

    @property
    def reads_task(self) -> bool:
        """Whether `prepare_task` is called. Reading a task whole takes time and memory."""
        return self.overrides("prepare_task")

    def option_prefix(self) -> str:
        return f"{self.name}."

    def attach(self, learner: Learner, setting: SettingView) -> None:
        """Start afresh for a run."""
        if reason := setting.lacks(self.needs):
            raise NotApplicable(f"{self.name} does not apply here: {reason}.")
        self.learner, self.setting = learner, setting
        self.generator = torch_generator(setting.seed, "strategy", self.lasting_name)
        with self.settling_options():
            self.hparams = self.checked_hparams(self.given)
            self._unused = self.unused_options(setting)
            self.hparams = self.checked_hparams(self.without_unused(self._unused))
            self.configure(setting)
        self.task_sample = ReplayBuffer(self.sample_size, self.generator)
        for value in vars(self).values():
            if isinstance(value, ReplayBuffer):
                value.expect(setting.normalisation)

    def require_trainable_encoder(self) -> None:
        encoder = self.learner.encoder
        # What a strategy has added to a transformer may get its weights with the first task.
        if not (
            isinstance(encoder, Transformer) or any(p.requires_grad for p in encoder.parameters())
        ):
            raise UserError(f"{self.name} has no effect: the encoder has no weights to train.")

    def open_transformer(self) -> Transformer:
        """Freeze the learner's encoder, and return the means to add branches and prompts to it.

        Call it in `configure`. An encoder that is no transformer is refused, with the reason.
        """
        own = self.learner
        opened = as_transformer(own.encoder, self.setting, own.runner, own.is_augmented, self.name)
        own.encoder = opened
        return opened

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        """Options that do nothing in this setting, each with words to follow "has no effect"."""
        return {}

    def configure(self, setting: SettingView) -> None:
        """Build the strategy's state at the start of a run.

        `self.learner`, `self.hparams` and the strategy's own `self.generator` are ready.
        """

    def modules(self) -> nn.Module | None:
        """Return the strategy's own module, if any, to be trained and saved with the learner.

        It is also moved to the learner's device.
        """
        return None

    def parameter_groups(self) -> Sequence[Mapping[str, Any]]:
        """Return optimiser settings for some parameters, as in `[{"params": …, "lr": 0.1}]`.

        It is asked at the start of each fit and phase.
        """
        return ()

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        """Called after any strategy has added, removed, frozen or thawed a learner's parameters.

        Define it if you keep something for each parameter. `renamed` maps old names to new ones.
        """

    def on_extended(self, previous: SettingView) -> None:
        """Called when a finished run goes on with a further task, after its state has been loaded.

        `self.setting` has that task, and perhaps more classes. State that `configure` builds has
        grown with them. Grow any other, or raise `UserError` if the strategy cannot go on.
        """

    def on_task_start(self, task_id: int) -> None:
        """Called at the start of each task, if the setting reveals task boundaries."""

    def prepare_task(self, rows: Rows) -> Rows | None:
        """See all of a supervised task's samples, after `on_task_start` and before training.

        Return the samples to train on in their place, such as these together with exemplars, or
        None to keep them. It needs task boundaries.
        """
        return None

    def divert_rows(self, rows: Rows) -> None:
        """Collect incoming samples in place of training on them, as GDumb does.

        Each sample of the stream is passed once. If you override this, the learner trains only when
        the strategy returns a `Phase`.
        """

    def add_rows(self, rows: Rows) -> Sequence[AddedRows]:
        """Return samples to add to the incoming batch, such as some from a replay buffer."""
        return ()

    def wrap_encoder(self, task_id: int, x: Inputs, encode: Encode) -> Tensor:
        """Return the representations of one task's inputs. `encode` runs the encoder (backbone).

        A strategy that overrides this needs task labels at test time.
        """
        return encode(x)

    def edit_logits(self, logits: Tensor, representations: Tensor) -> Tensor:
        """Return a classifier's logits, with a column for each class, as they should be.

        It applies wherever the learner runs: in training, at test, and as a teacher. Classes that
        are masked arrive as 0, and stay masked.
        """
        return logits

    def replace_loss(self, step: Step) -> Loss | None:
        """Return a loss for the incoming samples in place of the learner's, or None to keep it."""
        return None

    def extra_loss(self, step: Step) -> Loss | None:
        """Return a loss to add, such as a regularisation penalty or a distillation loss."""
        return None

    def edit_gradients(self, step: Step) -> None:
        """Change the parameters' `grad` after the backward pass, before gradient clipping."""

    def after_step(self, step: Step) -> None:
        """Called after each step of the optimiser."""

    def on_task_end(self, sample: Rows | None) -> Phase | Iterator[Phase] | None:
        """Consolidate what was learned in a task, and return a `Phase` to train further.

        To go on after a phase, or to have several, `yield` each in place of returning it.
        `sample` holds up to `sample_size` of the task's samples. It is None if `sample_size` is 0.
        """
        return None

    def prepare_evaluation(self) -> Phase | None:
        """Build what prediction needs, without changing the training state or `generator`.

        In the middle of a `fit` it may return a `Phase`, whose training counts for this evaluation
        only.
        """
        return None

    def replace_prediction(self, forward_pass: ForwardPass) -> Actions | None:
        """Return predictions to use in place of the learner's, or None to keep them."""
        return None

    def other_predictions(self, forward_pass: ForwardPass) -> Mapping[str, Tensor]:
        """Return the classes that further classifiers predict, by name, to be scored as well."""
        return {}

    def statistics(self) -> dict[str, float]:
        """Return costs to record in the results. Values of one name are summed over strategies."""
        return {}
