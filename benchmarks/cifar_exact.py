"""Compare our updates with PyCIL's and Mammoth's, for the tables in docs/evidence/cifar.md.

python benchmarks/cifar_exact.py --pycil FOLDER --cifar100 FOLDER \\
    --mammoth FOLDER --cifar10 FOLDER --output_dir runs/cifar

Give either peer with its images, or both. Comparisons that have finished are not repeated.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import cifar_following
import cifar_ours
from cifar_recording import record
from cifar_running import PAGE, Peer, in_own_process, peers_asked, stored
from cifar_traces import differences
from peers.cifar import Protocol, Schedule
from running import folder_name, write_table
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR

PYCIL = Protocol(
    increments=(5, 3, 3),
    train_images=8,
    test_images=5,
    batch_size=16,
    buffer_size=32,
    schedule=Schedule(2, 0.01, (1,), 2e-4),
    first_schedule=Schedule(3, 0.02, (2,), 5e-4),
    augment=False,
)
# With two encoders or more, training at those rates is unstable, and rounding errors grow fast.
CALM = replace(
    PYCIL, schedule=Schedule(2, 0.001, (1,), 2e-4), first_schedule=Schedule(3, 0.002, (2,), 5e-4)
)
# In PyCIL, BiC's first task has no schedule of its own, and FOSTER's schedules are cosines.
BIC = replace(PYCIL, first_schedule=None)
FOSTER = replace(BIC, schedule=Schedule(2, 0.001, weight_decay=5e-4))
MAMMOTH = Protocol(
    increments=(2,) * 5,
    train_images=3,
    test_images=3,
    batch_size=4,
    buffer_size=10,
    schedule=Schedule(2, 0.001),
    augment=False,
)


@dataclass(frozen=True)
class Case:
    # The peer's name for it.
    method: str
    note: str
    protocol: Protocol
    # Changes to our side alone.
    options: dict[str, Any] = field(default_factory=dict)
    bic_choices: tuple[str, ...] = ()
    double: bool = True


def cosine_by_epoch(optimizer: Optimizer) -> CosineAnnealingLR:
    return CosineAnnealingLR(optimizer, FOSTER.schedule.epochs)


def _two_tasks(protocol: Protocol) -> Protocol:
    return replace(protocol, increments=protocol.increments[:2])


_HOLD = {"bic.held_out": cifar_following.HELD_OUT}
_BY_EPOCH = {"lr_schedule": "cifar_exact:cosine_by_epoch", "lr_schedule_unit": "epochs"}
# For each peer, its tables.
CASES = {
    "pycil": {
        "pycil_exact": [
            Case("replay", "-", PYCIL),
            Case("icarl", "-", PYCIL),
            Case("icarl", "4 exemplars a class", replace(_two_tasks(PYCIL), rows_per_class=4)),
            Case("wa", "-", PYCIL),
            Case("der", "a tenth of the rates", CALM),
            Case("bic", "both of PyCIL's choices", BIC, _HOLD, ("softmax", "batch_norm")),
            Case("foster", "a tenth of the rate, a cosine by epoch", FOSTER, _BY_EPOCH),
        ],
        "pycil_unequal": [
            Case("bic", "neither of PyCIL's choices", _two_tasks(BIC), _HOLD),
            Case("bic", "only its second softmax", _two_tasks(BIC), _HOLD, ("softmax",)),
            Case("bic", "only its batch norm", _two_tasks(BIC), _HOLD, ("batch_norm",)),
            Case("foster", "a tenth of the rate, our cosine by update", _two_tasks(FOSTER)),
            Case("wa", "temperature 2.002 for 2", _two_tasks(PYCIL), {"wa.temperature": 2.002}),
            Case("der", "-", PYCIL),
            Case("replay", "single precision", PYCIL, double=False),
        ],
    },
    "mammoth": {
        "mammoth_exact": [
            Case("er", "-", MAMMOTH),
            Case("derpp", "-", MAMMOTH),
            Case(
                "derpp",
                "slim network, alpha 0.2002 for 0.2",
                replace(MAMMOTH, slim=True),
                {"derpp.alpha": 0.2002},
            ),
        ],
    },
}
HEADER = ["Method", "Variant", "Tasks", "Updates", "Loss", "Weight", "Same images", "Score"]


def compare(peer: Peer, case: Case) -> dict[str, Any]:
    data = peer.load(case.protocol)
    options = cifar_ours.options_for(case.method, case.protocol) | case.options
    ours, chance = record(case.method, options, data, case.double, case.bic_choices)
    follow = getattr(cifar_following, f"follow_with_{peer.name}")
    theirs = follow(peer.code, case.method, case.protocol, data, chance, case.double)
    return differences(ours, theirs) | {"ours": ours.scores, "theirs": theirs.scores}


def row(peer: Peer, case: Case) -> list[str]:
    path = peer.output_dir / "exact" / f"{folder_name(f'{case.method} {case.note}')}.json"
    found = stored(path, asdict(case), partial(compare, peer, case))
    tasks = len(case.protocol.increments)
    return [
        f"`{cifar_ours.PYCIL.get(case.method, case.method)}`",
        case.note,
        str(tasks) if found["tasks"] == tasks else f"{found['tasks']} of {tasks}",
        str(found["updates"]),
        f"{found['loss']:.0e}",
        f"{found['weight']:.0e}",
        f"{found['stored_alike']} of {found['stored']}",
        f"{found['score']:.3g}",
    ]


def write_tables(peer: Peer) -> None:
    for name, cases in CASES[peer.name].items():
        write_table(PAGE, name, HEADER, [row(peer, case) for case in cases])


if __name__ == "__main__":
    for asked in peers_asked(__doc__):
        in_own_process(write_tables, asked)
