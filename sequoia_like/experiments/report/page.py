"""The HTML page. It has no script, and refers to nothing outside itself."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sequoia_like.experiments.report import charts, svg
from sequoia_like.experiments.report.charts import Palette
from sequoia_like.experiments.report.gathering import Contender, Findings
from sequoia_like.experiments.report.heat_maps import heat_maps
from sequoia_like.experiments.report.paper import PaperTable
from sequoia_like.experiments.report.protocol import hyperparameters
from sequoia_like.experiments.report.ranking import Ranking


def _configs(contender: Contender) -> dict[str, Any]:
    """What all its runs have in common, and the rest of each."""
    configs = [
        run.results.config | {"seed": run.results.seed, "versions": run.results.versions}
        for run in contender.runs
    ]
    common = {
        name: value
        for name, value in configs[0].items()
        if name != "seed" and all(name in each and each[name] == value for each in configs)
    }
    own = [
        ", ".join(f"{name}: {value}" for name, value in config.items() if name not in common)
        for config in configs
    ]
    versions: Any = common.pop("versions", {})
    return {
        # This is YAML too, and ten times as quick.
        "common": "\n".join(f"{n}: {json.dumps(v, ensure_ascii=False)}" for n, v in common.items()),
        "versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
        "runs": list(zip(contender.runs, own, strict=True)),
    }


def _section(ranking: Ranking, palette: Palette | None) -> dict[str, Any]:
    """A sweep has no palette, and no charts."""
    section: dict[str, Any] = {"ranking": ranking, "palette": palette or {}}
    section["configs"] = [_configs(row.contender) for row in ranking.rows]
    if palette is None:
        return section
    return section | {
        "lines": charts.line_charts(ranking, palette),
        "costs": charts.cost_charts(ranking),
        "maps": heat_maps(ranking, palette),
        "appendix": hyperparameters([row.contender for row in ranking.rows]),
    }


def as_html(
    title: str,
    rankings: Sequence[Ranking],
    findings: Findings,
    palettes: Mapping[Ranking, Palette],
    paper: PaperTable | None,
) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html.jinja").render(
        title=title,
        sections=[_section(ranking, palettes.get(ranking)) for ranking in rankings],
        findings=findings,
        paper=paper,
        svg=svg,
    )
