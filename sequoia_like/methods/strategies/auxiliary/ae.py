"""An autoencoder: the input is decoded from the representation. Loss: λ · mean squared error."""

from dataclasses import dataclass

from torch import Tensor, nn

from sequoia_like.core.batch import ForwardPass
from sequoia_like.core.errors import NotApplicable
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.spaces import flat_size
from sequoia_like.core.text import takes_tokens
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.recurrent_state import without_memory
from sequoia_like.methods.networks.layers import FlattenInputs, dense_layers
from sequoia_like.methods.strategies.base import Step, Strategy


class AE(Strategy):
    """An auxiliary autoencoder loss: reconstruct the input from the representation."""

    @dataclass
    class HParams:
        # The weight of the reconstruction loss, lambda.
        coefficient: NonNegative = tunable(1.0, low=0.01, high=100, log=True)
        # The widths of the decoder's hidden layers.
        hidden: tuple[Count, ...] = (256,)

    role = "auxiliary"

    def configure(self, setting: SettingView) -> None:
        self.require_trainable_encoder()
        if takes_tokens(setting.observation_space):
            raise NotApplicable(f"{self.name} reconstructs numbers, and not text.")
        self.input_size = flat_size(setting.observation_space)
        self.networks = self.make_networks(self.learner.representation_size)

    def make_networks(self, code_size: int) -> nn.ModuleDict:
        sizes = [code_size, *self.hparams.hidden]
        layers = [*dense_layers(sizes, "relu"), nn.Linear(sizes[-1], self.input_size)]
        return nn.ModuleDict({"decoder": nn.Sequential(*layers)})

    def modules(self) -> nn.Module:
        return self.networks

    def error(self, codes: Tensor, forward_pass: ForwardPass) -> Tensor:
        x = FlattenInputs()(without_memory(self.learner.normalised(forward_pass.observations).x))
        return (self.networks["decoder"](codes) - x).square().mean()

    def extra_loss(self, step: Step) -> Loss:
        error = self.error(step.forward_pass.representations, step.forward_pass)
        return Loss(self.name, self.hparams.coefficient * error)
