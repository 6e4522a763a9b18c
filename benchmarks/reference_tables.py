"""The runs of each table in docs/evidence/reproduction.md, and their reference figures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cell:
    labels: tuple[str, ...]
    flags: str
    # Accuracy in percent, and how far below it ours may be.
    reference: float | None = None
    tolerance: float = 0.0
    # Where a method cannot remember, a figure far above the reference means a leak.
    is_ceiling: bool = False
    dataset: str = "fashion"
    seeds: int = 5


def _mnist(
    scenario: str, method: str, reference: float, varies: bool = False, seeds: int = 1
) -> Cell:
    return Cell(
        (scenario, f"`{method}`"),
        f"--preset split_mnist_{scenario} --method {method}",
        reference,
        8 if varies else {"task": 1, "domain": 3, "class": 2}[scenario],
        is_ceiling=scenario == "class" and method in ("baseline", "ewc"),
        dataset="mnist",
        seeds=seeds,
    )


MNIST = [
    _mnist("task", "baseline", 89.4, varies=True),
    _mnist("task", "ewc", 98.8),
    _mnist("task", "si", 99.4),
    _mnist("task", "lwf", 99.8),
    _mnist("task", "er", 99.1),
    _mnist("domain", "baseline", 54.0),
    _mnist("domain", "lwf", 77.8, varies=True),
    _mnist("domain", "er", 93.9),
    _mnist("class", "baseline", 19.8),
    _mnist("class", "ewc", 19.7, seeds=3),
    _mnist("class", "er", 88.1),
    _mnist("class", "agem", 66.2, varies=True, seeds=8),
    Cell(
        ("class", "`agem`, draws of 256"),
        "--preset split_mnist_class --method agem --agem.replay_batch_size 256",
        dataset="mnist",
        seeds=1,
    ),
    _mnist("class", "icarl", 91.8),
    Cell(("class", "`dgr`"), "--preset split_mnist_class --method dgr", dataset="mnist", seeds=1),
    Cell(
        ("class", "joint"),
        "--preset split_mnist_class --method baseline --setting traditional_sl --max_steps 10000",
        98.2,
        2,
        dataset="mnist",
        seeds=1,
    ),
]

_FASHION = "--preset split_fashion_class --method"
_BY_BUFFER = {
    "er": (72.54, 79.02, 81.39),
    "gem": (69.46, 75.91, 79.62),
    "agem": (49.73, 49.47, 50.98),
    "icarl": (75.46, 77.54, 78.13),
}
FASHION = [
    Cell(("`baseline`", "-"), f"{_FASHION} baseline", 20.11, 2, is_ceiling=True),
    Cell(("joint", "-"), f"{_FASHION} baseline --setting traditional_sl", 84.47, 2),
    *(
        Cell((f"`{name}`", str(size)), f"{_FASHION} {name} --{name}.buffer_size {size}", figure, 2)
        for name, figures in _BY_BUFFER.items()
        for size, figure in zip((200, 500, 1000), figures, strict=True)
    ),
]

# Each of ours, with Avalanche's options. Its values were tuned on validation data, as ours were.
PEER_BUFFER = 500
_SHARED = {"mem_size": PEER_BUFFER, "batch_size_mem": 32}
PEERS = {
    Cell(
        (f"`{name}`",), f"{_FASHION} {name} --{name}.buffer_size {PEER_BUFFER}", seeds=seeds
    ): _SHARED | own
    for name, seeds, own in (
        ("derpp", 30, {"strategy": "DER", "learning_rate": 0.07, "alpha": 0.1, "beta": 2}),
        ("er_ace", 10, {"strategy": "ER_ACE", "learning_rate": 0.2}),
    )
}

_ONE_PASS = "--setting incremental_sl --val_fraction 0 --method"
CLOSED_FORM = [
    Cell(
        (title, f"`{name}`"),
        f"{_ONE_PASS} {name}",
        reference if name == "ranpac" else None,
        0.7,
        dataset=dataset,
        # Only ranpac draws anything.
        seeds=3 if name == "ranpac" else 1,
    )
    for title, dataset, reference in (("MNIST", "mnist", 96.7), ("Fashion-MNIST", "fashion", 86.7))
    for name in ("ncm", "slda", "ranpac")
]

SUBSET_SIZES = {"train": 10_000, "test": 2_000}
_RESNET = "--encoder timm/resnet18.a1_in1k --encoder_input_size 112 --feature_cache {cache}"
SUBSET = [
    *(
        Cell((title, f"`{name}`"), f"{_ONE_PASS} {name} {flags}", dataset="subset", seeds=1)
        for title, flags in (("pixels", ""), ("frozen ResNet-18", _RESNET))
        for name in ("ncm", "slda", "ranpac")
    ),
]

_ONLINE = "--preset online_cifar100 --method"
_CENTRED = "--normalize '{mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}'"
_SCR = "--nb_tasks 10 --class_order none --trainer_options '{precision: bf16-mixed}'"
ONLINE = [
    Cell(
        (f"`{name}`", str(tasks), str(size)),
        f"{_ONLINE} {name} --{name}.buffer_size {size} {flags}",
        reference,
        2,
        dataset="cifar100",
        seeds=1,
    )
    for name, tasks, size, flags, reference in (
        ("er", 20, 10_000, _CENTRED, 19.8),
        ("er_ace", 20, 10_000, f"{_CENTRED} --output_head cosine", 25.8),
        ("scr", 10, 1000, _SCR, 26.6),
    )
]
