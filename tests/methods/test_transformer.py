"""Reaching into unmodified transformers."""

import copy
from functools import partial

import pytest
import timm
import torch
from timm.models import save_for_hf
from timm.models.eva import Eva
from timm.models.swin_transformer import SwinTransformer
from timm.models.vision_transformer import ResPostBlock
from torch import nn
from torchvision.transforms import InterpolationMode, functional

from sequoia_like import Config, UserError, load_method
from sequoia_like.core.state import checksum
from sequoia_like.methods import Bottleneck, LowRank, Prompts, make_method
from sequoia_like.methods.encoders.transformer.anatomy import Unreachable, find_anatomy
from tests.support.data import images, tiny
from tests.support.pairs import checkpoints
from tests.support.spies import trained
from tests.support.transformers import (
    DEPTH,
    HEADS,
    WIDTH,
    hf_bert,
    hf_dinov2,
    hf_distilbert,
    hf_vit,
    opened,
    pictures,
    shallow,
    texts,
    timm_vit,
)

# Importing transformers takes seconds.
HUGGING_FACE = [
    pytest.param(*case, marks=pytest.mark.slow)
    for case in (
        (hf_vit, pictures),
        (hf_dinov2, pictures),
        (hf_distilbert, texts),
        (hf_bert, texts),
    )
]
MODELS = [(timm_vit, pictures), *HUGGING_FACE]
close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)


class Fixed(nn.Module):
    """Each row has its own prompts, as far as there are rows."""

    def __init__(self, tokens=None, prefixes=None, **options):
        super().__init__()
        self.tokens, self.prefixes, self.options = tokens, prefixes or {}, options

    def forward(self, query):
        rows = slice(len(query))
        prefixes = {block: (own[0, rows], own[1, rows]) for block, own in self.prefixes.items()}
        return Prompts(None if self.tokens is None else self.tokens[rows], prefixes, **self.options)


def by_hand(vit, x, tokens=None, prefixes=None, adapters=None):
    """timm's ViT with its attention written out, and further tokens after the class token."""
    h = torch.cat([vit.cls_token.expand(len(x), 1, -1), vit.patch_embed(x)], 1) + vit.pos_embed
    h = h if tokens is None else torch.cat([h[:, :1], tokens, h[:, 1:]], 1)
    for number, block in enumerate(vit.blocks):
        q, k, v = block.attn.qkv(block.norm1(h)).chunk(3, -1)
        if number in (prefixes or {}):
            k, v = (torch.cat(pair, 1) for pair in zip(prefixes[number], (k, v), strict=True))
        heads = zip(*(part.chunk(HEADS, -1) for part in (q, k, v)), strict=True)
        mixed = [(a @ b.mT / (WIDTH / HEADS) ** 0.5).softmax(-1) @ c for a, b, c in heads]
        h = h + block.attn.proj(torch.cat(mixed, -1))
        h = h + block.mlp(block.norm2(h)) + (adapters[number](h) if adapters else 0)
    return vit.norm(h)


def test_prefixes_and_their_gradients_against_attention_by_hand():
    vit, x = timm_vit(), pictures()
    prefixes = {1: torch.randn(2, 3, 4, WIDTH, requires_grad=True)}
    transformer = opened(vit, x)
    transformer.add_prompts(Fixed(prefixes=prefixes))
    own, wanted = transformer(x), by_hand(vit, x, prefixes=prefixes)[:, 0]
    close(own, wanted)
    assert (own - vit(x)).abs().max() > 0.01
    close(*(torch.autograd.grad(y[:, 0].sum(), prefixes[1]) for y in (own, wanted)))


@pytest.mark.parametrize("read_tokens", [False, True])
def test_tokens_against_attention_by_hand(read_tokens):
    vit, x, tokens = timm_vit(), pictures(), torch.randn(3, 2, WIDTH)
    transformer = opened(vit, x)
    transformer.add_prompts(Fixed(tokens, read_tokens=read_tokens))
    wanted = by_hand(vit, x, tokens)
    close(transformer(x), wanted[:, 1:3].mean(1) if read_tokens else wanted[:, 0])


def test_further_tokens_are_not_pooled_with_the_patches():
    vit, x = timm_vit(global_pool="avg", fc_norm=False), pictures()
    transformer, tokens = opened(vit, x), torch.randn(3, 2, WIDTH)
    transformer.add_prompts(Fixed(tokens))
    close(transformer(x), by_hand(vit, x, tokens)[:, 3:].mean(1))


def test_a_bottleneck_against_one_by_hand():
    vit, x = timm_vit(), pictures()
    transformer = opened(vit, x)
    adapters = [
        transformer.add_branch(block, "mlp", lambda n, _: Bottleneck(n, 4, torch.Generator()))
        for block in range(DEPTH)
    ]
    for adapter in adapters:
        nn.init.normal_(adapter.up, std=3)
    written_out = [lambda h, own=own: 0.1 * (h @ own.down.T).relu() @ own.up.T for own in adapters]
    close(transformer.eval()(x), by_hand(vit, x, adapters=written_out)[:, 0])


