"""Episodes in segments against the same episodes played whole, under each robot's shipped policy."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

import jars
from benchmarks.harness import parser_for, timing
from jars.rollout.batch import rollout_of
from jars.rollout.segment import Behaviour

SEGMENTS = 30


def in_segments(rollout: Any, steps: int, behaviour: Behaviour, keys: jax.Array, horizons: jax.Array) -> Any:
    def advance(carry: Any, _: None) -> tuple[Any, Any]:
        return rollout.advance(behaviour, carry, steps)

    return jax.lax.scan(advance, rollout.reset(keys, horizons), length=SEGMENTS)[1]


def compare(task: str, worlds: int, steps: int, *, recorded: bool) -> timing.Result:
    """Every segment's results are kept, so that the compiler can drop none of their work."""
    env, actor = jars.make(task), jars.load(f"pretrained:{task}")
    params = jax.tree.map(lambda x: jnp.repeat(x[None], worlds, 0), actor.params)
    keys, horizons = jax.random.split(jax.random.PRNGKey(0), worlds), jnp.full(worlds, SEGMENTS * steps)
    arguments = Behaviour(params, actor.scaling), keys, horizons

    def timed(play: Any) -> Any:
        compiled = jax.jit(play).lower(*arguments).compile()
        return lambda: int(jax.block_until_ready(compiled(*arguments)).steps.sum())

    whole = rollout_of(env, actor.controller, strict=True)
    cut = rollout_of(env, actor.controller, recorded_steps=steps, strict=True) if recorded else whole
    return timing.compare(timed(functools.partial(in_segments, cut, steps)), timed(whole.episodes), 9)


def main() -> None:
    parser = parser_for("speed.segments", __doc__)
    parser.add_argument("tasks", nargs="*", default=["halfcheetah", "go1"])
    parser.add_argument("--worlds", type=int, default=256)
    parser.add_argument("--steps", type=int, default=16, help="in a segment")
    arguments = parser.parse_args()
    print("| Task | Segments | Recorded segments |\n|---|--:|--:|")
    for task in arguments.tasks:
        found = (compare(task, arguments.worlds, arguments.steps, recorded=x)["ratio"] for x in (False, True))
        print(
            f"| {task} | {' | '.join('{median:.0%} ({low:.0%} to {high:.0%})'.format(**x) for x in found)} |"
        )


if __name__ == "__main__":
    main()
