"""The ranked table of one problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose
from statistics import fmean
from typing import Any

from sequoia_like.core.headlines import ANALYSIS, MEANINGS, OBJECTIVE, OF_CURVES, with_partner
from sequoia_like.core.phrases import counted
from sequoia_like.experiments.headline import Headline
from sequoia_like.experiments.report.budgets import in_words, listed, unequal_budgets
from sequoia_like.experiments.report.costs import COSTS, cost_text, costs_to_show, mean_costs
from sequoia_like.experiments.report.differences import LEVEL, Difference, differences_to
from sequoia_like.experiments.report.estimates import (
    CONFIDENCE,
    MOST_SEEDS,
    Estimate,
    estimate,
    interquartile_mean,
    mean,
)
from sequoia_like.experiments.report.gathering import Comparison, Contender, method_options
from sequoia_like.experiments.report.heading import choose_headline, has_one_schedule
from sequoia_like.experiments.report.protocol import (
    caveats_of,
    option_text,
    protocol_of,
    trials_of,
    tuning_of,
)
from sequoia_like.experiments.report.published import Beside, published_beside

# The columns before the numbers.
TEXT_COLUMNS = 2
# Beside the headline, in the formats that are for reading.
_METRICS_SHOWN = ("forgetting", "success_rate")
_MOST_NAMED = 8


@dataclass(frozen=True)
class Row:
    rank: int
    contender: Contender
    objective: Estimate
    # The headline's.
    score: Estimate
    metrics: dict[str, Estimate]
    # The objective's and each metric's value for each seed.
    by_seed: dict[str, dict[int, float]]
    # Means over seeds.
    costs: dict[str, float]
    published: Beside | None


class Ranking:
    def __init__(
        self,
        comparison: Comparison,
        versus: str | None,
        headline: str | None,
        compare_with: str | None,
    ) -> None:
        self.title, self.example = comparison.title, comparison.example
        self.without_runs = comparison.without_runs
        self.is_sweep = comparison.sweep is not None
        self.is_rl = self.example.objective_name not in ("accuracy", "mse")
        # A sweep chooses by the mean.
        self.statistic = interquartile_mean if self.is_rl and not self.is_sweep else mean
        self.headline, self.why_no_headline = choose_headline(comparison, headline)
        self._compare_with = compare_with
        sign = 1 if self.headline.lower_is_better(self.example) else -1
        scores = {
            each: estimate(self.statistic, _scores(each, self.headline))
            for each in comparison.contenders
        }
        ranked = sorted(scores, key=lambda each: (sign * scores[each].value, each.name))
        self.reference = next((each for each in ranked if each.name == versus), ranked[0])
        self.budgets = unequal_budgets(ranked)
        values = [scores[each].value for each in ranked]
        by_seed = {each: _by_seed(each) for each in ranked}
        self.rows = [
            self._row(values.index(scores[each].value) + 1, each, scores[each], by_seed[each])
            for each in ranked
        ]

        def differences(metric: str, to: Contender, is_best: bool) -> dict[Contender, Difference]:
            if not self.is_comparable(metric):
                return {}
            having = {each: own[metric] for each, own in by_seed.items() if metric in own}
            return differences_to(to, having, self.statistic, is_best)

        # To the reference, by metric.
        self._differences = {
            metric: differences(metric, self.reference, self.reference.name != versus)
            for metric in by_seed[self.reference]
        }
        self._to_best = differences(self.headline.metric, ranked[0], is_best=True)

    def _difference(self, row: Row, metric: str | None = None) -> Difference | None:
        return self._differences.get(metric or self.headline.metric, {}).get(row.contender)

    def _row(
        self, rank: int, contender: Contender, score: Estimate, by_seed: dict[str, dict[int, float]]
    ) -> Row:
        runs = [run.results for run in contender.runs]
        metrics = {name: estimate(self.statistic, [*own.values()]) for name, own in by_seed.items()}
        objective, beside = metrics.pop(OBJECTIVE), published_beside(runs, self._compare_with)
        return Row(rank, contender, objective, score, metrics, by_seed, mean_costs(runs), beside)

    @property
    def measure(self) -> str:
        return self.example.objective_name.replace("_", " ")

    @property
    def heading(self) -> str:
        return self._title(self.headline.metric)

    def _title(self, metric: str) -> str:
        return self.measure if metric == OBJECTIVE else metric.replace("_", " ")

    def _what_is_ranked(self) -> str:
        direction = "lower" if self.headline.lower_is_better(self.example) else "higher"
        split = self.example.evaluated_on
        if self.headline.is_objective:
            return f"Final {split} {self.measure}; {direction} is better. {self.why_no_headline}"
        meanings = [
            f"{self._title(name).capitalize()} is {MEANINGS[name]}."
            for name in with_partner(self.headline.metric)
            if name in MEANINGS
        ]
        ranked = f"Ranked by {self.heading}, on {split} data; {direction} is better."
        return " ".join([ranked, *meanings])

    def caption(self) -> str:
        statistic = self.statistic.__name__.replace("_", " ")
        counts = [len(row.contender.runs) for row in self.rows]
        text = self._what_is_ranked().strip()
        if self.budgets and not self.is_sweep:
            text += f" {in_words(self.budgets)}"
        text = f"{text} {caveats_of([row.contender for row in self.rows])}".strip()
        if max(counts) == 1:
            return f"{text} One seed each, so there are no intervals."
        text += f" The {statistic} over seeds, with its {CONFIDENCE:.0%} confidence interval."
        if (other := self._best_by_the_mean()) is not None:
            text += f" By the plain mean, {other} would be first."
        if any(each.p is not None for each in self._to_best.values()):
            text += (
                f" Differences are paired by seed, and p has Holm's correction. {self._verdict()}"
            )
        return f"{text} {self._untested()}".strip()

    def _best_by_the_mean(self) -> str | None:
        """If it is another row. The table for a paper shows the mean."""
        if self.statistic is mean:
            return None
        sign = 1 if self.headline.lower_is_better(self.example) else -1
        means = [sign * fmean(_scores(row.contender, self.headline)) for row in self.rows]
        # The first of those that tie, to rounding.
        best = next(row for row, x in zip(self.rows, means, strict=True) if isclose(x, min(means)))
        return None if best.rank == 1 else best.contender.name

    def _is_like_best(self, row: Row) -> bool | None:
        """None if it was not tested."""
        if row is self.rows[0]:
            return True
        own = self._to_best.get(row.contender)
        return None if own is None or own.p is None else not own.is_clear

    def _untested(self) -> str:
        names = [row.contender.name for row in self.rows if self._is_like_best(row) is None]
        return not_tested(names) if names else ""

    def _beats_best(self, row: Row) -> bool:
        """It can on the seeds in common, if either has further seeds."""
        own = self._to_best.get(row.contender)
        is_lower = self.headline.lower_is_better(self.example)
        return own is not None and own.is_clear and (own.estimate.value < 0) == is_lower

    def _verdict(self) -> str:
        best, *others = self.rows
        if ahead := [row.contender.name for row in others if self._beats_best(row)]:
            return (
                f"At the {LEVEL:.0%} level, {listed(ahead, _MOST_NAMED)} did better than "
                f"{best.contender.name} on the seeds in common, so the ranks are misleading."
            )
        if not (open_rows := list(filter(self._is_like_best, others))):
            rest = "the rows that were tested" if self._untested() else "all others"
            return f"At the {LEVEL:.0%} level, {best.contender.name} is better than {rest}."
        names = [row.contender.name for row in open_rows]
        whose = listed(names, _MOST_NAMED)
        text = f"At the {LEVEL:.0%} level, {whose} cannot be told from {best.contender.name}."
        closest = self._to_best[open_rows[0].contender]
        if (needed := closest.estimate.seeds_to_settle(closest.level)) is None:
            return f"{text} Even {MOST_SEEDS:,} seeds would probably not settle it for {names[0]}."
        more = needed - closest.estimate.seeds
        return f"{text} About {counted(more, 'more seed')} would settle it for {names[0]}."

    def is_comparable(self, metric: str) -> bool:
        """Whether the rows that have this metric have measured it alike."""
        if metric not in OF_CURVES:
            return True
        rows = (row for row in self.rows if metric in row.by_seed)
        return has_one_schedule([run.results for row in rows for run in row.contender.runs])

    def is_share(self, metric: str) -> bool:
        is_accuracy = self.example.objective_name in ("accuracy", "success")
        return metric == "success_rate" or (is_accuracy and metric != "forward_transfer_auc")

    def number(self, value: float, name: str = "", signed: bool = False) -> str:
        """All of a table's scores have the same decimals."""
        sizes = [abs(row.objective.value) for row in self.rows]
        # The errors that matter are the small ones.
        size = sizes[0] if self.example.lower_is_better else max(sizes)
        if self.is_share(name) or name == "forward_transfer_auc":
            decimals = 3
        else:
            decimals = max(0, 3 - int(f"{size:e}".partition("e")[2] or 0))
        return f"{value:{'+' if signed else ''}z.{decimals}f}"

    def _cell(self, value: Estimate | None, name: str = "", signed: bool = False) -> str:
        if value is None:
            return ""
        ends = [
            self.number(end, name, signed) for end in (value.low, value.high) if end is not None
        ]
        return self.number(value.value, name, signed) + (f" [{', '.join(ends)}]" if ends else "")

    def text(self) -> tuple[list[str], list[list[str]]]:
        """The header, and the cells."""
        rows = self.rows
        columns = {
            "rank": [str(row.rank) for row in rows],
            "method": [row.contender.name for row in rows],
            "seeds": [_seeds(row.contender) for row in rows],
        }
        own, difference = self.headline.metric, f"difference to {self.reference.name}"
        differences = list(map(self._difference, rows))
        for name in with_partner(own):
            columns |= self._columns_of(name)
        columns[difference + ("" if self.headline.is_objective else f" in {self.heading}")] = [
            self._cell(None if each is None else each.estimate, own, signed=True)
            + self._if_fewer_pairs(row)
            for row, each in zip(rows, differences, strict=True)
        ]
        columns["p"] = ["" if each is None else _p_value(each.p) for each in differences]
        published = [name for row in rows if row.published for name in row.published.values]
        for name in (*published, *_METRICS_SHOWN):
            columns |= self._columns_of(name)
        for name in ["seconds"] if self.is_sweep else costs_to_show([row.costs for row in rows]):
            columns[COSTS[name]] = [cost_text(name, row.costs.get(name)) for row in rows]
        for name, values in self._searched().items():
            columns[name] = ["unset" if v is None else option_text(name, v) for v in values]
        return _filled(columns)

    def _searched(self) -> dict[str, list[Any]]:
        """In a sweep, the options in which its trials differ."""
        options = [method_options(row.contender.runs[0]) for row in self.rows if self.is_sweep]
        columns = {name: _column(options, name) for own in options for name in own}
        return {name: values for name, values in columns.items() if len({*map(str, values)}) > 1}

    def analysis(self) -> tuple[str, list[str], list[list[str]]] | None:
        """The caption, the header and the cells of the table of the kinds of errors."""
        names = [name for name in ANALYSIS if any(name in r.metrics for r in self.rows)]
        if self.is_sweep or not names:
            return None
        columns = {"rank": [str(row.rank) for row in self.rows]}
        columns["method"] = [row.contender.name for row in self.rows]
        for name in names:
            columns[self._title(name)] = [self._cell(r.metrics.get(name), name) for r in self.rows]
        meanings = (f"{self._title(n).capitalize()} is {ANALYSIS[n]}." for n in names)
        return " ".join(["These are the errors at the end.", *meanings]), *_filled(columns)

    def about_runs(self) -> list[str]:
        """The protocol, and which rows were tuned."""
        rows = [row.contender for row in self.rows]
        return [protocol_of(rows) + ("" if self.is_sweep else f" {tuning_of(rows)}")]

    def _columns_of(self, metric: str) -> dict[str, list[str]]:
        """Ours, and the published figures."""
        title, rows = self._title(metric), self.rows
        ours = [row.objective if metric == OBJECTIVE else row.metrics.get(metric) for row in rows]
        return {
            title: [self._cell(value, metric) for value in ours],
            f"published {title}": [r.published.cell(metric) if r.published else "" for r in rows],
        }

    def notes(self) -> list[str]:
        """What stands under the table: each published figure's source, and how our runs differ."""
        rows_of: dict[str, list[str]] = {}
        for row in self.rows:
            for sentence in row.published.sentences() if row.published else ():
                rows_of.setdefault(sentence, []).append(row.contender.name)
        return [f"For {', '.join(names)}: {sentence}" for sentence, names in rows_of.items()]

    def _if_fewer_pairs(self, row: Row) -> str:
        most = max(len(row.contender.runs), len(self.reference.runs))
        return f" ({paired} paired)" if 0 < (paired := self._paired_seeds(row)) < most else ""

    def _paired_seeds(self, row: Row) -> int:
        return 0 if (difference := self._difference(row)) is None else difference.estimate.seeds

    def records(self) -> list[dict[str, Any]]:
        """The rows in full precision, with every metric."""
        records = []
        searched = self._searched()
        for index, row in enumerate(self.rows):
            record: dict[str, Any] = {
                "problem": self.title,
                "rank": row.rank,
                "method": row.contender.name,
                "seeds": len(row.contender.runs),
                "missing_runs": row.contender.missing,
                "objective_name": self.example.objective_name,
                "statistic": self.statistic.__name__,
                **_with_ends("objective", row.objective),
                **({} if self.headline.is_objective else {"headline": self.headline.metric}),
                "versus": self.reference.name,
                "paired_seeds": self._paired_seeds(row),
                **_tested("difference", self._difference(row)),
                "like_best": self._is_like_best(row),
            }
            for name, value in row.metrics.items():
                record |= _with_ends(name, value)
            for name in ("objective", *row.metrics):
                record |= _tested(f"{name}_difference", self._difference(row, name))
            budgets = {name: rows.get(row.contender.name) for name, rows in self.budgets.items()}
            published = row.published.record() if row.published else {}
            record |= {"tuning_trials": trials} if (trials := trials_of(row.contender)) else {}
            record |= {name: values[index] for name, values in searched.items()}
            records.append(record | row.costs | budgets | published)
        return records


