"""The site that `make docs` builds.

The pages are plain Markdown, without Sphinx's directives, so that they also read well in a clone.
What only the site needs is added here: the navigation, the generated pages and the changelog.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from sphinx.application import Sphinx

from sequoia_like.core.version import VERSION
from sequoia_like.experiments.reference_pages import write_pages

DOCS = Path(__file__).parent
GENERATED = "reference/generated"
# For a heading of the index, the pages that come before those that it lists.
UNLISTED = {"Reference": [f"{GENERATED}/{name}" for name in ("options", "methods", "presets")]}

project = html_title = "sequoia-like"
release = VERSION
extensions = ["myst_parser"]
myst_heading_anchors = 4
highlight_language = "text"
# They would turn the two hyphens of a flag into a dash.
smartquotes = False
html_theme = "furo"
html_show_copyright = False


def write_generated_pages(app: Sphinx) -> None:
    write_pages(DOCS / GENERATED)
    changelog = (DOCS.parent / "CHANGELOG.md").read_text("utf-8")
    (DOCS / GENERATED / "changelog.md").write_text(changelog.replace("](docs/", "](/"), "utf-8")


def toctrees(index: str) -> Iterator[str]:
    """One for each heading of the index, with the pages that begin the rows of its table."""
    section = ""
    for marks, title, text in re.findall(r"^(##+) (.*?)\n(.*?)(?=^#|\Z)", index, re.M | re.S):
        section = title if marks == "##" else section
        caption = title if marks == "##" else f"{section}: {title.lower()}"
        pages = UNLISTED.get(title, []) + re.findall(r"^\| \[.*?\]\((.*?)\.md\)", text, re.M)
        if pages:
            yield "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```"])


def adapt_page(app: Sphinx, name: str, source: list[str]) -> None:
    source[0] = re.sub(r"\]\((\.\./)+CHANGELOG\.md", f"](/{GENERATED}/changelog.md", source[0])
    if name == "index":
        source[0] = "\n\n".join([source[0], *toctrees(source[0])])


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_generated_pages)
    app.connect("source-read", adapt_page)
