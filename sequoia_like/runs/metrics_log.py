"""`metrics.csv`. Lightning's own CSV logger neither writes atomically nor resumes."""

import csv
import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sequoia_like.core.files import atomic_write

# Each save rewrites the file, so between checkpoints they are spaced out.
_SECONDS_BETWEEN_SAVES = 15


class MetricsLog:
    """Keeps the first `rows_kept` rows of an earlier attempt: those before its checkpoint."""

    def __init__(self, path: Path, rows_kept: int) -> None:
        self._path = path
        self._saved_at = time.monotonic()
        self.rows: list[dict[str, Any]] = []
        if rows_kept and path.exists():
            with path.open(encoding="utf-8", newline="") as file:
                self.rows = list(csv.DictReader(file))[:rows_kept]

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        self.rows.append({"step": step, **metrics})
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        text = io.StringIO()
        columns = {"step": None} | {
            name: None for row in self.rows for name, value in row.items() if value != ""
        }
        writer = csv.DictWriter(text, list(columns), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(self.rows)
        with atomic_write(self._path) as file:
            file.write(text.getvalue().encode())
        self._saved_at = time.monotonic()
