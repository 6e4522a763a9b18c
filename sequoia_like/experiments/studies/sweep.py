"""Tuning one method on validation data."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from sequoia_like.core.absence import RecordedOptions, respelt
from sequoia_like.core.errors import UserError, require_extra, warn
from sequoia_like.core.files import atomic_write
from sequoia_like.core.options import Count, option_values
from sequoia_like.core.phrases import last_line
from sequoia_like.core.plain import identified, options_with_objects, to_plain
from sequoia_like.core.results.results import Results
from sequoia_like.core.results.tables import format_score
from sequoia_like.core.spreadsheets import as_csv
from sequoia_like.core.terminal import render, table
from sequoia_like.experiments.config_files import TUNED_WITH
from sequoia_like.experiments.engines.choice import make_engine
from sequoia_like.experiments.engines.jobs import Job, registered
from sequoia_like.experiments.headline import Headline
from sequoia_like.experiments.records import SWEEP, claimed_as, read_record, write_record
from sequoia_like.experiments.studies.dry_run import DryRunner
from sequoia_like.experiments.studies.request import BatchOptions, merged, method_name, split
from sequoia_like.experiments.studies.running import Runner, announce, display
from sequoia_like.experiments.studies.spaces import Search, plan_search
from sequoia_like.experiments.studies.trials import suggest_draws
from sequoia_like.runs.interruption import Interruption

BEST = "best.yaml"
_TRIALS_SHOWN = 10
# They are about the sweep's own runs, not those that will use its result.
_NOT_IN_BEST = (
    "evaluate_on",
    "tensorboard",
    "wandb",
    "wandb_project",
    "checkpoint_every",
    "checkpoint_minutes",
    "profile",
    "save_predictions",
    "tuning_trials",
)


@dataclass(kw_only=True)
class SweepOptions(BatchOptions):
    # The total number of runs in the hyperparameter search. A trial takes one run for each seed.
    max_runs: Count = 20
    # Changes to the hyperparameter search space, such as
    # '{learning_rate: {low: 1e-4, high: 0.1, log: true}, a: [1, 2]}'.
    space: Mapping[str, Any] | None = None
    # The number of trials that are suggested together, and so can run in parallel.
    round_size: Count = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_runs % len(self.seeds):
            raise UserError(f"max_runs must be a multiple of the {len(self.seeds)} seeds.")


@dataclass(frozen=True)
class Trial:
    number: int
    # Empty in trial 0, which has the defaults.
    values: dict[str, Any]
    # The mean validation score over the seeds. None if a run failed, and `failure` says how.
    score: float | None
    failure: str = ""


@dataclass(frozen=True)
class SweepResults:
    trials: list[Trial]
    # What was optimised: the headline, if there is one.
    objective_name: str
    lower_is_better: bool
    directory: Path
    # Whether a run failed other than by diverging.
    has_errors: bool
    # What trial 0 had for the options that are searched.
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ranked(self) -> list[Trial]:
        """The trials that have a score, best first. Of equals, the earlier."""
        sign = 1 if self.lower_is_better else -1
        scored = [trial for trial in self.trials if trial.score is not None]
        return sorted(scored, key=lambda trial: sign * (trial.score or 0))

    @property
    def best(self) -> Trial | None:
        return next(iter(self.ranked), None)

    @property
    def best_config(self) -> Path:
        return self.directory / BEST

    def _cell(self, trial: Trial, name: str) -> str:
        if name in trial.values:
            return _shown(trial.values[name])
        return "default" if (own := self.defaults.get(name)) is None else f"default: {_shown(own)}"

    def summary(self) -> str:
        names, measure = list(self.trials[-1].values), self.objective_name
        rows = [
            [str(trial.number), format_score(trial.score or 0, measure)]
            + [self._cell(trial, name) for name in names]
            for trial in self.ranked[:_TRIALS_SHOWN]
        ]
        parts = [table(["trial", f"validation {measure}", *names], rows, True)] if rows else []
        failures = [f"Trial {t.number} failed: {t.failure}" for t in self.trials if t.failure]
        return render([*parts, "\n".join(failures)])


def _shown(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


class _Sweep:
    def __init__(self, options: Mapping[str, Any]) -> None:
        require_extra("optuna")
        self.given = merged(options, {"seed": "seeds"})
        if "method" in self.given:
            self.given["method"] = method_name(self.given["method"])
        self.options, self.fixed = split(self.given, SweepOptions)
        if self.fixed.get("evaluate_on", "validation") != "validation":
            raise UserError("A sweep selects on validation data, never on test: drop evaluate_on.")
        self.directory, self.classes = self.options.directory, registered(self.fixed)
        self.trials: list[Trial] = []
        self.objective_name, self.lower_is_better = "score", False

    def run(self) -> SweepResults:
        options, seeds = self.options, self.options.seeds
        with (
            Interruption(deferred=False),
            closing(make_engine(options, options.progress)) as engine,
        ):
            first = self.fixed | {"seed": seeds[0]}
            dry_runner = DryRunner(engine.is_here, options.cpus_per_run)
            design = read_record(self.directory / SWEEP).get("design")
            self.search: Search = engine.prepare(
                partial(plan_search, first, options.space or {}, self.classes, dry_runner, design)
            )
            options.check_effect([self.search.run.demands])
            with (
                claimed_as(self.directory, SWEEP),
                display(options.max_runs, options.progress) as advance,
            ):
                self.draws = self._earlier_draws()
                self.runner = Runner(engine, advance)
                while len(self.trials) < options.max_runs // len(seeds):
                    results = self._run_round()
        return results

    def _design(self) -> dict[str, Any]:
        space = {name: option_values(each.space) for name, each in self.search.dimensions.items()}
        run = self.search.run
        design = {
            "space": identified(space),
            "seeds": self.options.seeds,
            "data_checksum": run.data_checksum,
        }
        return to_plain(design | run.resolved)

    def _earlier_draws(self) -> list[dict[str, Any]]:
        record = read_record(self.directory / SWEEP)
        now = RecordedOptions(self._design(), self.search.run.when_absent)
        # The first one stays, since it shows which options the sweep began with.
        self.design = dict(record.get("design", now.config))
        self.design["space"], *draws = (
            {respelt(name, now.former_names): value for name, value in each.items()}
            for each in (self.design["space"], *record.get("draws", [{}]))
        )
        for name, (before, _) in RecordedOptions(self.design, {}).differences(now).items():
            raise UserError(
                f"{self.directory} holds a sweep with other {name}: {before}. Choose another "
                "output_dir."
            )
        if (begun := record.get("trials", 0) * len(self.options.seeds)) > self.options.max_runs:
            raise UserError(f"{self.directory} has {begun} runs already: more than max_runs.")
        return draws

    def _folder(self, trial: int) -> Path:
        return self.directory / f"trial_{trial:03}"

    def _run_round(self) -> SweepResults:
        options, done = self.options, len(self.trials)
        stop = min(done + options.round_size, options.max_runs // len(options.seeds))
        if len(self.draws) < stop:
            history = [(self.draws[trial.number], trial.score) for trial in self.trials]
            # Always a whole round, so that a higher max_runs goes on as if it had been set first.
            drawn = suggest_draws(
                self.search.dimensions,
                history,
                self.lower_is_better,
                options.round_size,
                self.search.defaults,
            )
            self.draws += drawn[len(self.draws) - done :]
        record = {"working_directory": Path.cwd(), "options": self.given, "draws": self.draws}
        trials = max(stop, read_record(self.directory / SWEEP).get("trials", 0))
        write_record(self.directory / SWEEP, record | {"design": self.design, "trials": trials})
        jobs = {number: self._jobs(number) for number in range(done, stop)}
        self.runner.run([job for own in jobs.values() for job in own])
        self.trials += [self._trial(number, own) for number, own in jobs.items()]
        has_errors = any(each.status != "diverged" for each in self.runner.failures.values())
        results = SweepResults(
            list(self.trials),
            self.objective_name,
            self.lower_is_better,
            self.directory,
            has_errors,
            {name: self.search.defaults.get(name) for name in self.search.dimensions},
        )
        # While earlier rounds are gone through again, the files know of more trials.
        if stop == trials:
            self._save(results)
        return results

    def _values(self, number: int) -> dict[str, Any]:
        dimensions = self.search.dimensions
        return {name: dimensions[name].value(draw) for name, draw in self.draws[number].items()}

    def _jobs(self, number: int) -> list[Job]:
        run, name, jobs = self.search.run, f"trial {number}", []
        for seed in self.options.seeds:
            options = run.options | self._values(number) | {"seed": seed}
            directory = self._folder(number) / f"seed_{seed}"
            jobs.append(Job(f"{name}, seed {seed}", options, directory, run.demands, self.classes))
            problem, method = run.resolved["setting"], run.resolved["method"]
            announce(jobs[-1], {"name": name, "problem": problem, "seed": seed, "tunes": method})
        return jobs

    def _trial(self, number: int, jobs: list[Job]) -> Trial:
        for job in (job for job in jobs if job in self.runner.failures):
            cause = last_line(self.runner.failures[job].cause)
            return Trial(number, self._values(number), None, cause)
        runs = [Results.load(job.directory) for job in jobs]
        headline = Headline.named(self.search.run.resolved["headline"])
        self.objective_name = headline.name(runs[0])
        self.lower_is_better = headline.lower_is_better(runs[0])
        scores = [score for run in runs if (score := headline.of(run)) is not None]
        if len(scores) < len(runs):
            raise UserError(f"Trial {number} has no {headline.metric}. Choose another headline.")
        return Trial(number, self._values(number), fmean(scores))

    def _save(self, results: SweepResults) -> None:
        names = list(self.search.dimensions)
        rows = [
            {"trial": trial.number, f"validation_{self.objective_name}": trial.score}
            | {name: to_plain(trial.values.get(name, results.defaults[name])) for name in names}
            | {"failure": trial.failure}
            for trial in self.trials
        ]
        with atomic_write(self.directory / "trials.csv") as file:
            file.write(as_csv(rows).encode())
        if results.best is not None:
            with atomic_write(results.best_config) as file:
                file.write(self._best_config(results.best).encode())

    def _best_config(self, best: Trial) -> str:
        run, names = self.search.run, self.search.dimensions
        resolved = self.search.defaults | best.values
        # Trial 0 chose the defaults, which is as much a result as any other.
        tuned = {name: resolved[name] for name in names if name in resolved}
        # Flags are text, and the resolved options have their types.
        fixed = {
            name: resolved.get(name, value) if isinstance(value, str) else value
            for name, value in (run.old_values | self.fixed).items()
            if name not in (*_NOT_IN_BEST, *tuned, "method")
        }
        config = to_plain(tuned | fixed, for_json=False)
        objects = options_with_objects(config)
        if objects and len(self.trials) * len(self.options.seeds) == self.options.max_runs:
            warn(f"{BEST} lacks {', '.join(objects)}: a file cannot hold Python objects.")
        tuned, fixed = ({n: config[n] for n in part if n not in objects} for part in (tuned, fixed))
        method = self.fixed.get("method", resolved["method"])
        kept = {"method": method, **tuned, "tuning_trials": len(self.trials), TUNED_WITH: fixed}
        score = format_score(best.score or 0, self.objective_name)
        head = (
            f"# Trial {best.number} of {len(self.trials)}: validation {self.objective_name} {score}"
        )
        return f"{head}\n{yaml.safe_dump(kept, sort_keys=False, allow_unicode=True)}"


def run_sweep(config: str | Path | None = None, **options: Any) -> SweepResults:
    """Run a hyperparameter search, as `sequoia-like sweep` does. Keywords are the flags' names."""
    return _Sweep(options | {"config": config}).run()
