"""Parameters that reach the dynamics of Gymnasium's environments."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.envs import classic_control as classic

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.core.seeding import numpy_generator
from sequoia_like.envs import PointMaze

# A random task multiplies each of these by a factor from 1/2 to 2, uniform in its logarithm.
_DRAWN: dict[type, tuple[str, ...]] = {
    classic.CartPoleEnv: ("gravity", "masscart", "masspole", "length", "force_mag"),
    classic.PendulumEnv: ("g", "m", "l"),
    classic.MountainCarEnv: ("force", "gravity"),
    # Its gravity, like Acrobot's, is a literal inside `step`.
    classic.Continuous_MountainCarEnv: ("power",),
    # LINK_LENGTH_2 is only drawn on the screen.
    classic.AcrobotEnv: (
        "LINK_LENGTH_1",
        "LINK_MASS_1",
        "LINK_MASS_2",
        "LINK_COM_POS_1",
        "LINK_COM_POS_2",
        "LINK_MOI",
    ),
}
_ONLY_SCHEDULED: dict[type, tuple[str, ...]] = {
    classic.CartPoleEnv: ("tau",),
    classic.PendulumEnv: ("dt", "max_torque"),
    classic.AcrobotEnv: ("dt",),
}
# These MuJoCo bodies touch nothing, and the first two move in a level plane.
_IDLE = {
    "SwimmerEnv": ("gravity", "friction"),
    # Its motors' inertia dwarfs the arm's: a quarter of the mass changes speeds by under 0.1%.
    "ReacherEnv": ("gravity", "friction", "mass"),
    **dict.fromkeys(("InvertedPendulumEnv", "InvertedDoublePendulumEnv"), ("friction",)),
}
_MAY_BE_ZERO_OR_LESS = ("gravity", "g")


class Physics:
    """The parameters of one kind of environment, read from an unwrapped one."""

    def __init__(self, env: Any) -> None:
        self._name = type(env).__name__
        self._kind = kind = next((kind for kind in _DRAWN if isinstance(env, kind)), None)
        if kind is None:
            self.drawn: tuple[str, ...] = ()
            names = [name for name in {**vars(type(env)), **vars(env)} if not name.startswith("_")]
        else:
            self.drawn = _DRAWN[kind]
            names = [*self.drawn, *_ONLY_SCHEDULED.get(kind, ())]
        values = {name: getattr(env, name) for name in names}
        self.defaults: dict[str, Any] = {
            name: value for name, value in values.items() if isinstance(value, numbers.Real)
        }

    @property
    def is_known(self) -> bool:
        """Whether its parameters are known to reach the dynamics."""
        return self._kind is not None or bool(self.drawn)

    def draw(self, rng: np.random.Generator) -> dict[str, float]:
        return {name: float(self.defaults[name] * 2 ** rng.uniform(-1, 1)) for name in self.drawn}

    def check(self, parameters: Mapping[str, float]) -> None:
        for name, value in parameters.items():
            if name not in self.defaults:
                raise UserError(
                    f"{self._name} has no parameter {name!r}. {suggest(name, self.defaults)}"
                )
            must_be_positive = self._kind is not None and name not in _MAY_BE_ZERO_OR_LESS
            if not math.isfinite(value) or (must_be_positive and value <= 0):
                raise UserError(f"The parameter {name} of {self._name} cannot be {value}.")

    def apply(self, env: Any, parameters: Mapping[str, float]) -> None:
        """Set parameters on an unwrapped environment."""
        for name, value in parameters.items():
            keep_whole = isinstance(self.defaults[name], int) and value == int(value)
            setattr(env, name, int(value) if keep_whole else value)
        if self._kind is classic.CartPoleEnv:
            env.total_mass = env.masspole + env.masscart
            env.polemass_length = env.masspole * env.length

    def action_gain(self, parameters: Mapping[str, float]) -> float:
        """Pendulum's action space does not follow `max_torque`, so actions are scaled to it."""
        if self._kind is classic.PendulumEnv and "max_torque" in parameters:
            return parameters["max_torque"] / self.defaults["max_torque"]
        return 1.0


class MujocoPhysics(Physics):
    """`gravity` is the pull downward. `mass` and `friction` are factors on every body and geom."""

    def __init__(self, env: Any) -> None:
        self._name, self._kind, model = type(env).__name__, type(env), env.model
        self._usual = {"gravity": -float(model.opt.gravity[2]), "mass": 1.0, "friction": 1.0}
        self._idle = {name for kind in type(env).__mro__ for name in _IDLE.get(kind.__name__, ())}
        # Contacts of one dimension, as Pusher's are, only push apart.
        if (model.geom_condim == 1).all():
            self._idle.add("friction")
        self.drawn = tuple(name for name in self._usual if name not in self._idle)
        self.defaults = {name: self._usual[name] for name in self.drawn}
        self._masses, self._inertias = model.body_mass.copy(), model.body_inertia.copy()
        self._frictions = model.geom_friction.copy()

    def check(self, parameters: Mapping[str, float]) -> None:
        for name in sorted(self._idle & parameters.keys()):
            raise UserError(f"{name} has no effect on {self._name}, so it cannot set tasks apart.")
        super().check(parameters)

    def apply(self, env: Any, parameters: Mapping[str, float]) -> None:
        import mujoco

        model, values = env.model, self._usual | dict(parameters)
        model.opt.gravity[2] = -values["gravity"]
        model.geom_friction[:] = values["friction"] * self._frictions
        if not np.array_equal(model.body_mass, masses := values["mass"] * self._masses):
            model.body_mass[:], model.body_inertia[:] = masses, values["mass"] * self._inertias
            # The solver caches values derived from the masses. Making them overwrites the data.
            mujoco.mj_setConst(model, mujoco.MjData(model))


class MazePhysics(Physics):
    """Tasks move the goal, to the cells that the layout marks for that."""

    def __init__(self, env: PointMaze) -> None:
        super().__init__(env)
        self._maze, self.drawn = env, ("goal_x", "goal_y")
        self.defaults = {name: self.defaults[name] for name in self.drawn}

    def draw(self, rng: np.random.Generator) -> dict[str, float]:
        if not self._maze.layout.cells("g"):
            raise UserError("The layout marks no cell with g, so tasks need a task_schedule.")
        return dict(zip(self.drawn, self._maze.point_in("g", rng).tolist(), strict=True))

    def check(self, parameters: Mapping[str, float]) -> None:
        super().check(parameters)
        goal = tuple((self.defaults | dict(parameters)).values())
        if not self._maze.layout.is_free(*goal):
            raise UserError(f"The goal {goal} lies in a wall, or outside the maze.")


def physics_of(env: Any) -> Physics:
    if isinstance(env, PointMaze):
        return MazePhysics(env)
    is_mujoco = type(getattr(env, "model", None)).__name__ == "MjModel"
    return MujocoPhysics(env) if is_mujoco else Physics(env)


def parameters_of_tasks(
    physics: Physics,
    schedule: Sequence[Mapping[str, float]] | None,
    count: int,
    seed: int,
    environment: str,
) -> list[dict[str, float]]:
    if schedule:
        changes = [dict(task) for task in schedule]
        for task in changes:
            physics.check(task)
    elif physics.drawn:
        draws = (physics.draw(numpy_generator(seed, "physics", task)) for task in range(1, count))
        changes = [{}, *draws]
    else:
        raise UserError(
            f"No physics are known for {environment}. Give a task_schedule, or use shift permute."
        )
    defaults = {name: physics.defaults[name] for task in changes for name in task}
    return [defaults | task for task in changes]
