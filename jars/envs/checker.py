"""Tries a user's environment before training, and says what is wrong without JAX's vocabulary."""

import contextlib
import numbers
import os
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars._base.types import PyTree
from jars.envs.environment import Environment
from jars.errors import JarsError, check_count

_ADVICE = {
    jax.errors.TracerBoolConversionError: "uses if, while, and, or, min or max on an array: use jnp.where",
    jax.errors.TracerArrayConversionError: "passes an array to NumPy: use jax.numpy",
    jax.errors.TracerIntegerConversionError: "uses an array as a Python index or count: use jnp.take",
    jax.errors.NonConcreteBooleanIndexError: "selects by a mask, so a shape would vary: use jnp.where",
    jax.errors.ConcretizationTypeError: "needs an array as a Python number (float, int, math): use jax.numpy",
}
_LOGGED = (
    *(
        "iteration",
        "episodes",
        "env_steps",
        "seconds",
        "diverged",
        "eval_diverged",
        "loss",
        "kl",
        "noise_std",
    ),
    *("task", "physics", "returns", "entrant", "entrant_returns", "solver_capped", "contacts_full"),
    *("temperature", "settled", "stages", "eval_finite_return"),
    *(f"{kind}_return" for kind in ("mean", "min", "max", "std", "eval")),
)
_LIBRARIES = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[1]}{os.sep}",
)
_NOT_THE_USERS = (
    "<frozen",
    *_LIBRARIES,
    # Homebrew's Python, for one, lies behind a link.
    *(f"{os.path.realpath(folder)}{os.sep}" for folder in _LIBRARIES),
)


def check(env: Environment) -> None:
    """Raises a `JarsError` that names the first fault of `env`."""
    name, own = env.label, env.described
    _check_action_space(env, name, env.action_space)
    spaces.check_size(f"an action of {name}", env.action_space.outputs)
    if env.host:
        return

    action = env.action_space.example()
    settings = dict(getattr(own, "__dict__", {}))
    key = jax.random.PRNGKey(0)
    first = _trace_state(f"{name}.reset(key)", env.reset, key)
    second = _trace_state(f"{name}.step(state, action)", env.step, first, action)
    check_same_types(name, first, second)
    spaces.check_size(f"an observation of {name}", sum(leaf.size for leaf in jax.tree.leaves(first.obs)))
    _check_mask(name, first.obs, env.action_space)
    if env.outcomes:
        call = f"{name}.outcomes(state)"
        check_outcomes(call, trace(call, env.outcomes, second))
    if env.privileged:
        trace(f"{name}.privileged(state)", env.privileged, second)
    for attribute, value in settings.items():
        if (
            isinstance(value, numbers.Number | np.ndarray | jax.Array)
            and getattr(own, attribute) is not value
        ):
            raise JarsError(
                f"{name} changes self.{attribute} as it runs. JAX runs its Python code only once, "
                "so whatever changes must be in the state"
            )
    # With a physics engine inside, this one step would cost a long compilation.
    if env.simulation.model is None:
        _check_finite(env, name, key, env.action_space)


def describe(error: BaseException) -> str:
    """An exception in one line, with the place in the user's own code."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}{f': {lines[0][:300]}' if lines else ''}{_place(error)}"


@contextlib.contextmanager
def blaming(doing: str, *expected: type[Exception]) -> Iterator[None]:
    """Turns an exception in a user's code, unless it is `expected`, into one line about what was `doing`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, (JarsError, *expected)):
            raise
        raise JarsError(f"{doing} raised {describe(error)}") from error


def is_users(file: str) -> bool:
    """Whether a source file is neither jars' nor a library's."""
    return not file.startswith(_NOT_THE_USERS)


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The innermost call on the way to an exception that is in a user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    return next((frame for frame in frames[::-1] if is_users(frame.filename)), None)


def _place(error: BaseException) -> str:
    frame = users_frame(error)
    return f" ({Path(frame.filename).name}, line {frame.lineno})" if frame else ""


def _check_action_space(env: Any, name: str, space: spaces.ActionSpace) -> None:
    if isinstance(space, spaces.Discrete):
        for choices in space.choices if isinstance(space.choices, tuple) else [space.choices]:
            check_count(f"the number of choices in {name}.action_space", choices)
    elif not np.shape(space.low) == np.shape(space.high) == (env.action_size,):
        raise JarsError(f"{name}.action_space needs {env.action_size} lows and highs, one for each action")
    elif not np.all(np.less_equal(space.low, space.high)):
        raise JarsError(f"{name}.action_space has a low that is not below its high")


def _trace_state(call: str, method: Callable[..., Any], *arguments: PyTree) -> Any:
    def checked(*arguments: PyTree) -> Any:
        state = method(*arguments)
        _check_state(call, state)
        return state

    return trace(call, checked, *arguments)


