"""What a user without an extra is told. `benchmarks/extras.py` installs each alone."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from sequoia_like.core.errors import EXTRAS

RL, SL = "--setting incremental_rl", "--setting incremental_sl"
NEEDING = {
    "continuum": f"{SL} --dataset continuum/MNIST",
    "atari": f"{RL} --dataset atari/Pong",
    "metaworld": "--preset cw_quick",
    "minatar": "--preset minatar_sequence",
    "minigrid": "--preset minigrid_rooms",
    "mujoco": f"{RL} --dataset Hopper-v5",
    "pixels": f"{RL} --pixels",
    "pretrained": f"{SL} --encoder timm/resnet18",
    "ray": f"study {SL} --methods er --engine ray --output_dir ray",
    "sb3": f"{RL} --method sb3.ppo",
    "sweep": f"sweep {SL} --output_dir sweep",
    "text": f"{SL} --encoder hf/facebook/dinov2-small",
    "tensorboard": f"{SL} --tensorboard --output_dir tensorboard",
}
WITHOUT = """
import sys
# It tells by the installed files, and not by sys.modules, whether it can import transformers.
import torchmetrics
sys.modules.update(dict.fromkeys({modules}))
from sequoia_like.main import main
for command in {commands}:
    print(main(command.split()), file=sys.stderr)
"""


@pytest.mark.slow
def test_a_missing_extra_gives_its_install_command(tmp_path):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    declared = project["optional-dependencies"].keys() - {"dev", "docs", "test", "bench"}
    assert declared == set(EXTRAS.values()) == NEEDING.keys()
    script = WITHOUT.format(modules=[*EXTRAS], commands=[*NEEDING.values()])
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    for extra in NEEDING:
        assert f'pip install ".[{extra}]"\n2\n' in ended.stderr.decode()
    assert b"Traceback" not in ended.stderr
