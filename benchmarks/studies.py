"""Rerun a table of docs/evidence/reports.md, and write it into that page.

python benchmarks/studies.py coverage
python benchmarks/studies.py times --output_dir runs/times
"""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from running import write_table

from sequoia_like.experiments.report.estimates import estimate, interquartile_mean, mean

PAGE = Path(__file__).parents[1] / "docs/evidence/reports.md"
SEEDS = (2, 3, 5, 10, 20)
STUDY = "study --setting incremental_sl --methods baseline ewc er derpp --seeds 0 1 2 3 4"


# Each has mean 0. The skewed one's interquartile mean is another number.
SCORES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: 1 - rng.exponential(size=shape),
    "two peaks": lambda rng, shape: rng.choice([-1, 1], shape) + 0.1 * rng.normal(size=shape),
}
SAMPLES = 10_000


def covered(draw, statistic, is_paired: bool, count: int) -> float:
    rng = np.random.default_rng(count)
    own, other = draw(rng, (2, SAMPLES, count))
    if is_paired:
        # A seed's luck is shared by both methods.
        luck = rng.normal(size=own.shape)
        truth, found = 0, map(partial(estimate, statistic), own + luck, other + luck)
    else:
        truth, found = statistic(draw(rng, 10**6)), map(partial(estimate, statistic), own)
    return 100 * np.mean([each.low < truth < each.high for each in found])


def coverage() -> None:
    statistics, rows = {"mean": mean, "IQM": interquartile_mean}, []
    for kind, is_paired, name in itertools.product(SCORES, (False, True), statistics):
        shares = {n: covered(SCORES[kind], statistics[name], is_paired, n) for n in range(2, 21)}
        shown = [*(shares[count] for count in SEEDS), min(shares.values())]
        title = f"difference of {name}s" if is_paired else name
        rows.append([kind, title, *(f"{share:.1f}" for share in shown)])
    header = ["Scores", "Estimate", *(f"{count} seeds" for count in SEEDS), "Least, 2 to 20"]
    write_table(PAGE, "coverage", header, rows)


def seconds(*arguments: object) -> str:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sequoia_like.main", *map(str, arguments)], check=True)
    return f"{time.perf_counter() - start:.1f}"


def times(folder: Path) -> None:
    folder.mkdir(parents=True)
    study = seconds(*STUDY.split(), "--output_dir", folder / "study")
    originals = sorted(folder.glob("study/*/*/*/results.json"))
    for number, original in zip(range(1000), itertools.cycle(originals)):
        stored = json.loads(original.read_bytes())
        stored["method"], stored["config"]["dataset"] = f"m{number // 5 % 50}", f"d{number // 250}"
        (copy := folder / f"large/{number}").mkdir(parents=True)
        (copy / "results.json").write_text(json.dumps(stored))
        shutil.copy(original.with_name("confusion.npz"), copy)
    rows = [[f"`{STUDY}`", study], ["`report` on 1,000 runs", seconds("report", folder / "large")]]
    write_table(PAGE, "times", ["Command", "Seconds"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    tables = parser.add_subparsers(dest="table", required=True)
    tables.add_parser("coverage")
    tables.add_parser("times").add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args()
    coverage() if options.table == "coverage" else times(options.output_dir)