def with_pairs(transformer, places, generator):
    branches = {
        (block, place): transformer.add_branch(block, place, partial(LowRank, scale=32 / 4))
        for block in range(DEPTH)
        for place in places
    }
    for branch in branches.values():
        branch.add_pair(4, generator)
    return branches


@pytest.mark.parametrize(("make", "inputs"), MODELS)
def test_untrained_branches_change_nothing_and_the_query_never_changes(make, inputs):
    network, x, generator = make().eval(), inputs(), torch.Generator()
    usual, transformer = network(x), opened(network, x)
    with_pairs(transformer, ("query", "key", "value"), generator)
    transformer.add_branch(0, "mlp", lambda width, _: Bottleneck(width, 4, generator))
    assert (transformer.depth, transformer.width) == (DEPTH, WIDTH)
    assert torch.equal(transformer.eval()(x), usual)
    for branch in transformer.branches:
        before = transformer(x)
        nn.init.normal_(branch.up if isinstance(branch, Bottleneck) else branch.ups[0], std=0.1)
        assert not torch.equal(transformer(x), before)
    transformer.add_prompts(Fixed(torch.randn(3, 2, WIDTH)))
    close(transformer.query(x), usual)
    assert torch.equal(network(x), usual)


@pytest.mark.parametrize(("make", "inputs"), HUGGING_FACE)
def test_low_rank_pairs_against_peft(make, inputs):
    import peft

    network, x = make().eval(), inputs()
    names = {"query": ("query", "q_lin", "q_proj"), "value": ("value", "v_lin", "v_proj")}
    targets = [name for own in names.values() for name in own]
    config = peft.LoraConfig(r=4, lora_alpha=32, target_modules=targets, init_lora_weights=False)
    peer = peft.inject_adapter_in_model(config, copy.deepcopy(network)).eval()
    transformer = opened(network, x)
    pairs = []
    for (block, place), branch in with_pairs(transformer, names, torch.Generator()).items():
        [layer] = [
            module
            for name, module in peer.named_modules()
            if f".{block}." in name and name.endswith(names[place])
        ]
        pairs += [(branch.downs[0], layer.lora_A.default.weight)]
        pairs += [(branch.ups[0], layer.lora_B.default.weight)]
    for own, theirs in pairs:
        own.data.copy_(theirs.data.mul_(0.3))
    own, wanted = transformer(x), peer(x)
    close(own, wanted)
    sides = zip((own, wanted), zip(*pairs, strict=True), strict=True)
    close(*(torch.autograd.grad(y[:, 0].sum(), weights) for y, weights in sides), atol=1e-4)


def test_pairs_on_parts_of_one_fused_layer_equal_a_change_of_its_weight():
    vit, x = timm_vit(), pictures()
    merged, transformer = copy.deepcopy(vit), opened(vit, x)
    starts = {"query": 0, "value": 2 * WIDTH}
    for (block, place), branch in with_pairs(transformer, starts, torch.Generator()).items():
        branch.add_pair(2, torch.Generator())
        for down, up in zip(branch.downs, branch.ups, strict=True):
            weight = merged.blocks[block].attn.qkv.weight.data[starts[place] :][:WIDTH]
            weight += 8 * up.data.normal_(std=0.05) @ down.data
    close(transformer(x), merged(x))


@pytest.mark.slow
@pytest.mark.parametrize("make", [hf_distilbert, hf_bert])
def test_with_prompts_a_texts_padding_still_counts_for_nothing(make):
    x, network = texts(), make()
    tokens, prefix = torch.randn(1, 2, WIDTH).expand(3, -1, -1), torch.randn(2, 1, 3, WIDTH)
    transformer = opened(network, x)
    transformer.add_prompts(Fixed(tokens, {0: prefix.expand(-1, 3, -1, -1)}))
    alone = {name: value[2:, :2] for name, value in x.items()}
    close(transformer(x)[2:], transformer(alone))
    assert (transformer(alone) - network(alone)).abs().max() > 0.01


