"""The command line."""

import shlex
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from sequoia_like import __version__
from sequoia_like.core.errors import (
    SequoiaWarning,
    TrainingDiverged,
    UserError,
    WorkerFailed,
    suggest,
)
from sequoia_like.core.user_code import importing_from
from sequoia_like.experiments import info
from sequoia_like.experiments.experiment import Choices
from sequoia_like.experiments.flags import Parser, flag_value, open_flags
from sequoia_like.experiments.option_table import options_of
from sequoia_like.experiments.option_topics import by_topic
from sequoia_like.experiments.report.options import ReportOptions
from sequoia_like.experiments.trained import commands as trained
from sequoia_like.runs.garbage import collect_garbage_seldom

USAGE = """sequoia-like --setting NAME --method NAME [options]
       sequoia-like --preset NAME | --config FILE [options]
       sequoia-like study [FILE] --setting NAME --methods NAME ... [options]
       sequoia-like sweep [FILE] --setting NAME --method NAME [options]
       sequoia-like report DIR
       sequoia-like status DIR
       sequoia-like resume DIR
       sequoia-like predict DIR INPUT --output FILE.csv
       sequoia-like extend DIR --dataset NEW --output_dir NEXT
       sequoia-like export DIR FILE.pt2
       sequoia-like check NAME [options]
       sequoia-like info [NAME]"""
DESCRIPTION = """Train a method in a continual-learning setting, and measure its performance,
catastrophic forgetting and transfer.

`info` lists the settings, methods, strategies and presets. `study` compares
methods, `sweep` tunes hyperparameters, and `check` looks for silent faults in a
method or a strategy. `predict`, `extend` and `export` use a trained model. With a
setting and a method, --help lists their options and hyperparameters too. Flags
override a config file, which overrides a preset."""

ABOUT_MANY_RUNS = """It also takes the flags of a single run, which `sequoia-like --help` describes.
FILE is a YAML file with the flags' names as keys. Flags override it."""

ABOUT_CHECK = """Check a method or a strategy in tiny runs on each kind of setting: that
its parameters move, that one seed gives one result, that it resumes and loads
exactly, that evaluation changes no state, and that a prediction does not depend
on the rest of its batch. The exit status is 1 if a check fails.

It also takes the method's own flags, such as --ewc.coefficient 10."""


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
    parser.add_argument("--preset", metavar="NAME", help="A built-in benchmark protocol.")
    parser.add_argument("--config", metavar="FILE", help="A YAML or JSON file of options.")
    return parser


def _full_parser(choices: Choices) -> Parser:
    parser = _base_parser()
    learner = choices.recipe.learner_name if choices.recipe else ""
    for topic, options in by_topic(choices.table, learner).items():
        parser.add_options(topic, options, choices.preset_options)
    # Hidden, but read, so that the run can say why they have no effect.
    parser.add_options("", {name: o for name, o in choices.table.items() if not o.applies}, {})
    return parser


def _print_long(text: str) -> None:
    # In one write, since `| head` closes the pipe before a second.
    sys.stdout.write(f"{text}\n")


def _run(arguments: Sequence[str]) -> None:
    # Which flags exist depends on these few, so they are read first.
    first = _base_parser()
    first.add_argument("--output_head")
    named = vars(first.parse_known_args(arguments)[0])
    wants_help = named.pop("help", not arguments)
    choices = Choices(named, default_method=None if wants_help and not named else "baseline")
    parser = _full_parser(choices)
    if wants_help:
        _print_long(parser.format_help())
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
    _show(experiment.run(), experiment.config.output_dir)


def _show(results: Any, directory: Path | None) -> None:
    from sequoia_like.runs.distributed import under_torchrun

    if (place := under_torchrun()) is not None and place.rank:
        return
    print(results.summary())
    if directory is not None:
        print(f"\nResults and plots are in {directory}")
    if results.config.get("extends"):
        from sequoia_like.experiments.trained.extending import gains_and_losses

        print(f"\n{gains_and_losses(results)}")


def _info(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="sequoia-like info",
        description="List the settings, methods, strategies and presets, or describe one of them.",
    )
    parser.add_argument("-h", "--help", action="help", help="Show this help.")
    parser.add_argument(
        "name", nargs="?", default=None, help="A setting, method, strategy or preset."
    )
    name = parser.parse_args(arguments).name
    _print_long(info.overview() if name is None else info.about(name))


def _shows_help(command: str, description: str, own: type, arguments: Sequence[str]) -> bool:
    if arguments and not {"-h", "--help"} & {*arguments}:
        return False
    parser = Parser(
        prog=f"sequoia-like {command}",
        usage="%(prog)s [FILE] [options]",
        description=f"{description}\n\n{ABOUT_MANY_RUNS}",
    )
    options = {option.field.name: option for option in options_of(command, own, {})}
    for topic, group in by_topic(options).items():
        parser.add_options(topic, group, {})
    _print_long(parser.format_help())
    return True


def _study(arguments: Sequence[str]) -> int:
    from sequoia_like.experiments.studies.study import StudyOptions

    if _shows_help("study", "Run settings x methods x seeds, and report.", StudyOptions, arguments):
        return 0
    return _run_study(open_flags(arguments))


def _run_study(options: dict[str, Any], resumes: bool = False) -> int:
    from sequoia_like.experiments.studies.study import resume_study, run_study

    results = (resume_study if resumes else run_study)(**options)
    print(results.summary())
    if results.report is not None:
        print(f"\n{results.report.where_to_look(results.report.directory)}")
    return 1 if results.failed else 0


def _sweep(arguments: Sequence[str]) -> int:
    from sequoia_like.experiments.studies.sweep import SweepOptions

    if _shows_help(
        "sweep", "Tune a method's hyperparameters on validation data.", SweepOptions, arguments
    ):
        return 0
    return _run_sweep(open_flags(arguments))


