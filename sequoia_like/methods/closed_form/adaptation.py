"""First-task adaptation (Zhou et al., 2024; McDonnell et al., 2023).

An adapter beside each block's MLP is trained with a cosine head on the first task alone. The head
is then dropped, and the adapted transformer is frozen for good.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.batch import Inputs
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, NonNegative, Positive
from sequoia_like.core.search import tunable
from sequoia_like.core.seeding import derive_seed, seeded_globals, torch_generator
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.augmentation import Augmentation
from sequoia_like.methods.data.pools import ShuffledFeed
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.driver.optimisation import Optimisation
from sequoia_like.methods.driver.options import OptimiserOptions
from sequoia_like.methods.driver.update import check_finite
from sequoia_like.methods.encoders.transformer.adapted import Transformer
from sequoia_like.methods.encoders.transformer.branches import Bottleneck
from sequoia_like.methods.networks.layers import CosineLayer
from sequoia_like.methods.networks.runner import EncoderRunner


@dataclass(kw_only=True)
class AdaptationOptions:
    # Train adapters in a transformer on the first task, before its features are frozen.
    adapt_first_task: bool = False
    # After adaptation, use the adapted features alone, or both those and the original ones.
    adapted_features: Literal["alone", "both"] = "alone"
    # The width of each adapter's hidden layer.
    adapter_size: Count = 64
    # The number of epochs of the adaptation.
    first_task_epochs: Count = 20
    # The adaptation's learning rate, for SGD with momentum. It decays along a cosine.
    first_task_learning_rate: Positive = tunable(0.01, low=1e-3, high=0.1, log=True)
    # The adaptation's weight decay.
    first_task_weight_decay: NonNegative = 5e-4
    # Data augmentation in the adaptation, written like the baseline's augment.
    augment: tuple[str | Mapping[str, Any] | Callable[..., Any], ...] = ()

    when_absent: ClassVar[dict[str, Any]] = {
        "adapt_first_task": False,
        "adapted_features": "alone",
        "adapter_size": 64,
        "first_task_epochs": 20,
        "first_task_learning_rate": 0.01,
        "first_task_weight_decay": 5e-4,
        "augment": (),
    }


def unused_adaptation_options(options: AdaptationOptions) -> dict[str, str]:
    others = AdaptationOptions.when_absent.keys() - {"adapt_first_task"}
    return {} if options.adapt_first_task else dict.fromkeys(others, "without adapt_first_task")


class AdaptedFeatures(nn.Module):
    is_trained: Tensor

    def __init__(self, transformer: Transformer, options: AdaptationOptions, setting: SettingView):
        super().__init__()
        self.transformer, self._options, self._setting = transformer, options, setting
        self._generator = generator = torch_generator(setting.seed, "adaptation")
        for block in range(transformer.depth):
            transformer.add_branch(
                block, "mlp", lambda width, _: Bottleneck(width, options.adapter_size, generator)
            )
        steps, space = options.augment, setting.observation_space
        self._augment = (
            Augmentation(steps, space, generator, setting.normalisation) if steps else None
        )
        self.register_buffer("is_trained", torch.tensor(False))

    def forward(self, x: Inputs) -> Tensor:
        if self._options.adapted_features == "alone":
            return self.transformer(x)
        return torch.cat([self.transformer.query(x), self.transformer(x)], 1)

    def learn(self, rows: Rows, runner: EncoderRunner) -> None:
        setting = self._setting
        self.requires_grad_(True).train()
        with seeded_globals(derive_seed(setting.seed, "adaptation"), setting.device):
            self._train(rows.to(setting.device), runner)
        self.requires_grad_(False).eval().zero_grad()
        self.is_trained.fill_(True)

    def _train(self, rows: Rows, runner: EncoderRunner) -> None:
        options, setting, classes = self._options, self._setting, rows.rewards.y.unique()
        linear = nn.Linear(self.transformer.query_size, len(classes))
        head = CosineLayer(linear, scale=1.0, learns_scale=True).to(setting.device)
        optimisation = Optimisation(
            [*self.parameters(), *head.parameters()],
            OptimiserOptions(
                options.first_task_learning_rate,
                "sgd_momentum",
                options.first_task_weight_decay,
                "cosine",
            ),
        )
        updates = options.first_task_epochs * -(-rows.batch_size // setting.batch_size)
        feed = ShuffledFeed(rows, updates, setting.batch_size, self._generator)
        for update in range(updates):
            optimisation.before_update(feed.done)
            batch = feed.next_portion().rows
            x = (
                batch.observations.x
                if self._augment is None
                else self._augment(batch.observations.x)
            )
            labels = torch.searchsorted(classes, batch.rewards.y)
            loss = F.cross_entropy(head(runner(self.transformer, x)), labels)
            check_finite(Loss("adaptation", loss.detach()), update, setting.device)
            optimisation.minimise(loss)
