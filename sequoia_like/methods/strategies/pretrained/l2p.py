"""Learning to prompt (L2P; Wang et al., 2022).

Each sample takes the prompts whose keys are nearest to its query, by cosine, as further tokens. The
head reads the mean of those tokens' outputs. Loss: L − λ Σ over the chosen keys of cos(query, key).
"""

from dataclasses import dataclass

from torch import Generator, Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.encoders.transformer.adapted import Transformer
from sequoia_like.methods.encoders.transformer.branches import uniform
from sequoia_like.methods.encoders.transformer.prompts import Prompts
from sequoia_like.methods.strategies.base import Step, Strategy


class PromptPool(nn.Module):
    def __init__(self, options: "L2P.HParams", transformer: Transformer, generator: Generator):
        super().__init__()
        size, self.chosen = options.pool_size, options.top_k
        self.keys = nn.Parameter(uniform((size, transformer.query_size), 1, generator))
        self.prompts = nn.Parameter(
            uniform((size, options.length, transformer.width), 1, generator)
        )

    def forward(self, query: Tensor) -> Prompts:
        cosines, nearest = (F.normalize(query) @ F.normalize(self.keys).T).topk(self.chosen)
        tokens = self.prompts[nearest].flatten(1, 2)
        return Prompts(tokens, read_tokens=True, extras={"l2p": cosines.sum(1)})


class L2P(Strategy, name="l2p"):
    """Learning to prompt: each sample picks its prompt tokens from a pool, by their keys."""

    @dataclass
    class HParams:
        # The number of prompts in the pool.
        pool_size: Count = 10
        # The number of tokens in each prompt.
        length: Count = 5
        # The number of prompts that each sample takes.
        top_k: Count = 5
        # The weight of the loss that pulls the chosen keys toward their queries, lambda.
        coefficient: NonNegative = tunable(0.1, low=0.05, high=1)

    needs = Needs("sl", transformer=True)
    role = "adapts"
    masks_logits = True

    def configure(self, setting: SettingView) -> None:
        if self.hparams.top_k > self.hparams.pool_size:
            raise UserError(f"{self.name}.top_k is larger than its pool_size.")
        transformer = self.open_transformer()
        self.pool = transformer.add_prompts(PromptPool(self.hparams, transformer, self.generator))

    def extra_loss(self, step: Step) -> Loss:
        return Loss(self.name, -self.hparams.coefficient * step.forward_pass.extra("l2p").mean())
