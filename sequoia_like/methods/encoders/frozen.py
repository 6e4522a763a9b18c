"""An encoder that does not train, and the cache of its features."""

import sqlite3
import warnings
import weakref
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sequoia_like.core.batch import Inputs, Observations, map_tensors, tensors_of
from sequoia_like.core.errors import UserError
from sequoia_like.core.pretrained import digest
from sequoia_like.methods.networks.runner import EncoderRunner
from sequoia_like.methods.networks.torch_internals import all_modules, hooks_of

# Rows are encoded so many at a time, with padding. The last bits of a result can depend on the
# batch's size, and a feature must not depend on which batch first brought its row. A text's still
# do depend on the length of the longest text beside it.
_CHUNK, _CHUNK_ON_GPU = 16, 64


class FrozenEncoder(nn.Module):
    """Neither its weights nor its batch statistics change."""

    def __init__(self, network: nn.Module, runner: EncoderRunner | None = None) -> None:
        super().__init__()
        self._runner = runner or EncoderRunner()
        self.network = network.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.eval()
        return self

    def forward(self, x: Inputs) -> Tensor:
        return self._runner(self.network, x).flatten(1)


class FeatureStore:
    """Features by key, in SQLite: a file that runs share, or without a folder a temporary one."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        try:
            if folder is not None:
                folder.expanduser().mkdir(parents=True, exist_ok=True)
            path = "" if folder is None else folder.expanduser() / "features.sqlite"
            self._database = sqlite3.connect(path, timeout=600, check_same_thread=False)
            weakref.finalize(self, self._database.close)
            self._database.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, value)")
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"Cannot use {folder} as feature_cache: {error}.") from error

    def __reduce__(self) -> Any:
        return type(self), (self._folder,)

    def get(self, key: bytes) -> bytes | None:
        found = self._database.execute("SELECT value FROM features WHERE key = ?", [key]).fetchall()
        return found[0][0] if found else None

    def put(self, values: dict[bytes, bytes]) -> None:
        with self._database:
            self._database.executemany(
                "INSERT OR IGNORE INTO features VALUES (?, ?)", values.items()
            )


def _fixed_inputs(like: Tensor) -> Tensor:
    values = torch.rand(like.shape[1:], generator=torch.Generator().manual_seed(0))
    if like.is_floating_point():
        return torch.stack([values, 20 * values - 10]).to(like)
    # Printable text, or ids and masks that any model takes.
    whole = 32 + 95 * values if like.dtype == torch.uint8 else 2 * values
    return torch.stack([whole, whole.flip(0)]).to(like)


class CachedEncoder(FrozenEncoder):
    """Encodes each input once. A method is not told a sample's number, so it goes by content.

    The cache is passed over while a strategy has hooked, thawed or extended the network.
    """

    def __init__(
        self, network: nn.Module, folder: Path | None, runner: EncoderRunner | None = None
    ) -> None:
        super().__init__(network, runner)
        self._store = FeatureStore(folder)
        self._as_built = self._make_up(all_modules([network]))
        self._is_guarded = False
        self._forget_identities()
        self.register_load_state_dict_post_hook(CachedEncoder._forget_identities)

    def _forget_identities(self, incompatible_keys: Any = None) -> None:
        # By the sums of the tensors, since a teacher's take turns with the learner's.
        self._identities: dict[bytes, bytes] = {}
        self._tensors: list[Tensor] = []
        self._sums = b""

    def guard(self) -> None:
        """From now on the values may be changed in place, so each call looks at them."""
        self._is_guarded = True
        self._forget_identities()

    @staticmethod
    def _make_up(modules: list[nn.Module]) -> Any:
        return hooks_of(modules), [(type(m), "forward" in vars(m)) for m in modules]

    def _is_fixed(self, tensors: list[Tensor]) -> bool:
        modules = all_modules([self.network])
        is_learning = any(m.training for m in modules) or any(t.requires_grad for t in tensors)
        return not is_learning and self._make_up(modules) == self._as_built

    def _encode(self, x: Inputs) -> Tensor:
        first = next(tensors_of(x))
        size = _CHUNK if first.is_cpu else _CHUNK_ON_GPU
        lacking = -len(first) % size
        padded = map_tensors(
            lambda own: torch.cat([own, own.new_zeros(lacking, *own.shape[1:])]), x
        )
        chunks = (
            Observations(padded)[start : start + size].x for start in range(0, len(first), size)
        )
        with (
            torch.no_grad(),
            torch.autocast(first.device.type, enabled=False),
            self._runner.as_usual(),
        ):
            features = [self._runner(self.network, chunk).flatten(1) for chunk in chunks]
        return torch.cat(features)[: len(first)].float()

    def _identify(self, x: Inputs) -> bytes:
        """Outputs on fixed inputs cover what weights do not: the code, and the arithmetic."""
        with warnings.catch_warnings(action="ignore"):
            outputs = self._encode(map_tensors(_fixed_inputs, x))
        tensors = [*self.network.parameters(), *self.network.buffers(), outputs]
        return digest(tensors, repr(map_tensors(lambda part: part.shape[1:], x)).encode())

    def _settings(self) -> bytes:
        """The modules' plain attributes, such as a scale or a switch."""
        values = (value for m in all_modules([self.network]) for value in vars(m).values())
        return repr([value for value in values if isinstance(value, int | float | str)]).encode()

    def _identity(self, x: Inputs, tensors: list[Tensor]) -> bytes:
        if (
            self._is_guarded
            or not self._sums
            or list(map(id, tensors)) != list(map(id, self._tensors))
        ):
            sums = torch.stack(
                [tensor.sum().float() for tensor in (next(tensors_of(x))[:0], *tensors)]
            )
            self._tensors, self._sums = tensors, digest([sums], self._settings())
        if self._sums not in self._identities:
            self._identities[self._sums] = self._identify(x)
        return self._identities[self._sums]

    def forward(self, x: Any) -> Tensor:
        tensors = [*self.network.parameters(), *self.network.buffers()]
        if torch.compiler.is_exporting() or not self._is_fixed([*tensors_of(x), *tensors]):
            return super().forward(x)
        identity = self._identity(x, tensors)
        parts = [part.cpu() for part in tensors_of(x)]
        keys = [digest(row, identity) for row in zip(*parts, strict=True)]
        values = {key: self._store.get(key) for key in keys}
        if missing := {key: row for row, key in enumerate(keys) if values[key] is None}:
            features = self._encode(Observations(x)[list(missing.values())].x).cpu().numpy()
            self._store.put(new := dict(zip(missing, map(bytes, features), strict=True)))
            values |= new
        rows = [np.frombuffer(values[key] or b"", np.float32) for key in keys]
        return torch.from_numpy(np.stack(rows)).to(next(tensors_of(x)).device)
