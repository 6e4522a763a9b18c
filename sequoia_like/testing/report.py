"""Which checks passed on which settings, which failed, and which could not be made."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from sequoia_like.core.phrases import listed

CHECKS = ("parameters", "seed", "resume", "load", "evaluation", "batch")
# It has a verdict only where the first run raised an exception.
RUN = "run"
_WIDTH = 100


@dataclass(frozen=True)
class Verdict:
    status: Literal["passed", "failed", "skipped"]
    reason: str = ""


PASSED = Verdict("passed")


def failed(reason: str) -> Verdict:
    return Verdict("failed", reason)


def skipped(reason: str) -> Verdict:
    return Verdict("skipped", reason)


@dataclass
class Findings:
    """On one setting."""

    data: str
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The first exception of the method's own, whose traceback its author needs.
    error: Exception | None = None


@dataclass(repr=False)
class CheckReport:
    """What `check_strategy` and `check_method` found. Settings go by their command-line names."""

    name: str
    findings: dict[str, Findings] = field(default_factory=dict)
    # The settings on which it did not run, each with the reason.
    refused: dict[str, str] = field(default_factory=dict)

    def _reasons(self, status: str, checks: Iterable[str] = CHECKS) -> dict[str, dict[str, str]]:
        return {
            check: {
                setting: found.verdicts[check].reason
                for setting, found in self.findings.items()
                if check in found.verdicts and found.verdicts[check].status == status
            }
            for check in checks
        }

    @property
    def passed(self) -> dict[str, list[str]]:
        """For each check, the settings on which it passed."""
        return {check: list(settings) for check, settings in self._reasons("passed").items()}

    @property
    def skipped(self) -> dict[str, dict[str, str]]:
        """For each check, the settings on which it could not be made, each with the reason."""
        return self._reasons("skipped")

    @property
    def notes(self) -> dict[str, list[str]]:
        """What is worth a look but is no failure, each with the settings on which it was seen."""
        return _by_text((name, note) for name, f in self.findings.items() for note in f.notes)

    @property
    def error(self) -> Exception | None:
        return next((f.error for f in self.findings.values() if f.error is not None), None)

    def failures(self) -> list[str]:
        """For each check that failed, its first setting's reason."""
        messages = []
        for check, reasons in self._reasons("failed", (RUN, *CHECKS)).items():
            for setting, reason in list(reasons.items())[:1]:
                what = "does not run" if check == RUN else f"fails the {check} check"
                where = f"{setting} ({self.findings[setting].data})"
                others = f" and {len(reasons) - 1} more" if len(reasons) > 1 else ""
                messages.append(f"{self.name} {what} on {where}{others}: {reason}")
        return messages

    def summary(self) -> str:
        """A table of settings and checks, with the reasons below it."""
        marks: dict[str, str] = {}

        def cell(verdict: Verdict) -> str:
            if verdict.status == "skipped":
                return marks.setdefault(verdict.reason, f"({len(marks) + 1})")
            return "ok" if verdict.status == "passed" else "FAILED"

        rows = [[self.name, "data", *CHECKS]] + [
            [setting, found.data, *(cell(found.verdicts[check]) for check in CHECKS)]
            for setting, found in self.findings.items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        below = [f"{mark} Not checked: {reason}" for reason, mark in marks.items()]
        below += _sentences("Not run on", _by_text(self.refused.items()))
        below += _sentences("On", self.notes)
        wrapped = [textwrap.fill(line, _WIDTH, subsequent_indent="    ") for line in below]
        return "\n".join([*table, *([""] if below else []), *wrapped])

    def __repr__(self) -> str:
        passed, skipped = (sum(map(len, each.values())) for each in (self.passed, self.skipped))
        return f"<{self.name}: {passed} checks passed, and {skipped} could not be made>"


def _by_text(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for setting, text in dict.fromkeys(pairs):
        grouped.setdefault(text, []).append(setting)
    return grouped


def _sentences(opening: str, grouped: Mapping[str, list[str]]) -> list[str]:
    return [f"{opening} {listed(settings, most=3)}: {text}" for text, settings in grouped.items()]
