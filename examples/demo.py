"""Three short runs on data that needs no download. `make demo` runs this file."""

from sequoia_like.experiments import make_experiment

RUNS = {
    "Fine-tuning on digits, two classes at a time": {"setting": "incremental_sl"},
    "The same, replaying 200 stored images": {"setting": "incremental_sl", "method": "er"},
    "A2C on one CartPole task, where 500 is the most": {
        "preset": "cartpole_conflict",
        "nb_tasks": 1,
    },
}

for title, options in RUNS.items():
    print(f"== {title} ==", flush=True)
    print(make_experiment(**options).run().summary(), end="\n\n", flush=True)
