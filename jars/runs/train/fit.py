"""`jars.fit`: the loop of `jars train`, for a search that was put together in Python."""

import contextlib
import functools
import math
import numbers
import signal
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jars._base import keys
from jars._base.terminal import say, waiting
from jars._base.types import PyTree
from jars.acting.actor import Actor
from jars.errors import JarsError, check_count, check_positive, warn
from jars.files.checkpoint import Line, Progress
from jars.files.scores import Evaluation
from jars.machines.process_group import ProcessGroup
from jars.runs import status
from jars.runs.stopping import Limits, Stop, Stopper
from jars.runs.train import stalls, trainer, verdict
from jars.runs.train.pace import Ending
from jars.search.base import Search, Stage


class Result:
    """What `jars.fit` has learned.

    Attributes:
        history: a dictionary for each generation, as in a run's metrics.jsonl.
        reason: why training ended, or None while it goes on.
    """

    def __init__(self, engine: trainer.Trainer, progress: Progress, history: list[Line]) -> None:
        self._engine, self._progress, self._shown = engine, progress, progress
        self.history = history
        self.reason: str | None = None

    @property
    def policy(self) -> Actor:
        """The policy with the best evaluation, or before any evaluation the latest."""
        return self._engine.policy(self._shown)

    @property
    def state(self) -> PyTree:
        """The search's state after the last generation."""
        return self._progress.state

    @property
    def score(self) -> float:
        """The mean return of `policy` in episodes that did not help choose it, played on first use.

        It is minus infinity if one of them diverged.
        """
        return self._closing[0].score

    @property
    def trouble(self) -> str | None:
        """A sentence if `policy` has learned nothing, or if most of the episodes of `score` fail."""
        return self._closing[1]

    @property
    def stages(self) -> list[Stage]:
        """For `jars.auto`, the `name` and the `settings` of each method that has worked on `policy`."""
        return self._engine.stages(self._shown, self.history)

    @functools.cached_property
    def _closing(self) -> tuple[Evaluation, str | None]:
        return self._engine.closing(self._shown)

    def __repr__(self) -> str:
        line, best = self._shown.line, self._shown.best
        return (
            f"<Result of {line['iteration']:,} generations and {line['env_steps']:,} steps, "
            f"best evaluation {status.figure(best.evaluation.score if best else None)}>"
        )


