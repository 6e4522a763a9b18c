"""Install the package with each extra alone, and use that extra.

python benchmarks/extras.py [EXTRA ...]

The package is installed once without extras, and each extra goes into a copy of that environment.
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
_MAIN = "-m sequoia_like.main"
# Python's arguments. Whatever would be downloaded comes from uses.py.
USES = {
    "none": f"{_MAIN} study {_SL} --methods er --seeds 0 --output_dir study",
    "bench": "-m peers",
    "continuum": f"{_MAIN} {_SL} --dataset uses:in_memory",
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


def install(environment: Path, target: str) -> None:
    pip = [environment / "bin/python", "-m", "pip", "install", "--quiet", target]
    subprocess.run(pip, check=True)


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
        install(base, str(source))
        for extra in extras:
            shutil.copytree(base, own, symlinks=True, copy_function=os.link)
            if extra != "none":
                install(own, f"{source}[{extra}]")
            command = [own / "bin/python", *USES[extra].split()]
            ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            print(f"{extra}: {ended.stderr if ended.returncode else 'works'}", flush=True)
            failed += [extra] if ended.returncode else []
            shutil.rmtree(own)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(USES)))
