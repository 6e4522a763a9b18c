"""Refusing, before training, a headline that the run could not have."""

from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError
from sequoia_like.core.headlines import OF_ALL_TASKS, OF_CURVES
from sequoia_like.core.method import Method
from sequoia_like.core.view import SettingView
from sequoia_like.settings.actions import has_top5
from sequoia_like.settings.definition import Definition

_ACROSS_TASKS = ("forgetting", "backward_transfer", "forward_transfer", "min_accuracy")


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
