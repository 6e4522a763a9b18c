"""The one loop that runs every setting."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sequoia_like.core import ranks
from sequoia_like.core.absence import RecordedOptions
from sequoia_like.core.config import Config
from sequoia_like.core.errors import BudgetExhausted, WriteFailed, warn
from sequoia_like.core.method import Method
from sequoia_like.core.plain import to_plain
from sequoia_like.core.probes import mean_of_probe
from sequoia_like.core.profile import profiling, timed
from sequoia_like.core.results.results import Results
from sequoia_like.core.seeding import derive_seed, seeded_globals
from sequoia_like.runs.checkpoints import Cadence
from sequoia_like.runs.directory import check_same_run, config_to_resume, describe_run, is_finished
from sequoia_like.runs.heap import keeping_freed_memory
from sequoia_like.runs.heartbeat import beating
from sequoia_like.runs.interruption import Interruption, stop_for
from sequoia_like.runs.progress import Reporter, progress_bar
from sequoia_like.runs.runtime import finish_work, versions
from sequoia_like.runs.tracking import Tracking
from sequoia_like.settings.boundary import Gate, make_view
from sequoia_like.settings.definition import Definition
from sequoia_like.settings.evaluation import Evaluator
from sequoia_like.settings.guarded import GuardedEnvironment
from sequoia_like.settings.pace import Pace
from sequoia_like.settings.prediction_files import save_predictions
from sequoia_like.settings.refusals import check_config, check_headline
from sequoia_like.settings.resolved import resolved_config
from sequoia_like.settings.scoreboard import Scoreboard, scores_of
from sequoia_like.settings.snapshots import Snapshots
from sequoia_like.settings.source import Evaluation, Moment, Stream, TaskSource

_KEPT_IN_REFERENCE_RUNS = ("seed", "device", "evaluate_on", "eval_every", "eval_subset", "progress")


class Run:
    """`settings/launch.py` sets up what surrounds it."""

    # A reference run has none.
    _pace: Pace | None = None

    def __init__(
        self, setting: Definition, source: TaskSource, method: Method, config: Config
    ) -> None:
        self.setting, self.source, self.method, self.config = setting, source, method, config
        self.assumptions = setting.assumptions
        self.view = make_view(setting, source, config)
        self.evaluator = Evaluator(
            source, method, self.view, config, lambda: self.board.probe_memory
        )
        self.board = Scoreboard(source.nb_tasks)
        self.snapshots = Snapshots(config.output_dir, method, self.view, self.board, source)
        # Only rank 0 takes checkpoints, but it needs the others to get to the next one.
        self.interruption = Interruption(self.snapshots.are_taken or ranks.place().size > 1)
        self._measures_areas = config.reference_runs
        self._skips_tasks = config.evaluate_tasks == "begun"
        check_config(setting, source, method, config)
        self.reference = method.from_scratch() if config.reference_runs else None

    def configure(self) -> RecordedOptions:
        """Returns the effective options."""
        self.method.check_action_space(self.source.action_space)
        self.method.training = True
        self.method.configure(self.view)
        check_headline(self.setting, self.view, self.method, self.config)
        resolved = resolved_config(self.setting, self.source, self.method, self.config)
        if kept := resolved.defaults_to_keep(config_to_resume(self.config)):
            with self.method.also_given(kept):
                return self.configure()
        return resolved

    def run(self) -> Results:
        config, directory = self.config, self.config.output_dir
        resolved, run_id, earlier = self.configure(), "", None
        if directory is not None and is_finished(directory):
            check_same_run(directory, resolved, self.source.checksum())
            self.snapshots.restore_finished()
            earlier = Results.load(directory)
        elif directory is not None:
            data = self.source.checksum()
            manifest = describe_run(
                directory, resolved, data, versions(), config.data_dir, config.resume
            )
            # Resuming asks for the settled values. Only the manifest knows which were left unset.
            when_absent = {**resolved.when_absent, **manifest.get("when_absent", {})}
            resolved, run_id = replace(resolved, when_absent=when_absent), manifest["id"]
        earlier, resumes = ranks.from_first((earlier, config.resume))
        if earlier is not None:
            return earlier
        if resumes:
            self._restore()
        self._rows_kept = len(self.board.rows)
        if self.method.takes_batches_on_device:
            self.source.deliver_to(self.view.device)
        self.tracking = Tracking(
            config, dict(resolved.config), run_id, self.snapshots.step, self.snapshots.log_rows
        )
        references = self.source.nb_tasks if self.reference is not None else 0
        self._pace = Pace(self.source, self.method, self.board, self.view.nb_fits, references)
        with self.interruption:
            try:
                with beating(directory, self._pace.progress):
                    with keeping_freed_memory(), self._profiling():
                        self._train()
                    results = self._results(resolved)
                    self._record(results)
            except BaseException:
                self.tracking.close(succeeded=False)
                raise
            self.tracking.close(succeeded=True)
            self.method._has_learned = True
            # The signal came too late to stop this run, but the program may have more of them.
            self._stop_if_asked()
        return results

    def _restore(self) -> None:
        self.snapshots.restore()

    @contextmanager
    def _profiling(self) -> Iterator[None]:
        if not self.config.profile:
            yield
            return
        with profiling(partial(finish_work, self.view.device)) as profile:
            yield
        print(f"Where the time of {self.method.name} went:\n{profile.table()}", file=sys.stderr)

    def _record(self, results: Results) -> None:
        """`results.json` comes after the other files, so that resuming writes whatever failed."""
        self.tracking.log_results(results, self.board.train_steps)
        self.tracking.save()
        if self.config.output_dir is not None:
            results.save_to_dir(self.config.output_dir)
        self.tracking.log_plots(results, self.board.train_steps)

    def _signal(self) -> int:
        """The signal that any rank has had, or 0. All ranks wait here for each other."""
        return ranks.largest(self.interruption.pending)

    def _stop_if_asked(self) -> None:
        if number := self._signal():
            stop_for(number)

    def _start_clock(self) -> None:
        config, self._clock = self.config, time.perf_counter()
        self._cadence = Cadence(
            config.checkpoint_every, config.checkpoint_minutes, self.snapshots.step
        )

    def _train(self) -> None:
        board = self.board
        self._start_clock()
        if not len(board.initial):
            board.begin(self._evaluate(0, row=-1).by_task)
            self._evaluate_end_of_area()
        while board.fits < self.view.nb_fits:
            self._stop_if_asked()
            self._fit(board.fits)
            self._checkpoint(board.train_steps, {})
        if self.config.eval_every is not None and not len(board.curve):
            warn(f"eval_every added no point: training took only {board.train_steps} steps.")
        if self.reference is not None:
            self._measure_areas(self.reference)
        self.method.training = False

    def _measure_areas(self, reference: Method) -> None:
        board, source, bounds = self.board, self.source, self.source.score_bounds
        assert bounds is not None
        config = Config(**{name: getattr(self.config, name) for name in _KEPT_IN_REFERENCE_RUNS})
        tasks = range(source.nb_tasks)
        board.auc = [board.area(source.visits.index(task), task, bounds) for task in tasks]
        scores = np.concatenate([board.rows, board.curve[:, 2:]])
        if scores.max() < bounds[0] or scores.min() > bounds[1]:
            warn(
                f"All scores lie outside the score_bounds {list(bounds)}, from {scores.min():.4g} "
                f"to {scores.max():.4g}. They are clipped, so forward_transfer_auc means nothing."
            )
        for task in tasks[len(board.reference_auc) :]:
            self._stop_if_asked()
            run = Run(self.setting, source.only(task), reference, config)
            # From the same step, so that eval_every puts the points of both curves alike.
            first_step = [0, *board.row_steps][source.visits.index(task)]
            run.board, run._measures_areas = Scoreboard(source.nb_tasks, first_step), True
            run.interruption, run.tracking = self.interruption, Tracking(config, {}, "", 0, 0)
            with seeded_globals(derive_seed(config.seed, "globals"), self.view.device):
                reference.training = True
                reference.configure(run.view)
                run._train()
            board.reference_auc.append(run.board.area(0, task, bounds))
            # The reference's time is not the method's.
            self._clock = time.perf_counter()
            self._checkpoint(board.train_steps, {})

    def _fit(self, fit: int) -> None:
        source, board, told = self.source, self.board, self.assumptions.boundaries_told
        task, count = source.visits[fit] or 0, self.view.nb_fits
        stream = source.train_stream(fit)
        if self._pace is not None:
            self._pace.follow(fit, stream)
        streams = {"train": stream} | (
            {"valid": source.valid_stream(fit)} if self.view.has_validation else {}
        )

        def log(name: str, *values: Any) -> None:
            getattr(self.tracking, name)(*values, board.train_steps + stream.steps)

        with ExitStack() as stack:
            title = f"task {task} ({fit + 1} of {count})" if count > 1 else "training"
            report = stack.enter_context(progress_bar(title, len(stream), self.config.progress))
            gates, envs = {}, {}
            for name, each in streams.items():
                seed = derive_seed(self.config.seed, f"{name} spaces", fit)
                gates[name] = Gate(each, source, self.assumptions.train_task_labels, seed, log)
                envs[name] = GuardedEnvironment(stack.enter_context(closing(gates[name])))
            gates["train"].before_request = partial(self._before_request, gates, report)
            self._takes_checkpoints_in_fit, self._rows_saved = False, len(board.rows)
            if not self.snapshots.restore_fit(gates) and told:
                self.method.on_task_switch(task)
            try:
                self.method.fit(envs["train"], envs.get("valid"))
            except BudgetExhausted:
                pass
            except StopIteration:
                # `next(iterator)` past the end is stepping past the budget too.
                if not stream.exhausted:
                    raise
            finally:
                gates["train"].raise_failure()
        rows_due = fit + 1 if told else len(source.visits)
        if stream.steps and not stream.exhausted and len(board.rows) < rows_due - 1:
            warn(
                f"{self.method.name} stopped after {stream.steps} of {stream.budget} steps, so the "
                "later rows of the transfer matrix follow tasks that it never saw."
            )
        self._evaluate_what_is_due(stream, rows_due)
        board.fits += 1
        board.train_steps += stream.steps
        board.valid_steps += streams["valid"].steps if "valid" in streams else 0
        if stream.online is not None:
            board.online = stream.online if board.online is None else board.online + stream.online

    def _before_request(self, gates: dict[str, Gate], report: Reporter, is_whole: bool) -> None:
        """`is_whole` says that the method has dealt with all that it was given."""
        stream = gates["train"].stream
        step = self.board.train_steps + stream.steps
        self.snapshots.restore_generators()
        report(stream.passes, stream.position + 1)
        self._evaluate_what_is_due(stream, rows_due=stream.boundaries_passed())
        self._watch_gap(step)
        is_stopping = bool(self._signal())
        is_whole &= self.method.resumes_within_fit
        self._takes_checkpoints_in_fit |= is_whole
        if not is_whole:
            # There is no point in waiting for a checkpoint that will not come.
            if is_stopping and not self._takes_checkpoints_in_fit:
                self._stop_if_asked()
            return
        # The ranks' clocks may disagree: a checkpoint changes no state, and needs no other rank.
        is_due = self._cadence.is_due(step)
        if stream.steps and (is_due or is_stopping or len(self.board.rows) > self._rows_saved):
            self._checkpoint(step, gates)
        if is_stopping:
            self._stop_if_asked()

    def _checkpoint(self, step: int, gates: dict[str, Gate]) -> None:
        self._count_time("train")
        self._rows_saved = len(self.board.rows)
        try:
            # A checkpoint counts the rows of the metrics, so it is not written without them.
            with timed("checkpoints", whole=True):
                self.tracking.save()
                self.snapshots.take(step, gates, self.tracking.rows, self._tasks_to_keep())
        except WriteFailed as error:
            # The last one is the trained method. Until then, the disk may yet get room.
            references = self.source.nb_tasks if self.reference is not None else 0
            if (self.board.fits, len(self.board.reference_auc)) == (self.view.nb_fits, references):
                raise
            warn(f"{error} The run goes on without this checkpoint.")
        self._cadence.restart(step)

    def _tasks_to_keep(self) -> list[int]:
        """Those that have ended since the last checkpoint, unless another has ended later."""
        if self.config.keep_checkpoints != "tasks":
            return []
        rows, self._rows_kept = range(self._rows_kept, self._rows_saved), self._rows_saved
        steps = self.board.row_steps
        ended = (self.source.visits[row] for row in rows if steps[row] == steps[-1])
        return [task for task in ended if task is not None]

    def _count_time(self, activity: str) -> None:
        before, self._clock = self._clock, time.perf_counter()
        self.board.seconds[activity] += self._clock - before

    def _evaluate(self, step: int, row: int, is_curve_point: bool = False) -> Evaluation:
        self._count_time("train")
        evaluation, probed = self.evaluator.evaluate(
            self.config.eval_subset if is_curve_point else None,
            Moment(row, step if is_curve_point else None) if self._skips_tasks else None,
            None if is_curve_point or row < 0 else row,
        )
        # The probes' time is not the method's.
        self._clock += self.evaluator.probe_seconds
        self._count_time("eval")
        scores, prefix = scores_of(evaluation.by_task), "curve" if is_curve_point else "eval"
        values = {f"{prefix}/task_{task}": score for task, score in enumerate(scores)}
        # If a task was skipped, its score and the mean are NaN, which is not logged.
        values |= {f"{prefix}/mean": float(np.mean(scores))}
        self._log(step, values, probed)
        return evaluation

    def _log(self, step: int, scores: dict[str, float], probed: dict[str, Any]) -> None:
        values = scores | {f"probe/{name}": mean_of_probe(value) for name, value in probed.items()}
        if values := {name: value for name, value in values.items() if not np.isnan(value)}:
            self.tracking.log(values, step)
        self.board.probes += [{"step": step, **probed}] if probed else []

    def _watch_gap(self, step: int) -> None:
        row, steps = len(self.board.rows), step - max(self.board.row_steps, default=0)
        if self.evaluator.watches_gap(row, steps):
            self._count_time("train")
            self._log(step, {}, self.evaluator.measure_gap(row, steps))
            self._clock = time.perf_counter()

    def _evaluate_what_is_due(self, stream: Stream, rows_due: int) -> None:
        board, every = self.board, self.config.eval_every
        step = board.train_steps + stream.steps
        if every is not None and step // every > board.last_curve_step // every:
            board.add_curve_point(step, self._evaluate(step, len(board.rows), is_curve_point=True))
        if missing := range(len(board.rows), rows_due):
            # One evaluation serves several rows if a batch or an early stop has passed over a task.
            evaluation = self._evaluate(step, missing[-1])
            for row in missing:
                tasks = self.source.begun(row) if self._skips_tasks else range(self.source.nb_tasks)
                board.add_row(step, evaluation.of_tasks(tasks))
                if self.config.save_predictions and self.config.output_dir is not None:
                    save_predictions(self.config.output_dir, row, evaluation.predictions())
            self._evaluate_end_of_area()

    def _evaluate_end_of_area(self) -> None:
        """An area's curve has one test set, so with `eval_subset` the rows cannot be its ends."""
        if self._measures_areas and self.config.eval_subset is not None:
            self._count_time("train")
            self.board.add_subset_row(self.evaluator.evaluate(self.config.eval_subset)[0].by_task)
            self._count_time("eval")

    def _results(self, resolved: RecordedOptions) -> Results:
        steps = {"train_steps": self.board.train_steps, "valid_steps": self.board.valid_steps}
        of_data = self.source.statistics(self.method.count_cut_texts)
        return Results(
            setting=self.setting.name,
            method=self.method.name,
            seed=self.config.seed,
            row_tasks=self.source.visits,
            evaluated_on=self.config.evaluate_on,
            tasks=to_plain(self.source.describe_tasks()),
            labels=to_plain(self.source.labels),
            features=to_plain(self.source.features),
            statistics=to_plain(steps | of_data | self.method.statistics()),
            pretrained={own.name: own.hash.hex() for own, _ in self.method.pretrained_models()},
            config=dict(resolved.config),
            when_absent=dict(resolved.when_absent),
            versions=versions(),
            resumed_at=self.snapshots.resumed_at,
            confusion_file=self.board.confusion_file(getattr(self.source.action_space, "n", 0)),
            **self.board.result_fields(self.source.objective_name),
        )
