"""Write what a version stores, for later ones to open: python -m tests.support.storing"""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from packaging.version import Version

from sequoia_like import Observations, __version__, extend_run, load_method
from sequoia_like.core.batch import map_tensors
from sequoia_like.core.spaces import zeros_in
from sequoia_like.core.state import unpack
from sequoia_like.core.view import SettingView
from sequoia_like.experiments import make_experiment, run_study, run_sweep
from tests.support.data import images
from tests.support.pairs import checkpoints, tiny_run, undo_the_end, write_images
from tests.support.stored_names import as_text, stored_names

STORED = Path(__file__).parents[1] / "stored"
# Between them they hold every kind of state.
FIRST_RUNS = {
    "incremental_sl": [
        *("baseline+er+ewc+si+lwf+cbp+vae", "baseline+icarl+mas+redo+rotation"),
        *("baseline+derpp+er_ace+agem+gem+l2+l2_init+shrink_perturb+ae", "baseline+gdumb"),
        *("ncm", "slda", "ranpac"),
    ],
    "task_incremental_sl": ["baseline+packnet", "baseline+hat", "baseline+pnn"],
    "continual_rl": ["reinforce", "a2c", "trpo", "a3c", "acer", "dqn", "dreamer", "random"],
    "task_incremental_rl": ["ppo+clone", "sac", "td3", "hiro", "spirl", "sb3.dqn"],
}
# By the release that first stored them.
RUNS = {
    "0.1.0": FIRST_RUNS,
    "0.2.0": {
        "incremental_sl": [
            *(f"baseline+{name}" for name in ("bic", "wa", "lucir", "der_expand", "foster", "scr")),
            *(f"baseline+{name}" for name in ("dgr", "lora+slca", "olora", "inflora", "l2p")),
            *("baseline+dualprompt", "baseline+coda_prompt", "simplecil", "aper", "fecam"),
        ],
        "task_incremental_rl": ["pqn", "dreamer+ewc", "ppo+si"],
    },
}
_FURTHER_OPTIONS = {
    "baseline+wa": {"probes": ["cka"], "eval_every": 4},
    "dreamer+ewc": {"buffer": "episode_reservoir", "buffer_size": 100},
    "ppo+si": {"wrappers": ["NormalizeObservation"]},
}


def runs_of(version):
    """The setting of each method that a release has stored."""
    earlier = (runs for first, runs in RUNS.items() if Version(first) <= Version(version))
    return {method: name for runs in earlier for name, own in runs.items() for method in own}


def unpack_release(version, folder):
    shutil.unpack_archive(STORED / f"{version}.tar.xz", folder, filter="data")
    for path in (*folder.rglob("*.json"), *folder.rglob("*.yaml")):
        path.write_text(path.read_text().replace("FOLDER", str(folder)))
    return folder


def answers(directory):
    """What a run's method does with fixed inputs."""
    stored = torch.load(checkpoints(directory)[-1])["view"]
    view = SettingView.from_dict(unpack(stored), torch.device("cpu"))
    x = map_tensors(
        lambda zeros: (0.7 * torch.arange(zeros.numel())).sin().view_as(zeros),
        zeros_in(view.observation_space, 6),
    )
    labels = torch.arange(6) % 2 if view.assumptions.test_task_labels else None
    view.action_space.seed(0)
    torch.manual_seed(0)
    actions = load_method(directory).get_actions(Observations(x, labels), view.action_space)
    return torch.as_tensor(getattr(actions, "y_pred", actions)).flatten().tolist()


def _store_runs():
    expected = {}
    for method, setting in runs_of(__version__).items():
        options = tiny_run(method, setting) | _FURTHER_OPTIONS.get(method, {})
        directory = Path("runs", method)
        if not method.startswith("sb3"):
            steps = make_experiment(**options).run().statistics["train_steps"]
            options["checkpoint_every"] = int(0.6 * steps)
        results = make_experiment(**options, output_dir=directory).run()
        undo_the_end(directory)
        expected[method] = {"answers": answers(directory), "results": results.to_dict()}
    Path("expected.json").write_text(json.dumps(expected))


def _store_study_and_sweep():
    shared = tiny_run("baseline", "incremental_sl")
    del shared["method"]
    run_study(**shared, methods=["baseline", "er"], seeds=[0, 1], output_dir="study")
    undo_the_end(Path("study/incremental_sl/er/seed_1"))
    run_sweep(**shared, method="ewc", max_runs=2, output_dir="sweep")
    undo_the_end(Path("sweep/trial_001/seed_0"))


def _store_extension():
    x, y, x_test, y_test = images(side=3, classes=2)
    np.savez("more.npz", x_train=x, y_train=y + 4, x_test=x_test, y_test=y_test + 4)
    options = tiny_run("baseline+derpp", "incremental_sl")
    make_experiment(**options, keep_checkpoints="tasks", output_dir="parent").run()
    further = {"old_datasets": ["images.npz"], "keep_checkpoints": "last"}
    results = extend_run("parent", "more.npz", "extended", **further)
    Path("extended.json").write_text(json.dumps(results.to_dict()))
    undo_the_end(Path("extended"))
    # It has the parent's options, and so the path of its data on this machine.
    checkpoint = torch.load(path := checkpoints(Path("extended"))[-1])
    checkpoint["source"]["history"]["origins"][0]["config"]["dataset"] = "FOLDER/images.npz"
    torch.save(checkpoint, path)


def main():
    archive = STORED / f"{__version__}.tar.xz"
    if archive.exists():
        raise SystemExit(
            f"{archive} stands for what users have stored, and is never written again."
        )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_images()
        _store_runs()
        _store_study_and_sweep()
        _store_extension()
        for path in [path for path in Path().rglob("*") if path.is_file()]:
            if path.suffix == ".png" or path.name.startswith((".", "report.")):
                path.unlink()
            elif path.suffix in (".json", ".yaml"):
                text = path.read_text().replace(folder, "FOLDER")
                path.write_text(text.replace(str(Path.home()), "FOLDER"))
        shutil.make_archive(str(STORED / __version__), "xztar", owner="root", group="root")
    (STORED / f"{__version__}.names.txt").write_text(as_text(stored_names()), "utf-8")


if __name__ == "__main__":
    main()
