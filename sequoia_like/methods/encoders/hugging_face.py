"""Pretrained models of Hugging Face's transformers, for text or for images."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from gymnasium.spaces import Dict, Space
from PIL.Image import Resampling
from torch import Tensor, nn

from sequoia_like.core.batch import Inputs
from sequoia_like.core.errors import UserError, require_extra
from sequoia_like.core.pretrained import digest
from sequoia_like.core.text import texts_of
from sequoia_like.core.transfers import on_host, to_device
from sequoia_like.methods.encoders.pretrained import (
    HUGGING_FACE,
    ImageEncoder,
    PretrainedEncoder,
    PretrainedOptions,
)

_USUAL_MOST_TOKENS = 512
_TOKEN_FIELDS = ("input_ids", "attention_mask", "token_type_ids")
# How a tokeniser treats this shows its rules for case, accents, spaces and special tokens.
_SAMPLE = " Café's  ÜBER-text, 12 你好!\n"


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    """Without the library's reports of the pretraining heads that it leaves out."""
    require_extra("transformers")
    import transformers
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise UserError(f"Cannot load {name}: {error}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _from_pretrained(name: str, kind: str, **options: Any) -> Any:
    with _loading(name) as transformers:
        source = name.removeprefix(HUGGING_FACE)
        return getattr(transformers, kind).from_pretrained(
            source, trust_remote_code=False, **options
        )


def _takes(network: nn.Module, argument: str) -> bool:
    return argument in inspect.signature(network.forward).parameters


def _network(name: str, main_input: str) -> Any:
    # Weights that were published in half precision could not be trained as they are. On a GPU, the
    # library would by default fetch kernels from the Hub and run them in place of torch's.
    whole, found = _from_pretrained(
        name, "AutoModel", dtype=torch.float32, use_kernels=False, output_loading_info=True
    )
    tower = "text_model" if main_input == "input_ids" else "vision_model"
    network = getattr(whole, tower, whole)
    if getattr(whole.config, "is_encoder_decoder", False):
        network = whole.get_encoder()
    if not _takes(network, main_input):
        kind = "text" if main_input == "input_ids" else "images"
        raise UserError(f"The data has {kind}, which {name} does not take.")
    # BERT's and ViT's pooler is a layer of their pretraining, and is often not published.
    if hasattr(getattr(network, "pooler", None), "dense"):
        network.pooler = None
    used = set(map(id, network.parameters()))
    lacking = [
        key for key, p in whole.named_parameters() if key in found["missing_keys"] and id(p) in used
    ]
    if lacking:
        raise UserError(f"{name} has no weights for {lacking[0]}, which would stay random.")
    return network.train()


class ImageModel(ImageEncoder):
    """The representation is the model's pooled output or, if it has none, its class token."""

    def __init__(
        self, name: str, space: Space[Any], side: int | None, options: PretrainedOptions
    ) -> None:
        super().__init__(name, _network(name, "pixel_values"))
        given = _from_pretrained(name, "AutoImageProcessor").to_dict()
        size = given["crop_size"] if given.get("do_center_crop") else given["size"]
        sides = [size.get(key) or size["shortest_edge"] for key in ("height", "width")]
        normalises = given.get("do_normalize", False)
        config = {
            "input_size": [getattr(self.network.config, "num_channels", 3), *sides],
            "mean": given["image_mean"] if normalises else 0.0,
            "std": given["image_std"] if normalises else 1.0,
            "interpolation": Resampling(given.get("resample", Resampling.BICUBIC)).name.lower(),
        }
        self.prepare_for(space, config, side, options)
        resamples = side is not None and _takes(self.network, "interpolate_pos_encoding")
        self._arguments = {"interpolate_pos_encoding": True} if resamples else {}

    def forward(self, x: Tensor) -> Tensor:
        output = self.network(pixel_values=self.prepared(x), **self._arguments)
        pooled = output.get("pooler_output")
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


class TextModel(PretrainedEncoder):
    """Takes a setting's text, or tokens. A batch is padded to its longest text."""

    def __init__(self, name: str, space: Space[Any], options: PretrainedOptions) -> None:
        network = _network(name, "input_ids")
        super().__init__(name, network)
        self._tokeniser = tokeniser = _from_pretrained(name, "AutoTokenizer")
        tokeniser.truncation_side = "right"
        if len(tokeniser) <= len(tokeniser.all_special_ids):
            raise UserError(f"{name} has no tokeniser. Save that in the same folder.")
        positions = getattr(network.config, "max_position_embeddings", None)
        limit = min(tokeniser.model_max_length, positions or tokeniser.model_max_length)
        self.max_tokens = options.max_tokens or min(limit, _USUAL_MOST_TOKENS)
        if not (fewest := tokeniser.num_special_tokens_to_add() + 1) <= self.max_tokens <= limit:
            raise UserError(f"For {name}, max_tokens must be from {fewest} to {limit}.")
        if isinstance(space, Dict):
            self._check_tokens(space, limit)
        is_causal = any(getattr(module, "is_causal", False) for module in network.modules())
        usual = "last" if is_causal else "mean" if tokeniser.cls_token is None else "first"
        self._pooling = options.encoder_pooling or usual
        if is_causal and self._pooling == "first":
            raise UserError(f"{name} is causal, so encoder_pooling first would read one token.")
        self._arguments = {"use_cache": False} if _takes(network, "use_cache") else {}
        rules = self.max_tokens, sorted(tokeniser.get_vocab().items()), tokeniser.encode(_SAMPLE)
        # So that cached features are not shared with another way of reading the text.
        reading = torch.tensor(list(digest([], repr(rules).encode())))
        self.register_buffer("reading", reading, persistent=False)

    def _check_tokens(self, space: Dict, limit: int) -> None:
        name = self.as_loaded.name
        if others := [key for key in space.spaces if key not in _TOKEN_FIELDS]:
            raise UserError(f"{name} has no use for {others}. List them in ignore_columns.")
        if "attention_mask" not in space.spaces:
            raise UserError(f"{name} needs an attention_mask beside the input_ids.")
        if (length := (space["input_ids"].shape or (0,))[0]) > limit:
            raise UserError(f"{name} takes {limit} tokens, but the items have up to {length}.")

    def count_cut(self, texts: Sequence[str]) -> int:
        encoded = self._tokeniser(list(texts), truncation=True, max_length=self.max_tokens + 1)
        return sum(len(ids) > self.max_tokens for ids in encoded["input_ids"])

    def _tokenised(self, x: Tensor) -> dict[str, Tensor]:
        encoded = self._tokeniser(texts_of(x), truncation=True, max_length=self.max_tokens)
        # Padded here, since some tokenisers have no token for it, or would put it on the left.
        filler = self._tokeniser.pad_token_id or 0
        rows = [torch.tensor(ids or [filler]) for ids in encoded["input_ids"]]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=filler)
        mask = torch.arange(ids.shape[1]) < torch.tensor([[len(row)] for row in rows])
        return {"input_ids": to_device(ids, x.device), "attention_mask": to_device(mask, x.device)}

    def _trimmed(self, tokens: dict[str, Tensor]) -> dict[str, Tensor]:
        used = on_host(tokens["attention_mask"]).any(0).nonzero()
        length = int(used.max()) + 1 if len(used) else None
        return {key: part[:, :length] for key, part in tokens.items()}

    def forward(self, x: Inputs) -> Tensor:
        tokens = self._trimmed(x) if isinstance(x, dict) else self._tokenised(x)
        states = self.network(**tokens, **self._arguments).last_hidden_state
        weights = mask = tokens["attention_mask"].long()
        if self._pooling != "mean":
            place = 1 if self._pooling == "first" else mask.sum(1, keepdim=True)
            weights = mask * (mask.cumsum(1) == place)
        return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True).clamp(min=1)
