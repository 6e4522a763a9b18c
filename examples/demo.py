"""A run and a study, on data that needs no download. `make demo` runs this file."""

import shutil
from pathlib import Path

from sequoia_like.experiments import make_experiment, run_study

FOLDER = Path("runs/demo")

print("== A2C on one CartPole task, where 500 is the most ==", flush=True)
print(make_experiment(preset="cartpole_conflict", nb_tasks=1).run().summary(), end="\n\n")

print("== Four methods on digits, two classes at a time, with five seeds ==", flush=True)
shutil.rmtree(FOLDER, ignore_errors=True)
study = run_study(
    setting="incremental_sl", methods=["baseline", "ewc", "er", "derpp"], output_dir=FOLDER
)
print(f"\n{study.summary()}\n\nOpen {FOLDER / 'report.html'} in a browser.")
raise SystemExit(bool(study.failed))
