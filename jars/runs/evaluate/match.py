"""Plays a saved policy against an opponent, with the seats in turn."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jars.acting.actor import Actor
from jars.errors import JarsError
from jars.files import archive, checkpoint, pretrained
from jars.files.folder import CHECKPOINT
from jars.files.scores import with_failures
from jars.games import opponents, versus
from jars.games.opponents import Opponent
from jars.games.self_play import Pool
from jars.games.versus import against
from jars.rollout.batch import rollout_of
from jars.rollout.population import Scores, scores_of
from jars.rollout.segment import Behaviour
from jars.runs import failures, opponent
from jars.runs.evaluate import evaluation
from jars.runs.evaluate.evaluation import Trial
from jars.settings.opponents import POOL, lasting_name

_COUNTED = {"wins": "win_rate", "draws": "draw_rate", "losses": "loss_rate"}


@failures.explained()
def play(trial: Trial, source: Path, rival: str, episodes: int, seed: int) -> dict[str, Any]:
    """The result of `evaluation.score` and the counts, in all and by seat. Episode i has seat i mod 2."""
    env, actor, name = opponent.check_game(trial.env, trial.task), trial.actor, lasting_name(rival)
    size = evaluation.batch_size(actor.controller, half := (episodes + 1) // 2, is_shared=True)
    if name == POOL:
        other = _past_selves(pretrained.locate(source), actor)
    else:
        other = versus(env, opponent.load(name, env, trial.task)).opponent

    @jax.jit
    def from_seat(seat: jax.Array, key: jax.Array) -> Scores:
        seated = against(env, other, seat=seat)
        run = rollout_of(seated, actor.controller, trial.action_repeat, one_policy=True).episodes
        return scores_of(run, Behaviour(actor.params, actor.scaling), key, size, trial.horizon)

    key = jax.random.key(np.uint32(seed))
    by_seat = [
        evaluation.in_batches(functools.partial(from_seat, seat), jax.random.fold_in(key, seat), half)
        for seat in np.arange(2, dtype=np.int32)
    ]
    scores = jax.tree.map(lambda *seats: np.stack(seats, 1).ravel()[:episodes], *by_seat)

    def counts(games: slice) -> dict[str, int]:
        outcomes = with_failures(scores.returns, scores.outcomes)
        return {word: int(outcomes[rate][games].sum()) for word, rate in _COUNTED.items()}

    seats = [counts(slice(seat, None, 2)) for seat in (0, 1)]
    return {"opponent": name, **counts(slice(None)), "seats": seats, **evaluation.summary(trial, scores)}


def table(result: dict[str, Any]) -> list[str]:
    """A match's result as lines of text, with a row for each seat."""
    games = len(result["returns"])
    rows = {"seat 0": result["seats"][0], "seat 1": result["seats"][1], "both": result}
    lines = [
        f"{result['task']} against {result['opponent']}, {games:,} games",
        f"{'':8}" + "".join(f"{word:>9}" for word in _COUNTED),
        *(f"{label:8}" + "".join(f"{row[word]:9,}" for word in _COUNTED) for label, row in rows.items()),
    ]
    for who, rate in {"policy": "forfeit_rate", "opponent": "opponent_forfeit_rate"}.items():
        if result[rate]:
            lines.append(f"The {who} lost {result[rate]:.1%} of the games by an illegal move.")
    if result["diverged"]:
        lines.append(f"{result['diverged']:,} games diverged, and count as losses.")
    return lines


def _past_selves(source: Path, actor: Actor) -> Opponent:
    path = (source if source.is_dir() else source.parent) / CHECKPOINT
    arrays = checkpoint.read(path).arrays if path.is_file() else {}
    if "state/collector/pool/scaling/mean" not in arrays:
        raise JarsError(
            f"{source} has no pool: that takes a run trained with --opponent pool and one entrant"
        )
    size = len(arrays["state/collector/pool/scaling/mean"])
    stacked = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), (actor.params, actor.scaling)
    )
    pool = archive.unflatten("state/collector/pool", arrays, Pool(*stacked, np.int32(0)), path)  # type: ignore[call-arg]
    return opponents.any_of(Actor(actor.controller, pool.params, pool.scaling), pool.filled)
