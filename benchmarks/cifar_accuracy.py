"""Train PyCIL, Mammoth and ours on shortened protocols, for the scores in docs/evidence/cifar.md.

python benchmarks/cifar_accuracy.py --pycil FOLDER --cifar100 FOLDER \\
    --mammoth FOLDER --cifar10 FOLDER --output_dir runs/cifar

Give either peer with its images, or both. Runs that have finished are not repeated.
"""

import importlib
from dataclasses import asdict

import cifar_ours
import numpy as np
from cifar_running import PAGE, TITLES, Peer, in_own_process, peers_asked, stored
from peers.cifar import Protocol, Schedule, Scores
from running import write_table
from scipy import stats

PROTOCOLS = {
    "pycil": Protocol(
        increments=(5, 2, 2),
        train_images=100,
        test_images=80,
        batch_size=16,
        buffer_size=90,
        schedule=Schedule(5, 0.01, (3,), 2e-4),
        first_schedule=Schedule(6, 0.01, (4,), 5e-4),
    ),
    "mammoth": Protocol(
        increments=(2,) * 5,
        train_images=80,
        test_images=40,
        batch_size=10,
        buffer_size=100,
        schedule=Schedule(2, 0.03),
        slim=True,
    ),
}
# With one seed, PyCIL's methods would all start from the same first task.
SEEDS = {
    "pycil": {"replay": (0, 1, 2), "icarl": (3, 4, 5, 9, 10, 11, 12, 13), "wa": (6, 7, 8)},
    "mammoth": {"er": (0, 1, 2, 6, 7, 8), "derpp": (3, 4, 5, 9, 10, 11)},
}


# Each classifier that is scored, with the stem of our metrics' names for it.
CLASSIFIERS = {
    "pycil": {"head": "head", "nearest_mean": "nearest_mean"},
    "mammoth": {"head": "pooled"},
}
SUMMARIES = {"last": lambda by_task: by_task[-1], "average": np.mean}


def scores(peer: Peer, side: str, method: str, seed: int) -> Scores:
    protocol = PROTOCOLS[peer.name]

    def train() -> Scores:
        if side != "peer":
            return cifar_ours.train(method, protocol, peer.load(protocol), seed)
        runner = importlib.import_module(f"peers.with_{peer.name}")
        return runner.train(peer.code, method, protocol, peer.load(protocol), seed)

    return stored(peer.output_dir / f"{method}-{side}-{seed}.json", asdict(protocol), train)


def compared(ours: list[float], theirs: list[float]) -> list[str]:
    """The two figures, their difference, and its 95% interval by Welch's t-test."""
    low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    figures = [f"{np.mean(side):.1f} ± {np.std(side, ddof=1):.1f}" for side in (ours, theirs)]
    return [*figures, f"{np.mean(ours) - np.mean(theirs):+.1f}", f"{low:+.1f} to {high:+.1f}"]


def rows_of(peer: Peer, method: str) -> list[list[str]]:
    seeds, rows = SEEDS[peer.name][method], []
    sides = [[scores(peer, side, method, seed) for seed in seeds] for side in ("ours", "peer")]
    name = f"`{cifar_ours.PYCIL.get(method, method)}`"
    for classifier, stem in CLASSIFIERS[peer.name].items():
        for summary, summarise in SUMMARIES.items():
            values = [[summarise(run[classifier]) for run in side] for side in sides]
            rows.append([name, f"`{stem}_{summary}`", str(len(seeds)), *compared(*values)])
    return rows


def write_scores(peer: Peer) -> None:
    rows = [row for method in SEEDS[peer.name] for row in rows_of(peer, method)]
    header = ["Method", "Score", "Seeds", "Ours", TITLES[peer.name], "Difference", "95% interval"]
    write_table(PAGE, f"{peer.name}_accuracy", header, rows)


if __name__ == "__main__":
    for asked in peers_asked(__doc__):
        in_own_process(write_scores, asked)
