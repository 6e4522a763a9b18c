"""What a network is made of, apart from its values: noticing a change, and repeating one."""

from collections import Counter
from collections.abc import Container, Hashable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sequoia_like.core.errors import UserError
from sequoia_like.methods.networks.torch_internals import all_modules, hook_functions, hooks_of


class Structure:
    """Equal to a later one unless a module, a hook or a tensor was added, removed or resized."""

    def __init__(self, network: nn.Module) -> None:
        modules = all_modules([network])
        # They are held, so that no new object can get the id of one.
        self._parts = [*modules, *network.parameters()]
        tensors = [*network.named_parameters(), *network.named_buffers()]
        shapes = [(name, tensor.shape) for name, tensor in tensors]
        patched = ["forward" in vars(module) for module in modules]
        self._key = (list(map(id, self._parts)), shapes, hooks_of(modules), patched)

    def __eq__(self, other: Any) -> bool:
        return self._key == other._key


def _origin(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__module__", None) or ""


def is_hooked(network: nn.Module, by_users: bool = False) -> bool:
    """Whether it has a hook or a patched `forward`, apart from those that prepare its inputs.

    `by_users` also leaves out those of the built-in strategies.
    """
    own = "sequoia_like." if by_users else "sequoia_like.methods.encoders."
    return any(
        "forward" in vars(module)
        or not all(_origin(hook).startswith(own) for hook in hook_functions(module))
        for module in all_modules([network])
    )


def state_key(*networks: nn.Module) -> tuple[Hashable, list[Any]]:
    """It changes with any attribute of any module, but not with a tensor's values.

    It has the `id` of each, so whoever keeps it must also keep the second value, which holds them.
    """
    values = [value for module in all_modules(networks) for value in vars(module).values()]
    for container in [value for value in values if isinstance(value, dict | list) and value]:
        values += container.values() if isinstance(container, dict) else container
    tensors = [value for value in values if isinstance(value, Tensor)]
    places = tuple((tensor.data_ptr(), tensor.requires_grad) for tensor in tensors)
    return (tuple(map(id, values)), places), values


def held_tensors(network: nn.Module) -> list[Tensor]:
    """Its parameters, its buffers and the tensors among its plain attributes, each once."""
    return list(dict.fromkeys(v for v in state_key(network)[1] if isinstance(v, Tensor)))


def count_uses(output: Tensor) -> Counter[Tensor]:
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


def make_room(network: nn.Module, weights: Mapping[str, Any], parameters: Container[str]) -> None:
    """Add and resize tensors, so that `weights` will load. `parameters` names those that are."""
    own, device = network.state_dict(keep_vars=True), next(network.parameters()).device
    for name, stored in weights.items():
        if not isinstance(stored, Tensor) or (name in own and own[name].shape == stored.shape):
            continue
        path, _, key = name.rpartition(".")
        try:
            module = network.get_submodule(path)
        except AttributeError:
            raise UserError(
                f"The checkpoint has {name}, but no module {path} was built. To be restored, a "
                "module must be made in configure, on_task_start or on_task_end."
            ) from None
        empty = torch.empty_like(stored, device=device)
        if name not in parameters:
            module.register_buffer(key, empty)
        elif name in own:
            # The same object, since a strategy may hold it.
            own[name].data, own[name].grad = empty, None
        elif isinstance(module, nn.ParameterList):
            module.append(nn.Parameter(empty))
        elif isinstance(module, nn.ParameterDict):
            module[key] = nn.Parameter(empty)
        else:
            module.register_parameter(key, nn.Parameter(empty))
