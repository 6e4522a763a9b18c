"""Building a run without training, to learn which options it takes and whether it can work."""

import warnings
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sequoia_like.core.absence import RecordedOptions
from sequoia_like.core.errors import NoEffect, UserError
from sequoia_like.core.method import LEARNER_PREFIX
from sequoia_like.core.plain import to_plain
from sequoia_like.experiments.engines.jobs import Demands
from sequoia_like.experiments.experiment import Choices, Experiment
from sequoia_like.runs.directory import check_same_run, has_begun, read_manifest
from sequoia_like.runs.idle_gpu import has_gpu


@dataclass(frozen=True)
class CheckedRun:
    # Those that have an effect, and why each of the others has none.
    options: dict[str, Any]
    dropped: dict[str, str]
    resolved: dict[str, Any]
    when_absent: Mapping[str, Any]
    demands: Demands
    data_checksum: int | None
    # Options that were added after the earlier runs began, and the values that those had.
    old_values: dict[str, Any] = field(default_factory=dict)
    former_defaults: Mapping[str, Any] = field(default_factory=dict)

    def defaults_to_keep(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        return RecordedOptions(self.resolved, {}, self.former_defaults).defaults_to_keep(stored)


class DryRunner(ExitStack):
    """It keeps the latest data, since most methods of a study have the same."""

    def __init__(self, is_here: bool, cpus_per_run: int | None) -> None:
        super().__init__()
        self._is_here, self._cpus = is_here, cpus_per_run
        self._key: Any = None

    def dry_run(
        self, options: Mapping[str, Any], droppable: Collection[str], earlier: Collection[Path] = ()
    ) -> CheckedRun:
        """The run must be the same as those in the directories `earlier`, but for the seed."""
        configs = {run: read_manifest(run)["config"] for run in earlier if has_begun(run)}
        runs = {run: config["seed"] for run, config in configs.items()}
        seed, choices = min(runs.values(), default=options.get("seed", 0)), Choices(options)
        if not self._is_here and "device" in choices.preset_options.keys() - choices.user_options:
            # A preset's `auto` cannot know a cluster's machines.
            options = {**options, "device": "cpu"}
        old_values: dict[str, Any] = {}
        for config in configs.values():
            old_values |= choices.values_to_keep(config)
        options, droppable = {**options, **old_values}, {*droppable, *old_values}
        kept = {name: value for name, value in options.items() if name not in droppable}
        dropped = {}
        for name in (name for name in options if name in droppable):
            if name in choices.table:
                kept[name] = options[name]
            else:
                dropped[name] = str(choices.unknown_option(name))
        while True:
            try:
                checked = self._try(kept, seed)
                break
            except NoEffect as error:
                name = next(
                    (n for n in (LEARNER_PREFIX + error.option, error.option) if n in kept), ""
                )
                if name not in droppable:
                    raise
                dropped[name] = str(error)
                del kept[name]
        for config in configs.values():
            if former := checked.defaults_to_keep(config):
                checked = self._try(kept := kept | former, seed)
        for run, own_seed in runs.items():
            # A table is scaled by the seed's own training rows, so its checksum follows the seed.
            stored = read_manifest(run)["data_checksum"]
            data = checked.data_checksum if own_seed == seed else stored
            recorded = RecordedOptions(checked.resolved | {"seed": own_seed}, checked.when_absent)
            try:
                check_same_run(run, recorded, data)
            except UserError as error:
                raise UserError(f"{error} Choose another output_dir, or delete the run.") from None
        old_values = {name: value for name, value in old_values.items() if name in kept}
        return replace(checked, dropped=dropped, old_values=old_values)

    def _try(self, options: dict[str, Any], seed: int) -> CheckedRun:
        from sequoia_like.settings.launch import dry_run
        from sequoia_like.settings.resolved import using_options

        # Nothing is written, but some options are valid only with a directory.
        choices = Choices(options | {"seed": seed, "output_dir": "."})
        experiment = choices.build()
        config, processes = experiment.config, experiment.method.processes()
        # Never by the number of workers: the numbers would then depend on it.
        threads = config.threads or max(1, (self._cpus or 1) // processes)
        if self._cpus is not None and threads * processes > self._cpus:
            raise UserError(f"A run takes {threads * processes} cores: more than cpus_per_run.")
        here = replace(config, threads=threads, device=config.device if self._is_here else "cpu")
        with warnings.catch_warnings(), using_options(experiment.setting, experiment.method, here):
            # The runs themselves will give them.
            warnings.simplefilter("ignore")
            self._load(choices, replace(experiment, config=here))
            recorded = dry_run(experiment.setting, self._source, experiment.method, here)
        resolved = dict(recorded.config)
        number = config.device.partition(":")[2]
        is_cpu_by_default = config.device == "cpu" and "device" not in options
        env_workers = getattr(experiment.setting, "env_workers", 0)
        demands = Demands(
            processes,
            cores=max(processes * threads, experiment.method.busy_workers(), env_workers),
            uses_gpu=_uses_gpu(config.device, self._is_here),
            named_gpus=tuple(range(int(number), int(number) + processes)) if number else (),
            overlooks_gpu=is_cpu_by_default and self._is_here and has_gpu(),
            files=_files(choices, resolved, experiment),
            data_dir=to_plain(options.get("data_dir")),
        )
        run = options | {"threads": threads, "progress": False}
        resolved |= {} if self._is_here else {"device": config.device}
        return CheckedRun(
            run,
            {},
            resolved,
            recorded.when_absent,
            demands,
            self._checksum,
            former_defaults=recorded.former_defaults,
        )

    def _load(self, choices: Choices, experiment: Experiment) -> None:
        config = experiment.config
        given = to_plain(choices.owned_by("setting"))
        key = (choices.setting, given, config.seed, config.evaluate_on)
        if key != self._key:
            self.close()
            self._source = self.enter_context(closing(experiment.setting.make_source(config)))
            self._key, self._checksum = key, self._source.checksum()


def _uses_gpu(device: str, is_here: bool) -> bool:
    from sequoia_like.runs.runtime import resolve_device

    if is_here:
        return resolve_device(device).type == "cuda"
    if device not in ("cpu", "cuda"):
        raise UserError(f"On Ray, which chooses the GPU, device must be cpu or cuda, not {device}.")
    return device == "cuda"


def _files(choices: Choices, resolved: Mapping[str, Any], run: Experiment) -> dict[str, Path]:
    from sequoia_like.settings.sl.datasets import dataset_path

    setting: Any = run.setting
    data = dataset_path(setting.dataset) if setting.assumptions.kind == "sl" else None
    files = {} if data is None else {"dataset": data}
    for position, domain in enumerate(getattr(setting, "domains", ())):
        if (path := dataset_path(domain)) is not None:
            files[f"domains {position}"] = path
    for name in choices.method_options():
        is_path = choices.table[name].annotation in (Path, Path | None)
        if is_path and resolved.get(name) is not None and Path(resolved[name]).is_file():
            files[name] = Path(resolved[name])
    return files
