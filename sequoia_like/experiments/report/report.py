"""The report on a folder of runs."""

from __future__ import annotations

from math import nan
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.core.files import atomic_write
from sequoia_like.core.headlines import ANALYSIS, MEANINGS
from sequoia_like.core.phrases import last_line
from sequoia_like.core.results.results import Results
from sequoia_like.core.spreadsheets import as_csv
from sequoia_like.core.terminal import render, table
from sequoia_like.experiments.presets import with_figures
from sequoia_like.experiments.report import latex
from sequoia_like.experiments.report.charts import palettes
from sequoia_like.experiments.report.costs import COSTS
from sequoia_like.experiments.report.frames import LEVELS, frame_of
from sequoia_like.experiments.report.gathering import Findings, gather
from sequoia_like.experiments.report.markdown import as_markdown
from sequoia_like.experiments.report.options import ReportOptions
from sequoia_like.experiments.report.paper import PaperTable
from sequoia_like.experiments.report.ranking import Ranking
from sequoia_like.experiments.report.selection import selected

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

PAGE = "report.html"
# Their names begin alike, so that they replace none of a paper's own files.
TABLE, FIGURES = "report-table.tex", "report-figures"
_MOST_RUNS_DRAWN = 300


class Report:
    """A ranked table for each problem that the runs were made on."""

    def __init__(
        self,
        directory: Path,
        findings: Findings,
        versus: str | None = None,
        *,
        headline: str | None = None,
        compare_with: str | None = None,
        **options: Any,
    ) -> None:
        self._options = own = ReportOptions(**options)
        columns = {*MEANINGS, *COSTS, *ANALYSIS, *own.metrics}
        findings = selected(findings, own, columns)
        versus = versus and own.names.get(versus, versus)
        names = [each.name for table in findings.comparisons for each in table.contenders]
        if versus is not None and versus not in names:
            raise UserError(f"No method is named {versus!r}. {suggest(versus, names)}")
        self.directory, self._findings = directory, findings
        self._rankings = [
            Ranking(each, versus, headline, compare_with) for each in findings.comparisons
        ]
        self._problems = problems = [each for each in self._rankings if not each.is_sweep]
        if not problems and (idle := [name for name in options if name != "figures"]):
            raise UserError(f"{idle[0]} has no effect: {directory} holds only sweeps.")
        self._paper = PaperTable(problems, own) if problems else None
        order = self._paper.methods if self._paper else []
        self._palettes = dict(zip(problems, palettes(problems, order), strict=True))

    @classmethod
    def load(
        cls,
        directory: str | Path,
        versus: str | None = None,
        *,
        headline: str | None = None,
        compare_with: str | None = None,
        **options: Any,
    ) -> Report:
        """Every run at any depth. Differences are to the method `versus`, or else to the best.

        `headline` and `compare_with` take the place of the runs' own options of those names. The
        other `options` are the flags of `sequoia-like report`, such as `methods` and `spread`.
        """
        directory = Path(directory).expanduser()
        if compare_with is not None:
            with_figures(compare_with)
        findings = gather(directory)
        report = cls(
            directory, findings, versus, headline=headline, compare_with=compare_with, **options
        )
        if headline is not None and all(each.why_no_headline for each in report._rankings):
            known = dict.fromkeys([*MEANINGS, *(n for run in report.results for n in run.metrics)])
            if headline not in known:
                raise UserError(f"Unknown headline {headline!r}. {suggest(headline, known)}")
            raise UserError(f"No table can be ranked. {report._rankings[0].why_no_headline}")
        if compare_with is not None and not any(each.notes() for each in report._rankings):
            raise UserError(f"{compare_with} has no published figure for any of these methods.")
        return report

    @property
    def results(self) -> list[Results]:
        rows = [row for ranking in self._rankings for row in ranking.rows]
        return [run.results for row in rows for run in row.contender.runs]

    def _records(self) -> list[dict[str, Any]]:
        return [record for ranking in self._rankings for record in ranking.records()]

    def to_dataframe(self, level: str = "method") -> DataFrame:
        """A row for each `method`, `run`, score on a `task`, or `step` with an evaluation."""
        from pandas import DataFrame

        if level in LEVELS:
            return frame_of(self._rankings, level)
        if level != "method":
            raise UserError(f"level must be method, run, task or step, not {level!r}.")
        records = self._records()
        return DataFrame([{n: nan if v is None else v for n, v in r.items()} for r in records])

    def to_csv(self) -> str:
        return as_csv(self._records())

    def to_markdown(self) -> str:
        return "\n".join(map(as_markdown, self._rankings))

    def to_latex(self) -> str:
        return "\n".join(map(latex.ranking_as_latex, self._rankings))

    def to_paper_table(self) -> str:
        """One LaTeX table, with the problems side by side."""
        if self._paper is None:
            raise UserError(
                f"{self.directory} holds only sweeps, which a paper's table leaves out."
            )
        return latex.paper_table_as_latex(self._paper)

    def to_appendix(self) -> str:
        """The hyperparameters, in LaTeX."""
        return latex.appendix_as_latex(self._problems)

    def make_plots(self) -> dict[str, Figure]:
        """Each chart of the page, by the name of its file."""
        from sequoia_like.experiments.report.figures import make_figures

        return make_figures(self._palettes, self._options.percent)

    def to_html(self) -> str:
        from sequoia_like.experiments.report.page import as_html

        title = self.directory.resolve().name
        return as_html(title, self._rankings, self._findings, self._palettes, self._paper)

    def summary(self) -> str:
        parts: list[Any] = []
        for ranking in self._rankings:
            parts += [f"{ranking.title}\n{ranking.caption()}", table(*ranking.text(), numeric=True)]
            parts += ["\n".join(notes)] if (notes := ranking.notes()) else []
        for verb, reasons in (
            ("Skipped", self._findings.skipped),
            ("Left out", self._findings.absent),
        ):
            lines = [f"{verb} {name}: {last_line(why)}" for name, why in reasons.items()]
            parts += ["\n".join(lines)] if lines else []
        return render(parts)

    def draws_figures(self, folder: Path) -> bool:
        if self._options.figures is not None:
            return self._options.figures
        runs = sum(len(row.contender.runs) for each in self._problems for row in each.rows)
        # Those of an earlier report must not stay beside newer tables.
        return runs <= _MOST_RUNS_DRAWN or (folder / FIGURES).exists()

    def where_to_look(self, folder: Path) -> str:
        """After `save`."""
        text = f"The report is {folder / PAGE}"
        if self._paper is None:
            return text
        text += f"\nThe table for a paper is {folder / TABLE}"
        if self.draws_figures(folder):
            return f"{text}, and the figures are in {folder / FIGURES}"
        return f"{text}. To draw the figures too, give --figures to `sequoia-like report`."

    def save(self, directory: str | Path | None = None) -> Path:
        """Write the report in each format, and the paper's files. Returns the page."""
        from sequoia_like.experiments.report.figures import save_figures

        folder = Path(directory or self.directory).expanduser()
        texts = {
            PAGE: self.to_html(),
            "report.csv": self.to_csv(),
            "report.md": self.to_markdown(),
            "report.tex": self.to_latex(),
        }
        if self._paper is not None:
            texts |= {TABLE: self.to_paper_table(), "report-appendix.tex": self.to_appendix()}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in texts.items():
                with atomic_write(folder / name) as file:
                    file.write(text.encode())
            if figures := self.make_plots() if self.draws_figures(folder) else {}:
                (folder / FIGURES).mkdir(exist_ok=True)
                save_figures(figures, folder / FIGURES)
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
        return folder / PAGE
