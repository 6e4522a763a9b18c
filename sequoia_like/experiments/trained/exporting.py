"""A model as a program of `torch.export`, which runs where only torch is installed."""

import io
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from sequoia_like.core.batch import Actions
from sequoia_like.core.errors import UserError
from sequoia_like.core.files import atomic_write
from sequoia_like.core.normalisation import pixels_of
from sequoia_like.core.tracing import tracing_task
from sequoia_like.experiments.trained.model import Model
from sequoia_like.settings.actions import probabilities_in
from sequoia_like.settings.sl.sample_format import fitted
from sequoia_like.settings.sl.scaling import categories_of, scaled_like

ABOUT = "about.json"
Outputs = dict[str, Tensor]


class _Program(nn.Module):
    def __init__(self, function: Callable[[Tensor], Outputs]) -> None:
        super().__init__()
        self._function = function

    def forward(self, x: Tensor) -> Outputs:
        return self._function(x)


def _from_table(x: Tensor, features: list[dict[str, Any]]) -> Tensor:
    parts = [
        x[:, [place]] == torch.arange(len(categories)) if categories else x[:, [place]]
        for place, categories in enumerate(categories_of(features).values())
    ]
    return scaled_like(torch.cat([part.double() for part in parts], 1), features)


class _Predictor:
    """From a tensor of raw inputs to the model's outputs."""

    def __init__(self, model: Model, task: int) -> None:
        own = model.preparation
        if own.is_text or own.fields is not None:
            raise UserError(
                "A model of text or of dicts cannot be exported: a program takes a tensor."
            )
        if own.format is None:
            raise UserError(
                "This run of release 0.1.0 does not tell the shape of its inputs before its "
                "transforms. Extend it once, and then it does."
            )
        self._model, self._task, self._format = model, task, own.format

    def example(self, rows: int, larger: int = 0) -> Tensor:
        own, features = self._format, self._model.preparation.features
        generator = torch.Generator().manual_seed(rows)
        if features is not None:
            usual = {feature["column"]: feature for feature in features}
            columns = [
                torch.randint(len(categories), (rows,), generator=generator).double()
                if categories
                else usual[name]["mean"]
                + usual[name]["std"] * torch.randn(rows, generator=generator).double()
                for name, categories in categories_of(features).items()
            ]
            return torch.stack(columns, 1)
        if not own.has_pixels:
            return torch.rand(rows, *own.shape, generator=generator)
        shape = (rows, own.shape[0], own.shape[1] + larger, own.shape[2] + 2 * larger)
        return torch.randint(own.scale + 1, shape, generator=generator).to(own.dtype)

    @property
    def free_dimensions(self) -> dict[int, Any]:
        return dict.fromkeys((0, 2, 3) if self._format.has_pixels else (0,), Dim.DYNAMIC)

    def about(self) -> dict[str, Any]:
        own, features, example = self._format, self._model.preparation.features, self.example(1)
        about: dict[str, Any] = {
            "labels": self._model.labels,
            "dtype": str(example.dtype),
            "shape": example.shape[1:],
        }
        about |= {"pixel_max": own.scale} if own.has_pixels else {}
        return about | ({} if features is None else {"columns": categories_of(features)})

    def __call__(self, x: Tensor) -> Outputs:
        model, own = self._model, self._format
        if model.preparation.features is not None:
            x = _from_table(x, model.preparation.features)
        elif own.has_pixels:
            x = pixels_of(fitted(x.float(), own.shape).round(), own.scale)
        answer = model.answer(x, torch.full((x.shape[0],), self._task))
        outputs = {"prediction": answer.y_pred if isinstance(answer, Actions) else answer}
        shares = probabilities_in(answer, x.shape[0], model.view.action_space)
        return outputs | ({} if shares is None else {"probabilities": shares})


def _check_same(program: nn.Module, predictor: _Predictor) -> None:
    """Tracing fixes whatever the code has decided in Python, which could go unnoticed."""
    for x in (predictor.example(1), predictor.example(7, larger=3)):
        ours, theirs = predictor(x), program(x)
        # Classes whose scores are equal to within rounding may change places.
        key = "probabilities" if "probabilities" in ours else "prediction"
        if not torch.allclose(ours[key].float(), theirs[key].float(), rtol=1e-3, atol=1e-3):
            raise ValueError("its program gives other answers than it does")


def export(model: Any, path: Path, task: int | None = None) -> None:
    if not isinstance(model, Model):
        raise UserError(
            "An agent cannot be exported: its wrappers, and any memory of its episode, are Python "
            "objects. Use load_model(DIR).act."
        )
    if path.suffix != ".pt2":
        raise UserError("torch expects the name of an exported program to end in .pt2.")
    predictor = _Predictor(model, number := int(model.tasks_of(task)))
    example, file = predictor.example(5, larger=2), io.BytesIO()
    # This fills the caches, such as the class means, which then are constants of the program.
    predictor(example)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            with tracing_task(number):
                shapes = (predictor.free_dimensions,)
                program = torch.export.export(
                    _Program(predictor), (example,), dynamic_shapes=shapes
                )
            torch.export.save(program, file, extra_files={ABOUT: json.dumps(predictor.about())})
            _check_same(torch.export.load(io.BytesIO(file.getvalue())).module(), predictor)
    except Exception as error:
        raise UserError(f"{model.method.name} cannot be exported: {_cause(error)}") from error
    with atomic_write(path) as output:
        output.write(file.getbuffer())


def _cause(error: Exception) -> str:
    text = str(error).strip()
    if "specialized" in text:
        return "its code fixes the number of samples, as len(x) does. Use x.shape[0]."
    if "data-dependent" in text:
        return "its code branches on the values of its inputs, which a program cannot do."
    return text.partition("\n")[0]
