"""Options as flags. A flag's help is the comment above its dataclass field."""

import argparse
import dataclasses
import json
import re
import shlex
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn

from simple_parsing import ArgumentParser
from simple_parsing.docstring import get_attribute_docstring

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import alternatives, is_sequence
from sequoia_like.experiments.config_files import parse_yaml
from sequoia_like.experiments.option_table import Option


class Parser(ArgumentParser):
    """Its result holds only the flags that were given, so that files can supply the rest."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(
            add_help=False,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **arguments,
        )
        # argparse takes -1e-3 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}.")

    def add_options(
        self, title: str, options: Mapping[str, Option], defaults: Mapping[str, Any]
    ) -> None:
        group = self.add_argument_group(title)
        for name, option in options.items():
            members = alternatives(option.annotation)
            shape: dict[str, Any] = {"metavar": "VALUE"}
            if bool in members:
                shape = {"nargs": "?", "const": True, "metavar": "BOOL"}
            elif any(map(is_sequence, members)):
                shape["nargs"] = "*"
            text = describe_option(option, defaults.get(name, option.default))
            shown = flag_of(name, option)
            text = text.replace("%", "%%") if option.applies else argparse.SUPPRESS
            group.add_argument(shown, dest=name, help=text, **shape)
            for other in {f"--{name}", f"--{option.former_name or name}"} - {shown}:
                group.add_argument(other, dest=name, help=argparse.SUPPRESS, **shape)


def flag_of(name: str, option: Option) -> str:
    return f"--{option.common_name or name}"


def shown_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return " ".join(map(shown_value, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_flag(name: str, value: Any) -> str:
    """As it can be typed in a shell."""
    items = value if isinstance(value, tuple | list) else ["none" if value is None else value]
    texts = (json.dumps(i) if isinstance(i, Mapping) else shown_value(i) for i in items)
    return shlex.join([f"--{name}", *texts])


def _named_values(annotation: Any) -> list[str]:
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return [shown_value(each) for each in arguments]
    return [value for each in arguments for value in _named_values(each)]


def describe_option(option: Option, default: Any) -> str:
    field = option.field
    text = (
        field.metadata.get("help")
        or field.metadata.get("custom_args", {}).get("help")
        or get_attribute_docstring(option.declared_in, field.name).help_string
    )
    text = " ".join(text.split())
    values = _named_values(option.annotation)
    if len(values) > 1 and not set(values) <= set(re.findall(r"\w+", text)):
        text += f" Its named values are {', '.join(values)}."
    if option.common_name is not None:
        text += f" It is also called {field.name}, as in a run's files."
    has_default = (
        default is not None and default is not dataclasses.MISSING and shown_value(default)
    )
    return f"{text} (default: {shown_value(default)})".strip() if has_default else text


def open_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """For commands whose runs differ in their options: every flag is taken, and checked later."""
    parser = Parser()
    parser.add_argument("file", nargs="?")
    for flag in {text.partition("=")[0] for text in arguments if re.match(r"--\w", text)}:
        parser.add_argument(flag, dest=flag, nargs="*")
    flags: dict[str, Any] = {}
    for flag, texts in vars(parser.parse_args(arguments)).items():
        if flag != "file":
            values = [parse_yaml(t, flag) if t.lstrip().startswith("{") else t for t in texts]
            flags[flag[2:]] = values[0] if len(values) == 1 else values or True
        elif any(text.partition("=")[0] == "--config" for text in arguments):
            raise UserError(f"Give {texts} or --config, not both.")
        else:
            flags["config"] = texts
    return flags


def _holds_mapping(annotation: Any) -> bool:
    is_mapping = (typing.get_origin(annotation) or annotation) in (dict, Mapping)
    return is_mapping or any(map(_holds_mapping, typing.get_args(annotation)))


def flag_value(name: str, option: Option, typed: Any) -> Any:
    """Mappings are typed as YAML. Everything else stays text until its option converts it."""
    if isinstance(typed, list):
        values = [flag_value(name, option, item) for item in typed]
        return values[0] if len(values) == 1 else values
    is_mapping = _holds_mapping(option.annotation) and str(typed).lstrip().startswith("{")
    return parse_yaml(typed, f"--{name}") if is_mapping else typed
