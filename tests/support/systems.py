"""Dreamer and the hierarchies, with sizes at which a run takes about a second."""

from tests.support.agents import SMALL

_COMMANDING = SMALL["td3"] | {"hidden": (8,)}
SYSTEMS = {
    "gc_td3": _COMMANDING,
    "gc_sac": _COMMANDING,
    "hiro": _COMMANDING | {"segment_length": 3, "worker": {"updates_per_step": 0.25}},
    "spirl": _COMMANDING
    | {"skill_length": 3, "skill_size": 2, "skill_hidden": 8, "delay": 3}
    | {"skill_updates": 5, "skill_batch_size": 8, "demonstration_steps": 50},
    "dreamer": {"hidden": (8,), "memory_size": 8, "latent_size": 2, "horizon": 3}
    | {"sequence_length": 7, "minibatch_size": 4, "warmup_steps": 16, "updates_per_step": 0.1},
}


def maze(setting_class, **options):
    usual = {
        "dataset": "sequoia_like/UMazeDense-v0",
        "nb_tasks": 2,
        "num_envs": 4,
        "train_steps_per_task": 128,
        "test_episodes_per_task": 2,
        "max_episode_steps": 11,
    }
    return setting_class(**usual | options)
