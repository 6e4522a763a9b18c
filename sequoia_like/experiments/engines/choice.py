"""Making the engine that the options ask for."""

from sequoia_like.experiments.engines.base import Engine, EngineOptions
from sequoia_like.experiments.engines.local import LocalEngine
from sequoia_like.experiments.engines.on_ray import RayEngine


def make_engine(options: EngineOptions, progress: bool = False) -> Engine:
    return (RayEngine if options.engine == "ray" else LocalEngine)(options, progress)
