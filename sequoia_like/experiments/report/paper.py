"""The table for a paper: a row for each method, and a group of columns for each problem."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.core.headlines import NEWEST, OBJECTIVE, with_partner
from sequoia_like.experiments.headline import Headline
from sequoia_like.experiments.report.budgets import in_words, listed
from sequoia_like.experiments.report.costs import COSTS, cost_text
from sequoia_like.experiments.report.differences import LEVEL, differences_to
from sequoia_like.experiments.report.estimates import CONFIDENCE, Statistic, estimate, mean
from sequoia_like.experiments.report.options import ReportOptions
from sequoia_like.experiments.report.protocol import caveats_of, protocol_of, tuning_of
from sequoia_like.experiments.report.ranking import Ranking, not_tested

_TITLES = {
    "mse": "MSE",
    "episode_return": "Return",
    "pooled_last": "Last",
    "pooled_average": "Average",
    "a_auc": "AUC",
    "cw_forgetting": "Forgetting (CW)",
    "forward_transfer_auc": "Forward transfer (AUC)",
}
_SPREADS = {
    "sd": " ± standard deviation",
    "se": " ± standard error",
    "interval": f" and its {CONFIDENCE:.0%} confidence interval",
    "none": "",
}


@dataclass(frozen=True)
class Cell:
    value: str
    # Such as "± 0.4" or "[1.0, 2.0]".
    spread: str = ""
    is_best: bool = False
    # None if it was not tested.
    is_tied: bool | None = False


@dataclass(frozen=True)
class Column:
    title: str
    # "up" or "down": the way in which it gets better. Empty if neither.
    direction: str
    # By the method's name.
    cells: dict[str, Cell]


class PaperTable:
    def __init__(self, rankings: Sequence[Ranking], options: ReportOptions) -> None:
        self._rankings, self._options, self.label = rankings, options, options.label
        asked = [options.names.get(name, name) for name in options.methods]
        ranked = [row.contender.name for each in rankings for row in each.rows]
        self.methods = list(dict.fromkeys(asked or ranked))
        known = dict.fromkeys(name for each in rankings for name in self._known(each))
        for name in (name for name in options.metrics if name not in known):
            raise UserError(f"No method in this report has {name!r}. {suggest(name, known)}")
        groups = {each.title: self._columns(each) for each in rankings}
        self.groups = {title: columns for title, columns in groups.items() if columns}
        self.caption = options.caption or f"Results on {listed([*self.groups], len(groups))}."

    @staticmethod
    def _known(ranking: Ranking) -> list[str]:
        return [name for row in ranking.rows for name in (*row.by_seed, *row.costs)]

    def _columns(self, ranking: Ranking) -> list[Column]:
        usual = dict.fromkeys([*with_partner(ranking.headline.metric), "forgetting"])
        known = self._known(ranking)
        return [
            self._cost(ranking, name) if name in COSTS else self._metric(ranking, name)
            for name in self._options.metrics or usual
            if name in known
        ]

    def _title(self, ranking: Ranking, name: str) -> str:
        own = ranking.example.objective_name if name == OBJECTIVE else name
        usual = _TITLES.get(own, own.replace("_", " ").capitalize())
        is_percent = self._options.percent and name not in COSTS and ranking.is_share(name)
        return self._options.names.get(name, usual) + " (%)" * is_percent

    def _cost(self, ranking: Ranking, name: str) -> Column:
        rows = (row for row in ranking.rows if name in row.costs)
        cells = {row.contender.name: Cell(cost_text(name, row.costs[name])) for row in rows}
        return Column(self._title(ranking, name), "", cells)

    def _statistic(self, ranking: Ranking) -> Statistic:
        """A standard deviation and a standard error belong to the mean."""
        return mean if self._options.spread in ("sd", "se") else ranking.statistic

    def _number(self, ranking: Ranking, metric: str, value: float) -> str:
        decimals = self._options.decimals
        if self._options.percent and ranking.is_share(metric):
            return f"{100 * value:z.{1 if decimals is None else decimals}f}"
        return ranking.number(value, metric) if decimals is None else f"{value:z.{decimals}f}"

    def _spread(self, ranking: Ranking, metric: str, scores: list[float]) -> str:
        kind, own = self._options.spread, estimate(self._statistic(ranking), scores)
        if kind == "none" or own.low is None or own.high is None:
            return ""
        if kind == "interval":
            return f"[{', '.join(self._number(ranking, metric, x) for x in (own.low, own.high))}]"
        size = own.error if kind == "se" else float(np.std(scores, ddof=1))
        return f"± {self._number(ranking, metric, size)}"

    def _metric(self, ranking: Ranking, metric: str) -> Column:
        statistic, is_lower = self._statistic(ranking), Headline(metric).lower_is_better
        by_seed = {r.contender.name: r.by_seed[metric] for r in ranking.rows if metric in r.by_seed}
        values = {name: float(statistic(np.array([*by_seed[name].values()]))) for name in by_seed}
        texts = {name: self._number(ranking, metric, value) for name, value in values.items()}
        # Too few predictions for the newest task are as much a bias as too many.
        direction = "" if metric == NEWEST else "down" if is_lower(ranking.example) else "up"
        best = (min if direction == "down" else max)(values, key=values.__getitem__)
        has_best = bool(direction) and len(values) > 1 and ranking.is_comparable(metric)
        can_tie = has_best and self._options.underline_ties and max(map(len, by_seed.values())) > 1
        tested = differences_to(best, by_seed, statistic, is_chosen_by_score=True)
        cells = {}
        for name, text in texts.items():
            is_best = has_best and text == texts[best]
            is_tied: bool | None = False
            if can_tie and not is_best:
                own = tested.get(name)
                is_tied = None if own is None or own.p is None else not own.is_clear
            spread = self._spread(ranking, metric, [*by_seed[name].values()])
            cells[name] = Cell(text, spread, is_best, is_tied)
        return Column(self._title(ranking, metric), direction, cells)

    def _about_figures(self) -> str:
        rankings = [each for each in self._rankings if each.title in self.groups]
        counts = sorted({len(row.contender.runs) for each in rankings for row in each.rows})
        cells = [c for own in self.groups.values() for col in own for c in col.cells.values()]
        seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        text = f"Mean{_SPREADS[self._options.spread]} over {seeds} seeds."
        if counts == [1]:
            text = "Each figure is from one seed."
        elif trimmed := [each.title for each in rankings if self._statistic(each) is not mean]:
            text += f" For {listed(trimmed, len(trimmed))}, it is the interquartile mean."
        if any(cell.is_best for cell in cells):
            text += " The best is in bold."
        if any(cell.is_tied for cell in cells):
            text += (
                f" An underlined figure cannot be told from it at the {LEVEL:.0%} level, in a test"
                " that is paired by seed and has Holm's correction."
            )
        columns = [column for own in self.groups.values() for column in own]
        untested = {n: None for each in columns for n, c in each.cells.items() if c.is_tied is None}
        return f"{text} {not_tested(list(untested))}" if untested else text

    def notes(self) -> list[str]:
        notes = [self._about_figures()]
        for each in (each for each in self._rankings if each.title in self.groups):
            rows = [row.contender for row in each.rows]
            sentences = [protocol_of(rows), in_words(each.budgets) if each.budgets else ""]
            sentences += [caveats_of(rows), tuning_of(rows)]
            if other := [
                r.contender.name for r in each.rows if r.published and r.published.departures
            ]:
                sentences += [f"The runs of {listed(other)} depart from the published protocol."]
            if lacking := [row.name for row in rows if row.missing] + each.without_runs:
                whose = listed(lacking, len(lacking))
                sentences += [f"Runs of {whose} failed or have not finished, and are left out."]
            notes.append(f"{each.title}: {' '.join(filter(None, sentences))}")
        return notes
