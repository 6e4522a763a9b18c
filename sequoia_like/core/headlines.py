"""The metrics that can head a table, each with what it is."""

OBJECTIVE = "objective"
_SEEN = "over all samples of the classes seen so far"
_CLASSIFIERS = {
    "pooled": "accuracy",
    "top5": "top-5 accuracy",
    "head": "accuracy of the head",
    "nearest_mean": "accuracy of the nearest mean of the exemplars",
}
MEANINGS = {
    OBJECTIVE: "the final score, averaged over tasks",
    "average_incremental": "the mean score on the tasks begun, averaged over the ends of all tasks",
    "forgetting": "how far each earlier task ends from its best score, on average",
    "backward_transfer": "how much each earlier task has improved since its end, on average",
    "forward_transfer": "how much each task has improved before its start, on average",
    "forward_transfer_auc": "how much faster each task is learned than from scratch, on average",
    "isolated_forgetting": "CORA's measure of what learning one task costs an earlier one",
    "isolated_transfer": "CORA's measure of what learning one task brings a later one",
    "cw_forgetting": "how much each task's success has fallen since its end, on average over all",
    "online": "the score of the answers given during training",
    "anytime": "the mean score on the tasks begun, averaged over the eval_every evaluations",
    "min_accuracy": "each earlier task's worst score in the eval_every evaluations, on average",
    "success_rate": "the share of the final episodes that succeed",
    "a_auc": f"the accuracy {_SEEN}, averaged over the eval_every evaluations",
    **{
        f"{stem}_{when}": f"the {score} {_SEEN}, {words}"
        for stem, score in _CLASSIFIERS.items()
        for when, words in (
            ("last", "after the last task"),
            ("average", "averaged over the ends of all tasks, including the first"),
        )
    },
}
# What `Results.analysis` may hold. They explain a score, and are no headline for a run.
NEWEST, WRONG_TASK, WRONG_CLASS = "newest_task_share", "wrong_task_error", "wrong_class_error"
CALIBRATION = "calibration_error"
ANALYSIS = {
    NEWEST: "the share of predictions that go to a class of the newest task",
    WRONG_TASK: "the share of samples that are given a class of another task",
    WRONG_CLASS: "the share of samples that are given another class of their own task",
    CALIBRATION: "the expected gap between confidence and accuracy",
}
# They depend on eval_every and eval_subset.
OF_CURVES = ("anytime", "min_accuracy", "forward_transfer_auc", "a_auc")
# They need the scores of tasks that have not begun.
OF_ALL_TASKS = ("forward_transfer", "forward_transfer_auc", "isolated_transfer")
# Lower is better in these, whatever the scores are.
ALWAYS_LOWER = ("forgetting", "isolated_forgetting", "cw_forgetting", *ANALYSIS)
# Higher is better in these, even where the scores are errors.
ALWAYS_HIGHER = ("backward_transfer", "forward_transfer", "forward_transfer_auc")


def with_partner(metric: str) -> tuple[str, ...]:
    """Papers give a pooled accuracy both after the last task and averaged."""
    stem = metric.rpartition("_")[0]
    return (f"{stem}_last", f"{stem}_average") if stem in _CLASSIFIERS else (metric,)
