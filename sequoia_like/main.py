"""The command line."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sequoia_like import __version__
from sequoia_like.core.errors import SequoiaWarning, TrainingDiverged, UserError, suggest
from sequoia_like.core.options import importing_from
from sequoia_like.experiments import info
from sequoia_like.experiments.experiment import Choices
from sequoia_like.experiments.flags import Parser, flag_value

USAGE = """sequoia-like --setting NAME --method NAME [options]
       sequoia-like --preset NAME | --config FILE [options]
       sequoia-like resume DIR
       sequoia-like info [NAME]"""
DESCRIPTION = """Apply a continual-learning setting to a method.

`info` lists the settings, methods, strategies and presets. With a setting and a
method, --help lists their options too. Precedence: preset < config file < flags."""


def _base_parser() -> Parser:
    parser = Parser(prog="sequoia-like", usage=USAGE, description=DESCRIPTION)
    parser.add_argument("-h", "--help", action="store_true", help="Show this help.")
    parser.add_argument(
        "--version", action="version", version=__version__, help="Show the version."
    )
    parser.add_argument("--setting", metavar="NAME", help="The problem, such as incremental_sl.")
    parser.add_argument(
        "--method",
        metavar="NAME",
        help="A learner and its strategies, such as a2c+ewc. (default: baseline)",
    )
    parser.add_argument("--preset", metavar="NAME", help="A protocol that ships with the package.")
    parser.add_argument("--config", metavar="FILE", help="A YAML or JSON file of options.")
    return parser


def _full_parser(choices: Choices) -> Parser:
    parser = _base_parser()
    names = {
        "setting": choices.setting and choices.setting.name,
        "learner": choices.recipe and choices.recipe.learner_name,
    }
    for owner in dict.fromkeys(option.owner for option in choices.table.values()):
        options = {name: option for name, option in choices.table.items() if option.owner == owner}
        parser.add_options(
            f"options of {names.get(owner, 'the run' if owner == 'run' else owner)}",
            options,
            choices.preset_options,
        )
    return parser


def _run(arguments: Sequence[str]) -> None:
    # Which flags exist depends on these few, so they are read first.
    first = _base_parser()
    first.add_argument("--output_head")
    named = vars(first.parse_known_args(arguments)[0])
    wants_help = named.pop("help", not arguments)
    choices = Choices(named, default_method=None if wants_help and not named else "baseline")
    parser = _full_parser(choices)
    if wants_help:
        print(parser.format_help())
        return
    namespace, extra = parser.parse_known_args(arguments)
    if extra and not extra[0].startswith("-"):
        hint = (
            suggest(extra[0], COMMANDS)
            if extra[0] == arguments[0]
            else "Each value follows its flag."
        )
        raise UserError(f"Unexpected argument {extra[0]!r}. {hint}")
    if extra:
        raise choices.unknown_option(extra[0].lstrip("-").partition("=")[0], prefix="--")
    flags = {
        name: flag_value(name, choices.table[name], value) if name in choices.table else value
        for name, value in vars(namespace).items()
    }
    experiment = Choices(flags).build()
    print(experiment.run().summary())
    if experiment.config.output_dir is not None:
        print(f"\nResults and plots are in {experiment.config.output_dir}")


def _info(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="sequoia-like info", description="List what there is, or describe one thing."
    )
    parser.add_argument("-h", "--help", action="help", help="Show this help.")
    parser.add_argument(
        "name", nargs="?", default=None, help="A setting, method, strategy or preset."
    )
    name = parser.parse_args(arguments).name
    print(info.overview() if name is None else info.about(name))


def _resume(arguments: Sequence[str]) -> None:
    parser = Parser(prog="sequoia-like resume", description="Finish an interrupted run.")
    parser.add_argument("-h", "--help", action="help", help="Show this help.")
    parser.add_argument("directory", help="The run's output_dir.")
    directory = parser.parse_args(arguments).directory
    from sequoia_like.experiments.stored import resume

    print(resume(directory).summary())


COMMANDS = {"info": _info, "resume": _resume}


def _show_warning(message: Warning | str, category: type[Warning], *where: Any) -> None:
    kind = "warning" if issubclass(category, SequoiaWarning) else category.__name__
    print(f"{kind}: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings(), importing_from(Path.cwd()):
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            if arguments and arguments[0] in COMMANDS:
                COMMANDS[arguments[0]](arguments[1:])
            else:
                _run(arguments)
    except (UserError, TrainingDiverged) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        print("Interrupted. If it had an output_dir: sequoia-like resume DIR", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
