"""Our counterpart of each of PyCIL's and Mammoth's methods, on a shortened protocol."""

from dataclasses import asdict
from typing import Any

from peers.cifar import Data, Protocol, Scores, channels_first

from sequoia_like import Results
from sequoia_like.experiments import Experiment, make_experiment

# By the peer's name for a method, our name.
PYCIL = {
    "replay": "er",
    "icarl": "icarl",
    "wa": "wa",
    "bic": "bic",
    "der": "der_expand",
    "foster": "foster",
}


def _pycil_options(protocol: Protocol) -> dict[str, Any]:
    later = protocol.schedule
    first = asdict(protocol.first_schedule) if protocol.first_schedule else {}
    return {
        "preset": "cifar100_b50_inc10" if protocol.rows_per_class else "cifar100_b0_inc10",
        "increment": protocol.increments,
        "nb_classes": sum(protocol.increments),
        "weight_decay": later.weight_decay,
        **({"lr_milestones": later.milestones} if later.milestones else {}),
        **{f"first_task_{name}": first.get(name) for name in asdict(later)},
    }


def options_for(method: str, protocol: Protocol) -> dict[str, Any]:
    """A preset, and only the changes that shorten it."""
    ours, per_class = PYCIL.get(method, method), protocol.rows_per_class
    options = _pycil_options(protocol) if method in PYCIL else {"preset": "seq_cifar10"}
    options |= {
        "method": ours,
        "batch_size": protocol.batch_size,
        "max_epochs": protocol.schedule.epochs,
        "learning_rate": protocol.schedule.learning_rate,
    }
    if per_class:
        options[f"{ours}.rows_per_class"] = per_class
    else:
        options[f"{ours}.buffer_size"] = protocol.buffer_size
    if method == "foster":
        options["foster.epochs"] = protocol.schedule.epochs
    if protocol.slim:
        options["encoder"] = "slim_resnet18"
    return options if protocol.augment else options | {"augment": ()}


def experiment(options: dict[str, Any], data: Data, seed: int) -> Experiment:
    return make_experiment(
        **options, dataset=channels_first(data), seed=seed, threads=1, device="cpu", progress=False
    )


def scores_of(method: str, results: Results) -> Scores:
    """Under the names of the peers' scores."""
    series = {"head": results.pooled["accuracy"]} | results.pooled
    del series["accuracy"]
    # The five best are those of the method's own prediction.
    series["nearest_mean_top5" if method == "icarl" else "head_top5"] = series.pop("top5")
    return {name: [100 * value for value in values] for name, values in series.items()}


def train(method: str, protocol: Protocol, data: Data, seed: int) -> Scores:
    return scores_of(method, experiment(options_for(method, protocol), data, seed).run())
