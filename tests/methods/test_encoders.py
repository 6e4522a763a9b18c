"""Pretrained and frozen encoders."""

import sys

import pytest
import timm
import torch
from gymnasium.spaces import Box
from timm.models import save_for_hf
from torch import nn
from torchvision.transforms import v2

from sequoia_like import Config, UserError, load_model
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.methods.encoders.built_in import cosine_resnet32, resnet32
from sequoia_like.methods.encoders.frozen import CachedEncoder
from tests.support.crashes import assert_resumes_exactly
from tests.support.data import images, tiny
from tests.support.spies import same, trained


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A real timm model, in a folder, with weights that no seed of ours would give."""
    folder = tmp_path_factory.mktemp("timm")
    overlay = {"input_size": (3, 32, 32), "mean": (0.1, 0.2, 0.3), "std": (0.5, 1.0, 2.0)}
    overlay["interpolation"] = "bicubic"
    network = timm.create_model("test_resnet", pretrained_cfg_overlay=overlay)
    network(torch.randn(8, 3, 32, 32))
    save_for_hf(network.eval(), str(folder), safe_serialization=True)
    network.reset_classifier(0)
    return f"timm/local-dir:{folder}", network


@pytest.mark.parametrize(("channels", "side"), [(1, None), (3, 16)])
def test_a_frozen_timm_model_gives_its_own_features_throughout(stored, channels, side):
    name, network = stored
    setting = tiny("incremental_sl", dataset=images(channels=channels))
    method = trained(
        setting, encoder=name, freeze_encoder=True, encoder_input_size=side, max_steps=3
    )
    x = torch.rand(5, channels, 8, 8)
    resized = v2.Resize(side or 32, v2.InterpolationMode.BICUBIC)(x.expand(-1, 3, -1, -1))
    expected = network(v2.Normalize((0.1, 0.2, 0.3), (0.5, 1, 2))(resized))
    torch.testing.assert_close(method.model.train().encoder(x), expected)


def test_a_timm_model_is_tuned_unless_it_is_frozen(stored):
    name, network = stored
    method = trained(tiny("incremental_sl", dataset=images()), "er", encoder=name, max_steps=2)
    tuned = method.model.encoder.network.conv1[0].weight
    assert 0 < (tuned - network.conv1[0].weight).abs().max() < 0.01


def test_a_timm_model_does_not_normalise_a_second_time_in_silence(stored):
    setting = tiny("incremental_sl", dataset=images(), normalize="mnist")
    with pytest.warns(SequoiaWarning, match="from 0 to 1"):
        trained(setting, "ncm", encoder=stored[0])


def test_mistakes_about_timm_are_named(stored, monkeypatch, tmp_path):
    setting = tiny("incremental_sl", dataset=images())
    for options, cause in [
        ({"encoder": "timm/resnet18.a1_in1"}, "Did you mean 'resnet18.a1_in1k'"),
        ({"encoder": f"timm/local-dir:{tmp_path}"}, "Cannot load the weights"),
        ({"encoder_input_size": 64}, "no effect without timm"),
        ({"encoder": "conv", "feature_cache": tmp_path}, "no effect without freeze_encoder"),
        ({"encoder": "conv", "freeze_encoder": True, "feature_cache": __file__}, "Cannot use"),
    ]:
        with pytest.raises(UserError, match=cause):
            trained(setting, **options)
    with pytest.raises(UserError, match="needs images"):
        trained(tiny("incremental_sl"), encoder=stored[0])
    unscaled = [part.astype(float) if part.ndim > 1 else part for part in images()]
    with pytest.warns(SequoiaWarning, match="from 0 to 1"):
        trained(tiny("incremental_sl", dataset=tuple(unscaled)), "ncm", encoder=stored[0])
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(UserError, match=r"pip install \".\[pretrained\]"):
        trained(setting, encoder=stored[0])


class Counting(nn.Module):
    """Counts real images: padding is blank, and a probe has no whole grey levels."""

    rows = 0
    factor = 1

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.BatchNorm1d(9), nn.Dropout())

    def forward(self, x):
        levels = 255 * x.flatten(1)
        Counting.rows += int(
            (levels.any(1) & ((levels - levels.round()).abs().amax(1) < 1e-3)).sum()
        )
        return self.factor * self.layers(x)


@pytest.fixture
def count(monkeypatch):
    def run(name, encoder, **options):
        monkeypatch.setattr(Counting, "rows", 0)
        setting = tiny("incremental_sl", dataset=images(), val_fraction=0)
        return trained(setting, name, encoder=encoder, **options), Counting.rows

    return run


def test_each_image_is_encoded_once_whatever_the_epochs_and_replays(count):
    method, rows = count("er+lwf+ewc", encoder := Counting(), freeze_encoder=True, max_epochs=3)
    assert rows == 48 + 12
    assert same(encoder.state_dict(), method.model.encoder.network.state_dict())


def test_runs_share_a_folder_unless_the_weights_or_the_code_differ(count, tmp_path, monkeypatch):
    encoder = Counting()
    (first, cold), (second, warm) = (count("slda", encoder, feature_cache=tmp_path) for _ in "ab")
    assert (cold, warm) == (60, 0) and same(first._all_sums(), second._all_sums())
    assert count("slda", Counting(), feature_cache=tmp_path)[1] == 60
    monkeypatch.setattr(Counting, "factor", 2)
    assert count("slda", encoder, feature_cache=tmp_path)[1] == 60


def test_a_feature_does_not_depend_on_its_batch_or_on_earlier_weights():
    network, x = nn.Sequential(nn.Linear(500, 300), nn.Linear(300, 7)), torch.randn(40, 500)
    together, singly = CachedEncoder(network, None), CachedEncoder(network, None)
    assert torch.equal(together(x), torch.cat([singly(row[None]) for row in x]))
    together.load_state_dict({name: 2 * value for name, value in together.state_dict().items()})
    torch.testing.assert_close(together(x), network(x))


def test_a_run_with_cached_features_resumes_to_the_bit(stored, tmp_path):
    options = {"encoder": stored[0], "freeze_encoder": True, "max_epochs": 2}
    setting = tiny("incremental_sl", dataset=images())
    assert_resumes_exactly(tmp_path, setting, "er", 5, options, checkpoint_every=2)


def test_a_transformer_takes_another_input_size(tmp_path):
    save_for_hf(timm.create_model("test_vit"), str(tmp_path), safe_serialization=True)
    options = {"encoder": f"timm/local-dir:{tmp_path}", "encoder_input_size": 32}
    method = trained(tiny("incremental_sl", dataset=images()), "ncm", **options)
    assert method.encoder.network.network.patch_embed.grid_size == (2, 2)


def test_encoders_that_differ_only_outside_the_range_of_pixels_share_nothing(tmp_path):
    x = torch.tensor([[-2.0, 3]])
    for network in (nn.ReLU(), nn.LeakyReLU(0.5)):
        assert torch.equal(CachedEncoder(network, tmp_path)(x), network(x))


def test_resnet32_has_the_papers_size_and_initial_weights():
    network = resnet32(Box(0, 1, (3, 32, 32)))
    # With a head for ten classes, these are the 464,154 that are known for it.
    assert sum(each.numel() for each in network.parameters()) == 464_154 - 650
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    spreads = [each.weight.std().item() * (4.5 * each.out_channels) ** 0.5 for each in layers]
    assert spreads == pytest.approx([1] * 31, abs=0.2)


def test_resnet32s_shortcuts_keep_every_fourth_pixel_and_add_zeros():
    network, x = resnet32(Box(0, 1, (1, 9, 14))).eval(), torch.rand(2, 1, 9, 14)
    for block in network[3:-2]:
        nn.init.zeros_(block.bn2.weight)
    kept = network[:3](x)[:, :, ::4, ::4].mean((2, 3))
    torch.testing.assert_close(network(x), torch.cat([kept, torch.zeros(2, 48)], 1))


def test_cosine_resnet32_lacks_only_the_last_relu():
    space, x = Box(0, 1, (3, 8, 8)), torch.rand(4, 3, 8, 8)
    plain, cosine = resnet32(space), cosine_resnet32(space)
    cosine.load_state_dict(plain.state_dict())
    assert cosine(x).min() < 0 and torch.equal(cosine[:-2](x).relu(), plain[:-2](x))


def test_a_resnet_that_is_frozen_with_random_weights_gets_a_warning():
    setting = tiny("incremental_sl", dataset=images(train=2, test=1), val_fraction=0)
    with pytest.warns(SequoiaWarning, match="resnet32 is not pretrained"):
        trained(setting, encoder="resnet32", freeze_encoder=True, max_steps=1)
    # Any warning would be an error here.
    trained(setting, encoder="resnet32", max_steps=1)
    trained(setting, encoder="conv", freeze_encoder=True, max_steps=1)


def test_loading_a_method_makes_no_cache_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    setting, config = tiny("incremental_sl", dataset=images()), Config(output_dir="run")
    trained(setting, "ncm", config, encoder="conv", feature_cache="cache")
    assert any((tmp_path / "cache").iterdir())
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    load_model(tmp_path / "run").predict(images()[2])
    assert not any(elsewhere.iterdir())
