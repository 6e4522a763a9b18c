"""Deep generative replay (Shin et al., 2017), with a VAE as in van de Ven et al. (2022).

In the t-th task, the classifier and the generator each minimise (1/t)·L(the task's rows) +
(1 − 1/t)·L(samples of the previous generator). The previous classifier labels those samples.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.batch import Observations, Rewards
from sequoia_like.core.distributions import categorical_of
from sequoia_like.core.options import Count, Positive
from sequoia_like.core.search import tunable
from sequoia_like.core.transfers import to_device
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.strategies.base import AddedRows, Strategy
from sequoia_like.methods.strategies.consolidating import warn_if_one_task
from sequoia_like.methods.strategies.maths.autoencoder import Autoencoder
from sequoia_like.methods.strategies.maths.teacher import Teacher
from sequoia_like.methods.strategies.phase import Phase


class DGR(Strategy):
    """Deep generative replay: replay samples of a variational autoencoder, and store none."""

    @dataclass
    class HParams:
        # The widths of the generator's hidden layers, in its encoder and, reversed, its decoder.
        hidden: tuple[Count, ...] = (400, 400)
        # The dimension of the generator's latent variable.
        latent_size: Count = 100
        # The number of updates of the generator for each task.
        updates: Count = 2000
        # The learning rate of the generator's optimiser, Adam.
        learning_rate: Positive = tunable(1e-3, low=1e-4, high=1e-2, log=True)

    needs = Needs("sl", boundaries=True, classes=True)
    role = "protects"
    saved = ("teacher", "task", "ended")
    sample_size = None

    def configure(self, setting: SettingView) -> None:
        warn_if_one_task(self.name, setting)
        options = self.hparams
        # It is trained in its phases alone, so during a task it is still the previous generator.
        self.vae = Autoencoder(setting, options.hidden, options.latent_size).requires_grad_(False)
        self.teacher = Teacher(self.learner)
        self.task, self.ended = 0, list[int]()

    def modules(self) -> nn.Module:
        return self.vae

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        self.teacher.follow(renamed)

    def on_task_start(self, task_id: int) -> None:
        self.task = task_id

    @property
    def replayed_share(self) -> float:
        return 1 - 1 / len({*self.ended, self.task})

    def add_rows(self, rows: Rows) -> list[AddedRows]:
        if not self.replayed_share:
            return []
        count, device, ended = (
            self.setting.batch_size,
            self.setting.device,
            torch.tensor(self.ended),
        )
        # With a head for each task, this decides which one labels a sample and learns it.
        tasks = ended[torch.randint(len(ended), (count,), generator=self.generator)]
        generated = Observations(self.vae.sample(count, self.generator), tasks).to(device)
        then = categorical_of(self.teacher(generated))
        labels = then.among(to_device(self.setting.classes_by_task()[ended].any(0), device)).mode()
        return [AddedRows(self.name, Rows(generated, Rewards(labels)), self.replayed_share)]

    def on_task_end(self, sample: Rows | None) -> Phase:
        assert sample is not None
        previous, share = copy.deepcopy(self.vae), self.replayed_share
        self.teacher.freeze()
        self.ended = sorted({*self.ended, self.task})

        def loss(rows: Rows) -> Tensor:
            own = self.vae.loss(rows.observations.x, self.generator)
            if not share:
                return own
            replayed = previous.sample(rows.batch_size, self.generator)
            return (1 - share) * own + share * self.vae.loss(replayed, self.generator)

        adam = partial(torch.optim.Adam, lr=self.hparams.learning_rate)
        return Phase(
            sample,
            self.hparams.updates,
            parameters=self.vae.parameters(),
            loss=loss,
            optimizer=adam,
        )
