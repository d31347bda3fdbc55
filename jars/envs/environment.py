"""`Environment`: the one record that `jars.make` builds, and that the rest of jars reads."""

import dataclasses
import numbers
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jars import spaces
from jars._base.types import PyTree
from jars.envs.origin import Origin
from jars.errors import JarsError, check_count, check_number
from jars.spaces.maps import EnvSpaces

DEFAULT_HORIZON = 1000
# Outcomes whose names begin so are parts of the reward. They are logged, and not printed.
TERM = "term_"

# A reward or an undeclared observation beyond this marks a world as diverged. MuJoCo draws the same line.
ABSURD = 1e10
# Past this, the sums of squares in the statistics would overflow float32.
LARGEST_OBSERVATION = 1e15
# A longer observation makes a kernel slow to compile, and XLA's loops over it are as fast.
WIDEST_IN_A_KERNEL = 1024


class Env(Protocol):
    """What a user writes: one world, with Brax's interface.

    A state is a pytree with `obs`, `reward` and `done`. The object may also have any of the attributes that
    `Environment` lists as optional.
    """

    @property
    def action_size(self) -> int:
        """How many numbers an action has."""

    def reset(self, key: Any, /) -> Any:
        """The first state of an episode."""

    def step(self, state: Any, action: Any, /) -> Any:
        """The state after one action."""


class Simulation(NamedTuple):
    """The MuJoCo model behind an environment, where it has one, and the engine that steps it."""

    model: Any = None  # a `mujoco.MjModel`
    dt: float | None = None  # seconds in a step
    physics: str | None = None  # "native", "mjx" or "mujoco"
    shortfalls: Callable[[Any], dict[str, jax.Array]] | None = None  # state -> how often it fell short so far
    on_mujoco: Callable[[], "Environment"] | None = None  # makes the same environment on MuJoCo C
    look: Callable[[], Any] | None = (
        None  # gives the model for MuJoCo's own renderer, where that is preferred
    )
    summary: tuple[str, ...] = ()  # lines that say what jars chose for this robot
    troubles: Mapping[str, Callable[[], "Environment"]] = {}  # a walker on MuJoCo C, under each trouble
    joystick: tuple[float, ...] = ()  # the limits of a walker's `data.state.joystick`
    is_too_large: bool = False  # for a kernel of the native physics


class Host(NamedTuple):
    """A Gymnasium environment. JAX cannot trace it, so worker processes step copies of it."""

    build: Callable[..., Any]  # makes a copy
    observed: list[PyTree]  # some real observations
    has_mask_apart: bool  # it gives its legal actions beside the observation, and not in it
    reports_success: bool  # its episodes have the outcome `success_rate`
    model: Any  # the `mujoco.MjModel` within it, or None
    pools: Any  # a weak set of each search's workers, which `close` ends


