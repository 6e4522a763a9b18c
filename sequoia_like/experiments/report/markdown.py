"""Tables as Markdown. A name is never read as markup."""

import re

from sequoia_like.experiments.report.ranking import TEXT_COLUMNS, Ranking


def _text(text: str) -> str:
    # An underscore between letters, and brackets that lead nowhere, are plain already.
    return re.sub(r"[\\`*<>|~$&#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|:(?=//)", r"\\\g<0>", text)


def _table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---" if column < TEXT_COLUMNS else "---:" for column in range(len(header))]
    lines = [map(_text, header), rule, *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def as_markdown(ranking: Ranking) -> str:
    parts = [f"## {_text(ranking.title)}", _text(ranking.caption()), _table(*ranking.text())]
    parts += map(_text, (*ranking.about_runs(), *ranking.notes()))
    if (errors := ranking.analysis()) is not None:
        parts += [_text(errors[0]), _table(*errors[1:])]
    return "\n\n".join(parts) + "\n"
