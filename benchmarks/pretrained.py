"""Rerun the tables of docs/evidence/pretrained-results.md, and write them into that page.

python benchmarks/pretrained.py --cifar100 FOLDER --banking77 FOLDER --output_dir DIR

It needs the extras pretrained and text. Runs that have finished are not repeated.
"""

import argparse
import shlex
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from peers import cifar
from running import figure, run, write_table

from sequoia_like import Results

PAGE = Path(__file__).parents[1] / "docs/evidence/pretrained-results.md"
HEADER = ["Method", "Learning rate", "Last", "Average", "Forgetting", "Trained weights"]
TUNING_SEED = 10


@dataclass(frozen=True)
class Row:
    title: str
    flags: str
    # The candidates, of which validation data chooses one.
    rates: tuple[float, ...] = ()
    rate_option: str = "learning_rate"


@dataclass(frozen=True)
class Table:
    flags: str
    rows: list[Row]
    seeds: int = 1
    # The size of the runs that are scored, and of those that choose a learning rate.
    scored: str = ""
    tuning: str = ""


_MASK = "--active_classes current"
_EPOCHS = "--max_epochs 3 --augment flip"
_COSINE = f"{_EPOCHS} --lr_schedule cosine"
_ADAPTED = "--first_task_epochs 10 --augment flip"
_FROZEN = f"--method baseline --freeze_encoder {_MASK}"

TABLES = {
    "vit_base": Table(
        "--preset vit_cifar100 --precision bf16 --feature_cache {cache}",
        [
            Row("`simplecil`", "--method simplecil"),
            Row("`fecam`", "--method fecam"),
            Row("`ranpac`, not adapted", "--method ranpac --adapt_first_task false"),
        ],
    ),
    "vit_tiny": Table(
        "--preset vit_cifar100 --encoder timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k "
        "--encoder_input_size 112 --encoder_crop 1 --encoder_normalize true --batch_size 16 "
        "--precision bf16",
        [
            Row("linear head, masked", f"{_FROZEN} {_EPOCHS}", (1e-3, 3e-3, 1e-2)),
            Row("fine-tuning", f"--method baseline {_EPOCHS}", (3e-5, 1e-4, 3e-4)),
            Row("fine-tuning, masked", f"--method baseline {_MASK} {_EPOCHS}", (3e-5, 1e-4, 3e-4)),
            *(
                Row(f"`{name}`", f"--method {name} {_EPOCHS}", (1e-3, 3e-3, 1e-2))
                for name in ("lora", "olora", "inflora", "l2p", "dualprompt", "coda_prompt")
            ),
            Row("`slca`", f"--method slca {_COSINE}", (1e-3, 3e-3, 1e-2)),
            Row("`simplecil`", "--method simplecil"),
            Row("`fecam`", "--method fecam"),
            Row(
                "`aper`", f"--method aper {_ADAPTED}", (0.01, 0.03, 0.1), "first_task_learning_rate"
            ),
            Row(
                "`ranpac`",
                f"--method ranpac --projection_size 3000 {_ADAPTED}",
                (0.01, 0.03, 0.1),
                "first_task_learning_rate",
            ),
        ],
        seeds=2,
        scored="--nb_classes 50 --train_samples_per_class 50",
        tuning="--nb_classes 20 --train_samples_per_class 80 --val_fraction 0.375",
    ),
    "text": Table(
        "--preset text_banking77",
        [
            Row("fine-tuning", "--method baseline", (3e-5, 1e-4)),
            Row("`er`", "--method er", (3e-5, 1e-4)),
            Row("linear head, masked", _FROZEN, (3e-3, 1e-2)),
            Row("`olora`", "--method olora", (1e-3, 3e-3)),
            Row("`simplecil`", "--method simplecil"),
        ],
        scored="--train_samples_per_class 20",
        tuning="--nb_classes 22 --train_samples_per_class 30 --val_fraction 0.333",
    ),
}


def trial(table: Table, row: Row, dataset: str, folder: Path) -> tuple[float | None, list[Results]]:
    """The learning rate that was chosen, and the scored runs."""
    flags = f"{table.flags} {row.flags}".format(cache=shlex.quote(str(folder / "features")))

    def on_validation(rate: float) -> float:
        own = f"{flags} {table.tuning} --{row.rate_option} {rate} --evaluate_on validation"
        return run(own, TUNING_SEED, folder, dataset).objective

    rate = max(row.rates, key=on_validation, default=None)
    flags += f" {table.scored}" + ("" if rate is None else f" --{row.rate_option} {rate}")
    return rate, [run(flags, seed, folder, dataset) for seed in range(table.seeds)]


def cells(row: Row, rate: float | None, runs: list[Results]) -> list[str]:
    metrics = ("pooled_last", "pooled_average", "forgetting")
    scores = (100 * np.array([each.metrics[name] for each in runs]) for name in metrics)
    rate = rate or runs[0].config.get("learning_rate")
    trained = runs[0].statistics.get("trained_parameters")
    size = "-" if trained is None else f"{trained:,}"
    return [row.title, "-" if rate is None else f"{rate:g}", *map(figure, scores), size]


def write_subset(cifar100: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = cifar.channels_first(cifar.load(cifar100, train_images=100, test_images=30))
    np.savez(path, **dict(zip(("x_train", "y_train", "x_test", "y_test"), arrays, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cifar100", type=Path, help="with train/ and test/")
    parser.add_argument("--banking77", help="with train.csv and test.csv")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    for name in options.tables:
        if getattr(options, data := "banking77" if name == "text" else "cifar100") is None:
            parser.error(f"The table {name} needs --{data}.")
    subset = options.output_dir / "cifar100.npz"
    if options.cifar100 and not subset.exists():
        write_subset(options.cifar100, subset)
    for name in options.tables:
        table, dataset = TABLES[name], options.banking77 if name == "text" else str(subset)
        # The first row of vit_base fills the cache for the others.
        workers = 1 if name == "vit_base" else options.workers
        with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
            of_row = partial(trial, table, dataset=dataset, folder=options.output_dir)
            pairs = zip(table.rows, pool.map(of_row, table.rows), strict=True)
            write_table(PAGE, name, HEADER, [cells(row, *outcome) for row, outcome in pairs])


if __name__ == "__main__":
    main()
