"""Options with which any method and any setting make a tiny run that a config file can hold."""

import itertools

import numpy as np

from sequoia_like import UserError
from sequoia_like.methods import catalogue
from sequoia_like.methods.factory import Recipe, find
from sequoia_like.methods.strategies.consolidating import ConsolidatingStrategy
from sequoia_like.settings import SETTINGS
from tests.support.agents import CONTINUOUS, SMALL
from tests.support.data import images
from tests.support.systems import SYSTEMS
from tests.support.transformers import TINY

# So that each acts within a few updates.
BRISK = {
    "cbp": {"replacement_rate": 0.1, "maturity": 1},
    "redo": {"every": 2},
    "gdumb": {"epochs": 1, "buffer_size": 12},
    "icarl": {"buffer_size": 12},
    **{name: {"buffer_size": 12} for name in ("scr", "wa", "der_expand", "foster")},
    "bic": {"buffer_size": 12, "epochs": 2},
    "lucir": {"buffer_size": 12, "epochs": 1},
    "dgr": {"hidden": [8], "latent_size": 2, "updates": 3},
    "coda_prompt": {"pool_size": 6},
    "inflora": {"rank": 2, "threshold": 0.8},
    "slca": {"samples_per_class": 8},
    "packnet": {"retrain": 0.6},
    "ewc": {"fisher": "sampled", "decay": 0.9},
}
_NETWORK = {"policy_kwargs": {"net_arch": [8]}}
_BUFFERED = _NETWORK | {"learning_starts": 16, "batch_size": 8}
_NO_MLP = {
    "sb3.ppo": {"arguments": _NETWORK | {"n_steps": 8, "batch_size": 16, "n_epochs": 1}},
    "sb3.a2c": {"arguments": _NETWORK},
    **{name: {"arguments": _BUFFERED} for name in ("sb3.dqn", "sb3.sac", "sb3.td3")},
    "aper": {"encoder": TINY, "adapter_size": 4, "first_task_epochs": 2},
    "ranpac": {"projection_size": 8},
    **{name: {} for name in ("ncm", "slda", "simplecil", "fecam", "random")},
}


def _problem(learner, strategies, setting):
    if setting.assumptions.kind == "sl":
        return {"dataset": "images.npz", "batch_size": 4}
    problem = {"num_envs": 4, "train_steps_per_task": 64}
    problem |= {"test_episodes_per_task": 1, "max_episode_steps": 7}
    needs_images = any(catalogue.STRATEGIES[name].needs.images for name in strategies)
    if learner in SYSTEMS:
        pictures = {"pixels": True, "image_size": 8, "frame_stack": 1} if needs_images else {}
        return problem | {"dataset": "sequoia_like/UMazeDense-v0"} | pictures
    is_continuous = learner.removeprefix("sb3.") in CONTINUOUS
    problem |= {"dataset": "Pendulum-v1" if is_continuous else "CartPole-v1", "shift": "permute"}
    return problem | ({"wrappers": ["tests.support.envs:AsPicture"]} if needs_images else {})


def small_encoder(names, hidden):
    entries = (catalogue.STRATEGIES[name] for name in names if name in catalogue.STRATEGIES)
    return (
        {"encoder": TINY} if any(each.needs.transformer for each in entries) else {"hidden": hidden}
    )


def tiny_run(method, setting_name):
    """A supervised one reads what `write_images` has put into the working directory."""
    setting, (learner, *strategies) = SETTINGS[setting_name], method.split("+")
    options = {"setting": setting_name, "method": method, "nb_tasks": 2, "threads": 1}
    options |= _problem(learner, strategies, setting)
    options |= {name: BRISK[name] for name in strategies if name in BRISK}
    if setting.assumptions.kind == "rl" and not setting.assumptions.boundaries_told:
        # Longer than any learner's rollout.
        for name in strategies:
            if issubclass(find(name), ConsolidatingStrategy):
                options[name] = options.get(name, {}) | {"consolidate_every": 40}
    if learner == "pqn" and {"redo", "cbp", "hat"} & {*strategies}:
        options["layer_norm"] = False
    if learner in _NO_MLP:
        return options | _NO_MLP[learner]
    if setting.assumptions.kind == "sl" and "gdumb" not in strategies:
        options["max_epochs"] = 2 if setting.assumptions.boundaries_told else 1
    return options | small_encoder(strategies, [8, 8]) | (SMALL | SYSTEMS).get(learner, {})


_STRATEGIES = ["", *(f"+{name}" for name in catalogue.STRATEGIES)]
CELLS = [
    (learner + strategy, setting)
    for learner, strategy, setting in itertools.product(catalogue.METHODS, _STRATEGIES, SETTINGS)
]


def refusal(method, setting):
    """The reason that `sequoia-like info` gives, or None."""
    try:
        return Recipe.parse(method).why_not_applicable(SETTINGS[setting])
    except UserError as error:
        return str(error)


APPLICABLE = [cell for cell in CELLS if refusal(*cell) is None]


def write_images():
    names = ("x_train", "y_train", "x_test", "y_test")
    np.savez("images.npz", **dict(zip(names, images(side=3), strict=True)))


def checkpoints(directory):
    return sorted((directory / "checkpoints").glob("*.pt"))


def undo_the_end(directory):
    """Leave a finished run as it was before its last checkpoint."""
    (directory / "results.json").unlink()
    checkpoints(directory)[-1].unlink()
