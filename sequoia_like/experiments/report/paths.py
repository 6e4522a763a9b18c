"""Options without the folders of their paths, which would give away an anonymous author."""

from pathlib import Path
from typing import Any

_PATHS = ("dataset", "domains", "extends", "encoder", "demonstrations", "skills", "save_skills")
# A local encoder is recorded as this, followed by its absolute path.
_HUGGING_FACE = "hf/"


def without_folders(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [without_folders(name, each) for each in value]
    if name not in _PATHS or not isinstance(value, str):
        return value
    prefix = _HUGGING_FACE * value.startswith(_HUGGING_FACE)
    path = Path(value.removeprefix(prefix))
    return prefix + path.name if path.is_absolute() else value
