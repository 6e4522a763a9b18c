"""Refusing, before training, a run's options that do not suit its setting or its method."""

from sequoia_like.core.config import Config
from sequoia_like.core.errors import NoEffect, UserError, warn
from sequoia_like.core.headlines import OF_ALL_TASKS, OF_CURVES
from sequoia_like.core.method import Method
from sequoia_like.core.view import SettingView
from sequoia_like.settings.actions import has_top5
from sequoia_like.settings.definition import Definition
from sequoia_like.settings.source import TaskSource

_ACROSS_TASKS = ("forgetting", "backward_transfer", "forward_transfer", "min_accuracy")


def check_config(setting: Definition, source: TaskSource, method: Method, config: Config) -> None:
    is_rl = setting.assumptions.kind == "rl"
    if config.eval_batch_size is not None and is_rl:
        raise NoEffect("eval_batch_size", "in RL, where an evaluation plays episodes")
    if config.save_predictions and is_rl:
        raise NoEffect("save_predictions", "in RL, which has no test samples")
    for option in ("checkpoint_every", "checkpoint_minutes"):
        if getattr(config, option) is not None and not method.can_resume:
            raise NoEffect(option, f"on {method.name}, which has no state_dict")
        if getattr(config, option) is not None and not method.resumes_within_fit:
            raise NoEffect(option, f"on {method.name}, which saves between tasks")
    if config.keep_checkpoints == "tasks" and not method.can_resume:
        raise NoEffect("keep_checkpoints", f"on {method.name}, which has no state_dict")
    if config.keep_checkpoints == "tasks" and setting.assumptions.stream == "mixed":
        raise NoEffect("keep_checkpoints", f"in {setting.name}, which mixes all tasks")
    if config.reference_runs and (not is_rl or None in source.visits):
        raise UserError("reference_runs needs an RL setting with tasks in turn.")
    if config.reference_runs and source.score_bounds is None:
        raise UserError("reference_runs needs score_bounds: the worst and the best return.")
    for strategy in getattr(method, "strategies", ()) if source.has_running_inputs else ():
        if getattr(strategy, "role", None) == "isolates" and source.nb_tasks > 1:
            warn(
                f"A wrapper's running statistics change with each task, so {strategy.name} will "
                "forget. Use normalize_observations, which keeps them for each task."
            )


def check_headline(setting: Definition, view: SettingView, method: Method, config: Config) -> None:
    """The method must be configured."""
    if (name := config.headline) is None:
        return
    stem, is_rl = name.rpartition("_")[0], view.assumptions.kind == "rl"
    has_means = any(getattr(s, "scores_means", False) for s in getattr(method, "strategies", ()))
    is_pooled = name == "a_auc" or stem in ("pooled", "top5", "head", "nearest_mean")
    # Each need, with whether the headline has it, and whether the run meets it.
    needs = {
        "a classification problem": (is_pooled, view.is_classification),
        "eval_every": (name in OF_CURVES, config.eval_every is not None),
        "reference_runs": (name == "forward_transfer_auc", config.reference_runs),
        "reference_scores": (stem == "isolated", bool(getattr(setting, "reference_scores", None))),
        "score success": (name == "cw_forgetting", getattr(setting, "score", "") == "success"),
        "an RL setting": (name == "success_rate", is_rl),
        "monitor_training_performance": (
            name == "online",
            getattr(setting, "monitor_training_performance", is_rl),
        ),
        "several tasks, one after another": (
            name in _ACROSS_TASKS or stem == "isolated",
            view.nb_tasks > 1 and view.assumptions.stream != "mixed",
        ),
        "evaluate_tasks all": (name in OF_ALL_TASKS, config.evaluate_tasks == "all"),
        "more than five classes to choose among": (stem == "top5", has_top5(view)),
        "a strategy that herds exemplars, or classifies by their means": (
            stem in ("head", "nearest_mean"),
            has_means,
        ),
    }
    for need, (applies, is_met) in needs.items():
        if applies and not is_met:
            raise UserError(f"The headline {name} needs {need}. Choose another, or none.")
