"""Encoders named hf/NAME, which here are folders with tiny random models."""

import csv
from functools import partial

import pytest
import torch

from sequoia_like import Config, Observations, Results, UserError, load_method, rows_of_texts
from sequoia_like.main import main
from sequoia_like.methods import make_method
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.encoders.transformer.branches import watching_tokens
from sequoia_like.settings import IncrementalSLSetting
from tests.support.data import images, tiny
from tests.support.pairs import checkpoints, undo_the_end
from tests.support.spies import trained
from tests.support.transformers import hf_dinov2, hf_vit, saved_text_model, sentences

pytestmark = pytest.mark.slow
close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)
DATA = (*sentences(), *sentences(each=6, seed=1))
UNEQUAL = ["w1", "w2 w3 w4 w5 w6", "w7 w8"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return saved_text_model(tmp_path_factory.mktemp("bert"))


def on_text(dataset=DATA, **options):
    sizes = {"nb_tasks": 2, "val_fraction": 0, "batch_size": 8}
    return IncrementalSLSetting(dataset=dataset, **sizes | options)


def configured(name, setting=None, **options):
    method = make_method(name, **options)
    method.configure((setting or on_text()).view())
    return method


@pytest.mark.parametrize(
    ("kind", "pooling", "of_tokens"),
    [
        ("Bert", None, lambda states: states[0]),
        ("Bert", "mean", lambda states: states.mean(0)),
        ("GPT2", None, lambda states: states[-1]),
        ("T5", None, lambda states: states.mean(0)),
    ],
)
def test_a_padded_batch_gives_what_the_library_gives_each_text(tmp_path, kind, pooling, of_tokens):
    from transformers import AutoModel, AutoTokenizer

    name = saved_text_model(tmp_path, kind)
    encoder = configured("baseline", encoder=name, encoder_pooling=pooling).model.encoder.eval()
    model, tokeniser = AutoModel.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    model = model.get_encoder() if kind == "T5" else model
    alone = (model(torch.tensor([tokeniser.encode(text)])).last_hidden_state for text in UNEQUAL)
    lengths = []
    encoder.network.register_forward_hook(
        lambda module, inputs, output: lengths.append(output.last_hidden_state.shape[1])
    )
    close(encoder(rows_of_texts(UNEQUAL, 99)), torch.stack([of_tokens(s[0]) for s in alone]))
    assert lengths == [7 if kind == "Bert" else 5]


def test_long_texts_are_cut_and_counted_and_the_cache_knows_it(bert, tmp_path):
    options = {"encoder": bert, "feature_cache": tmp_path}
    whole, cut = (trained(on_text(), "simplecil", **options, max_tokens=n) for n in (None, 6))
    longer = sum(len(text.split()) > 4 for text in DATA[0] + DATA[2])
    counts = [each.results.statistics["texts_over_max_tokens"] for each in (whole, cut)]
    assert counts == [0, longer] and longer
    assert f"{longer} of 72 texts were cut at max_tokens" in cut.results.summary()
    x = rows_of_texts(["w0 w1 w2 w3 w4 w5", "w0 w1 w2 w3"], 4096)
    assert not torch.allclose(*whole.encoder(x))
    close(*cut.encoder(x))


def test_items_that_are_tokenised_already_give_the_same_run(bert):
    from transformers import AutoTokenizer

    tokeniser = AutoTokenizer.from_pretrained(bert.removeprefix("hf/"))
    items = [
        [{**tokeniser(text), "label": y} for text, y in zip(*part, strict=True)]
        for part in (DATA[:2], DATA[2:])
    ]
    for name, options in (("lora+er", {}), ("baseline", {"freeze_encoder": True})):
        ours, theirs = (
            trained(on_text(data), name, encoder=bert, max_steps=4, **options).model.state_dict()
            for data in (DATA, items)
        )
        close(ours, theirs)


@pytest.mark.parametrize(("name", "rate"), [("er", 3e-3), ("lora+er", 1e-2)])
def test_replay_remembers_texts_that_fine_tuning_forgets(bert, name, rate):
    options = {"encoder": bert, "max_epochs": 60, "learning_rate": rate}
    plain = trained(on_text(), name.removesuffix("er").rstrip("+") or "baseline", **options)
    assert plain.results.transfer_matrix[0, 0] > 0.9 and plain.results.transfer_matrix[1, 0] < 0.2
    assert trained(on_text(), name, **options).results.objective > 0.8


OWN = {
    "dualprompt": {"dualprompt": {"shared_blocks": [0], "blocks": [1]}},
    "coda_prompt": {"coda_prompt": {"blocks": [0, 1], "pool_size": 4}},
    "inflora": {"inflora": {"rank": 2}},
    "lora+ewc": {"ewc": {"samples": 4}},
}


@pytest.mark.parametrize(
    "name",
    [
        "lora+ewc",
        "olora",
        "inflora",
        "l2p+derpp",
        "dualprompt",
        "coda_prompt",
        "slca",
        "icarl",
        "si+lwf",
        "agem",
        "aper",
    ],
)
def test_methods_run_on_text_and_resume_to_the_same_weights(bert, tmp_path, name):
    length = {"first_task_epochs": 1} if name == "aper" else {"max_steps": 3}
    options = {"encoder": bert, **length, **OWN.get(name, {})}
    whole = trained(on_text(), name, Config(output_dir=tmp_path), **options)
    undo_the_end(tmp_path)
    again = trained(on_text(), name, Config(output_dir=tmp_path, resume=True), **options)
    assert again.results.resumed_at
    networks = (getattr(each, "model", None) or each.encoder for each in (whole, again))
    close(*(network.state_dict() for network in networks))


@pytest.mark.parametrize("name", ["lora+er", "inflora", "simplecil"])
def test_on_a_gpu(bert, gpu, tmp_path, name):
    options = {"encoder": bert} | OWN.get(name, {})
    if name != "simplecil":
        options |= {"max_steps": 3}
    [(_, network)] = configured(name, **options).pretrained_models()
    assert not network.use_kernels
    on_gpu = trained(on_text(), name, Config(device="cuda", output_dir=tmp_path), **options)
    methods, x = (on_gpu, load_method(tmp_path)), rows_of_texts(UNEQUAL)
    there, here = (getattr(each, "model", each).encoder.eval() for each in methods)
    close(there(x.cuda()).cpu(), here(x))


def test_inflora_leaves_out_the_padding(bert):
    method = configured("inflora", encoder=bert, inflora={"rank": 2})
    [inflora] = method.strategies

    def moments(texts):
        return torch.stack(inflora._moments(Rows(Observations(rows_of_texts(texts)), None)))

    close(moments(UNEQUAL), sum(moments([text]) for text in UNEQUAL))
    counts = []
    with watching_tokens(inflora.keys, lambda block, tokens: counts.append(len(tokens))):
        method.model.encoder(rows_of_texts(UNEQUAL))
    assert counts == [3 + 7 + 4] * 2


def test_one_command_trains_on_a_csv_and_the_run_refers_to_its_weights(tmp_path, capsys):
    with (tmp_path / "own.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("sentence", "topic"), *zip(*DATA[:2], strict=True)])
    name, run = saved_text_model(tmp_path / "model"), tmp_path / "run"
    command = (
        f"--setting incremental_sl --nb_tasks 2 --dataset {tmp_path}/own.csv --target topic "
        f"--text_column sentence --encoder {name} --method lora --max_steps 2 --output_dir {run}"
    )
    assert main(command.split()) == 0 and "objective" in capsys.readouterr().out
    before = Results.load(run).pretrained
    assert list(before) == [name] and checkpoints(run)
    assert len(load_method(run).get_actions(Observations(rows_of_texts(UNEQUAL)), None).y_pred) == 3

    saved_text_model(tmp_path / "model", seed=1)
    with pytest.raises(UserError, match="frozen weights are not the ones"):
        load_method(run)
    assert trained(on_text(), "ncm", encoder=name).results.pretrained[name] != before[name]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("baseline", {"max_tokens": 17}, "must be from 3 to 16"),
        ("baseline", {"compile": True}, "no effect on text"),
        ("baseline", {"encoder_crop": 0.5}, "encoder_crop has no effect"),
        ("baseline", {"augment": ["flip"]}, "needs images"),
        ("ae", {}, "not text"),
        ("vae", {}, "not text"),
        ("dgr", {}, "not text"),
    ],
)
def test_what_does_not_suit_text_is_refused(bert, name, options, message):
    with pytest.raises(UserError, match=message):
        configured(name, encoder=bert, **options)


