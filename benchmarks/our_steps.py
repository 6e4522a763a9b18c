"""Our side of the comparisons that time a stretch of steps, and graphed against eager weights.

A callback or a strategy would switch fast paths off, so the steps are counted from outside.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import cifar_ours
import our_side
import torch
from peers.cifar import Data, Protocol, channels_first
from peers.timing import Stopwatch, Timing, Window
from torch import Tensor

from sequoia_like import Results
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.core.switches import kept_switches
from sequoia_like.experiments import Experiment, make_experiment
from sequoia_like.methods.driver.lightning.fitting import Fitting

Options = dict[str, Any]
_AGENTS = our_side.AGENTS | {"dqn": {"method": "dqn", "num_envs": 1, "warmup_steps": 200}}


def on_cifar(method: str, protocol: Protocol, data: Data) -> Options:
    return cifar_ours.options_for(method, protocol) | {"dataset": channels_first(data)}


def on_one_task(agent: str, steps: int) -> Options:
    return our_side.ONE_TASK | _AGENTS[agent] | {"train_steps_per_task": steps}


@contextmanager
def _after_each_call(owner: type, name: str, notify: Callable[[], None]) -> Iterator[None]:
    original = getattr(owner, name)

    def observed(*arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        notify()
        return result

    with patch.object(owner, name, observed):
        yield


def _run(options: Options) -> tuple[Experiment, Results, tuple[str, ...]]:
    """The notes are our warnings, and how many graphs were replayed if any were asked for."""
    replays: list[None] = []
    with ExitStack() as stack:
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always", SequoiaWarning)
        if has_graphs := options.get("cuda_graphs"):
            graph = torch.cuda.CUDAGraph
            stack.enter_context(_after_each_call(graph, "replay", lambda: replays.append(None)))
        experiment = make_experiment(**options, progress=False)
        results = experiment.run()
    for each in caught:
        print(f"{each.category.__name__}: {each.message}", file=sys.stderr)
    notes = [f"**{each.message}**" for each in caught if issubclass(each.category, SequoiaWarning)]
    if has_graphs:
        count = f"{len(replays):,}" if replays else "**No**"
        notes.insert(0, f"{count} replays in {results.statistics['updates']:,.0f} updates.")
    return experiment, results, tuple(dict.fromkeys(notes))


def _time(options: Options, window: Window) -> Timing:
    if options.get("compile"):
        # Earlier runs in this process would count towards the limit on recompilations.
        torch.compiler.reset()
    watch = Stopwatch(window, options["device"])
    with _after_each_call(Fitting, "training_step", watch.count):
        _, results, notes = _run(options)
    return watch.timing(results.objective, notes)


def time_cifar(
    method: str, protocol: Protocol, data: Data, window: Window, **options: Any
) -> Timing:
    return _time(on_cifar(method, protocol, data) | options, window)


def time_agent(agent: str, window: Window, **options: Any) -> Timing:
    return _time(on_one_task(agent, window.total) | options, window)


def _weights(options: Options) -> tuple[Tensor, tuple[str, ...]]:
    """With batch norm's statistics and counts."""
    with kept_switches():
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
        experiment, _, notes = _run(options)
    state = experiment.method.model.state_dict().values()
    return torch.cat([v.cpu().flatten().double() for v in state if isinstance(v, Tensor)]), notes


def _differences(options: Options) -> str:
    eager, _ = _weights(options)
    others = {} if options["device"] == "cpu" else {"graphed": {"cuda_graphs": True}}
    gaps, notes = [], []
    for name, change in (others | {"eager again": {}}).items():
        weights, own_notes = _weights(options | change)
        gaps.append(f"{name} {(weights - eager).abs().max():.2g}")
        notes += own_notes
    return " ".join([f"Largest difference from eager: {', '.join(gaps)}.", *notes])


def cifar_differences(method: str, protocol: Protocol, data: Data, device: str) -> str:
    return _differences(on_cifar(method, protocol, data) | {"device": device})


def agent_differences(agent: str, steps: int, device: str) -> str:
    return _differences(on_one_task(agent, steps) | {"device": device})
