"""What the two CIFAR comparisons share: their command line, processes and stored results."""

import argparse
import contextlib
import io
import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from peers import cifar

PAGE = Path(__file__).resolve().parents[1] / "docs/evidence/cifar.md"
TITLES = {"pycil": "PyCIL", "mammoth": "Mammoth"}
_DATA_SETS = {"pycil": "cifar100", "mammoth": "cifar10"}


@dataclass(frozen=True)
class Peer:
    name: str
    code: Path
    images: Path
    output_dir: Path

    def load(self, protocol: cifar.Protocol) -> cifar.Data:
        return cifar.load(self.images, protocol.train_images, protocol.test_images)


def peers_asked(description: str | None) -> list[Peer]:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    for name, data_set in _DATA_SETS.items():
        parser.add_argument(f"--{name}", type=Path, help=f"the folder of {TITLES[name]}'s code")
        parser.add_argument(f"--{data_set}", type=Path, help="has train/CLASS/ and test/CLASS/")
    parser.add_argument("--output_dir", type=Path, required=True)
    options, peers = parser.parse_args(), []
    for name, data_set in _DATA_SETS.items():
        folders = [getattr(options, name), getattr(options, data_set), options.output_dir / name]
        if all(folders):
            peers.append(Peer(name, *(folder.resolve() for folder in folders)))
        elif any(folders[:2]):
            parser.error(f"--{name} and --{data_set} go together.")
    if not peers:
        parser.error("Give --pycil and --cifar100, or --mammoth and --cifar10.")
    return peers


def in_own_process(function: Callable[[Peer], Any], peer: Peer) -> Any:
    """The peers have packages of the same names, so one process cannot import both."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, peer).result()


def stored(path: Path, protocol: dict[str, Any], compute: Callable[[], Any]) -> Any:
    """A finished run is not repeated. One whose protocol has changed since is an error."""
    given = {name: value for name, value in protocol.items() if value is not None}
    if not path.exists():
        torch.set_num_threads(1)
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            scores = compute()
        seconds = round(time.process_time() - start)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"protocol": given, "scores": scores, "seconds": seconds}))
    result = json.loads(path.read_text())
    if result["protocol"] != json.loads(json.dumps(given)):
        raise RuntimeError(f"{path} is the result of another protocol.")
    return result["scores"]
