"""A preset's published figures beside a row of ours, and how that row's runs depart from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sequoia_like.core.absence import declared_when_absent
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.headlines import OF_CURVES
from sequoia_like.core.options import coerce
from sequoia_like.core.plain import to_plain
from sequoia_like.core.results.results import Results
from sequoia_like.experiments.experiment import Choices
from sequoia_like.experiments.flags import shown_value
from sequoia_like.experiments.option_table import OF_MEMORY, SCORE_NEUTRAL
from sequoia_like.experiments.presets import Preset, Published, with_figures
from sequoia_like.experiments.report.known_data import why_taken_for
from sequoia_like.methods.factory import flattened

# The data is compared apart, since a folder may stand in for its name.
_IGNORED = ("dataset", *SCORE_NEUTRAL)


@dataclass(frozen=True)
class Beside:
    # None if the runs are on other data, where it would only mislead.
    figure: Published | None
    departures: tuple[str, ...] = ()
    about_data: str = ""

    @property
    def values(self) -> dict[str, float]:
        return {} if self.figure is None else self.figure.values

    def cell(self, metric: str) -> str:
        if metric not in self.values:
            return ""
        return f"{self.values[metric]:g}" + (" (other protocol)" if self.how_other else "")

    @property
    def how_other(self) -> str:
        """Empty if the runs followed the published protocol, as far as their records show."""
        here = f"Here, {'; '.join(self.departures)}." if self.departures else ""
        return f"{here} {self.figure.differs if self.figure else ''}".strip()

    def sentences(self) -> Iterator[str]:
        """Rows often share one, which a report then prints once."""
        if self.figure is not None:
            yield f"The source is {self.figure.source}. {self.figure.note}".strip()
        if self.how_other:
            yield f"These runs do not follow the published protocol. {self.how_other}"
        if self.about_data:
            yield self.about_data

    def record(self) -> dict[str, Any]:
        if self.figure is None:
            return {"published_note": self.about_data}
        return {f"published_{name}": value for name, value in self.values.items()} | {
            "published_source": self.figure.source,
            "published_note": f"{self.figure.note} {self.about_data}".strip(),
            "published_departures": self.how_other,
        }


def published_beside(runs: Sequence[Results], name: str | None) -> Beside | None:
    """Of the figures for their method in the preset `name`, or else in theirs, the nearest."""
    name = name or next(filter(None, (run.config.get("compare_with") for run in runs)), None)
    if name is None:
        return None
    try:
        preset = with_figures(name)
    except UserError as error:
        warn(f"The report lacks published figures. {error}")
        return None
    method = runs[0].config.get("method", runs[0].method)
    if not (figures := [each for each in preset.published if each.method == method]):
        return None
    named, own, about_data = preset.options["dataset"], runs[0].config.get("dataset"), ""
    if own != named:
        data = f"The data, {Path(str(own)).name},"
        if (sign := why_taken_for(named, runs[0])) is None:
            return Beside(None, (), f"{data} is not known to be {named}, so no figure is compared.")
        about_data = f"{data} is taken for {named} by {sign}."
    by_distance: dict[tuple[int, int], Beside] = {}
    for figure in figures:
        wanted = Choices({"preset": name, "method": method} | figure.options)
        found = dict(each for run in runs for each in _departures(run, wanted, figure, preset))
        # The figure for the same problem and memory is the nearer, whatever it was tuned with.
        major = sum(_is_major(option, wanted) for option in found)
        beside = Beside(figure, tuple(found.values()), about_data)
        by_distance.setdefault((major, len(found)), beside)
    return by_distance[min(by_distance)]


def _is_major(name: str, choices: Choices) -> bool:
    is_of_problem = name in choices.table and choices.table[name].owner == "setting"
    return is_of_problem or name.endswith(OF_MEMORY)


def _departures(
    run: Results, wanted: Choices, figure: Published, preset: Preset
) -> Iterator[tuple[str, str]]:
    """Each with what it is about."""
    assert wanted.setting is not None
    if run.setting != wanted.setting.name:
        yield "setting", f"the setting is {run.setting}, not {wanted.setting.name}"
    if run.evaluated_on != "test":
        yield "evaluate_on", f"the scores are on {run.evaluated_on} data, not test data"
    recorded, given = flattened(run.config), wanted.preset_options | wanted.user_options
    of_run = ("eval_every", "eval_subset") if figure.values.keys() & {*OF_CURVES} else ()
    for name, option in wanted.table.items():
        if name in _IGNORED or (option.owner == "run" and name not in of_run):
            continue
        value = to_plain(coerce(name, given[name], option.annotation) if name in given else None)
        if name not in recorded:
            # It had no effect in this run, or did not exist yet.
            if value is not None and value != to_plain(option.default):
                yield name, f"{name} is unused, not {_shown(value)}"
            continue
        value = value if name in given else to_plain(option.default)
        old = declared_when_absent(option.declared_in).get(option.field.name, option.default)
        # A run records what it made of an unset option, such as ten epochs.
        settled = run.when_absent.get(name, value) if value == to_plain(old) else value
        if recorded[name] not in (value, settled):
            theirs = _shown(value) if name in given or value is not None else "the default"
            yield name, f"{name} is {_shown(recorded[name])}, not {theirs}"
    for kind, key in (("train", "train_samples"), ("test", "scored_samples")):
        count = sum(task.get(key, 0) for task in run.tasks)
        if count != preset.samples[kind] and (kind == "train" or run.evaluated_on == "test"):
            yield key, f"there are {count} {kind} samples, not {preset.samples[kind]}"


def _shown(value: Any) -> str:
    return "unset" if value is None or value == [] else shown_value(value)
