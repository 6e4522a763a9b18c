"""Tiny transformers of timm and of Hugging Face, with random weights, for 3×8×8 images."""

import functools
import tempfile

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import nn

from sequoia_like.methods.encoders.frozen import CachedEncoder
from sequoia_like.methods.encoders.transformer.adapted import Transformer
from sequoia_like.testing.transformer import TinyTransformer
from tests.support.data import images

WIDTH, HEADS, DEPTH = 16, 2, 2
TINY = "sequoia_like.testing.transformer:TinyTransformer"
_SIZES = {"hidden_size": WIDTH, "num_hidden_layers": DEPTH, "num_attention_heads": HEADS}
_SIZES |= {"initializer_range": 0.3}
_PICTURES = {"image_size": 8, "patch_size": 4}


def shallow():
    return TinyTransformer(Box(0, 1, (3, 8, 8)), depth=DEPTH)


def timm_vit(**options):
    from timm.models.vision_transformer import VisionTransformer

    sizes = {"embed_dim": WIDTH, "depth": DEPTH, "num_heads": HEADS}
    network = VisionTransformer(8, 4, num_classes=0, **sizes | options)
    for parameter in network.parameters():
        if parameter.ndim > 1:
            nn.init.normal_(parameter, std=0.3)
    return network


class FirstToken(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return (self.model(**x) if isinstance(x, dict) else self.model(x)).last_hidden_state[:, 0]


def hf_vit():
    from transformers import ViTConfig, ViTModel

    return FirstToken(ViTModel(ViTConfig(intermediate_size=24, **_SIZES, **_PICTURES)))


def hf_dinov2():
    from transformers import Dinov2Config, Dinov2Model

    return FirstToken(Dinov2Model(Dinov2Config(**_SIZES, **_PICTURES)))


def hf_distilbert():
    from transformers import DistilBertConfig, DistilBertModel

    sizes = {"dim": WIDTH, "n_layers": DEPTH, "n_heads": HEADS, "hidden_dim": 24}
    config = DistilBertConfig(vocab_size=20, initializer_range=0.3, **sizes)
    return FirstToken(DistilBertModel(config))


def hf_bert():
    from transformers import BertConfig, BertModel

    return FirstToken(BertModel(BertConfig(vocab_size=20, intermediate_size=24, **_SIZES)))


WORDS = [f"w{number}" for number in range(12)]


def sentences(classes=4, each=12, seed=0):
    """Of 2 to 7 words, with its class's own word in every other place."""
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(classes), each).tolist()
    fillers = (rng.choice(WORDS[classes:], rng.integers(1, 4)) for _ in labels)
    pairs = zip(labels, fillers, strict=True)
    return [" ".join(f"{WORDS[y]} {word}" for word in words) for y, words in pairs], labels


def saved_text_model(folder, kind="Bert", seed=0):
    """A tiny model with a tokeniser of whole words, as the option `encoder` names it."""
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
    backend, special = Tokenizer(models.WordLevel(vocabulary, "[UNK]")), {"unk_token": "[UNK]"}
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if kind == "Bert":
        marks = [("[CLS]", 2), ("[SEP]", 3)]
        backend.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, marks)
        special |= {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    sizes = {
        "Bert": _SIZES | {"intermediate_size": 24, "max_position_embeddings": 16},
        "GPT2": {"n_embd": WIDTH, "n_layer": DEPTH, "n_head": HEADS, "initializer_range": 0.3},
        "T5": {"d_model": WIDTH, "d_kv": 8, "d_ff": 24, "num_layers": DEPTH, "num_heads": HEADS},
    }[kind]
    config = getattr(transformers, f"{kind}Config")(vocab_size=len(vocabulary), **sizes)
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(
        folder
    )
    return f"hf/{folder}"


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


@functools.cache
def stand_ins(preset):
    """Options that put tiny data, and a tiny model on disk, in place of a preset's own."""
    folder = f"{_folder().name}/{preset}"
    if "text" in preset:
        items = [{"text": f"w{n % 9} w{n % 5}", "category": n % 77} for n in range(154)]
        encoder = saved_text_model(folder)
        return {"dataset": (items, items), "encoder": encoder, "max_tokens": 8}
    import timm

    # Wide enough for CODA-Prompt's hundred components.
    network = timm.create_model("test_vit", **(size := {"embed_dim": 100}))
    timm.models.save_for_hf(network, folder, model_args=size, safe_serialization=True)
    data = images(side=4, channels=3, classes=100 if "cifar" in preset else 200, train=2, test=1)
    return {"dataset": data, "encoder": f"timm/local-dir:{folder}", "image_size": None}


def pictures(count=3):
    return torch.rand(count, 3, 8, 8)


def texts():
    """Of 5, 3 and 2 tokens, padded to 5."""
    mask = (torch.arange(5) < torch.tensor([[5], [3], [2]])).long()
    return {"input_ids": torch.randint(1, 20, (3, 5)) * mask, "attention_mask": mask}


def opened(network, example):
    return Transformer(CachedEncoder(network, None), example).eval()
