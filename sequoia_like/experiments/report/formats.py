"""Tables as CSV, Markdown and LaTeX. A name is never read as a formula, markup or a command."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sequoia_like.experiments.report.ranking import Ranking

_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
}
# The columns before the numbers.
_TEXT_COLUMNS = 2


def for_spreadsheets(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for record in records for name in record}))
    writer.writeheader()
    writer.writerows({name: for_spreadsheets(v) for name, v in each.items()} for each in records)
    return text.getvalue()


def _markdown(text: str) -> str:
    # An underscore between letters, and brackets that lead nowhere, are plain already.
    return re.sub(r"[\\`*<>|~$&#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|:(?=//)", r"\\\g<0>", text)


def as_markdown(ranking: Ranking) -> str:
    header, rows = ranking.text()
    rule = ["---" if column < _TEXT_COLUMNS else "---:" for column in range(len(header))]
    lines = [map(_markdown, header), rule, *(map(_markdown, row) for row in rows)]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    notes = "".join(f"\n{_markdown(note)}\n" for note in ranking.notes())
    return f"## {_markdown(ranking.title)}\n\n{_markdown(ranking.caption())}\n\n{table}{notes}"


def _latex(text: str) -> str:
    # Two hyphens would join into a dash.
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_LATEX)))


def _latex_row(cells: Sequence[str], has_numbers: bool) -> str:
    texts = [
        _latex(cell).replace("-", "$-$")
        if has_numbers and column >= _TEXT_COLUMNS
        else _latex(cell)
        for column, cell in enumerate(cells)
    ]
    return " & ".join(texts) + r" \\"


def as_latex(ranking: Ranking) -> str:
    header, rows = ranking.text()
    lines = [
        r"% Needs \usepackage{booktabs,graphicx} and \usepackage[T1]{fontenc}.",
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{_latex(ranking.title)}. {_latex(ranking.caption())}}}",
        # Names can be long, and a paper's columns narrow.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{rl{'r' * (len(header) - _TEXT_COLUMNS)}}}",
        r"\toprule",
        _latex_row(header, has_numbers=False),
        r"\midrule",
        *(_latex_row(row, has_numbers=True) for row in rows),
        r"\bottomrule",
        r"\end{tabular}}",
        *(rf"\par\smallskip{{\footnotesize {_latex(note)}\par}}" for note in ranking.notes()),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
