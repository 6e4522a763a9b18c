"""The exact diagonal Fisher information of a learner, without a loop over examples.

For a linear layer with inputs X and per-example output gradients G, the sum of squared
per-example weight gradients is (G²)ᵀ(X²). All other parameters go through `torch.func.vmap`.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import Inputs, Observations, map_tensors, tensors_of
from sequoia_like.methods.driver.learner import Learner
from sequoia_like.methods.driver.modes import evaluating

# The most numbers in the per-example gradients that `vmap` holds at once.
_MOST_GRADIENT_ELEMENTS = 2**24

Calls = dict[nn.Linear, list[tuple[Tensor, Tensor]]]


def exact_fisher(
    learner: Learner, observations: Observations, batch_size: int = 256
) -> dict[str, Tensor]:
    """mean_x E_{a∼p(·|x)} [(∂ log p(a|x))²], for each protected parameter that these rows reach."""
    parameters = learner.protected_parameters()
    labels = observations.task_labels
    if labels is None:
        labels = torch.zeros(observations.batch_size, dtype=torch.long)
    sums: dict[str, Tensor] = {}
    with evaluating(learner), torch.enable_grad():
        for task in labels.unique().tolist():
            for rows in (labels == task).nonzero()[:, 0].split(batch_size):
                for name, value in _batch_sums(learner, parameters, observations[rows].x, task):
                    sums[name] = sums[name] + value if name in sums else value
    return {name: sums[name] / observations.batch_size for name in parameters if name in sums}


def _batch_sums(
    learner: Learner, parameters: dict[str, nn.Parameter], x: Inputs, task: int
) -> Iterator[tuple[str, Tensor]]:
    with _recording_linear_calls(learner) as calls:
        distribution = learner.distribution(x, task)
    factors, columns = distribution.fisher_factors(), distribution.active_factors()
    uses = _count_uses(factors)
    names = {parameter: name for name, parameter in parameters.items() if uses[parameter]}
    # The shortcut holds where a layer saw each example once, and nothing else used its weights.
    simple = {
        layer: (inputs, outputs)
        for layer, [(inputs, outputs), *more] in calls.items()
        if not more
        and inputs.shape[:-1] == (len(factors),)
        and all(parameter in names and uses[parameter] == 1 for parameter in layer.parameters())
    }
    if simple:
        outputs = [output for _, output in simple.values()]
        squares = [torch.zeros_like(output) for output in outputs]
        for column in columns:
            gradients = torch.autograd.grad(factors[:, column].sum(), outputs, retain_graph=True)
            torch._foreach_addcmul_(squares, gradients, gradients)
        for (layer, (inputs, _)), square in zip(simple.items(), squares, strict=True):
            yield names.pop(layer.weight), square.T @ inputs.detach().square()  # type: ignore[call-overload]
            if layer.bias is not None:
                yield names.pop(layer.bias), square.sum(0)
    if names:
        yield from _general_sums(
            learner, {name: p for p, name in names.items()}, x, task, columns
        ).items()


@contextmanager
def _recording_linear_calls(network: nn.Module) -> Iterator[Calls]:
    calls: Calls = {}

    def record(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if inputs:
            calls.setdefault(layer, []).append((inputs[0], output))
        # An in-place activation must not overwrite the output whose gradient is wanted.
        return output.clone()

    layers = [layer for layer in network.modules() if type(layer) is nn.Linear]
    # Pruning and weight norm leave a Linear whose weight is computed from other parameters.
    hooks = [
        layer.register_forward_hook(record, prepend=True)
        for layer in layers
        if isinstance(layer.weight, nn.Parameter)
    ]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


def _count_uses(output: Tensor) -> Counter[Tensor]:
    """How many operations in the graph of `output` read each parameter."""
    uses: Counter[Tensor] = Counter()
    waiting: list[Any] = [] if output.grad_fn is None else [output.grad_fn]
    seen = set(waiting)
    while waiting:
        for node, _ in waiting.pop().next_functions:
            if hasattr(node, "variable"):
                uses[node.variable] += 1
            elif node is not None and node not in seen:
                seen.add(node)
                waiting.append(node)
    return uses


class _Factors(nn.Module):
    """`functional_call` can only call a module's `forward`."""

    def __init__(self, learner: Learner, task: int) -> None:
        super().__init__()
        self.learner, self.task = learner, task

    def forward(self, example: Inputs) -> Tensor:
        x = map_tensors(lambda tensor: tensor[None], example)
        return self.learner.distribution(x, self.task).fisher_factors()[0]


def _general_sums(
    learner: Learner, parameters: dict[str, nn.Parameter], x: Inputs, task: int, columns: list[int]
) -> dict[str, Tensor]:
    factors = _Factors(learner, task)
    values = {name: parameter.detach() for name, parameter in parameters.items()}

    def factor(values: dict[str, Tensor], example: Inputs, column: int) -> Tensor:
        prefixed = {f"learner.{name}": value for name, value in values.items()}
        return torch.func.functional_call(factors, prefixed, (example,))[column]

    def by_vmap(examples: Inputs, column: int) -> list[Tensor]:
        with torch.no_grad():
            gradients = torch.func.vmap(torch.func.grad(factor), (None, 0, None))(
                values, examples, column
            )
        return [gradient.square().sum(0) for gradient in gradients.values()]

    def one_by_one(examples: Inputs, column: int) -> list[Tensor]:
        output = factors(map_tensors(lambda tensor: tensor[0], examples))[column]
        gradients = torch.autograd.grad(
            output, list(parameters.values()), allow_unused=True, materialize_grads=True
        )
        return [gradient.square() for gradient in gradients]

    def total(squares: Any, chunk: int) -> dict[str, Tensor]:
        sums = [torch.zeros_like(value) for value in values.values()]
        for start in range(0, len(next(tensors_of(x))), chunk):
            examples = map_tensors(lambda tensor, start=start: tensor[start : start + chunk], x)
            for column in columns:
                torch._foreach_add_(sums, squares(examples, column))
        return dict(zip(values, sums, strict=True))

    try:
        return total(
            by_vmap, max(1, _MOST_GRADIENT_ELEMENTS // sum(v.numel() for v in values.values()))
        )
    except RuntimeError:
        # vmap cannot follow a network that branches on its data.
        return total(one_by_one, 1)