def trace(call: str, function: Callable[..., Any], *arguments: PyTree, fixed: tuple = ()) -> Any:
    """The shapes that a user's function returns, or a `JarsError` that says why JAX cannot run it.

    The `fixed` arguments come last, and are passed as they are.
    """
    try:
        return jax.eval_shape(lambda *arguments: function(*arguments, *fixed), *arguments)
    except JarsError:
        raise
    except Exception as error:
        advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), None)
        cause = f"{advice}{_place(error)}" if advice else f"raised {describe(error)}"
        # A function that cannot take these arguments was never entered.
        code = getattr(function, "__code__", None)
        if code and not _place(error) and is_users(code.co_filename):
            cause += f" ({Path(code.co_filename).name}, line {code.co_firstlineno})"
        raise JarsError(f"{call} {cause}") from error


def _check_state(call: str, state: Any) -> None:
    missing = [field for field in ("obs", "reward", "done") if not hasattr(state, field)]
    if missing:
        raise JarsError(
            f"{call} must return one state with the attributes obs, reward and done, such as a NamedTuple; "
            f"its {type(state).__name__} has no {' or '.join(missing)}"
        )
    for path, leaf in jax.tree_util.tree_leaves_with_path(state):
        if not path:
            raise JarsError(
                f"{call} returns a {type(state).__name__}, which JAX cannot look into: "
                "make it a NamedTuple or a flax.struct.dataclass"
            )
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
            raise JarsError(
                f"{call}: {_entry(path)} is a {type(leaf).__name__}, and a state holds only arrays"
            )
    for field in ("reward", "done"):
        value = getattr(state, field)
        if not jax.tree_util.all_leaves([value]):
            raise JarsError(f"{call}: state.{field} must be one number, not a {type(value).__name__}")
        if np.size(value) != 1:
            raise JarsError(f"{call}: state.{field} must be one number, and has shape {np.shape(value)}")
    if not sum(np.size(leaf) for leaf in jax.tree.leaves(state.obs)):
        raise JarsError(f"{call}: state.obs is empty, so a policy has nothing to act on")


def check_same_types(name: str, first: PyTree, second: PyTree) -> None:
    """Refuses states from `reset` and `step` that differ in a field, a shape or a type."""
    before, after = (
        {_entry(path): leaf for path, leaf in jax.tree_util.tree_leaves_with_path(state)}
        for state in (first, second)
    )
    for entry in sorted(before.keys() ^ after.keys()):
        has, lacks = ("reset", "step") if entry in before else ("step", "reset")
        raise JarsError(f"{name}.{has} gives {entry} and {lacks} does not: both must give the same fields")
    if len({jax.tree.structure(first), jax.tree.structure(second)}) > 1:
        raise JarsError(f"{name}.reset and step must return the same kind of state, with the same containers")
    for entry, old in before.items():
        new = after[entry]
        if old.shape != new.shape:
            raise JarsError(f"{name}: {entry} has shape {old.shape} after reset and {new.shape} after step")
        # A loop lets a plain Python number take the type that it meets.
        if old.dtype != new.dtype and not (old.weak_type and jnp.result_type(old, new) == new.dtype):
            raise JarsError(f"{name}: {entry} is {old.dtype} after reset and {new.dtype} after step")


def _check_mask(name: str, observation: PyTree, space: spaces.ActionSpace) -> None:
    if isinstance(space, spaces.Discrete) and (mask := spaces.mask_in(observation)) is not None:
        try:
            jax.eval_shape(space.legal, mask)
        except JarsError as error:
            raise JarsError(f"{name}: {error}") from None


def check_outcomes(call: str, outcomes: Any) -> None:
    """Refuses what `call` gave, unless it is single numbers under names that the log can take."""
    if not isinstance(outcomes, dict) or any(getattr(x, "size", 0) != 1 for x in outcomes.values()):
        raise JarsError(f"{call} must return a dictionary of single numbers")
    for name in outcomes:
        if not isinstance(name, str) or name in _LOGGED or name.startswith("population_"):
            raise JarsError(f"{call}: the log cannot take the name {name!r}; choose another")


def _check_finite(env: Any, name: str, key: jax.Array, space: spaces.ActionSpace) -> None:
    @jax.jit
    def one_step(key: jax.Array) -> PyTree:
        first = env.reset(key)
        second = env.step(first, space.action(jnp.zeros(space.outputs, jnp.float32), first.obs, clip=True))
        return first.obs, second.obs, second.reward

    subjects = ("state.obs after reset", "state.obs after one step", "state.reward after one step")
    for subject, values in zip(subjects, one_step(key), strict=True):
        # A reward of -inf is the worst there is, and no fault.
        values = np.maximum(values, 0) if "reward" in subject else values
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
            raise JarsError(f"{name}: {subject} holds NaN or infinity")


def _entry(path: Any) -> str:
    return f"state{jax.tree_util.keystr(path)}"
