"""The tests that need a GPU, as a row of gpu.py."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import pytest


class _Outcomes:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.failed: list[str] = []

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for outcome in ("passed", "failed", "error", "skipped"):
            reports = terminalreporter.stats.get(outcome, [])
            self.counts[outcome] = len(reports)
            self.failed += [report.nodeid for report in reports if report.failed]


def run() -> str:
    os.chdir(Path(__file__).resolve().parents[1])
    outcomes = _Outcomes()
    # A test file whose extra is missing must not keep the others from running.
    flags = ["-m", "cuda", "-q", "--tb=short", "--continue-on-collection-errors"]
    code = pytest.main(flags, plugins=[outcomes])
    summary = ", ".join(f"{count} {name}" for name, count in outcomes.counts.items() if count)
    if code or not outcomes.counts["passed"]:
        raise RuntimeError(f"{summary or 'No test ran'}. {', '.join(outcomes.failed)}")
    return f"{summary}."
