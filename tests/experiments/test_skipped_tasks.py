"""Presets and reports, where evaluations skip the tasks that have not begun."""

import json
import re

import numpy as np
import pytest
import yaml

from sequoia_like import Results, UserError
from sequoia_like.experiments import Report, make_experiment, resume, run_study
from sequoia_like.experiments.presets import load_preset, preset_names
from sequoia_like.experiments.report import charts
from sequoia_like.experiments.report.heat_maps import heat_maps
from sequoia_like.experiments.report.published import published_beside
from sequoia_like.experiments.studies.dry_run import DryRunner
from tests.experiments.test_presets import recorded
from tests.support.pairs import undo_the_end

ONLINE = {"preset": "online_cifar100", "dataset": "digits", "nb_tasks": 2, "encoder": "mlp"}
ONLINE |= {"train_samples_per_class": 4, "hidden": [8], "threads": 1}


def test_the_large_presets_skip_tasks_and_take_a_gpu_and_no_others_do():
    for name in preset_names():
        chosen = [load_preset(name).options.get(key) for key in ("evaluate_tasks", "device")]
        others = [None, "auto" if name == "atari_cora" else None]
        assert chosen == (["begun", "auto"] if re.search("cifar|vit|text", name) else others)


def test_a_preset_yields_to_a_headline_that_needs_all_tasks_and_the_user_does_not():
    options = ONLINE | {"headline": "forward_transfer", "device": "cpu"}
    assert make_experiment(**options).run().forward_transfer is not None
    with pytest.raises(UserError, match="needs evaluate_tasks all"):
        make_experiment(**options, evaluate_tasks="begun").run()


def test_a_preset_runs_in_a_mixed_stream():
    results = make_experiment(**ONLINE, setting="traditional_sl", device="cpu").run()
    assert np.isfinite(results.transfer_matrix).all() and np.isnan(results.initial_scores).all()


def test_on_a_cluster_a_presets_device_is_the_cpu():
    with DryRunner(is_here=False, cpus_per_run=None) as runner:
        run = runner.dry_run(ONLINE, ())
        assert run.options["device"] == "cpu" and not run.demands.uses_gpu
        assert runner.dry_run(ONLINE | {"device": "cuda"}, ()).demands.uses_gpu


def as_if_from_before_the_options(directory):
    manifest = json.loads((directory / "run.json").read_bytes())
    del manifest["when_absent"]
    for name in ("evaluate_tasks", "eval_batch_size"):
        del manifest["config"][name]
    (directory / "run.json").write_text(json.dumps(manifest))
    (directory / "config.yaml").write_text(yaml.safe_dump(manifest["config"]))


@pytest.mark.parametrize("by_command", [True, False])
def test_a_run_that_an_older_preset_began_goes_on_as_it_was(by_command, tmp_path):
    options = ONLINE | {"output_dir": tmp_path}
    whole = make_experiment(**options, evaluate_tasks="all", device="cpu").run()
    as_if_from_before_the_options(tmp_path)
    undo_the_end(tmp_path)
    again = make_experiment(**options, resume=True)
    assert (again.config.device, again.config.evaluate_tasks) == ("cpu", "all")
    results = again.run() if by_command else resume(tmp_path)
    assert results.resumed_at and results.metrics == whole.metrics
    assert make_experiment(**options, resume=True).run().metrics == whole.metrics


def test_a_study_that_an_older_preset_began_grows_as_it_was(tmp_path):
    options = ONLINE | {"methods": ["er"], "output_dir": tmp_path, "progress": False}
    first = run_study(**options, seeds=[0], cell=0, evaluate_tasks="all", device="cpu").cells[0]
    as_if_from_before_the_options(first.directory)
    added = Results.load(run_study(**options, seeds=[0, 1], cell=1).cells[0].directory)
    assert added.forward_transfer is not None and added.config["device"] == "cpu"


def test_neither_option_departs_from_a_published_protocol():
    run = recorded("seq_cifar10", evaluate_tasks="all", eval_batch_size=7)
    assert run.config["device"] == "cpu" and published_beside([run], None).departures == ()


def store(directory, method, seed, tasks, **config):
    later = 30.0 if tasks == "all" else np.nan
    Results(
        setting="incremental_rl",
        method=method,
        seed=seed,
        objective_name="episode_return",
        lower_is_better=False,
        transfer_matrix=[[100, later], [60, 80]],
        initial_scores=[later - 20] * 2,
        row_steps=[5, 10],
        config={"evaluate_tasks": tasks, **config},
    ).save_to_dir(directory / f"{method}_{seed}_{tasks}")


def test_a_report_pools_both_kinds_and_shows_only_what_every_seed_has(tmp_path):
    for seed in range(4):
        store(tmp_path, "whole", seed, "all", eval_batch_size=seed + 1)
        store(tmp_path, "mixed", seed, "all" if seed else "begun")
    store(tmp_path, "whole", 0, "begun")
    report = Report.load(tmp_path)
    table = report.to_dataframe().set_index("method")
    assert table.seeds.tolist() == [4, 4] and table.forgetting.tolist() == [40, 40]
    assert table.forward_transfer["whole"] == 20 and np.isnan(table.forward_transfer["mixed"])
    [ranking] = report._rankings
    palette = report._palettes[ranking]
    of_begun, of_all = charts.line_charts(ranking, palette)["scores"]
    assert {line.name: len(line.places) for line in of_begun.lines} == {"mixed": 2, "whole": 2}
    assert [(line.name, len(line.places)) for line in of_all.lines] == [("whole", 3)]
    [maps] = heat_maps(ranking, palette)
    cells = {each.name: str(each.values[0, 1]) for each in maps.panels}
    assert cells == {"mixed": "nan", "whole": "30.0"} and maps.scale == (30, 100)
    assert "nan" not in report.to_html().replace("dominant", "")
    with pytest.raises(UserError, match="forward_transfer is undefined for mixed"):
        Report.load(tmp_path, headline="forward_transfer")
