"""The mean size of per-example gradients, squared or absolute, without a loop over examples.

For a linear layer with inputs X and per-example output gradients G, the sum of squared
per-example weight gradients is (G²)ᵀ(X²), and that of absolute ones |G|ᵀ|X|. All other parameters
go through `torch.func.vmap`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import Inputs, Observations, map_tensors
from sequoia_like.core.distributions import Distribution
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.networks.structure import count_uses
from sequoia_like.methods.networks.weights import with_weights

# The most numbers in the per-example gradients that `vmap` holds at once.
_MOST_GRADIENT_ELEMENTS = 2**24

Calls = dict[nn.Linear, list[tuple[Tensor, Tensor]]]


@dataclass(frozen=True)
class Measure:
    """For one example, Σ_k size(∂s_k / ∂θ)."""

    # From a distribution and the rows' answers to s, of shape [rows, k].
    values: Callable[[Distribution, Tensor], Tensor]
    # It must hold that size(ab) = size(a)·size(b).
    size: Callable[[Tensor], Tensor] = Tensor.square
    # The k that can have a gradient.
    columns: Callable[[Distribution], list[int]] = lambda distribution: [0]


def mean_gradient_sizes(
    learner: Learner,
    observations: Observations,
    measure: Measure,
    answers: Tensor | None = None,
    batch_size: int | None = None,
) -> dict[str, Tensor]:
    """The measure's mean in evaluation mode, for each protected parameter that the rows reach."""
    parameters = learner.protected_parameters()
    if batch_size is None:
        # Larger products are quicker, but a convolution keeps far more numbers for each row.
        has_kernels = any(parameter.ndim > 2 for parameter in learner.parameters())
        batch_size = 256 if has_kernels else 1024
    zeros = torch.zeros(observations.batch_size, dtype=torch.long, device=learner.device)
    labels = zeros if observations.task_labels is None else observations.task_labels
    answers = zeros if answers is None else answers
    sums: dict[str, Tensor] = {}
    with evaluating(learner), torch.enable_grad(), learner.runner.plainly():
        for task in labels.unique().tolist():
            for rows in (labels == task).nonzero()[:, 0].split(batch_size):
                own = observations[rows]
                x = {"x": own.x} | ({} if own.action_mask is None else {"allowed": own.action_mask})
                examples = _Examples(learner, measure, task, x, answers[rows])
                for name, value in examples.sums(parameters):
                    sums[name] = sums[name] + value if name in sums else value
    return {name: sums[name] / observations.batch_size for name in parameters if name in sums}


@dataclass(frozen=True)
class _Examples:
    """One batch, all of one task."""

    learner: Learner
    measure: Measure
    task: int
    # The inputs under "x" and, if there is one, the action mask under "allowed".
    x: Inputs
    answers: Tensor

    def _distribution(self, x: Any) -> Distribution:
        distribution: Any = self.learner.distribution(x["x"], self.task)
        return distribution.among(x["allowed"]) if "allowed" in x else distribution

    def sums(self, parameters: dict[str, nn.Parameter]) -> Iterator[tuple[str, Tensor]]:
        with _recording_linear_calls(self.learner) as calls:
            distribution = self._distribution(self.x)
        values, size = self.measure.values(distribution, self.answers), self.measure.size
        columns, uses = self.measure.columns(distribution), count_uses(values)
        names = {parameter: name for name, parameter in parameters.items() if uses[parameter]}
        # The shortcut holds where a layer saw each example once, and nothing else used its weights.
        simple = {
            layer: (inputs, outputs)
            for layer, [(inputs, outputs), *more] in calls.items()
            if not more
            and inputs.shape[:-1] == (len(values),)
            and all(parameter in names and uses[parameter] == 1 for parameter in layer.parameters())
        }
        if simple:
            outputs = [output for _, output in simple.values()]
            sizes = [torch.zeros_like(output) for output in outputs]
            for column in columns:
                gradients = torch.autograd.grad(values[:, column].sum(), outputs, retain_graph=True)
                for total, gradient in zip(sizes, gradients, strict=True):
                    if size is Tensor.square:
                        total.addcmul_(gradient, gradient)
                    else:
                        total += size(gradient)
            for (layer, (inputs, _)), total in zip(simple.items(), sizes, strict=True):
                yield names.pop(layer.weight), total.T @ size(inputs.detach())  # type: ignore[call-overload]
                if layer.bias is not None:
                    yield names.pop(layer.bias), total.sum(0)
        if names:
            yield from self._general_sums({name: p for p, name in names.items()}, columns).items()

    def _value(self, example: Inputs, answer: Tensor, column: int) -> Tensor:
        x = map_tensors(lambda tensor: tensor[None], example)
        return self.measure.values(self._distribution(x), answer[None])[0, column]

    def _general_sums(
        self, parameters: dict[str, nn.Parameter], columns: list[int]
    ) -> dict[str, Tensor]:
        weights = {name: parameter.detach() for name, parameter in parameters.items()}

        def value(weights: dict[str, Tensor], *example: Any) -> Tensor:
            return with_weights(self.learner, weights, partial(self._value, *example))

        def by_vmap(x: Inputs, answers: Tensor, column: int) -> list[Tensor]:
            with torch.no_grad():
                gradients = torch.func.vmap(torch.func.grad(value), (None, 0, 0, None))(
                    weights, x, answers, column
                )
            return [self.measure.size(gradient).sum(0) for gradient in gradients.values()]

        def one_by_one(x: Inputs, answers: Tensor, column: int) -> list[Tensor]:
            output = self._value(map_tensors(lambda tensor: tensor[0], x), answers[0], column)
            gradients = torch.autograd.grad(
                output, list(parameters.values()), materialize_grads=True
            )
            return [self.measure.size(gradient) for gradient in gradients]

        def total(sizes: Any, chunk: int) -> dict[str, Tensor]:
            sums = [torch.zeros_like(weight) for weight in weights.values()]
            for rows in torch.arange(len(self.answers)).split(chunk):
                x = Observations(self.x)[rows].x
                for column in columns:
                    for own, part in zip(sums, sizes(x, self.answers[rows], column), strict=True):
                        own += part
            return dict(zip(weights, sums, strict=True))

        try:
            count = sum(weight.numel() for weight in weights.values())
            return total(by_vmap, max(1, _MOST_GRADIENT_ELEMENTS // count))
        except RuntimeError:
            # vmap cannot follow a network that branches on its data.
            return total(one_by_one, 1)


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
        if isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad
    ]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()
