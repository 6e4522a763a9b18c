"""Three short runs on data that needs no download. `make demo` runs this file."""

from sequoia_like.methods import make_method
from sequoia_like.settings import IncrementalSLSetting, TraditionalRLSetting

digits = IncrementalSLSetting(dataset="digits", batch_size=16)
cartpole = TraditionalRLSetting(dataset="CartPole-v1", nb_tasks=1, train_steps_per_task=60_000)
runs = [
    (
        "Fine-tuning on digits, two classes at a time",
        digits,
        make_method("baseline", max_epochs=10),
    ),
    ("The same, replaying 200 stored images", digits, make_method("er", max_epochs=10)),
    ("A2C on CartPole, where 500 is the most", cartpole, make_method("a2c")),
]

for title, setting, method in runs:
    print(f"== {title} ==", flush=True)
    print(setting.apply(method).summary(), end="\n\n", flush=True)
