"""Avalanche's DER++ and ER-ACE on the protocol of the preset split_fashion_class."""

import json
from pathlib import Path
from typing import Any

import torch
from running import folder_name
from torch import nn

from sequoia_like import Config, Method, Observations
from sequoia_like.experiments import make_experiment

PRESET = "split_fashion_class"
# The counterparts whose batch size and network Avalanche is given.
OURS = {"DER": "derpp", "ER_ACE": "er_ace"}


class AvalancheMethod(Method):
    """Hands each task to Avalanche, so that both sides get the same data and the same scoring."""

    def __init__(self, strategy: str, hidden: list[int], learning_rate: float, **own: Any) -> None:
        super().__init__()
        self.strategy_name, self.hidden, self.learning_rate, self.own = (
            strategy,
            hidden,
            learning_rate,
            own,
        )

    def configure(self, setting: Any) -> None:
        from avalanche.training import supervised
        from avalanche.training.plugins import EvaluationPlugin

        layers: list[nn.Module] = [nn.Flatten()]
        size = torch.Size(setting.observation_space.shape).numel()
        for width in self.hidden:
            layers += [nn.Linear(size, width), nn.ReLU()]
            size = width
        self.model = nn.Sequential(*layers, nn.Linear(size, setting.action_space.n))
        self.optimizer = torch.optim.SGD(self.model.parameters(), self.learning_rate)
        self.strategy = getattr(supervised, self.strategy_name)(
            model=self.model,
            optimizer=self.optimizer,
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=setting.batch_size,
            eval_mb_size=512,
            evaluator=EvaluationPlugin(loggers=[]),
            **self.own,
        )
        self.tasks: list[Any] = []

    def fit(self, train_env: Any, valid_env: Any) -> None:
        from avalanche.benchmarks import benchmark_from_datasets
        from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset

        x, y = map(torch.cat, zip(*[(seen.x, labels.y) for seen, labels in train_env], strict=True))
        self.tasks.append(_make_taskaware_tensor_classification_dataset(x, y, task_labels=0))
        # What lr_schedule linear does on our side.
        rates = (self.learning_rate * (1 - step / len(train_env)) for step in range(len(train_env)))
        with self.optimizer.register_step_pre_hook(
            lambda optimizer, *_: optimizer.param_groups[0].update(lr=next(rates))
        ):
            stream = benchmark_from_datasets(train=self.tasks).train_stream
            self.strategy.train(stream[len(self.tasks) - 1])
        assert next(rates, None) is None, "Avalanche made fewer updates than we do."

    def get_actions(self, observations: Observations, action_space: Any) -> torch.Tensor:
        with torch.no_grad():
            return self.model(observations.x).argmax(1)


def accuracy(options: dict[str, Any], seed: int, dataset: str, tuning: bool = False) -> float:
    method, held_out = OURS[options["strategy"]], 0.1 if tuning else 0
    ours = make_experiment(preset=PRESET, method=method, dataset=dataset, val_fraction=held_out)
    config = Config(
        seed=seed, threads=1, evaluate_on="validation" if tuning else "test", progress=False
    )
    return ours.setting.apply(
        AvalancheMethod(hidden=ours.method.hparams.hidden, **options), config
    ).objective


def stored_accuracy(options: dict[str, Any], seed: int, output_dir: Path, dataset: str) -> float:
    path = output_dir / folder_name(dataset) / folder_name(f"avalanche {options}") / f"{seed}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(accuracy(options, seed, dataset)))
    return json.loads(path.read_text())
