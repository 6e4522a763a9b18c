"""What a user may have meant by an option that does not exist."""

from collections.abc import Collection

from sequoia_like.core.errors import suggest

_MOST_LISTED = 60
# From other libraries' names to ours. Those that look most alike often mean something else.
_IN_OTHER_LIBRARIES = {
    "n_steps": "rollout_length",
    "total_timesteps": "train_steps_per_task",
    "n_envs": "num_envs",
    "n_eval_episodes": "test_episodes_per_task",
    "learning_starts": "warmup_steps",
    "exploration_final_eps": "final_epsilon",
    "exploration_fraction": "exploration_share",
    "target_update_interval": "target_update_every",
    "ent_coef": "entropy_loss_coef temperature",
    "vf_coef": "critic_loss_coef",
    "batch_size": "minibatch_size",
    "backbone": "encoder",
    "lr": "learning_rate",
    **dict.fromkeys(("env", "env_id"), "dataset"),
    **dict.fromkeys(("gradient_steps", "train_freq"), "updates_per_step"),
    **dict.fromkeys(("net_arch", "policy_kwargs"), "hidden"),
    **dict.fromkeys(("epochs", "n_epochs", "train_epochs"), "epochs max_epochs"),
}


def our_name_for(name: str, known: Collection[str], prefix: str = "") -> str:
    """A sentence, if it is another library's name for one of these."""
    ours = [each for each in _IN_OTHER_LIBRARIES.get(name, "").split() if each in known]
    return f"Did you mean '{prefix}{ours[0]}'?" if ours else ""


def suggest_option(name: str, known: Collection[str], prefix: str = "") -> str:
    return our_name_for(name, known, prefix) or suggest(
        prefix + name, [prefix + each for each in known], listed=len(known) <= _MOST_LISTED
    )
