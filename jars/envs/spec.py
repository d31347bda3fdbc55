"""`spec_of`: what an environment offers beyond `reset` and `step`, as one checked record."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jars import spaces
from jars._base.types import Env, PyTree
from jars.errors import JarsError, check_count
from jars.spaces.maps import EnvSpaces

DEFAULT_HORIZON = 1000

# A reward or an undeclared observation beyond this marks a world as diverged. MuJoCo draws the same line.
ABSURD = 1e10
# Past this, the sums of squares in the statistics would overflow float32.
LARGEST_OBSERVATION = 1e15
# A longer observation makes a kernel slow to compile, and XLA's loops over it are as fast.
WIDEST_IN_A_KERNEL = 1024


class Goal(NamedTuple):
    """How a goal task judges an achieved goal against a desired one."""

    is_success: Callable[[PyTree, PyTree], jax.Array] | None
    compute_reward: Callable[[PyTree, PyTree], jax.Array] | None
    ends_on_success: bool


@dataclasses.dataclass(frozen=True)
class Spec:
    """An environment's optional attributes, which `Env` lists, with their defaults filled in."""

    name: str  # for messages
    action_space: spaces.ActionSpace
    observation_classes: PyTree
    observation_limit: float | None  # None leaves it to the observations' own size
    env_spaces: EnvSpaces | None  # where it adapts an environment with spaces of its own
    has_mask_apart: bool  # it gives its legal actions beside the observation, and not in it
    observed: list[PyTree]  # some real observations of an environment on the host
    horizon: int
    reward_shift: float
    action_repeat: int
    outcomes: Callable[[Any], dict[str, jax.Array]] | None
    shortfalls: Callable[[Any], dict[str, jax.Array]] | None  # state -> how often its physics fell short
    goal: Goal

    # How a batch of episodes runs.
    use_lanes: bool
    evaluator: Callable[..., Any] | None  # the environment's own way
    build: Callable[..., Any] | None  # makes a Gymnasium environment, for worker processes to step
    steps_on_host: bool  # its physics is a callback
    close: Callable[[], None]

    on_mujoco: Callable[[], Env] | None  # makes the same environment on MuJoCo C
    made: tuple[Any, ...]  # the first fields of an `Origin`, where `jars.make` made it from a name
    summary: tuple[str, ...]  # lines that say what it chose for itself
    wiring: (
        dict[str, Any] | None
    )  # what another program needs to give its policy observations and use actions

    # What a video needs.
    look: Callable[[], Any] | None  # gives the model for MuJoCo's own renderer, where that is preferred
    mj_model: Any  # a `mujoco.MjModel`, or None
    dt: float | None  # seconds in a step
    host_model: Any  # the `mujoco.MjModel` within a Gymnasium environment, or None

    @property
    def is_jax(self) -> bool:
        """Whether JAX can trace the environment's `step`."""
        return self.evaluator is None and self.build is None


class HostEnv:
    """The base of an environment that JAX cannot trace. Worker processes step what `build` returns."""

    build: Callable[..., Any]
    observed: list[PyTree]
    has_mask_apart: bool
    host_model: Any


def spec_of(env: Env) -> Spec:
    """Describes an environment, or raises a `JarsError` that names an attribute of it that is wrong."""

    def optional(attribute: str, default: Any = None) -> Any:
        value = getattr(env, attribute, None)
        return default if value is None else value

    inner = env.wrapped if isinstance(env, Amended) else env

    def own(attribute: str) -> Any:
        """A wrapper passes on what it lacks, but this would describe the environment without it."""
        return optional(attribute) if inspect.getattr_static(inner, attribute, None) else None

    name = type(inner).__name__
    if (action_size := optional("action_size")) is None:
        raise JarsError(f"{name} has no action_size: set it to the number of values in an action")
    if callable(action_size):
        raise JarsError(f"{name}.action_size is a method: make it a number or a property")
    check_count(f"{name}.action_size", action_size)
    spaces.check_size(f"an action of {name}", action_size)
    limit = optional("observation_limit")
    if limit is not None and not (
        isinstance(limit, numbers.Real) and 0 < float(limit) <= LARGEST_OBSERVATION
    ):
        raise JarsError(f"{name}.observation_limit must be a number above 0, up to {LARGEST_OBSERVATION:g}")
    host = env if isinstance(env, HostEnv) else None
    check_count(f"{name}.horizon", horizon := optional("horizon", DEFAULT_HORIZON))
    check_shift(f"{name}.reward_shift", shift := optional("reward_shift", 0.0))
    return Spec(
        name=name,
        action_space=_action_space(name, optional("action_space"), action_size),
        observation_classes=optional("observation_classes"),
        observation_limit=None if limit is None else float(limit),
        env_spaces=maps if isinstance(maps := optional("env_spaces"), EnvSpaces) else None,
        has_mask_apart=host.has_mask_apart if host else False,
        observed=host.observed if host else [],
        horizon=int(horizon),
        reward_shift=shift,
        action_repeat=optional("jars_action_repeat", 1),
        outcomes=optional("outcomes"),
        shortfalls=optional("shortfalls") if optional("backend") == "native" else None,
        goal=Goal(optional("is_success"), optional("compute_reward"), optional("ends_on_success", False)),
        use_lanes=optional("use_lanes", True),
        evaluator=optional("evaluator"),
        build=host.build if host else None,
        steps_on_host=optional("backend") == "mujoco",
        close=optional("close", lambda: None),
        on_mujoco=own("on_mujoco") if optional("backend") == "native" else None,
        made=inspect.getattr_static(env, "jars_made", ()),
        summary=optional("jars_summary", ()),
        wiring=own("jars_wiring"),
        look=optional("jars_look"),
        # Brax keeps its model in `sys`.
        mj_model=getattr(optional("sys", env), "mj_model", None),
        dt=optional("dt"),
        host_model=host.host_model if host else None,
    )


def _action_space(name: str, space: Any, size: int) -> spaces.ActionSpace:
    """Gymnasium's and gymnax's spaces serve too, where they mean what ours do."""
    if space is None:
        return spaces.Box((-1.0,) * size, (1.0,) * size)
    if isinstance(space, spaces.ActionSpace):
        return space
    kind, counts_from_zero = type(space).__name__, not np.any(getattr(space, "start", 0))
    if kind == "Box" and tuple(space.shape) == (size,) and np.dtype(space.dtype).kind == "f":
        return spaces.Box(*(tuple(np.broadcast_to(x, size).tolist()) for x in (space.low, space.high)))
    if kind == "Discrete" and counts_from_zero:
        return spaces.Discrete(int(space.n))
    if kind == "MultiDiscrete" and counts_from_zero and space.nvec.ndim == 1:
        return spaces.Discrete(tuple(space.nvec.tolist()))
    raise JarsError(
        f"{name}.action_space must be a jars.spaces.Box or jars.spaces.Discrete, not {space!r:.80}"
    )


def check_shift(name: str, shift: object) -> None:
    """Refuses a reward shift that is not a finite number. An array may be traced, and has no value yet."""
    if not isinstance(shift, jax.Array) and not (isinstance(shift, numbers.Real) and math.isfinite(shift)):
        raise JarsError(f"{name} must be a finite number, not {shift!r}")


class Amended:
    """An environment with some attributes replaced. The user's own object may be frozen or shared."""

    def __init__(self, env: Any, **attributes: Any) -> None:
        inner = vars(env) if isinstance(env, Amended) else {"wrapped": env}
        vars(self).update(inner | attributes)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)
