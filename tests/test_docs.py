"""The examples in the manual run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from sequoia_like.experiments.info import applicability
from sequoia_like.main import main

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, (language, code) in enumerate(
        re.findall(r"```(python|sh|yaml)\n(.*?)```", page.read_text("utf-8"), re.S)
    )
    if language != "sh" or re.search(r"^sequoia-like ", code, re.M)
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_example(language, code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if language == "python":
        exec(compile(code, "example", "exec", dont_inherit=True), {"__name__": __name__})
    elif language == "yaml":
        Path("example.yaml").write_text(code)
        command = ["study"] if "methods:" in code else ["sweep"] if "max_runs:" in code else []
        assert main([*command, "--config", "example.yaml"]) == 0
    else:
        for line in re.findall(r"^sequoia-like (.*)", code, re.M):
            assert main(shlex.split(line)) == 0
    assert capsys.readouterr().out


def test_the_table_of_what_applies_where_is_the_generated_one():
    assert f"```text\n{applicability()}\n```" in (ROOT / "docs/methods.md").read_text("utf-8")
