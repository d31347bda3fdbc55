"""Where a policy was trained: what its file records, so that it can be scored and filmed there again."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jars._base.types import Env
from jars.envs import fingerprint, task_options
from jars.envs.spec import spec_of


class Origin(NamedTuple):
    """The first four fields are arguments of `jars.make`. A task that was no name is None."""

    task: str | None = None
    physics: str | None = None
    simplify: tuple[str, ...] = ()
    task_options: dict[str, Any] | None = None  # as JSON's types
    horizon: int | None = None
    action_repeat: int = 1
    model: dict[str, Any] | None = None  # its fingerprint
    wiring: dict[str, Any] | None = None  # see `Spec`
    # A log needs these to read a generation's info. No file keeps them.
    reward_shift: Any = 0.0
    episodes: int = 1


def mark(
    env: Env, task: str, physics: str | None, simplify: str | Sequence[str], options: Mapping[str, Any]
) -> None:
    """Lets a new environment remember how it was made, unless no file could repeat its options."""
    ways = (simplify,) if isinstance(simplify, str) and simplify else tuple(simplify or ())
    with contextlib.suppress(TypeError, AttributeError):
        object.__setattr__(env, "jars_made", (task, physics, ways, task_options.stored(options)))


def of(env: Env, **training: Any) -> Origin:
    """The origin of the policies that a search trains in `env`."""
    spec = spec_of(env)
    return Origin(*spec.made)._replace(model=fingerprint.of(env), wiring=spec.wiring, **training)