def _run_sweep(options: dict[str, Any]) -> int:
    from sequoia_like.experiments import run_sweep

    results = run_sweep(**options)
    print(results.summary())
    if results.best is not None:
        print(f"\nThe best options are in {results.best_config}")
    return 1 if results.has_errors or results.best is None else 0


def _report(arguments: Sequence[str]) -> None:
    parser = Parser(prog="sequoia-like report", description="Rank and plot the runs in a folder.")
    parser.add_argument("-h", "--help", action="help", help="Show this help.")
    parser.add_argument("directory", help="A folder with runs or studies, at any depth.")
    parser.add_argument(
        "--versus",
        metavar="NAME",
        default=None,
        help="Compare each method with this one, not with the best.",
    )
    parser.add_argument(
        "--output_dir", metavar="DIR", default=None, help="The folder to write the report to."
    )
    parser.add_argument(
        "--headline",
        metavar="METRIC",
        default=None,
        help="Rank by this metric, such as pooled_average or objective, not by the runs' own.",
    )
    parser.add_argument(
        "--compare_with",
        metavar="PRESET",
        default=None,
        help="Show this preset's published figures, not those of the runs' own.",
    )
    own = {option.field.name: option for option in options_of("report", ReportOptions, {})}
    parser.add_options("what it holds, and the paper's table", own, {})
    flags = vars(parser.parse_args(arguments))
    flags |= {name: flag_value(name, own[name], flags[name]) for name in own.keys() & flags}
    from sequoia_like.experiments import Report

    output_dir = flags.pop("output_dir")
    report = Report.load(**flags)
    page = report.save(output_dir)
    print(f"{report.summary()}\n\n{report.where_to_look(page.parent)}")


def _directory_from(arguments: Sequence[str], command: str, about: str, holds: str) -> Path:
    """The only argument of a command that takes a folder."""
    parser = Parser(prog=f"sequoia-like {command}", description=about)
    parser.add_argument("-h", "--help", action="help", help="Show this help.")
    parser.add_argument("directory", help=holds)
    return Path(parser.parse_args(arguments).directory).expanduser()


def _status(arguments: Sequence[str]) -> None:
    directory = _directory_from(
        arguments,
        "status",
        about="Show each run's state, progress, latest score and time left.",
        holds="A folder with runs, studies or sweeps, at any depth.",
    )
    from sequoia_like.experiments.status import status_text

    print(status_text(directory))


def _resume(arguments: Sequence[str]) -> int:
    directory = _directory_from(
        arguments,
        "resume",
        about="Finish an interrupted run, study or sweep.",
        holds="The output_dir of the run, study or sweep.",
    )
    from sequoia_like.experiments.records import STUDY, SWEEP, as_it_was_started
    from sequoia_like.experiments.stored import resume

    for name, run in ((STUDY, partial(_run_study, resumes=True)), (SWEEP, _run_sweep)):
        if (directory / name).exists():
            with as_it_was_started(directory / name) as options:
                return run(options)
    _show(resume(directory), directory)
    return 0


def _check(arguments: Sequence[str]) -> int:
    parser = Parser(
        prog="sequoia-like check",
        usage="%(prog)s NAME [--setting NAME ...] [options]",
        description=ABOUT_CHECK,
    )
    parser.add_argument("-h", "--help", action="help", help="Show this help.")
    parser.add_argument(
        "name", help="A method, a strategy, module:Class, or a combination such as ppo+ewc."
    )
    parser.add_argument(
        "--setting", metavar="NAME", nargs="+", help="The settings. Unset: one of each kind."
    )
    named, rest = parser.parse_known_args(arguments)
    if arguments[0] != named.name and rest:
        raise UserError("The name to check comes before the options.")
    if rest and not rest[0].startswith("--"):
        raise UserError(f"Unexpected argument {rest[0]!r}. Check one name at a time.")
    from sequoia_like.testing.checking import check
    from sequoia_like.testing.subjects import Subject

    subject = Subject.named(named.name, open_flags(rest))
    report = check(subject, getattr(named, "setting", ()))
    print(report.summary())
    if report.error is not None and not isinstance(report.error, UserError):
        traceback.print_exception(report.error)
    for failure in report.failures():
        print(f"error: {failure}", file=sys.stderr)
    return 1 if report.failures() else 0


COMMANDS: dict[str, Callable[[Sequence[str]], int | None]] = {
    "info": _info,
    "study": _study,
    "sweep": _sweep,
    "report": _report,
    "status": _status,
    "resume": _resume,
    "predict": trained.predict,
    "extend": lambda arguments: _show(*trained.extend(arguments)),
    "export": trained.export,
    "check": _check,
}


def _show_warning(message: Warning | str, category: type[Warning], *where: Any) -> None:
    kind = "warning" if issubclass(category, SequoiaWarning) else category.__name__
    print(f"{kind}: {message}", file=sys.stderr)


def _take_over_process() -> None:
    collect_garbage_seldom()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def _how_to_go_on(arguments: Sequence[str]) -> str:
    folders = [value for flag, value in pairwise(arguments) if flag in ("--output_dir", "resume")]
    if folders and any(Path(folders[-1]).expanduser().glob("*.json")):
        return f"To go on: sequoia-like resume {shlex.quote(folders[-1])}"
    return "If it had an output_dir: sequoia-like resume DIR"


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        _take_over_process()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings(), importing_from(Path.cwd()):
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            if arguments and arguments[0] in COMMANDS:
                return COMMANDS[arguments[0]](arguments[1:]) or 0
            _run(arguments)
    except (UserError, TrainingDiverged, WorkerFailed) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        print(f"Interrupted. {_how_to_go_on(arguments)}", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