@dataclasses.dataclass(eq=False, repr=False)
class Environment:
    """One world, and all that jars knows of it. Any other attribute is that of the object that it describes.

    These attributes are optional in an environment of your own.

    Attributes:
        horizon: the default length of an episode.
        reward_shift: what training takes off each reward by default.
        action_space: a `jars.spaces.Box` or `Discrete`. The default is a box from -1 to 1.
        observation_classes: for integer observations, how many values each takes.
        observation_limit: the size from which an observation counts as divergence.
        outcomes: `state -> {name: number}`, figures of an episode's last state, whose means are reported.
        privileged: `state -> more observations`, which a learned value sees and the policy does not.
        use_lanes: False keeps the environment away from the lane compiler.
        is_success: in a goal task, `(achieved, desired) -> whether that counts as reaching the goal`.
        compute_reward: in a goal task, `(achieved, desired) -> the part of a reward that the goal decides`.
        ends_on_success: in a goal task, whether reaching the goal ends the episode.
    """

    described: Any
    label: str  # for messages
    reset: Callable[[jax.Array], Any]
    step: Callable[[Any, jax.Array], Any]
    action_size: int
    action_space: spaces.ActionSpace
    horizon: int = DEFAULT_HORIZON
    reward_shift: float = 0.0
    observation_classes: PyTree = None
    observation_limit: float | None = None
    outcomes: Callable[[Any], dict[str, jax.Array]] | None = None
    privileged: Callable[[Any], PyTree] | None = None
    use_lanes: bool = True
    is_success: Any = None
    compute_reward: Any = None
    ends_on_success: bool = False

    # Only jars' own adapters give these.
    held_steps: int = 1  # the default `action_repeat`. Under that name, Brax's wrappers repeat by themselves
    time_limit: int | None = None  # from this step on, `done` only means that its own clock has run out
    env_spaces: EnvSpaces | None = None  # how it spells actions and integers, where it has spaces of its own
    simulation: Simulation = Simulation()  # noqa: RUF009
    host: Host | None = None
    made_from: Origin = Origin()  # noqa: RUF009

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "described"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__:
            object.__setattr__(self, name, value)
        else:
            setattr(self.described, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Brax's SAC insists on Brax's `Env`. `isinstance` asks here first, when Brax has been loaded."""
        if base := getattr(sys.modules.get("brax.envs.base"), "Env", None):
            base.register(Environment)
        return Environment

    def replace(self, **changes: Any) -> "Environment":
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    def example_observation(self) -> PyTree:
        """The shapes and types of an observation."""
        return jax.eval_shape(lambda: self.reset(jax.random.PRNGKey(0)).obs)

    def close(self) -> None:
        """Ends any worker processes now. A later generation would start new ones."""
        for pool in self.host.pools if self.host else ():
            pool.close()
        if callable(own := getattr(self.described, "close", None)):
            own()


_OPTIONAL = (
    *("horizon", "reward_shift", "observation_classes", "observation_limit", "outcomes", "use_lanes"),
    *("privileged", "is_success", "compute_reward", "ends_on_success"),
)


def as_environment(env: Env | Environment, **known: Any) -> Environment:
    """Describes an object by its attributes and by what is `known`, and refuses one that is wrong."""
    if isinstance(env, Environment):
        return env.replace(**known) if known else env
    name = type(env).__name__
    if isinstance(env, type):
        raise JarsError(f"{env.__name__} is a class: pass an instance, {env.__name__}()")
    for method, arguments in (("reset", "key"), ("step", "state, action")):
        if not callable(getattr(env, method, None)):
            raise JarsError(f"{name} is not an environment: it has no method {method}({arguments})")
    if (size := getattr(env, "action_size", None)) is None:
        raise JarsError(f"{name} has no action_size: set it to the number of values in an action")
    if callable(size):
        raise JarsError(f"{name}.action_size is a method: make it a number or a property")
    check_count(f"{name}.action_size", size)
    spaces.check_size(f"an action of {name}", size)

    fields = {key: value for key in _OPTIONAL if (value := getattr(env, key, None)) is not None}
    fields |= {"label": name, "reset": env.reset, "step": env.step} | _of_its_physics(env) | known
    space = _action_space(name, getattr(env, "action_space", None), size)
    found = Environment(env, action_size=int(size), action_space=space, **fields)
    check_count(f"{name}.horizon", found.horizon)
    check_number(f"{name}.reward_shift", found.reward_shift)
    limit = found.observation_limit
    if limit is not None and not (isinstance(limit, numbers.Real) and 0 < limit <= LARGEST_OBSERVATION):
        raise JarsError(f"{name}.observation_limit must be a number above 0, up to {LARGEST_OBSERVATION:g}")
    return found


def _of_its_physics(env: Any) -> dict[str, Any]:
    # A wrapper passes on what it lacks. What would make the environment anew would leave the wrapper out.
    if isinstance(inner := getattr(env, "simulation", None), Simulation):
        return {
            "simulation": inner._replace(on_mujoco=None),
            "held_steps": getattr(env, "held_steps", 1),
            "env_spaces": getattr(env, "env_spaces", None),
        }
    # Brax keeps its model in `sys`.
    model = getattr(getattr(env, "sys", None) or env, "mj_model", None)
    return {"simulation": Simulation(model, getattr(env, "dt", None))}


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
