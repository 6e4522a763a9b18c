"""The GPU benchmark still runs, in its small form."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_small_form_fills_its_table_and_goes_on_after_a_failure(tmp_path):
    # The folder holds no Mammoth.
    flags = ["--mammoth", tmp_path, "--output_dir", tmp_path, "--skip", "derpp.compile"]
    environment = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    run = subprocess.run(
        [sys.executable, ROOT / "benchmarks/gpu.py", *flags],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    lines = [line.split("|")[1:-1] for line in run.stdout.splitlines()[4:]]
    rows = {name.strip(): [cell.strip() for cell in cells] for name, _, *cells in lines}
    failed = [name for name, cells in rows.items() if "**" in cells[-1]]
    assert (run.returncode, failed) == (1, ["derpp.mammoth"]), run.stderr
    assert "ModuleNotFoundError" in rows["derpp.mammoth"][-1]
    timed = {name for name, cells in rows.items() if cells[0]}
    assert timed >= {"derpp.plain", "derpp.bare", "icarl.plain", "sac.plain", "sac.sb3"}
    assert rows["sac.plain"][3].startswith("sb3 ")
    for method in ("derpp", "sac", "td3", "dqn"):
        assert rows[f"weights.{method}"][-1].endswith("eager again 0.")
    assert run.stdout.splitlines()[1:] == (tmp_path / "table.md").read_text().splitlines()[1:]
