"""Rerun a table of docs/reports.md, and write it into that page.

python benchmarks/studies.py coverage
python benchmarks/studies.py times --output_dir runs/times
"""

import argparse
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from running import write_table

from sequoia_like.experiments.report.estimates import estimate, interquartile_mean, mean

PAGE = Path(__file__).parents[1] / "docs/reports.md"
SEEDS = (2, 3, 5, 10, 20)
STUDY = "study --setting incremental_sl --methods baseline ewc er derpp --seeds 0 1 2 3 4"


def coverage() -> None:
    def share(statistic, count: int) -> str:
        samples = np.random.default_rng(count).normal(size=(2000, count))
        intervals = (estimate(statistic, values) for values in samples)
        return f"{np.mean([each.low < 0 < each.high for each in intervals]):.0%}"

    statistics = {"mean": mean, "interquartile mean": interquartile_mean}
    rows = [[name, *(share(own, count) for count in SEEDS)] for name, own in statistics.items()]
    write_table(PAGE, "coverage", ["Seeds", *map(str, SEEDS)], rows)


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
    rows = [
        [f"`{STUDY}`", study, "60"],
        ["`report` on 1,000 runs", seconds("report", folder / "large"), "30"],
    ]
    write_table(PAGE, "times", ["Command", "Seconds", "Target"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    tables = parser.add_subparsers(dest="table", required=True)
    tables.add_parser("coverage")
    tables.add_parser("times").add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args()
    coverage() if options.table == "coverage" else times(options.output_dir)