def _scores(contender: Contender, headline: Headline) -> list[Any]:
    return [headline.of(run.results) for run in contender.runs]


def _by_seed(contender: Contender) -> dict[str, dict[int, float]]:
    """The objective, and each metric that all its runs have."""
    runs = [run.results for run in contender.runs]
    by_run = [{OBJECTIVE: run.objective, **run.metrics} for run in runs]
    return {
        name: {run.seed: value for run, value in zip(runs, values, strict=True)}
        for name in by_run[0]
        if name not in OF_CURVES or has_one_schedule(runs)
        if None not in (values := _column(by_run, name))
    }


def not_tested(names: Sequence[str]) -> str:
    return (
        f"Not tested, for lack of two seeds in common with the best: {listed(names, _MOST_NAMED)}."
    )


def _filled(columns: dict[str, list[str]]) -> tuple[list[str], list[list[str]]]:
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    return list(filled), [list(cells) for cells in zip(*filled.values(), strict=True)]


def _p_value(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _tested(name: str, difference: Difference | None) -> dict[str, float | None]:
    if difference is None:
        return _with_ends(name, None) | {f"{name}_p": None}
    return _with_ends(name, difference.estimate) | {f"{name}_p": difference.p}


def _column(by_run: Sequence[dict[str, Any]], name: str) -> list[Any]:
    return [values.get(name) for values in by_run]


def _seeds(contender: Contender) -> str:
    count = len(contender.runs)
    return f"{count} of {count + contender.missing}" if contender.missing else str(count)


def _with_ends(name: str, value: Estimate | None) -> dict[str, float | None]:
    ends = (None, None, None) if value is None else (value.value, value.low, value.high)
    return dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))
