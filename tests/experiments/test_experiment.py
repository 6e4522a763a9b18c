import json
from dataclasses import dataclass

import numpy as np
import pytest

from sequoia_like import UserError, register_method
from sequoia_like.experiments import make_experiment, presets
from tests.support.data import images
from tests.support.spies import Spy
from tests.support.transformers import stand_ins

CLEAN = (
    "setting: incremental_sl\nmethod: er\nlearning_rate: 0.01\nseed: 10\ner:\n  buffer_size: 50\n"
)


def from_file(tmp_path, content, **flags):
    path = tmp_path / "run.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return make_experiment(config=path, **flags)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.01", "1e-2").replace("10", "010").replace("50", "'50'"),
        "# a comment\n---\n" + CLEAN.replace("er:\n  ", "\ner."),
        '{"setting": "incremental_sl", "method": "er", "learning_rate": 1e-2, "seed": 10, "er": '
        '{"buffer_size": 50}}',
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    made = from_file(tmp_path, content)
    assert (
        made.method.hparams.learning_rate,
        made.config.seed,
        made.method.strategies[0].hparams.buffer_size,
    ) == (0.01, 10, 50)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "seed: 1\n", "line 7: seed is given twice"),
        (CLEAN + "er.buffer_size: 1\n", r"er\.buffer_size is given twice"),
        (CLEAN + "max_epoch: 1\n", "Did you mean 'max_epochs'"),
        (CLEAN + "ewc: {coefficient: 1}\n", "er does not use ewc"),
        (CLEAN + "num_envs: 1\n", "no effect with er on incremental_sl"),
        (CLEAN.replace("0.01", "0,01"), "learning_rate must be"),
        (CLEAN.replace("  buffer", "\tbuffer"), "line 6"),
        ("# é\n".encode("cp1252") + CLEAN.encode(), "UTF-8"),
        ("", "option: value"),
        ("method: er", "Choose a setting"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        from_file(tmp_path, content)


@pytest.fixture
def preset(tmp_path, monkeypatch):
    monkeypatch.setattr(presets, "FOLDER", tmp_path)
    (tmp_path / "mine.yaml").write_text(
        "description: x\nsetting: incremental_sl\nbatch_size: 300\nseed: 1\nval_fraction: "
        "0.3\nmax_steps: 2\n"
        "methods:\n  er: {hidden: 5, er: {buffer_size: 7, replay_batch_size: 3}}\n"
    )
    return "mine"


def test_a_preset_yields_to_a_file_and_a_file_to_flags(tmp_path, preset):
    content = "method: er\nseed: 2\nval_fraction: 0.2\ner: {buffer_size: 8}"
    config = from_file(tmp_path, content, preset=preset, seed=3).run().config
    assert [config[name] for name in ("batch_size", "hidden", "val_fraction", "seed")] == [
        300,
        [5],
        0.2,
        3,
    ]
    assert (config["er"]["buffer_size"], config["er"]["replay_batch_size"]) == (8, 3)


def test_a_presets_options_may_go_unused_but_a_users_may_not(preset):
    assert "max_steps" not in make_experiment(preset=preset, method="random").run().config
    results = make_experiment(preset=preset, setting="continual_sl", batch_size=100).run()
    assert "max_steps" not in results.config and results.statistics["updates"] == 11
    with pytest.raises(UserError, match="max_steps has no effect"):
        make_experiment(preset=preset, setting="continual_sl", max_steps=2).run()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * name.startswith(("vit", "text", "atari")))
        for name in presets.preset_names()
    ],
)
def test_every_option_of_a_shipped_preset_takes_effect(name):
    preset = presets.load_preset(name)
    own_method, is_sl = preset.options["method"], preset.options["setting"].endswith("_sl")
    stand_in = {"dataset": images(classes=20, train=2, test=1)} if is_sl else {}
    if name.startswith(("vit", "text")):
        stand_in = stand_ins(name)
    elif name.startswith("cw"):
        # Meta-World cannot be installed beside the other tests' MuJoCo.
        stand_in = {"dataset": ["Pendulum-v1"] * 2}
    elif "cifar" in name:
        classes = 10 if name == "seq_cifar10" else 100
        data = images(side=4, channels=3, classes=classes, train=100, test=1)
        stand_in = {"dataset": data, "encoder": "flatten" if "blurry" in name else "conv"}
    for method in {own_method, *preset.methods}:
        made = make_experiment(preset=name, method=method, **stand_in)
        for part in (made.method, *getattr(made.method, "strategies", ())):
            part.optional = frozenset(preset.options) if method != own_method else frozenset()
        made.method.configure(made.setting.view())
        known = {"setting", "method", *vars(made.setting), *made.method.effective_options()}
        known |= vars(made.config).keys()
        assert {*(preset.options if method == own_method else ())} <= known
        assert {name for name, value in preset.methods.get(method, {}).items() if value} <= known


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "options",
    [
        {"setting": "continual_sl", "method": "er+ewc", "class_order": "random", "seed": 4},
        {
            "setting": "incremental_sl",
            "method": "l2",
            "dataset": "diabetes",
            "multihead": True,
            "max_steps": 3,
        },
        {
            "setting": "task_incremental_rl",
            "method": "a2c+ewc",
            "task_schedule": [{}, {"length": 1}],
            "train_steps_per_task": 80,
        },
        {
            "setting": "multi_task_rl",
            "method": "reinforce",
            "train_steps_per_task": 200,
            "nb_tasks": 2,
        },
    ],
)
def test_the_recorded_config_runs_again_to_the_same_result(tmp_path, options):
    first = make_experiment(**options).run()
    again = from_file(tmp_path, json.dumps(first.config)).run()
    assert (
        np.array_equal(first.transfer_matrix, again.transfer_matrix)
        and first.config == again.config
    )


def test_a_method_may_have_an_option_named_like_the_settings():
    @register_method
    class Clash(Spy):
        @dataclass
        class HParams:
            batch_size: int = 1

    config = (
        make_experiment(
            setting="incremental_sl", method="clash", batch_size=300, **{"method.batch_size": 7}
        )
        .run()
        .config
    )
    assert (config["batch_size"], config["method.batch_size"]) == (300, 7)


def test_the_online_preset_passes_once_over_twenty_tasks():
    data = images(channels=3, classes=40, train=5, test=1)
    results = make_experiment(preset="online_cifar100", dataset=data, device="cpu").run()
    assert results.transfer_matrix.shape == (20, 20) and results.statistics["updates"] == 20


def test_a_users_buffer_size_prevails_over_a_presets_rows_per_class():
    options = {"dataset": images(classes=10), "max_steps": 1, "er.buffer_size": 30}
    config = make_experiment(preset="split_mnist_class", method="er", **options).run().config
    assert config["er"]["buffer_size"] == 30 and "rows_per_class" not in config["er"]
