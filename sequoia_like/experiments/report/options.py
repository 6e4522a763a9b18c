"""What goes into a report, and how a paper's table looks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import Check, CheckedOptions, Index

Label = Annotated[
    str, Check(lambda text: bool(re.fullmatch(r"[\w:.-]+", text, re.A)), "a name such as tab:main")
]


@dataclass(frozen=True, kw_only=True)
class ReportOptions(CheckedOptions):
    # The methods to report, in the order of the paper's table. Unset: all, with the best first.
    methods: tuple[str, ...] = ()
    # The problems to report, in order. Each is a title, or a part of only one. Unset: all.
    problems: tuple[str, ...] = ()
    # The paper's columns for each problem, such as objective, forgetting or stored_bytes. Unset:
    # the headline, and forgetting.
    metrics: tuple[str, ...] = ()
    # Other names for methods, problems and the paper's columns, as in '{er: ER, objective: ACC}'.
    names: Mapping[str, str] = field(default_factory=dict)
    # What follows each of the paper's figures: the standard deviation over seeds, the standard
    # error, the 95% confidence interval, or nothing.
    spread: Literal["sd", "se", "interval", "none"] = "sd"
    # Give accuracies and other shares in percent, in the paper's table and figures.
    percent: bool = True
    # The decimals in the paper's table. Unset: one for a percentage, else as in the report.
    decimals: Index | None = None
    # Underline the figures that cannot be told from the best.
    underline_ties: bool = True
    # The caption of the paper's table. It is plain text, not LaTeX.
    caption: str | None = None
    # The LaTeX label of the paper's table.
    label: Label = "tab:results"
    # Write each chart as a PDF and a PNG file, which takes some seconds for each problem. Unset:
    # yes, if the report has at most 300 runs or has had these files before.
    figures: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("methods", "problems", "metrics"):
            listed = getattr(self, option)
            if twice := [name for name in listed if listed.count(name) > 1]:
                raise UserError(f"{option} has {twice[0]!r} twice.")
        for name in self.names.values():
            if not name.strip() or len(name.splitlines()) > 1:
                raise UserError(f"A name must be one line of text, not {name!r}.")
