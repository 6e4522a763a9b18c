"""Turning a GPU's lack of memory into an error that names the options to lower."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from sequoia_like.core.config import Config
from sequoia_like.core.errors import OutOfMemory
from sequoia_like.core.method import LEARNER_PREFIX, Method
from sequoia_like.core.options import option_values
from sequoia_like.settings.definition import Definition
from sequoia_like.settings.evaluation import Evaluator

# Only torch's allocator has a class for it. CUDA and its libraries raise plain RuntimeErrors.
_SIGNS = re.compile(
    r"CUDA out of memory|(CUDA( driver| runtime)? error|\[CUDA\]|Cuda failure( 2)?):? '?out of mem"
    r"|CU[A-Z]+_\w*(ALLOC|DEVICE_ALLOCATION)_FAILED"
)
# The options that decide how much memory training takes, the likeliest first.
_SIZES = (
    *("batch_size", "minibatch_size", "replay_batch_size", "skill_batch_size"),
    *("buffer_size", "num_envs", "rollout_length"),
)


class GpuOutOfMemory(OutOfMemory, torch.OutOfMemoryError):
    """Programs that catch torch's own error catch this too."""


def _failed_allocation(error: BaseException | None) -> str | None:
    """What torch said, even if another error was raised from that one."""
    while error is not None:
        if isinstance(error, RuntimeError) and (sign := _SIGNS.search(str(error))):
            said = str(error)[sign.start() :]
        elif isinstance(error, torch.OutOfMemoryError):
            said = str(error)
        else:
            error = error.__cause__
            continue
        # The rest is advice on torch's allocator.
        return ". ".join(said.partition("\n")[0].split(". ")[:3]).rstrip(".")
    return None


def _was_evaluating(error: BaseException) -> bool:
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    # What a method prepares, it does in batches of its own.
    is_preparing = any(code.co_name == "prepare_evaluation" for code in codes)
    return Evaluator.evaluate.__code__ in codes and not is_preparing


def _options(setting: Definition, method: Method, config: Config) -> dict[str, Any]:
    """Those of the setting and the method, by the names of their flags."""
    options = option_values(setting)
    taken = {*options, *option_values(config)}
    try:
        own = method.effective_options()
    except AttributeError:
        # The GPU was full before `configure` had settled them.
        own = {}
    for name, value in own.items():
        if isinstance(value, dict):
            options |= {f"{name}.{inner}": each for inner, each in value.items()}
        else:
            options[LEARNER_PREFIX + name if name in taken else name] = value
    return options


def _advice(options: dict[str, Any], config: Config, is_sl: bool, was_evaluating: bool) -> str:
    if was_evaluating and is_sl:
        sizes = {"eval_batch_size": config.eval_batch_size}
    else:
        # In RL an evaluation has few lanes, and lacks memory only if a buffer has taken it.
        wanted = ("buffer_size",) if was_evaluating else _SIZES
        sizes = {n: options[n] for size in wanted for n in options if n.split(".")[-1] == size}
    flags = [f"--{n}" if now is None else f"--{n} (now {now})" for n, now in sizes.items()]
    remedies = [f"lower {' or '.join(flags)}"] if flags else ["use a smaller network"]
    if str(options.get("precision")) == "32":
        remedies.append("use --precision bf16")
    advice = ", or ".join(remedies)
    return f"{advice[0].upper()}{advice[1:]}."


@contextmanager
def explaining_memory(setting: Definition, method: Method, config: Config) -> Iterator[None]:
    try:
        yield
    except OutOfMemory:
        raise
    except Exception as error:
        if (said := _failed_allocation(error)) is None:
            raise
        is_sl, was_evaluating = setting.assumptions.kind == "sl", _was_evaluating(error)
        advice = _advice(_options(setting, method, config), config, is_sl, was_evaluating)
        when = " in evaluation" if was_evaluating else ""
        raise GpuOutOfMemory(f"The GPU ran out of memory{when}. {advice} ({said}.)") from error
