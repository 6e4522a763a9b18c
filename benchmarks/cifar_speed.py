"""Time two CIFAR workloads on the CPU, and write the ratios into docs/evidence/performance.md.

python benchmarks/cifar_speed.py --release FOLDER --cifar100 FOLDER \\
    --mammoth FOLDER --cifar10 FOLDER

Give either pair, or both: the other row of the table stays as it is. It needs a machine that does
nothing else. The two sides run in turn, each time in a new process, on two threads.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import workloads
from comparison import HEADER, PAGE, Comparison
from peers import cifar
from worker import Worker

# As many as Mammoth always takes.
THREADS = 2
_TITLES = {
    "release": "`online_cifar100` with `er`, start to exit; release 0.1.0",
    "mammoth": "An update of `derpp` on `seq_cifar10`; Mammoth",
}
_DATA_SETS = {"release": "cifar100", "mammoth": "cifar10"}
# What the command sequoia-like does, once it is sure of its code.
_COMMAND = """
import pathlib, sys, sequoia_like
if pathlib.Path(sequoia_like.__file__).parents[1] != pathlib.Path(sys.argv.pop(1)):
    sys.exit(f"The wrong code was imported: {sequoia_like.__file__}")
from sequoia_like.main import main
sys.exit(main())
"""


def _start_to_exit(code: Path, data: Path, flags: list[str], seed: int) -> tuple[float, float]:
    command = [sys.executable, "-c", _COMMAND, str(code), "--preset", "online_cifar100", *flags]
    command += ["--method", "er", "--dataset", str(data), "--seed", str(seed)]
    command += ["--device", "cpu", "--threads", str(THREADS)]
    paths = os.pathsep.join(filter(None, [str(code), os.getenv("PYTHONPATH")]))
    environment, start = os.environ | {"PYTHONPATH": paths}, time.perf_counter()
    run = subprocess.run(command, cwd=data.parent, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if run.returncode:
        raise SystemExit(f"The run of {code} failed:\n{run.stderr}")
    print(f"{code}: {seconds:.1f} s", *re.findall(r"\w+ seconds +\S+", run.stdout), sep="; ")
    return seconds, float(re.search(r"objective\W+(\d\.\d+)", run.stdout)[1])


def against_release(options: argparse.Namespace) -> list[str]:
    """Both read one file of bytes, so that decoding 60,000 pictures counts for neither."""
    size, flags = ((5, 2, 4), ["--nb_tasks", "2"]) if options.small else ((500, 100, 100), [])
    arrays = map(np.ascontiguousarray, cifar.channels_first(cifar.load(options.cifar100, *size)))
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "cifar100.npz")
        np.savez(data, **dict(zip(("x_train", "y_train", "x_test", "y_test"), arrays, strict=True)))
        codes = (Path(__file__).resolve().parents[1], options.release)
        sides = (partial(_start_to_exit, code, data, flags) for code in codes)
        return Comparison(_TITLES["release"], *sides, "{:.3f}", options.runs).row()


def _an_update(function: str, arguments: dict[str, Any], seed: int) -> tuple[float, float]:
    with Worker() as worker:
        timing = worker.call(function, arguments | {"seed": seed})
    print(f"{function}: {timing.seconds:.3f} s", *timing.notes)
    return timing.seconds, timing.result


def against_mammoth(options: argparse.Namespace) -> list[str]:
    # The first task then just fills the buffer.
    counts = (6, 4) if options.small else (256, 50)
    protocol, window = workloads.derpp(*counts, options.small)
    data = cifar.load(options.cifar10, *counts, workloads.DERPP_CLASSES)
    work = {"protocol": protocol, "data": data, "window": window, "device": "cpu"}
    ours = "our_steps:time_cifar", work | {"method": "derpp", "threads": THREADS}
    peer = "peers.with_mammoth:time_derpp", work | {"code": options.mammoth}
    sides = (partial(_an_update, *side) for side in (ours, peer))
    return Comparison(_TITLES["mammoth"], *sides, "{:.3f}", options.repeats).row()


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add, folder = parser.add_argument, lambda text: Path(text).resolve()
    add("--release", type=folder, help="the folder of the source of release 0.1.0")
    add("--mammoth", type=folder, help="the folder of Mammoth's code")
    for data_set in _DATA_SETS.values():
        add(f"--{data_set}", type=folder, help="has train/CLASS/ and test/CLASS/")
    add("--runs", type=int, default=1, help="seeds against the release (default: 1)")
    add("--repeats", type=int, default=5, help="seeds against Mammoth (default: 5)")
    add("--small", action="store_true", help="a trial on a few images, which writes nothing")
    options = parser.parse_args()
    for name, data_set in _DATA_SETS.items():
        if (getattr(options, name) is None) != (getattr(options, data_set) is None):
            parser.error(f"--{name} and --{data_set} go together.")
    if not (options.release or options.mammoth):
        parser.error("Give --release and --cifar100, or --mammoth and --cifar10.")
    for name, file in (("release", "sequoia_like/main.py"), ("mammoth", "main.py")):
        if (code := getattr(options, name)) and not (code / file).exists():
            parser.error(f"--{name}: {code} has no {file}.")
    if min(options.runs, options.repeats) < 1:
        parser.error("--runs and --repeats must be at least 1.")
    return options


def _rows_on_page() -> dict[str, list[str]]:
    marked = re.search("<!-- cifar -->\n(.*?)<!-- end -->", PAGE.read_text("utf-8"), re.S)
    if marked is None:
        raise SystemExit(f"{PAGE} has no place for the table cifar.")
    rows = [line.strip("| ").split(" | ") for line in marked[1].splitlines()]
    return {row[0]: row for row in rows}


def _write(row: list[str]) -> None:
    # Here, since Mammoth's process imports this file too, and should hold nothing of ours.
    from running import write_table

    rows = _rows_on_page() | {row[0]: row}
    write_table(PAGE, "cifar", HEADER, [rows[title] for title in _TITLES.values() if title in rows])


def main() -> None:
    options = _options()
    if not options.small:
        # Before the long runs, in case the page has no place for them.
        _rows_on_page()
    # Mammoth takes a GPU if it sees one.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for code, compare in ((options.mammoth, against_mammoth), (options.release, against_release)):
        if code is not None:
            row = compare(options)
            if not options.small:
                _write(row)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main()
