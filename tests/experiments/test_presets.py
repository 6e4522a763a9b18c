"""The shipped presets, on stand-ins for their data."""

import shlex

import numpy as np
import pytest
from PIL import Image

from sequoia_like import Results
from sequoia_like.core.headlines import MEANINGS
from sequoia_like.core.plain import to_plain
from sequoia_like.experiments import Report, make_experiment, run_study
from sequoia_like.experiments.flags import as_flag, open_flags
from sequoia_like.experiments.presets import load_preset, preset_names
from sequoia_like.experiments.report.published import published_beside
from sequoia_like.main import main
from sequoia_like.settings.launch import dry_run
from tests.support.data import images
from tests.support.transformers import stand_ins

CIFAR = [name for name in preset_names() if "cifar" in name and "vit" not in name]
VIT = [name for name in preset_names() if "vit" in name]
FIGURES = [(name, figure) for name in preset_names() for figure in load_preset(name).published]


def stand_in(name, train=2):
    return images(
        side=4, channels=3, classes=10 if name == "seq_cifar10" else 100, train=train, test=1
    )


def recorded(name, **options):
    """What a run would record, had it been on the real data."""
    preset, data = load_preset(name), stand_in(name, 100 if "tail" in name else 2)
    small = stand_ins(name) if name in VIT else {"dataset": data}
    run = make_experiment(preset=name, device="cpu", **small, **options)
    real = {key: preset.options[key] for key in small if key in preset.options}
    real |= {"image_size": [256]} if "image_size" in real else {}
    record = dry_run(run.setting, run.setting.make_source(run.config), run.method, run.config)
    return Results(
        setting=run.setting.name,
        method=run.method.name,
        seed=0,
        objective_name="accuracy",
        lower_is_better=False,
        transfer_matrix=[[0.5]],
        initial_scores=[0],
        tasks=[
            {"train_samples": preset.samples["train"], "scored_samples": preset.samples["test"]}
        ],
        config=to_plain(record.config) | real,
        when_absent=record.when_absent,
    )


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("name", "figure"), FIGURES, ids=lambda x: getattr(x, "method", x))
def test_a_run_with_a_figures_options_gets_that_figure_and_does_not_depart(name, figure):
    flags = shlex.split(" ".join(as_flag(*option) for option in figure.options.items()))
    beside = published_beside([recorded(name, method=figure.method, **open_flags(flags))], None)
    assert (beside.figure, beside.departures) == (figure, ())
    assert all(metric in MEANINGS and 0 < value < 1 for metric, value in figure.values.items())


def test_the_figure_for_the_same_buffer_size_is_the_nearest():
    run = recorded("seq_cifar10", method="derpp", derpp={"buffer_size": 5120})
    beside = published_beside([run], None)
    assert beside.values == {"pooled_last": 0.8524}
    assert beside.departures == ("derpp.alpha is 0.2, not 0.1", "derpp.beta is 0.5, not 1.0")


def test_the_long_tail_has_the_published_size():
    data = images(side=1, channels=3, classes=100, train=500, test=1)
    run = make_experiment(preset="long_tail_cifar100", dataset=data, device="cpu")
    tasks = run.setting.make_source(run.config).describe_tasks()
    expected = sum(int(500 * 0.01 ** (rank / 99)) for rank in range(100))
    assert sum(task["train_samples"] for task in tasks) == expected
    assert load_preset("long_tail_cifar100").samples["train"] == expected


@pytest.mark.filterwarnings("ignore:A task ends after epoch 1")
@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "method"), [(name, method) for name in CIFAR for method in load_preset(name).methods]
)
def test_a_shortened_preset_runs(name, method):
    is_tailed = "tail" in name
    short = {"dataset": stand_in(name, 100 if is_tailed else 4), "encoder": "conv"}
    if "blurry" in name:
        short["eval_every"] = 4
    elif "online" in name:
        short |= {"nb_classes": 4, "nb_tasks": 2}
    else:
        short |= {"nb_classes": 6, "increment": [4, 2], "max_epochs": 1, "first_task_epochs": 1}
    short |= {"train_samples_per_class": 100 if is_tailed else 3, f"{method}.buffer_size": 100}
    short |= {"foster.epochs": 1} if method == "foster" else {}
    short |= {"gdumb.epochs": 1} if method == "gdumb" else {}
    results = make_experiment(preset=name, method=method, device="cpu", **short).run()
    assert results.metrics[results.config["headline"]] is not None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A task ends after epoch 1")
@pytest.mark.parametrize(
    ("name", "method"),
    [
        (name, method)
        for name in (*VIT, "text_banking77")
        for method in sorted({"inflora", "simplecil", *load_preset(name).methods})
    ],
)
def test_a_shortened_preset_for_a_transformer_runs(name, method):
    short = stand_ins(name) | {"nb_classes": 4, "increment": 2, "device": "cpu"}
    short |= {"encoder_input_size": 32} if name in VIT else {}
    if method in ("aper", "ranpac"):
        short |= {"first_task_epochs": 1} | ({} if method == "aper" else {"projection_size": 16})
    elif method != "simplecil":
        short["max_epochs"] = 1
    results = make_experiment(preset=name, method=method, **short).run()
    assert results.pooled_last is not None and list(results.pretrained) == [short["encoder"]]


@pytest.mark.filterwarnings("ignore:.*A task ends after epoch 1")
def test_a_study_on_a_folder_ends_with_the_published_figures(tmp_path, capsys):
    rng = np.random.default_rng(0)
    for part, count in (("train", 3), ("test", 1)):
        for label in ("apple", "bee", "can", "sea"):
            (folder := tmp_path / "pictures" / part / label).mkdir(parents=True)
            for index in range(count):
                pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(folder / f"{index}.png")
    command = (
        f"study --preset cifar100_b50_inc10 --dataset {tmp_path}/pictures --methods wa --seeds 0 "
        f"--increment 3 1 --max_epochs 1 --first_task_epochs 1 --output_dir {tmp_path}/study "
        "--cell 0 --device cpu"
    )
    assert main(command.split()) == 0
    printed = capsys.readouterr()
    assert "wa on cifar100_b50_inc10, seed 0: pooled_average 0." in printed.err
    assert "0.56 (other protocol)" in printed.out and "max_epochs is 1, not 170" in printed.out
    assert "there are 12 train samples, not 50000" in printed.out

    # Another headline is no other experiment.
    assert main([*command.split(), "--headline", "nearest_mean_last"]) == 0
    assert "Ranked by nearest mean last" in capsys.readouterr().out
    assert Report.load(tmp_path / "study").to_dataframe().headline[0] == "pooled_average"


def test_info_shows_the_published_figures(capsys):
    assert main(["info", "seq_cifar10"]) == 0
    lines = capsys.readouterr().out.splitlines()
    [row] = [line for line in lines if "0.4479" in line]
    [source] = [line for line in lines if line.startswith(row.split()[-1])]
    assert "--er.buffer_size 200" in row and "Buzzega" in source


@pytest.mark.slow
def test_a_study_says_at_its_start_that_the_preset_has_no_memory_for_a_method(tmp_path):
    options = {"preset": "split_mnist_class", "dataset": "digits", "seeds": 0, "dry_run": True}
    with pytest.warns(UserWarning, match="no values for scr, .* scr.buffer_size of 200") as caught:
        run_study(**options, methods=["er", "ewc", "scr"], output_dir=tmp_path)
    assert len(caught) == 1
    run_study(**options, methods=["scr"], scr={"buffer_size": 200}, output_dir=tmp_path)
