"""The one loop that runs every setting."""

import time
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch

from sequoia_like.core.config import Config
from sequoia_like.core.errors import BudgetExhausted, UserError, warn
from sequoia_like.core.method import Method
from sequoia_like.core.metrics import EpisodeMetrics, Metrics
from sequoia_like.core.options import option_values, to_plain
from sequoia_like.core.results import Results
from sequoia_like.core.seeding import derive_seed, seeded_globals
from sequoia_like.core.transfer import CurvePoint
from sequoia_like.runs.directory import claim_directory
from sequoia_like.runs.progress import progress_bar
from sequoia_like.runs.runtime import resolve_device, torch_threads, versions
from sequoia_like.settings.base import Setting
from sequoia_like.settings.boundary import Gate, GuardedEnvironment, make_view
from sequoia_like.settings.evaluation import Evaluator
from sequoia_like.settings.source import Stream, TaskSource


def run_protocol(setting: Setting, method: Method, config: Config) -> Results:
    if not isinstance(method, Method):
        raise UserError(f"apply needs a Method object, such as make_method('er'), not {method!r}.")
    method.check_setting(type(setting))
    device = resolve_device(config.device)
    if config.output_dir is not None:
        claim_directory(config.output_dir)
    # RL batches are too small for a second thread to pay.
    threads = config.threads or (1 if setting.assumptions.kind == "rl" else torch.get_num_threads())
    with (
        torch_threads(threads),
        seeded_globals(derive_seed(config.seed, "globals"), device),
        closing(setting.make_source(config)) as source,
    ):
        results = _Run(setting, source, method, config).run()
    if config.output_dir is not None:
        results.save_to_dir(config.output_dir)
    return results


def _scores(metrics: list[Metrics]) -> list[float]:
    return [task.objective for task in metrics]


class _Run:
    def __init__(
        self,
        setting: Setting,
        source: TaskSource,
        method: Method,
        config: Config,
    ) -> None:
        self.setting = setting
        self.assumptions = setting.assumptions
        self.source = source
        self.method = method
        self.config = config
        self.view = make_view(setting, source, config)
        self.nb_fits = self.view.nb_fits
        self.evaluator = Evaluator(
            source, method, self.assumptions.test_task_labels, config.seed, self.view.device
        )
        self.rows: list[list[Metrics]] = []
        self.row_steps: list[int] = []
        self.curve: list[CurvePoint] = []
        self.online: list[Metrics] = []
        # Steps of the fits that have returned.
        self.train_steps = 0
        self.valid_steps = 0

    def run(self) -> Results:
        spaces = self.method.action_spaces
        if spaces is not None and not isinstance(self.source.action_space, spaces):
            raise UserError(
                f"{self.method.name} needs {' or '.join(kind.__name__ for kind in spaces)} "
                f"actions, but this setting has {self.source.action_space}."
            )
        self.method.training = True
        self.method.configure(self.view)
        start = time.perf_counter()
        initial = self.evaluator.evaluate()
        for fit in range(self.nb_fits):
            self._fit(fit)
        if self.config.eval_every is not None and not self.curve:
            warn(f"eval_every added no point: training took only {self.train_steps} steps.")
        self.method.training = False
        return self._results(initial, time.perf_counter() - start)

    def _fit(self, fit: int) -> None:
        source, told = self.source, self.assumptions.boundaries_told
        task = source.visits[fit] or 0
        title = f"task {task} ({fit + 1} of {self.nb_fits})" if self.nb_fits > 1 else "training"
        stream = source.train_stream(fit)
        with ExitStack() as stack:
            report = stack.enter_context(progress_bar(title, len(stream), self.config.progress))

            def before_request() -> None:
                report(stream.passes, stream.position + 1)
                self._evaluate_what_is_due(stream, rows_due=stream.boundaries_passed())

            def guarded(stream: Stream, purpose: str, *hook: Any) -> GuardedEnvironment:
                gate = Gate(stream, source.action_space, self.assumptions.train_task_labels, *hook)
                stack.callback(gate.close)
                return GuardedEnvironment(gate, source, derive_seed(self.config.seed, purpose, fit))

            train_env = guarded(stream, "train spaces", before_request)
            valid = source.valid_stream(fit) if self.view.has_validation else None
            valid_env = None if valid is None else guarded(valid, "valid spaces")
            if told:
                self.method.on_task_switch(task)
            try:
                self.method.fit(train_env, valid_env)
            except BudgetExhausted:
                pass
            except StopIteration:
                # `next(iterator)` past the end is stepping past the budget too.
                if not stream.exhausted:
                    raise
        rows_due = fit + 1 if told else len(source.visits)
        if stream.steps and not stream.exhausted and len(self.rows) < rows_due - 1:
            warn(
                f"{self.method.name} stopped after {stream.steps} of {stream.budget} steps, so the "
                "later rows of the transfer matrix follow tasks that it never saw."
            )
        self._evaluate_what_is_due(stream, rows_due)
        self.train_steps += stream.steps
        self.valid_steps += 0 if valid is None else valid.steps
        self.online += [] if stream.online is None else [stream.online]

    def _evaluate_what_is_due(self, stream: Stream, rows_due: int) -> None:
        step, every = self.train_steps + stream.steps, self.config.eval_every
        if (
            every is not None
            and step // every > (self.curve[-1].step if self.curve else 0) // every
        ):
            scores = _scores(self.evaluator.evaluate(self.config.eval_subset))
            self.curve.append(CurvePoint(step, len(self.rows), scores))
        if (missing := rows_due - len(self.rows)) > 0:
            self.rows += [self.evaluator.evaluate()] * missing
            self.row_steps += [step] * missing

    def _results(self, initial: list[Metrics], seconds: float) -> Results:
        online = sum(self.online[1:], self.online[0]).objective if self.online else np.nan
        episodes = [task for task in self.rows[-1] if isinstance(task, EpisodeMetrics)]
        steps = {"train_steps": self.train_steps, "valid_steps": self.valid_steps}
        return Results(
            setting=self.setting.name,
            method=self.method.name,
            seed=self.config.seed,
            objective_name=initial[0].name,
            lower_is_better=initial[0].lower_is_better,
            transfer_matrix=np.array([_scores(row) for row in self.rows]),
            initial_scores=np.array(_scores(initial)),
            row_tasks=self.source.visits,
            evaluated_on=self.config.evaluate_on,
            online=None if np.isnan(online) else online,
            # Every task has as many episodes, so this weights tasks equally.
            success_rate=sum(episodes, EpisodeMetrics()).success_rate,
            curve=self.curve,
            row_steps=self.row_steps,
            tasks=to_plain(self.source.describe_tasks()),
            labels=to_plain(self.source.labels),
            seconds={"train": seconds - self.evaluator.seconds, "eval": self.evaluator.seconds},
            statistics=to_plain(steps | self.method.statistics()),
            config=self._resolved_config(),
            versions=versions(),
        )

    def _resolved_config(self) -> dict[str, Any]:
        run = option_values(self.config) | {"threads": torch.get_num_threads()}
        # Where this run's files lie is no part of the experiment.
        del run["output_dir"], run["data_dir"], run["progress"]
        options = option_values(self.setting) | self.source.resolved_options | run
        resolved = {"setting": self.setting.name, "method": self.method.name, **options}
        for name, value in self.method.effective_options().items():
            resolved[f"method.{name}" if name in options else name] = value
        return to_plain(resolved)