def test_attention_stays_the_fused_kernel():
    x = pictures()
    transformer = opened(timm_vit(), x)
    transformer.add_prompts(Fixed(torch.randn(3, 2, WIDTH), {0: torch.randn(2, 3, 4, WIDTH)}))
    transformer(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        transformer(x)
    calls = {event.key: event.count for event in profile.key_averages()}
    # The query came from the cache.
    assert calls["aten::scaled_dot_product_attention"] == DEPTH and "aten::softmax" not in calls


def test_other_networks_are_refused_with_the_reason():
    swin = SwinTransformer(8, 2, embed_dim=8, depths=(2, 2), num_heads=(2, 2), window_size=2)
    for block in swin.modules():
        block.fused_attn = True
    with pytest.raises(Unreachable, match="not one stack"):
        opened(swin, pictures())
    with pytest.raises(UserError, match=r"l2p needs a transformer .* never calls torch's scaled"):
        trained(tiny("incremental_sl"), "l2p")


def test_causal_attention_takes_branches_but_no_prompts():
    network = timm_vit()
    for block in network.blocks:
        block.attn.forward = partial(block.attn.forward, is_causal=True)
        block.forward = lambda x, block=block, **_: x + block.attn(block.norm1(x))
    transformer = opened(network, pictures())
    transformer.add_branch(0, "key", LowRank)
    with pytest.raises(UserError, match="cannot take prompts: its attention is causal"):
        transformer.add_prompts(Fixed(torch.randn(3, 2, WIDTH)))


def test_a_checkpoint_lacks_the_frozen_weights_and_refuses_others(tmp_path):
    network, setting = timm_vit(mlp_ratio=200), tiny("incremental_sl", dataset=images(channels=3))
    frozen = sum(parameter.numel() for parameter in network.parameters())
    options = {"lora": {"rank": 2}, "encoder": network, "max_steps": 2}
    method = trained(setting, "lora+lwf", Config(output_dir=tmp_path), **options)
    # Two projections in each block, and the head.
    added = DEPTH * 2 * (2 * 2 * WIDTH) + 4 * (WIDTH + 1)
    counts = [method.results.statistics[f"{k}parameters"] for k in ("", "trained_", "stored_")]
    assert counts == [frozen + added, added, added]
    assert checkpoints(tmp_path)[-1].stat().st_size < 4 * frozen / 4

    loaded, x = load_method(tmp_path, make_method("lora+lwf", **options)), pictures()
    assert torch.equal(loaded.model.eval().encoder(x), method.model.eval().encoder(x))
    network.pos_embed.data[0, 0, 0] += 1e-3
    with pytest.raises(UserError, match="frozen weights are not the ones"):
        load_method(tmp_path, make_method("lora+lwf", **options))


def test_compile_is_refused():
    setting = tiny("incremental_sl", dataset=images(channels=3))
    with pytest.raises(UserError, match="cannot then be compiled"):
        trained(setting, "lora", encoder=shallow, compile=True)


def test_the_hash_is_of_the_weights_before_their_positions_are_resampled(tmp_path):
    save_for_hf(timm.create_model("test_vit"), str(tmp_path), safe_serialization=True)
    setting = tiny("incremental_sl", dataset=images(channels=3))
    options = {"encoder": f"timm/local-dir:{tmp_path}", "max_steps": 1}
    small, large = (
        trained(setting, "lora", encoder_input_size=side, **options).model.encoder
        for side in (16, 32)
    )
    assert small.backbone.network.pos_embed.shape != large.backbone.network.pos_embed.shape
    assert torch.equal(small.backbone_hash, large.backbone_hash)


@pytest.fixture
def on_disk(tmp_path):
    save_for_hf(timm.create_model("test_vit"), str(tmp_path / "vit"), safe_serialization=True)
    return {"encoder": f"timm/local-dir:{tmp_path}/vit", "encoder_input_size": 16}


@pytest.mark.parametrize(
    ("name", "options"), [("ncm", {}), ("lwf", {"freeze_encoder": True, "max_steps": 2})]
)
def test_a_checkpoint_refers_to_a_frozen_pretrained_encoder(tmp_path, on_disk, name, options):
    setting, run = tiny("incremental_sl", dataset=images(channels=3)), tmp_path / "run"
    method = trained(setting, name, Config(output_dir=run), **on_disk, **options)
    size = (tmp_path / "vit/model.safetensors").stat().st_size
    assert checkpoints(run)[-1].stat().st_size < size / 10
    assert checksum(load_method(run).state_dict()) == checksum(method.state_dict())

    save_for_hf(timm.create_model("test_vit"), str(tmp_path / "vit"), safe_serialization=True)
    with pytest.raises(UserError, match="frozen weights are not the ones"):
        load_method(run)


def test_the_crop_is_torchvisions_and_the_normalisation_can_be_left_out(on_disk):
    setting, x = tiny("incremental_sl", dataset=images(channels=3)), pictures()
    method = trained(setting, "ncm", **on_disk, encoder_crop=0.8, encoder_normalize=False)
    theirs = functional.center_crop(functional.resize(x, 20, InterpolationMode.BICUBIC), 16)
    close(method.encoder.network.prepared(x), theirs)


def test_an_adapter_reads_the_stream_before_the_mlp_and_not_a_norm_within_or_after_it():
    eva = Eva(8, 4, num_classes=0, embed_dim=WIDTH, depth=1, num_heads=HEADS, scale_mlp=True)
    assert find_anatomy(eva, pictures()).sites[0]["mlp"].reads == "blocks.0.norm2"
    with pytest.raises(UserError, match="mlp of the encoder's block 0 is no layer"):
        opened(timm_vit(block_fn=ResPostBlock), pictures()).add_branch(0, "mlp", LowRank)


def test_a_teachers_augmented_queries_are_not_cached():
    def cached(epochs):
        options = {"encoder": shallow, "augment": ["crop"], "max_epochs": epochs}
        method = trained(tiny("incremental_sl", dataset=images(channels=3)), "l2p+lwf", **options)
        return method.model.encoder._frozen._store._database.execute("SELECT key FROM features")

    assert {*cached(1)} == {*cached(2)} != set()
