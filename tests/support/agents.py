"""The agents, with sizes at which a run takes a fraction of a second."""

_BUFFERED = {"minibatch_size": 16, "updates_per_step": 0.25, "warmup_steps": 16}
SMALL = {
    "ppo": {"rollout_length": 8, "epochs": 2, "minibatch_size": 16},
    "trpo": {"rollout_length": 8, "critic_epochs": 1, "cg_steps": 3},
    "a3c": {},
    "acer": {"rollout_length": 4, "replay_ratio": 1},
    "pqn": {"rollout_length": 8, "minibatch_size": 16, "epochs": 1},
    "dqn": _BUFFERED | {"target_update_every": 5},
    "ddpg": _BUFFERED,
    "td3": _BUFFERED,
    "sac": _BUFFERED,
}
CONTINUOUS = ("ddpg", "td3", "sac")


def small(agent, **options):
    return {"hidden": (8, 8), **SMALL[agent], **options}


def short(setting_class, agent, **options):
    """Two conflicting tasks, whose episodes end by time limits and, in CartPole, by falling."""
    usual = {
        "dataset": "Pendulum-v1" if agent in CONTINUOUS else "CartPole-v1",
        "shift": "permute",
        "nb_tasks": 2,
        "num_envs": 4,
        "train_steps_per_task": 128,
        "test_episodes_per_task": 2,
        "max_episode_steps": 11,
    }
    return setting_class(**usual | options)
