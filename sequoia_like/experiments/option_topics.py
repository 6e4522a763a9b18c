"""The headings under which `--help`, `info` and the manual list options."""

from collections.abc import Mapping

from sequoia_like.experiments.option_table import Option

_COMMON = "common options"
# By owner, as a user's learner may use one of the setting's names for something else.
_TOPICS = {
    _COMMON: {
        "setting": "dataset nb_tasks batch_size train_steps_per_task num_envs",
        "learner": "encoder learning_rate max_epochs",
        "run": "seed device output_dir resume",
        "study": "methods settings presets seeds output_dir",
        "sweep": "max_runs space seeds output_dir",
    },
    "where runs are executed": dict.fromkeys(
        ("study", "sweep"), "engine parallel_runs cpus_per_run gpus_per_run ray_address retries"
    ),
    "tasks and their order": {
        "setting": "task_sequence cycles increment class_order class_order_seed nb_classes shift "
        "domains task_schedule train_samples_per_class imbalance_ratio imbalance_order "
        "disjoint_share blurry_share blurry_sizes",
        "run": "extends old_datasets",
    },
    "reading and preparing data": {
        "setting": "target target_type task_column text_column max_text_bytes ignore_columns "
        "categorical_columns encoding folder_layout skip_broken_images image_size transforms "
        "normalize val_fraction test_fraction split_seed memory_limit_gb wrappers "
        "wrapper_statistics pixels frame_stack join_frames image_layout action_masks "
        "mask_missing_actions max_episode_steps time_limit_counts",
        "learner": "augment normalize_observations",
        "run": "data_dir",
    },
    "the network": {
        "learner": "hidden activation layer_norm freeze_encoder feature_cache encoder_input_size "
        "encoder_crop encoder_normalize max_tokens encoder_pooling output_head hidden_layers "
        "hidden_neurons multihead task_inference active_classes test_classes"
    },
    "optimisation": {
        "learner": "optimizer weight_decay max_grad_norm lr_schedule lr_schedule_unit "
        "lr_milestones lr_decay warmup_epochs reset_optimizer reset_schedule max_steps "
        "updates_per_batch validate_every early_stopping_patience first_task_epochs "
        "first_task_learning_rate first_task_milestones first_task_weight_decay trainer_options"
    },
    "evaluation and reports": {
        "setting": "test_episodes_per_task test_tasks shared_test_set score scored_return "
        "score_bounds reference_scores monitor_training_performance",
        "learner": "deterministic_evaluation",
        "run": "evaluate_on evaluate_tasks eval_every eval_subset eval_batch_size reference_runs "
        "probes save_predictions headline compare_with tuning_trials",
    },
    "speed": {
        "setting": "num_workers env_workers",
        "learner": "precision compile cuda_graphs",
        "run": "threads profile",
    },
    "checkpoints and logs": {
        "learner": "diagnostics_every",
        "run": "checkpoint_every checkpoint_minutes keep_checkpoints progress tensorboard wandb "
        "wandb_project loggers",
    },
}
TOPIC_OF = {
    (owner, name): topic
    for topic, owners in _TOPICS.items()
    for owner, names in owners.items()
    for name in names.split()
}


def by_topic(options: Mapping[str, Option], learner: str = "") -> dict[str, dict[str, Option]]:
    """The common ones come first, then each method's and strategy's own, and then the topics."""
    options = {name: option for name, option in options.items() if option.applies}
    groups: dict[str, dict[str, Option]] = {}
    for owner, name in TOPIC_OF:
        if name in options and options[name].owner == owner:
            groups.setdefault(TOPIC_OF[owner, name], {})[name] = options[name]
    own: dict[str, dict[str, Option]] = {}
    names = {"learner": learner} | {n: f"the {n}" for n in ("setting", "run", "study", "sweep")}
    for name, option in options.items():
        if (option.owner, name) not in TOPIC_OF:
            own.setdefault(f"options of {names.get(option.owner, option.owner)}", {})[name] = option
    common = {_COMMON: groups.pop(_COMMON)} if _COMMON in groups else {}
    return common | own | groups
