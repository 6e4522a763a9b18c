"""The papers to cite for the built-in methods and strategies."""

import functools
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import yaml


@dataclass(frozen=True)
class Paper:
    authors: str
    year: int
    title: str
    venue: str

    @property
    def short(self) -> str:
        """In ASCII, for the overview."""
        plain = unicodedata.normalize("NFKD", self.authors).encode("ascii", "ignore").decode()
        return f"{plain}, {self.year}"

    def __str__(self) -> str:
        return f"{self.authors} ({self.year}). {self.title}. {self.venue}."


@functools.cache
def _listed() -> dict[str, list[list]]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8"))


def papers_of(name: str) -> list[Paper]:
    """The main one comes first."""
    return [Paper(*fields) for fields in _listed().get(name, [])]