def fit(
    search: Search,
    key: jax.Array | int,
    *,
    iterations: int | None = None,
    max_steps: float | None = None,
    max_seconds: float | None = None,
    target_return: float | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    start: Actor | Result | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool = True,
) -> Result:
    """Trains until the first limit is reached. Ctrl-C ends it early, and still returns a result.

    With the key `jax.random.key(seed)` and the same search, it equals `jars train --seed`.

    Args:
        search: from `auto`, `policy_search`, `ppo_search`, `race`, `goals.hindsight_search` or
            `games.self_play`. Only `auto` needs no limit.
        key: a random key, or a seed.
        iterations: a limit on generations.
        max_steps: a limit on steps of the environment in training. The last generation may pass it.
        max_seconds: a limit on time, compilation not counted.
        target_return: stop when an evaluation reaches it. One in which an episode diverged never does.
        eval_every: generations between evaluations. They never change training, and one comes at the end.
            The default is 10, and `auto` chooses its own.
        eval_episodes: episodes in an evaluation. The default is 32, and `auto` chooses its own.
        start: a policy to start from, or an earlier result of this search and key to go on with. The
            limits then count from that one's beginning.
        callback: takes the result so far after each generation, and stops training by returning True.
        progress: show a bar, and say at the end if the policy is no good.

    Example:
        >>> import jax, jars
        >>> search = jars.policy_search(jars.make("lqr"), jars.linear(), jars.ars(), horizon=20)
        >>> result = jars.fit(search, jax.random.key(0), iterations=15, progress=False)
        >>> [line["iteration"] for line in result.history if "eval_return" in line]
        [10, 15]
    """
    if not isinstance(search, Search):
        raise JarsError(f"fit takes what jars.policy_search returns, not a {type(search).__name__}")
    if not (callback is None or callable(callback)):
        raise JarsError(f"callback is a function of the result so far, not a {type(callback).__name__}")
    limits, autopilot = _limits(iterations, max_steps, max_seconds, target_return), search.autopilot
    limits = limits.on_autopilot() if autopilot else limits
    if limits == Limits() and callback is None:
        raise JarsError("fit needs a limit: give iterations, max_steps, max_seconds or target_return")
    every, episodes = (autopilot.eval_every, autopilot.eval_episodes) if autopilot else (10, 32)
    check_count("eval_every", every := every if eval_every is None else eval_every)
    check_count("eval_episodes", episodes := episodes if eval_episodes is None else eval_episodes)
    key = _key(key)

    if isinstance(start, Result):
        first, history = start._progress, start.history[: start._progress.iteration]
        history[-1:] = [first.line] * bool(history)
        if start._engine.search != search:
            raise JarsError(
                "start is the result of another search: to take over its policy, give its .policy"
            )
    else:
        first, history = trainer.start(search, key, start), []
    pace = Ending(autopilot, limits, ProcessGroup()) if autopilot else None
    with waiting("compiling") if progress else contextlib.nullcontext():
        program = trainer.Program(search, first.state, episodes)
    engine = trainer.Trainer(program, first, key, every, pace)
    first = engine.resumed(first)
    result, stopper = Result(engine, first, history), Stopper(limits, ProcessGroup())
    watch = stalls.Watch(warn, next(iter(history), None))
    showing = status.bar(limits, first.line) if progress else contextlib.nullcontext(lambda _: None)
    try:
        with stopper.listening([signal.SIGINT]), showing as show:

            def see(now: Progress) -> None:
                nonlocal result
                result = Result(engine, now, history)
                show(now)
                answer = callback(result) if callback else None
                # What a call such as `file.write` happens to return is no request to stop.
                stopper.is_asked = isinstance(answer, bool | np.bool_ | jax.Array) and bool(answer)

            last, stop = engine.train(first, stopper, watch, history.append, see)
            result = Result(engine, last, history)
            if (closed := engine.closed(last, stop)) is not last:
                result._shown, history[-1] = closed, closed.line
                show(closed)
        if progress and not stop.signal:
            _sum_up(result)
    except KeyboardInterrupt:
        stop = Stop("Stopped by SIGINT", signal.SIGINT)
    except Exception as error:
        error.result = result  # type: ignore[attr-defined]
        error.add_note("What was learned before that is this error's `result`.")
        raise
    del history[result._progress.iteration :]
    result.reason = stop.reason
    if stop.signal:
        warn(f"training was interrupted, and its result is that of {len(history):,} generations")
    return result


def _sum_up(result: Result) -> None:
    if result.stages:
        say(f"Winner: {verdict.winner(result.stages)}")
    if result.trouble:
        say(f"{result.trouble} {verdict.GUIDE}")


def _limits(iterations: Any, steps: Any, seconds: Any, target: Any) -> Limits:
    if iterations is not None:
        check_count("iterations", iterations)
    for name, value in {"max_steps": steps, "max_seconds": seconds}.items():
        if value is not None:
            check_positive(name, value)
    if target is not None and not (np.ndim(target) == 0 and np.isreal(target) and math.isfinite(target)):
        raise JarsError(f"target_return must be a finite number, not {target!r}")
    return Limits(iterations, steps and math.ceil(steps), seconds, target)


def _key(key: Any) -> jax.Array:
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        if not 0 <= int(key) < 2**32:
            raise JarsError(f"a seed is a whole number from 0 to {2**32 - 1:,}, not {key}")
        return jax.random.key(np.uint32(int(key)))
    if keys.words(key).shape != (2,):
        raise JarsError("fit takes one key: for several seeds, call it for each, which compiles only once")
    return key
