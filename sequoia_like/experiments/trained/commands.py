"""The commands predict, extend and export."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sequoia_like.core.errors import NoEffect, UserError
from sequoia_like.experiments.flags import Parser, open_flags

ABOUT_EXTEND = """Train a finished run on newly arrived data, or a new environment,
as its next task. DIR is not changed.

  --dataset NEW         Only the data that the run has not seen.
  --output_dir NEXT     The folder for the extended run.
  --old_datasets PATH   Where earlier tasks' data now is, if it has moved.

The run's options carry over. Flags change those of training and of reading the
data, such as --max_epochs 5."""


def _parser(command: str, description: str, **arguments: Any) -> Parser:
    parser = Parser(prog=f"sequoia-like {command}", description=description, **arguments)
    parser.add_argument("-h", "--help", action="help", help="Show this help.")
    parser.add_argument("directory", metavar="DIR", help="The output_dir of a run.")
    return parser


def _add_choice_of_model(parser: Parser) -> None:
    number: dict[str, Any] = {"type": int, "metavar": "N", "default": None}
    parser.add_argument("--task", **number, help="The samples' task, if the setting tells it.")
    parser.add_argument("--after_task", **number, help="Take the model from the end of this task.")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def predict(arguments: Sequence[str]) -> None:
    parser = _parser("predict", "Write a trained model's predictions to a CSV file.")
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        type=_path,
        nargs="+",
        help="Images, a folder, a table, or .npy or .npz.",
    )
    parser.add_argument("--output", metavar="FILE.csv", type=_path, required=True)
    _add_choice_of_model(parser)
    parser.add_argument(
        "--probabilities", action="store_true", default=False, help="Write one for each class."
    )
    parser.add_argument(
        "--unknown_categories",
        choices=("refuse", "ignore"),
        default="refuse",
        help="Whether a category that training never saw is an error, or gets no input.",
    )
    parser.add_argument(
        "--skip_broken_images",
        action="store_true",
        default=False,
        help="Leave them out, with a warning.",
    )
    parser.add_argument("--encoding", default=None, help="That of a table, such as shift_jis.")
    parser.add_argument("--device", default="cpu", help="cpu, cuda, cuda:N or auto.")
    flags = parser.parse_args(arguments)
    from sequoia_like.experiments.trained.loading import load_model
    from sequoia_like.experiments.trained.model import Model
    from sequoia_like.experiments.trained.prediction_file import write_predictions
    from sequoia_like.settings.sl.readers.folders import is_image

    own = {} if flags.encoding is None else {"encoding": flags.encoding}
    model = load_model(flags.directory, after_task=flags.after_task, device=flags.device, **own)
    if not isinstance(model, Model):
        raise UserError("predict is for supervised runs. An agent has load_model(DIR).act.")
    reader = model.reader(flags.unknown_categories)
    reader.skips_broken_images = flags.skip_broken_images
    if flags.skip_broken_images and not all(p.is_dir() or is_image(p) for p in flags.inputs):
        raise NoEffect("skip_broken_images", "without image files")
    count = write_predictions(
        model, flags.inputs, flags.output, flags.task, flags.probabilities, reader
    )
    print(f"The predictions for {count} samples are in {flags.output}")


def export(arguments: Sequence[str]) -> None:
    parser = _parser("export", "Write a trained model as a program that needs only torch.")
    parser.add_argument("file", metavar="FILE.pt2", type=_path, help="The file to write.")
    _add_choice_of_model(parser)
    flags = parser.parse_args(arguments)
    from sequoia_like.experiments.trained import exporting
    from sequoia_like.experiments.trained.loading import load_model

    exporting.export(
        load_model(flags.directory, after_task=flags.after_task), flags.file, flags.task
    )
    print(f"The program is {flags.file}")


def extend(arguments: Sequence[str]) -> tuple[Any, Path]:
    """Returns the results, and where they are."""
    usage = "%(prog)s DIR --dataset NEW --output_dir NEXT [options]"
    wants_help = {"-h", "--help"} & {*arguments}
    parser = _parser("extend", ABOUT_EXTEND, usage=usage)
    directory = parser.parse_args(["--help"] if wants_help else arguments[:1]).directory
    from sequoia_like.experiments.trained.extending import extend_run

    options = open_flags(arguments[1:])
    return extend_run(directory, **options), _path(options["output_dir"])
