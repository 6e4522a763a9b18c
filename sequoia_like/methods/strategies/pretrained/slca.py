"""Slow learner with classifier alignment (SLCA; Zhang et al., 2023).

The encoder learns much more slowly than the head. After each task, a copy of the head is trained on
features drawn from each class's Gaussian, where the mean of a class of task s is scaled by
0.9 + 0.1·s/t. Loss: CE(z / τν), with ν the mean over tasks of the norm of that task's logits. The
copy only predicts: the next task goes on from the head as it was.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.batch import ForwardPass, Observations, Rewards
from sequoia_like.core.distributions import Categorical, Prediction
from sequoia_like.core.options import Count, Positive
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.modes import in_batches
from sequoia_like.methods.strategies.base import Strategy
from sequoia_like.methods.strategies.class_incremental.base import require_disjoint_classes
from sequoia_like.methods.strategies.phase import Phase

_RIDGE = 1e-4


class SLCA(Strategy, name="slca"):
    """SLCA: fine-tune the encoder slowly, and align the head on each class's Gaussian."""

    @dataclass
    class HParams:
        # The encoder's learning rate. The head has the learner's. The default is the paper's, for
        # the optimizer sgd_momentum with a learning_rate of 0.01.
        encoder_learning_rate: Positive = tunable(1e-4, low=1e-5, high=1e-3, log=True)
        # The number of features that are drawn for each class in an alignment.
        samples_per_class: Count = 768
        # The learning rate of the alignment, which decays along a cosine.
        learning_rate: Positive = 0.01
        # The temperature of the normalised logits in the alignment, tau.
        temperature: Positive = 0.1

    needs = Needs("sl", boundaries=True, classes=True, new_classes=True)
    role = "protects"
    masks_logits = True
    saved = ("gaussians", "tasks", "is_aligned")
    sample_size = None

    def configure(self, setting: SettingView) -> None:
        self.require_trainable_encoder()
        require_disjoint_classes(self.name, setting)
        self.aligned = copy.deepcopy(self.learner.get_classifier()).requires_grad_(False)
        # By class: the number of its task, from 1, its mean, and the root of its covariance.
        self.gaussians: dict[int, tuple[int, Tensor, Tensor]] = {}
        # A mask of the classes of each task so far.
        self.tasks, self.is_aligned = setting.no_classes()[None][:0], False

    def modules(self) -> nn.Module:
        return self.aligned

    def parameter_groups(self) -> list[dict[str, Any]]:
        trained = [p for p in self.learner.encoder.parameters() if p.requires_grad]
        return [{"params": trained, "lr": self.hparams.encoder_learning_rate}]

    def on_task_start(self, task_id: int) -> None:
        own = self.setting.classes_by_task()[task_id].to(self.setting.device)
        self.tasks, self.is_aligned = torch.cat([self.tasks, own[None]]), False

    def _drawn(self) -> Iterator[Rows]:
        for label, (task, mean, root) in self.gaussians.items():
            noise = torch.randn(self.hparams.samples_per_class, len(mean), generator=self.generator)
            x = (0.9 + 0.1 * task / len(self.tasks)) * mean + noise.to(mean.device) @ root.T
            yield Rows(Observations(x), Rewards(torch.full((len(x),), label, device=x.device)))

    def _loss(self, rows: Rows) -> Tensor:
        logits = self.aligned(rows.observations.x)
        norm = (logits.square() @ self.tasks.T.float() + 1e-12).sqrt().mean(1, keepdim=True)
        scaled = Categorical(logits / (self.hparams.temperature * norm))
        return F.cross_entropy(scaled.among(self.tasks.any(0)).logits, rows.rewards.y)

    def on_task_end(self, sample: Rows | None) -> Iterator[Phase]:
        assert sample is not None
        features = in_batches(self.learner, self.learner.represent, sample.observations).double()
        for label in sample.rewards.y.unique().tolist():
            own = features[sample.rewards.y == label]
            centred = own - own.mean(0)
            covariance = centred.T @ centred / max(1, len(own) - 1)
            covariance.diagonal().add_(_RIDGE)
            root = torch.linalg.cholesky(covariance)
            self.gaussians[label] = len(self.tasks), own.mean(0).float(), root.float()
        if len(self.tasks) > 1:
            self.aligned.load_state_dict(self.learner.get_classifier().state_dict())
            optimizer = {"optimizer": "sgd_momentum", "learning_rate": self.hparams.learning_rate}
            optimizer |= {"weight_decay": 5e-4, "lr_schedule": "cosine", "warmup_epochs": 0}
            yield Phase(
                Rows.cat(list(self._drawn())),
                epochs=1,
                batch_size=256,
                parameters=self.aligned.parameters(),
                loss=self._loss,
                optimizer=optimizer,
            )
            self.is_aligned = True

    def replace_prediction(self, forward_pass: ForwardPass) -> Prediction | None:
        if not self.is_aligned:
            return None
        logits = Categorical(self.aligned(forward_pass.representations)).among(self.tasks.any(0))
        return Prediction(logits.mode(), logits)

    def statistics(self) -> dict[str, float]:
        stored = (mean.nbytes + root.nbytes for _, mean, root in self.gaussians.values())
        return {"buffer_bytes": sum(stored)}
