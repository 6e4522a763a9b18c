"""Install the committed package in each way, and with each extra alone, and use it.

python benchmarks/extras.py [wheel | git | EXTRA ...]

A wheel and a git URL each go into an empty environment. An extra goes into a copy of the wheel's.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
_SL = "--setting incremental_sl --nb_tasks 2 --max_epochs 1"
_RL = "--train_steps_per_task 64 --test_episodes_per_task 1 --max_episode_steps 8"
_TASKS = f"--setting incremental_rl --nb_tasks 2 {_RL}"
_ONE = f"--setting incremental_rl --nb_tasks 1 --num_envs 2 {_RL}"
_MAIN = "-m sequoia_like.main"
# A preset, and the report's page, are files that a package can lack.
_STUDY = f"{_MAIN} study --preset split_mnist_class --dataset digits --max_steps 9 --methods er"
# Python's arguments. Whatever would be downloaded comes from uses.py.
USES = {
    "wheel": f"{_STUDY} --seeds 0 --output_dir wheel",
    "git": f"{_STUDY} --seeds 0 --output_dir git",
    "atari": f"{_MAIN} {_ONE} --dataset atari/Pong --encoder nature",
    "bench": "-m peers",
    "continuum": f"{_MAIN} {_SL} --dataset uses:in_memory",
    "docs": "-m sphinx --quiet --fail-on-warning source/docs site",
    "metaworld": f"{_MAIN} {_ONE} --dataset metaworld/window-close --method sac",
    "minatar": f"{_MAIN} --preset minatar_sequence --eval_every 64 --num_envs 2 {_RL}",
    "minigrid": f"{_MAIN} --preset minigrid_rooms {_RL}",
    "mujoco": f"{_MAIN} {_TASKS} --dataset Hopper-v5",
    "pixels": f"{_MAIN} {_TASKS} --pixels --encoder conv",
    "pretrained": f"{_MAIN} {_SL} --encoder timm/resnet18.a1_in1k --encoder_input_size 32",
    "ray": f"{_MAIN} study {_SL} --methods er --seeds 0 --engine ray --output_dir ray",
    "sb3": f"{_MAIN} {_TASKS} --method sb3.a2c",
    "sweep": f"{_MAIN} sweep {_SL} --max_runs 2 --output_dir sweep",
    "text": f"{_MAIN} {_SL} --encoder hf/facebook/dinov2-small --encoder_input_size 28",
    "tensorboard": f"{_MAIN} {_SL} --tensorboard --output_dir tensorboard",
}
_FILES = {
    "peers.py": "import avalanche.training, stable_baselines3",
    "uses.py": """import numpy as np
from continuum.datasets import InMemoryDataset

def in_memory():
    return InMemoryDataset(np.zeros((40, 8, 8, 3), "u1"), np.arange(40) % 4)
""",
}


def pip(environment: Path, *arguments: str | Path) -> None:
    subprocess.run([environment / "bin/python", "-m", "pip", "--quiet", *arguments], check=True)


def main(extras: list[str]) -> int:
    failed = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in _FILES.items():
            (folder / file).write_text(text)
        # Building leaves files beside the source.
        source, base, own = folder / "source", folder / "base", folder / "own"
        subprocess.run(["git", "clone", "--quiet", ROOT, source], check=True)
        venv.create(base, with_pip=True, symlinks=True)
        pip(base, "wheel", "--no-deps", "--wheel-dir", folder, source)
        [wheel] = folder.glob("*.whl")
        pip(base, "install", wheel)
        for extra in extras:
            if extra == "git":
                venv.create(own, with_pip=True, symlinks=True)
                pip(own, "install", f"git+{source.as_uri()}")
            else:
                shutil.copytree(base, own, symlinks=True, copy_function=os.link)
            if extra not in ("wheel", "git"):
                pip(own, "install", f"{wheel}[{extra}]")
            command = [own / "bin/python", *USES[extra].split()]
            ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            print(f"{extra}: {ended.stderr if ended.returncode else 'works'}", flush=True)
            failed += [extra] if ended.returncode else []
            shutil.rmtree(own)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(USES)))