def test_a_model_that_lacks_a_part_or_is_for_other_data_is_refused(bert, tmp_path):
    with pytest.raises(UserError, match=r"has images, which .* does not take"):
        configured("ncm", tiny("incremental_sl", dataset=images()), encoder=bert)
    name, config = saved_text_model(tmp_path), tmp_path / "config.json"
    text = config.read_text()
    config.write_text(text.replace('"num_hidden_layers": 2', '"num_hidden_layers": 3'))
    with pytest.raises(UserError, match=r"has no weights for .* would stay random"):
        configured("ncm", encoder=name)
    config.write_text(text)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UserError, match=r"tokeni[sz]er"):
        configured("ncm", encoder=name)


@pytest.mark.parametrize("make", [hf_vit, hf_dinov2])
def test_an_image_model_sees_what_its_processor_would_give_it(tmp_path, make):
    from transformers import ViTImageProcessor

    processor = ViTImageProcessor(size=8, image_mean=[0.1, 0.2, 0.3], image_std=[0.5, 0.6, 0.7])
    model = make().eval()
    for part in (processor, model.model):
        part.save_pretrained(tmp_path)
    setting = tiny("incremental_sl", dataset=images(channels=3))
    pixels = torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8)
    theirs = model(processor(pixels, return_tensors="pt")["pixel_values"])
    close(configured("ncm", setting, encoder=f"hf/{tmp_path}").encoder(pixels / 255), theirs)
    options = {"encoder": f"hf/{tmp_path}", "encoder_input_size": 16, "max_steps": 2}
    assert trained(setting, "l2p", **options).results.statistics["updates"] == 4
