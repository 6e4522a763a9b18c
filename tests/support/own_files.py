"""Small files of the kinds that users have."""

import numpy as np
import pandas as pd
from PIL import Image

from sequoia_like.experiments import make_experiment

COLOURS = {
    **{"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)},
    **{"=white": (220, 220, 220), "black": (20, 20, 20), "yellow": (200, 200, 30)},
}


def write_pictures(folder, names, side=6, noise=90, train=8, test=5):
    rng = np.random.default_rng(list(map(ord, names[0])))
    for part, count in (("train", train), ("test", test)):
        for name in names:
            (folder / part / name).mkdir(parents=True)
            for number in range(count):
                pixels = rng.normal(COLOURS[name], noise) + rng.normal(0, 20, (side, side, 3))
                image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                image.save(folder / part / name / f"{number}.png")
    return folder


def write_flowers(folder, kinds, count=20):
    """Tables in which the size tells the kind, but not always. The time needs double precision."""
    rng = np.random.default_rng(kinds[0])
    folder.mkdir()
    for part in ("train", "test"):
        kind = np.repeat(kinds, count)
        columns = {
            "size": rng.normal(100 + 10 * kind, 6).round(2),
            "soil": rng.choice(["clay", "sand", "7"], len(kind)),
            "time": 1_700_000_000 + rng.integers(60, size=len(kind)),
            "kind": [f"kind {own}" for own in kind],
        }
        pd.DataFrame(columns).to_csv(folder / f"{part}.csv", index=False)
    return folder


def run(directory, dataset, method="er", setting="incremental_sl", **options):
    small = {"nb_tasks": 2, "batch_size": 8, "threads": 1}
    options = {"setting": setting, "method": method, "dataset": dataset} | small | options
    return make_experiment(output_dir=directory, **options).run()
