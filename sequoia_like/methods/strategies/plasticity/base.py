"""What the strategies against loss of plasticity share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.view import SettingView
from sequoia_like.methods.networks.learner import Network
from sequoia_like.methods.networks.units import Units, as_outputs, blank_observations, find_units
from sequoia_like.methods.networks.weights import renamed_keys
from sequoia_like.methods.strategies.base import Strategy


class PlasticityStrategy(Strategy):
    @dataclass
    class HParams:
        # In RL, the network that the strategy acts on: actor, critic or both. A shared encoder
        # counts as part of the actor.
        network: Network = "both"

    role = "resets"
    acts_on_weights = True

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        return {"network": "in SL"} if setting.assumptions.kind == "sl" else {}

    def configure(self, setting: SettingView) -> None:
        self.parameters = self.learner.parameters_of(self.hparams.network, trained=False)
        if not self.parameters:
            network = self.hparams.network
            lack = "none" if network == "critic" else "no weights to train there"
            raise UserError(f"{self.name}.network is {network}, but this learner has {lack}.")

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        self.parameters = self.learner.parameters_of(self.hparams.network, trained=False)


class ReinitialisingStrategy(PlasticityStrategy):
    """Draws fresh weights."""

    saved: ClassVar[tuple[str, ...]] = ("_initial", "renewals")

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        self._initial = {name: p.detach().flatten().clone() for name, p in self.parameters.items()}
        # How often it has had the chance to act.
        self.renewals = 0

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        super().on_parameters_changed(renamed)
        new = {name: p.detach().flatten().clone() for name, p in self.parameters.items()}
        self._initial = new | renamed_keys(self._initial, renamed)

    def fresh(self, name: str, shape: torch.Size) -> Tensor:
        """Draws from the tensor's own initial values, which suits any initialisation."""
        values = self._initial[name]
        return values[torch.randint(len(values), shape, generator=self.generator)]

    def statistics(self) -> dict[str, float]:
        if not self.renewals:
            warn(f"{self.name} never acted: training was too short for its options.")
        return {}


class UnitResetStrategy(ReinitialisingStrategy):
    """Reinitialises single hidden units."""

    saved: ClassVar[tuple[str, ...]] = ("units_reset",)

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        self._find_layers()
        if not self.layers:
            raise UserError(
                f"{self.name} finds no trainable hidden units to reinitialise. Those behind a "
                "layer_norm do not count."
            )
        self.units_reset = 0

    def _find_layers(self) -> None:
        self._names = {parameter: name for name, parameter in self.parameters.items()}
        found = find_units(self.learner, blank_observations(self.setting))
        # A frozen layer's weights, once set to 0, would never grow back.
        found = [u for u in found if all(reader.weight.requires_grad for reader in u.readers)]
        self.layers = [units for units in found if units.layer.weight in self._names]

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        super().on_parameters_changed(renamed)
        before = [(units.layer, len(units)) for units in self.layers]
        self._find_layers()
        if before != [(units.layer, len(units)) for units in self.layers]:
            raise UserError(
                f"{self.name} keeps statistics of the trainable hidden units, and another strategy "
                "has changed which those are."
            )

    def active_layers(self) -> dict[int, Units]:
        """Those that the latest update trained, by their index in `layers`."""
        return {i: u for i, u in enumerate(self.layers) if u.layer.weight.grad is not None}

    @torch.no_grad()
    def reinitialise(self, chosen: dict[Units, Tensor]) -> None:
        """Give the marked units fresh incoming weights, and outgoing ones of 0."""
        for units, mask in chosen.items():
            self.units_reset += int(mask.sum())
            for module in (units.layer, *units.norms):
                for parameter in filter(self._names.__contains__, module.parameters()):
                    parameter[mask] = self.fresh(self._names[parameter], parameter[mask].shape)
                    self.learner.forget_moments(parameter, as_outputs(mask, parameter))
            for norm in units.norms:
                if norm.running_mean is not None and norm.running_var is not None:
                    norm.running_mean[mask], norm.running_var[mask] = 0, 1
        # Last, so that no fresh weight reads a fresh unit.
        for units, mask in chosen.items():
            for reader in units.readers:
                outgoing = units.as_inputs(mask, reader.weight)
                reader.weight.masked_fill_(outgoing, 0)
                self.learner.forget_moments(reader.weight, outgoing)

    def statistics(self) -> dict[str, float]:
        return super().statistics() | {"units_reset": self.units_reset}
