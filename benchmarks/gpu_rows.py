"""The rows of gpu.py: what each one runs, and what it is held against."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import workloads
from peers import cifar
from peers.timing import Window

LEVERS = {
    "plain": {},
    "tf32": {"precision": "tf32"},
    "bf16": {"precision": "bf16"},
    "16": {"precision": "16"},
    "compile": {"compile": True},
    "graphs": {"cuda_graphs": True},
    "bf16_graphs": {"precision": "bf16", "cuda_graphs": True},
    "all": {"precision": "bf16", "compile": True, "cuda_graphs": True},
}
_ON_THE_CPU = ("plain", "bf16", "compile")
# For a row, the bare loop in the same precision.
BARE_LOOPS = {"derpp.graphs": ["derpp.bare"], "derpp.all": ["derpp.bare_bf16"]}


@dataclass(frozen=True)
class Setup:
    device: str
    is_small: bool
    cifar10: Path | None = None
    cifar100: Path | None = None
    mammoth: Path | None = None
    pycil: Path | None = None


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    # module:function. It returns a `Timing`, or a sentence.
    function: str
    arguments: dict[str, Any] = field(default_factory=dict)
    # Gives the further argument `data`.
    images: Callable[[], cifar.Data] | None = None
    # Why it cannot run here.
    lacks: str | None = None

    @property
    def group(self) -> str:
        return self.name.partition(".")[0]

    @property
    def is_peer(self) -> bool:
        return self.function.startswith("peers.")


def _images(
    folder: Path | None, nb_classes: int, most: tuple[int, int]
) -> tuple[tuple[int, ...], Callable[[], cifar.Data]]:
    """The numbers of training and test images in a class, and how to get them."""
    if folder is None:
        return most, partial(cifar.synthetic, *most, nb_classes)
    counts = tuple(map(min, most, cifar.images_in_each(folder, nb_classes)))
    return counts, partial(cifar.load, folder, *counts, nb_classes)


def _levers(setup: Setup, *names: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each one's name, its flags, and the options of a run with it."""
    for name in names:
        if setup.device != "cpu" or name in _ON_THE_CPU:
            flags = " ".join(f"--{key} {value}".lower() for key, value in LEVERS[name].items())
            yield name, f"`{flags}`" if flags else "ours", LEVERS[name] | {"device": setup.device}


def _derpp(setup: Setup) -> Iterator[Row]:
    most = (6, 4) if setup.is_small else (5000, 500)
    counts, images = _images(setup.cifar10, workloads.DERPP_CLASSES, most)
    protocol, window = workloads.derpp(*counts, setup.is_small)
    work = {"protocol": protocol, "window": window, "device": setup.device}

    def row(name: str, side: str, function: str, lacks: str | None = None, **more: Any) -> Row:
        return Row(f"derpp.{name}", f"An update; {side}", function, work | more, images, lacks)

    for name, flags, options in _levers(setup, *LEVERS):
        yield row(name, flags, "our_steps:time_cifar", method="derpp", **options)
    lacks = None if setup.mammoth else "It needs --mammoth."
    yield row("mammoth", "Mammoth", "peers.with_mammoth:time_derpp", lacks, code=setup.mammoth)
    yield row("bare", "a bare loop", "peers.bare_derpp:time_derpp")
    if setup.device != "cpu":
        yield row("bare_bf16", "a bare loop in bf16", "peers.bare_derpp:time_derpp", in_bf16=True)


def _icarl(setup: Setup) -> Iterator[Row]:
    most = (5, 2) if setup.is_small else (500, 100)
    counts, images = _images(setup.cifar100, workloads.ICARL_CLASSES, most)
    protocol, window = workloads.icarl(*counts, setup.is_small)
    work = {"protocol": protocol, "window": window, "device": setup.device}
    for name, flags, options in _levers(setup, "plain", "graphs", "bf16_graphs"):
        arguments = work | options | {"method": "icarl"}
        yield Row(f"icarl.{name}", f"An epoch; {flags}", "our_steps:time_cifar", arguments, images)
    function, arguments = "peers.with_pycil:time_icarl", work | {"code": setup.pycil}
    lacks = None if setup.pycil else "It needs --pycil."
    yield Row("icarl.pycil", "An epoch; PyCIL", function, arguments, images, lacks)


def _sac(setup: Setup) -> Iterator[Row]:
    # The first 200 steps make no update.
    window = Window(210, 220, 220) if setup.is_small else Window(500, 4000, 4000)
    work = {"agent": "sac", "window": window, "device": setup.device}
    for name, flags, options in _levers(setup, "plain", "graphs"):
        yield Row(f"sac.{name}", f"A step; {flags}", "our_steps:time_agent", work | options)
    lacks = None if importlib.util.find_spec("stable_baselines3") else "It needs the extra sb3."
    yield Row(
        "sac.sb3", "A step; Stable-Baselines3", "peers.with_sb3:time_agent", work, None, lacks
    )


def _weights(setup: Setup) -> Iterator[Row]:
    """The runs are short, since training magnifies the least difference in rounding."""
    title = "Graphed against eager weights"
    counts, images = _images(
        setup.cifar10, workloads.DERPP_CLASSES, (6, 4) if setup.is_small else (250, 16)
    )
    protocol, _ = workloads.derpp(*counts, setup.is_small)
    arguments = {"method": "derpp", "protocol": protocol, "device": setup.device}
    yield Row("weights.derpp", title, "our_steps:cifar_differences", arguments, images)
    # Each makes 200 updates, so that the target network of dqn is renewed.
    for agent, steps in (("sac", 400), ("td3", 400), ("dqn", 1000)):
        work = {"agent": agent, "steps": 232 if setup.is_small else steps, "device": setup.device}
        yield Row(f"weights.{agent}", title, "our_steps:agent_differences", work)


def all_rows(setup: Setup) -> list[Row]:
    lacks = "It needs a GPU." if setup.device == "cpu" else None
    tests = Row("tests", "`pytest -m cuda`", "gpu_tests:run", lacks=lacks)
    return [*_derpp(setup), *_icarl(setup), *_sac(setup), *_weights(setup), tests]
