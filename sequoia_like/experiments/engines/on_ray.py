"""Runs as Ray tasks. Each works in a scratch folder on its node, and streams its files back."""

import logging
import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from sequoia_like.core.config import Config
from sequoia_like.core.errors import NoEffect, UserError, require_extra, warn
from sequoia_like.core.plain import standing_in
from sequoia_like.core.user_code import importing_from
from sequoia_like.experiments.engines.base import Engine, EngineOptions
from sequoia_like.experiments.engines.bundle import MODULES, Bundle, pack
from sequoia_like.experiments.engines.jobs import Job, Outcome, run_job
from sequoia_like.experiments.engines.sync import Changes, Watcher
from sequoia_like.runs.children import pickled

_SECONDS_BETWEEN_COPIES = 2


@contextmanager
def on_loopback() -> Iterator[None]:
    """A cluster that is started within this listens on loopback, and contacts no other host."""
    quiet = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, quiet),
        # Ray swaps 127.0.0.1 for the machine's outside address, unless clusters are off.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and reporting off, this server asks clouds' metadata hosts.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _work(
    job: bytes, files: Changes, bundle: Bundle, archive: list[Any], data_dir: str | None, cwd: str
) -> Iterator[Changes | Outcome]:
    import ray

    cache = Path(data_dir or Config.data_dir).expanduser().absolute() / "carried"
    folder = bundle.unpacked(lambda: ray.get(archive[0]), cache)
    copies = {path: folder / place for path, place in bundle.places.items()}
    originals = {str(copy): str(path) for path, copy in copies.items()}

    def run(directory: Path) -> Outcome:
        sent: Job = pickle.loads(job)
        options = sent.options_with(copies) | {"data_dir": cache.parent}
        with standing_in(originals | {str(Path.cwd()): cwd}):
            return run_job(replace(sent, options=options, directory=directory))

    with (
        tempfile.TemporaryDirectory() as scratch,
        chdir(folder / MODULES),
        importing_from(folder / MODULES),
        ThreadPoolExecutor(1) as pool,
    ):
        files.apply_to(Path(scratch))
        watcher = Watcher(Path(scratch))
        watcher.changes()
        running = pool.submit(run, Path(scratch))
        while wait([running], _SECONDS_BETWEEN_COPIES).not_done:
            if (changes := watcher.changes(is_over=False)).written:
                yield changes
        yield watcher.changes()
        yield running.result()


class RayEngine(Engine):
    usual_retries = 2
    is_here = False

    def __init__(self, options: EngineOptions, progress: bool = False) -> None:
        super().__init__(options, progress)
        require_extra("ray")
        if (options.ray_address or "").startswith("ray://"):
            raise UserError(
                "Ray Client cannot stream a run's files back. Start the study on a machine of the "
                "cluster, with HOST:PORT or auto as ray_address."
            )
        self._streams: dict[Any, Job] = {}
        self._task: Any = None
        self._has_connected = False

    def _connect(self) -> None:
        import ray

        address = self.options.ray_address
        if ray.is_initialized():
            if address is not None:
                raise NoEffect("ray_address", "when this program has called ray.init")
            return
        self._has_connected = True
        if address is None:
            with on_loopback():
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
            return
        try:
            with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"):
                ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise UserError(f"Cannot join Ray at {address}: {error}") from error

    def _resources(self, job: Job) -> dict[str, float]:
        options, demands = self.options, job.demands
        gpus = options.gpus_per_run or demands.processes if demands.uses_gpu else 0
        return {"CPU": options.cpus_per_run or demands.cores, "GPU": gpus}

    def start(self, jobs: Sequence[Job]) -> None:
        import ray

        if self._task is None:
            self._connect()
            self._bundle, archive = pack(p for job in jobs for p in job.demands.files.values())
            # In a list, it is fetched only by a node that lacks it.
            self._archive = [ray.put(archive)]
            # Ray would retry from the files first sent. CUDA ties a worker to its first GPU.
            calls = 1 if any(job.demands.uses_gpu for job in jobs) else 0
            self._task = ray.remote(max_retries=0, max_calls=calls)(_work)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        for needed in map(dict, {tuple(self._resources(job).items()) for job in jobs}):
            if any(all(node.get(name, 0) >= needed[name] for name in needed) for node in nodes):
                continue
            lack = f"No Ray node has the {needed['CPU']} CPUs and {needed['GPU']} GPUs of a run."
            if self._has_connected and self.options.ray_address is None:
                raise UserError(lack)
            warn(f"{lack} The runs wait for one to join.")

    def submit(self, job: Job) -> None:
        needed = self._resources(job)
        stream = self._task.options(num_cpus=needed["CPU"], num_gpus=needed["GPU"]).remote(
            pickled(job),
            Watcher(job.directory).changes(),
            self._bundle,
            self._archive,
            job.demands.data_dir,
            str(Path.cwd()),
        )
        self._streams[stream] = job

    def next_outcome(self) -> tuple[Job, Outcome]:
        import ray
        from ray.exceptions import RayError, RayTaskError

        while True:
            stream: Any = ray.wait(list(self._streams))[0][0]
            message: Any
            try:
                message = ray.get(next(stream))
            except RayTaskError as error:
                message = Outcome("failed", str(error))
            except RayError as error:
                cause = str(error).partition("\n")[0]
                message = Outcome("lost", f"{type(error).__name__}: {cause}")
            if isinstance(message, Outcome):
                return self._streams.pop(stream), message
            message.apply_to(self._streams[stream].directory)

    def close(self) -> None:
        import ray

        for stream in self._streams:
            ray.cancel(stream, force=True)
        if self._has_connected:
            ray.shutdown()
