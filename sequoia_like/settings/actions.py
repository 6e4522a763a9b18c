"""Checking what a method answers, before it can become a wrong score."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space
from torch import Tensor

from sequoia_like.core.batch import Actions, is_finite
from sequoia_like.core.distributions import Categorical, Prediction, Readouts
from sequoia_like.core.errors import ProtocolError, TrainingDiverged
from sequoia_like.core.results.pooled import RESERVED, TOP5
from sequoia_like.core.view import SettingView


def checked_actions(answer: Any, rows: int, space: Space[Any]) -> Tensor:
    """A method's answer as a CPU tensor of shape `[rows, *space.shape]`."""
    values = answer.y_pred if isinstance(answer, Actions) else answer
    if values is None:
        raise ProtocolError("The method gave None in place of actions.")
    actions = values if isinstance(values, Tensor) else torch.tensor(np.asarray(values))
    if actions.requires_grad or not actions.is_cpu:
        actions = actions.detach().cpu()
    shape = (rows, *(space.shape or ()))
    if actions.shape != shape:
        if actions.numel() != math.prod(shape) or (rows > 1 and len(actions) != rows):
            hint = " Give classes, not logits." if isinstance(space, Discrete) else ""
            raise ProtocolError(
                f"Expected actions of shape {shape}, one for each observation, "
                f"but the method gave {tuple(actions.shape)}.{hint}"
            )
        actions = actions.reshape(shape)
    if actions.is_floating_point() and not is_finite(actions):
        raise TrainingDiverged("The method gave actions that are NaN or infinite.")
    if isinstance(space, Box):
        return actions.float()
    whole = actions.long()
    if actions.is_floating_point() and not torch.equal(whole.to(actions.dtype), actions):
        raise ProtocolError(f"Actions in {space} are whole numbers, but the method gave fractions.")
    if isinstance(space, Discrete):
        listed = whole.tolist()
        if min(listed) < 0 or max(listed) >= space.n:
            raise ProtocolError(
                f"The method gave actions from {min(listed)} to {max(listed)}, outside {space}."
            )
    return whole


def has_top5(view: SettingView) -> bool:
    """Whether a classifier has more than five classes to choose among."""
    if not view.is_classification:
        return False
    told = view.task_classes if view.assumptions.test_task_labels else None
    return max(map(len, told or [view.no_classes()])) > 5


def _class_scores(answer: Any, rows: int, space: Space[Any]) -> Categorical | None:
    scores = answer.distribution if isinstance(answer, Prediction) else None
    # With fewer columns than classes, a column's number need not be its class.
    shape = (rows, getattr(space, "n", None))
    return scores if isinstance(scores, Categorical) and scores.logits.shape == shape else None


def probabilities_in(answer: Any, rows: int, space: Space[Any]) -> Tensor | None:
    if (scores := _class_scores(answer, rows, space)) is None:
        return None
    return scores.logits.float().softmax(1)


def confidence_in(answer: Any, actions: Tensor, space: Discrete) -> Tensor:
    if (probabilities := probabilities_in(answer, len(actions), space)) is None:
        return torch.full(actions.shape, math.nan)
    return probabilities.detach().cpu().gather(1, actions[:, None])[:, 0]


def checked_guesses(answer: Any, rows: int, space: Discrete, with_top5: bool) -> dict[str, Tensor]:
    """What an answer holds besides its classes. See `Answers.guesses`."""
    guesses = {}
    if with_top5 and (scores := _class_scores(answer, rows, space)) is not None:
        # Equal scores are ranked as `argmax` ranks them.
        best = scores.logits.argsort(dim=1, descending=True, stable=True)[:, :5]
        guesses[TOP5] = best.masked_fill(~scores.active_outputs().gather(1, best), -1).cpu()
    for name, classes in sorted(answer.others.items()) if isinstance(answer, Readouts) else ():
        if name in RESERVED:
            raise ProtocolError(f"A classifier in Readouts needs another name than {name!r}.")
        guesses[name] = checked_actions(classes, rows, space)[:, None]
    return guesses
