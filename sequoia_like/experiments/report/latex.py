"""Tables as LaTeX. A name is never read as a command."""

import re
from collections.abc import Iterable, Sequence

from sequoia_like.experiments.report.paper import Cell, Column, PaperTable
from sequoia_like.experiments.report.protocol import hyperparameters
from sequoia_like.experiments.report.ranking import TEXT_COLUMNS, Ranking

_ESCAPES = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
    "\n": " ",
}
# pdfLaTeX knows these only as mathematics.
_SIGNS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ±−×≤≥≈∞→ℓ"
_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega pm mathord- "
    "times leq geq approx infty to ell"
)
_ESCAPES |= {sign: f"$\\{name}$" for sign, name in zip(_SIGNS, _COMMANDS.split(), strict=True)}
_PACKAGES = r"% Needs \usepackage{booktabs,graphicx} and \usepackage[T1]{fontenc}."


def _text(text: str) -> str:
    # Two hyphens would join into a dash.
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_ESCAPES)))


def _numbers(text: str) -> str:
    return _text(text).replace("-", "$-$")


def _row(cells: Iterable[str]) -> str:
    line = " & ".join(cells) + r" \\"
    # The end of the line above would take either for its own argument.
    return "{}" + line if line.startswith(("[", "*")) else line


def _table(caption: str, columns: str, head: list[str], body: list[str], notes: list[str]) -> str:
    lines = [
        _PACKAGES,
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{3pt}",
        caption,
        # Names can be long, and a paper's columns narrow.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", *head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        *(rf"\par\smallskip{{\footnotesize\raggedright {_text(note)}\par}}" for note in notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def ranking_as_latex(ranking: Ranking) -> str:
    header, rows = ranking.text()
    return _table(
        rf"\caption{{{_text(ranking.title)}. {_text(ranking.caption())}}}\smallskip",
        f"rl{'r' * (len(header) - TEXT_COLUMNS)}",
        [_row(map(_text, header))],
        [_row([*map(_text, r[:TEXT_COLUMNS]), *map(_numbers, r[TEXT_COLUMNS:])]) for r in rows],
        [*ranking.about_runs(), *ranking.notes()],
    )


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return "--"
    value = _numbers(cell.value)
    if cell.is_best or cell.is_tied:
        value = rf"\{'textbf' if cell.is_best else 'underline'}{{{value}}}"
    return f"{value} {_numbers(cell.spread)}".strip()


def _heading(column: Column) -> str:
    return _text(column.title) + (rf" $\{column.direction}arrow$" if column.direction else "")


def paper_table_as_latex(table: PaperTable) -> str:
    columns = [column for group in table.groups.values() for column in group]
    titles, rules, first = [""], "", 2
    for title, group in table.groups.items():
        titles.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{_text(title)}}}")
        rules += rf"\cmidrule(lr){{{first}-{first + len(group) - 1}}}"
        first += len(group)
    return _table(
        rf"\caption{{{_text(table.caption)}}}\label{{{table.label}}}\smallskip",
        f"l{'r' * len(columns)}",
        [_row(titles), rules, _row(["Method", *map(_heading, columns)])],
        [_row([_text(m), *(_cell(each.cells.get(m)) for each in columns)]) for m in table.methods],
        table.notes(),
    )


def appendix_as_latex(rankings: Sequence[Ranking]) -> str:
    """As paragraphs, which go on over several pages where a table would not."""
    lines = [_PACKAGES]
    for ranking in rankings:
        lines += [rf"\subsection*{{{_text(ranking.title)}}}", r"{\small\raggedright"]
        for title, text in hyperparameters([row.contender for row in ranking.rows]):
            lines.append(rf"\noindent\textbf{{{_text(title)}:}} {_text(text)}.\par\smallskip")
        lines.append("}")
    return "\n".join(lines) + "\n"
