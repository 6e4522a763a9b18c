"""Five runs of two digits each, chained with `extend_run`, beside one run of five tasks.

python benchmarks/extending.py --mnist FOLDER

It writes the table in docs/evidence/extending.md.
"""

import argparse
import struct
import tempfile
import warnings
from pathlib import Path

import numpy as np
from running import figure, write_table

from sequoia_like import Config, extend_run
from sequoia_like.experiments import make_experiment
from sequoia_like.settings import IncrementalSLSetting
from sequoia_like.settings.sl.data import LabelledData
from sequoia_like.settings.sl.datasets import load_dataset

PAGE = Path(__file__).parents[1] / "docs/evidence/extending.md"
SHARED = {"max_epochs": 1, "val_fraction": 0, "threads": 1, "progress": False}
METHODS = {
    "er": {"setting": "incremental_sl", "er.buffer_size": 1000},
    "derpp": {"setting": "incremental_sl", "derpp.buffer_size": 1000},
    "icarl": {"setting": "incremental_sl", "icarl.buffer_size": 1000},
    "ewc": {"setting": "task_incremental_sl"},
}


def write_digits(folder: Path, data: LabelledData, digits: range) -> Path:
    folder.mkdir()
    for stem, part in (("train", data.train), ("t10k", data.test)):
        own = part[np.flatnonzero(np.isin(part.y, digits))]
        for kind, array in (("images", own.x[:, 0].numpy()), ("labels", own.y.astype(np.uint8))):
            header = struct.pack(f">2x2B{array.ndim}I", 8, array.ndim, *array.shape)
            (folder / f"{stem}-{kind}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())
    return folder


def chained(data: LabelledData, options: dict) -> float:
    with tempfile.TemporaryDirectory() as name:
        runs = [Path(name, f"run {task}") for task in range(5)]
        for task, run in enumerate(runs):
            own = write_digits(Path(name, str(task)), data, range(2 * task, 2 * task + 2))
            if task:
                results = extend_run(runs[task - 1], own, run, threads=1, progress=False)
            else:
                make_experiment(**options, dataset=own, nb_tasks=1, output_dir=run).run()
            for file in own.glob("train*"):
                file.unlink()
    return results.objective


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--mnist", default="mnist", help="a folder of IDX files; unset: download")
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    warnings.filterwarnings("ignore", ".*until the run is extended")
    data, rows = load_dataset(IncrementalSLSetting(dataset=flags.mnist), Config().data_dir), []
    for method, own in METHODS.items():
        runs = [SHARED | own | {"method": method, "seed": seed} for seed in range(flags.seeds)]
        whole = [make_experiment(**each, dataset=flags.mnist).run().objective for each in runs]
        scores = (whole, [chained(data, each) for each in runs])
        rows.append(
            [f"`{method}`", f"`{own['setting']}`", *(figure(100 * np.array(s)) for s in scores)]
        )
        print(rows[-1], flush=True)
    write_table(PAGE, "chained", ["Method", "Setting", "One run", "Five chained runs"], rows)


if __name__ == "__main__":
    main()
