"""Options that a user's code changes during a run. Each change takes effect, or is refused."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sequoia_like.core.errors import UserError
from sequoia_like.core.named import Configurable
from sequoia_like.core.options import option_types
from sequoia_like.core.plain import holds_object, to_plain
from sequoia_like.core.shadowing import shadowed_by
from sequoia_like.core.state import pack, unpack
from sequoia_like.core.user_code import is_built_in

# The driver reads these again. The learner's other options went into building it.
_LIVE = {
    *("learning_rate", "weight_decay", "max_grad_norm", "reset_optimizer", "reset_schedule"),
    *("max_epochs", "max_steps", "validate_every", "early_stopping_patience"),
    "deterministic_evaluation",
}
# The options of built-in strategies that size their buffers and networks.
_BUILT_INTO_STRATEGIES = {
    *("buffer", "buffer_size", "rows_per_class", "fill", "samples", "consolidate_every"),
    *("replay", "augment", "projection_size"),
    *("network", "hidden", "latent_size", "initial_std"),
}
_LEARNER = ""


def _built_into(strategy: Any) -> set[str]:
    if not is_built_in(strategy):
        return set()
    if strategy.role == "adapts":
        # All but their strengths shape the adapters or the prompts.
        return option_types(strategy.HParams).keys() - {"coefficient", "threshold"}
    return _BUILT_INTO_STRATEGIES


class OptionEdits:
    def __init__(
        self,
        method: Configurable,
        strategies: Sequence[Configurable],
        built_in_options: type,
        unused: Collection[str],
    ) -> None:
        self._parts = {
            _LEARNER: method,
            **{strategy.lasting_name: strategy for strategy in strategies},
        }
        self._fixed = {strategy.lasting_name: _built_into(strategy) for strategy in strategies}
        built_in = option_types(built_in_options).keys() - shadowed_by(method.HParams).keys()
        self._fixed[_LEARNER] = built_in - _LIVE | {*unused}
        self._made: dict[str, dict[str, Any]] = {}

    def take(self) -> dict[str, Any]:
        """Note all changes since the last call, and return the learner's."""
        edits = {name: own for name, part in self._parts.items() if (own := part.take_edits())}
        for name, own in edits.items():
            for option in own.keys() & self._fixed[name]:
                prefix = self._parts[name].option_prefix()
                raise UserError(f"Changing {prefix}{option} during a run would have no effect.")
            plain = {key: v for key, v in own.items() if not holds_object(to_plain(v))}
            self._made[name] = self._made.get(name, {}) | plain
        return edits.get(_LEARNER, {})

    def state_dict(self) -> dict[str, Any]:
        return pack(self._made)

    def restore(self, state: Mapping[str, Any]) -> None:
        """Make the changes again, for `take` to find."""
        for name, edits in unpack(state).items():
            for option, value in edits.items():
                setattr(self._parts[name].hparams, option, value)
