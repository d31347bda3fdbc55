"""Games as tasks, against exact odds."""

import functools
import runpy
from pathlib import Path
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jars
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.games import opponents, self_play, versus
from jars.games.versus import against
from jars.rollout.batch import rollout_of
from jars.rollout.population import scores_of
from jars.rollout.segment import Behaviour

EXAMPLES = Path(__file__).parents[2] / "examples"
OWN = runpy.run_path(str(EXAMPLES / "custom_games.py"))
Nim, Goofspiel, perfect_nim = OWN["Nim"], OWN["Goofspiel"], OWN["perfect_nim"]
PERFECT = np.maximum(np.arange(14) % 4 - 1, 0)
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def linear_actor(env, weights=0.0):
    """With weights of 0 it makes the first legal move."""
    controller = Controller.for_env(env, jars.linear())
    size = controller.num_features
    params = {"weights": jnp.zeros((env.action_space.outputs, size)) + weights}
    return Actor(controller, params, Scaling(jnp.zeros(size), jnp.ones(size)))


def play(env, actor=None, seat=None, games=50, strict=False):
    actor, env = actor or linear_actor(env), against(env, env.opponent, seat=seat)
    run = rollout_of(env, actor.controller, one_policy=not strict, strict=strict).episodes
    behaviour = Behaviour(actor.params, actor.scaling)
    returns, outcomes = jax.jit(lambda: scores_of(run, behaviour, jax.random.key(0), games, env.horizon))()
    return {name: float(x.mean()) for name, x in {"return": returns, **outcomes}.items()}


@functools.cache
def odds(board, mover, seat):
    """Of a win, a draw and a loss for the seat that takes the first free cell, against random moves."""
    free = [cell for cell in range(9) if board[cell] is None]
    if any(all(board[cell] == 1 - mover for cell in line) for line in LINES):
        return np.eye(3)[2 if mover == seat else 0]
    moves = free[:1] if mover == seat else free
    after = [odds((*board[:cell], mover, *board[cell + 1 :]), 1 - mover, seat) for cell in moves]
    return np.mean(after, 0) if free else np.eye(3)[1]


@pytest.mark.parametrize("seat", [0, 1, None])
def test_tic_tac_toe_in_a_kernel_has_the_exact_odds_of_each_seat(seat):
    found = play(jars.make("pgx:Tic-Tac-Toe"), seat=seat, games=20_000, strict=True)
    expected = np.mean([odds((None,) * 9, 0, one) for one in ([0, 1] if seat is None else [seat])], 0)
    np.testing.assert_allclose([found[f"{x}_rate"] for x in ("win", "draw", "loss")], expected, atol=0.012)
    assert found["return"] == pytest.approx(found["win_rate"] - found["loss_rate"], abs=1e-5)
    assert found["forfeit_rate"] == found["opponent_forfeit_rate"] == 0


def test_the_perfect_player_never_loses():
    perfect = runpy.run_path(str(EXAMPLES / "perfect_tic_tac_toe.py"))["perfect"]
    env = versus("pgx:tic_tac_toe", perfect)

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, 0))
    def game(key, also_perfect):
        def move(state, key):
            action = jnp.where(also_perfect, perfect(key, state.obs), opponents.random_move(key, state.obs))
            return env.step(state, action), None

        return jax.lax.scan(move, env.reset(key), jax.random.split(key, 6)[1:])[0].paid

    totals = game(jax.random.split(jax.random.PRNGKey(0), 4000), np.arange(4000) < 500)
    assert (totals[:500] == 0).all()
    assert totals[500:].max() == 0 and totals[500:].mean() < -0.8


def test_random_moves_are_uniform_over_the_legal_ones():
    seen = {"action_mask": np.array([False, True, False, True, True, False])}
    moves = jax.vmap(opponents.random_move, (0, None))(jax.random.split(jax.random.key(0), 9000), seen)
    np.testing.assert_allclose(np.bincount(moves, minlength=6), 3000 * seen["action_mask"], rtol=0.05)


@pytest.mark.slow
def test_a_saved_policy_and_a_rule_play_alike():
    # From 13 stones, perfect play wins for whoever starts.
    actor = linear_actor(versus(Nim()), np.eye(3)[PERFECT].T)
    for opponent in (actor, perfect_nim):
        env = versus(Nim(), opponent)
        assert [play(env, actor, seat)["return"] for seat in (0, 1)] == [1, -1]
    assert play(versus(Nim(), actor, random_move_rate=0.5), actor, 1)["win_rate"] > 0.5


@pytest.mark.parametrize("seat", [0, 1])
def test_simultaneous_moves_reach_their_own_seats(seat):
    env = versus(Goofspiel(), lambda key, seen: 4 - jnp.argmax(seen["action_mask"][::-1]))
    env = against(env, env.opponent, seat=seat)
    state, step, rewards = jax.jit(env.reset)(jax.random.PRNGKey(3)), jax.jit(env.step), []
    prizes = state.table.game.prizes + 1
    for bid in range(5):
        np.testing.assert_array_equal(state.obs["action_mask"], np.arange(5) >= bid)
        np.testing.assert_array_equal(state.obs["observation"]["theirs"], np.arange(5) < 5 - bid)
        assert not state.done
        rewards.append((state := step(state, bid)).reward)
    assert state.done
    np.testing.assert_array_equal(rewards, prizes * np.array([-1, -1, 0, 1, 1]))


def test_an_illegal_move_loses_even_before_the_learner_has_moved():
    found = play(versus(Nim(), lambda key, seen: jnp.int32(7)))
    assert (found["return"], found["opponent_forfeit_rate"], found["forfeit_rate"]) == (1, 1, 0)
    env = versus(Goofspiel())
    step = jax.jit(env.step)
    state = step(step(env.reset(jax.random.PRNGKey(0)), 2), 2)
    assert (state.done, state.paid, env.outcomes(state)["forfeit_rate"]) == (1, -1, True)


class Turns(NamedTuple):
    moves: jax.Array
    player: jax.Array
    rewards: jax.Array
    done: jax.Array


class Greedy:
    """Seat 0 moves `run` times in a row, for a point each, and then seat 1 takes 2 points and ends it."""

    num_actions = 1
    horizon = 5

    def __init__(self, run):
        self.run = run

    def reset(self, key):
        return Turns(jnp.int32(0), jnp.int32(0), jnp.zeros(2), jnp.bool_(False))

    def step(self, state, action):
        rewards = jnp.where(state.player == 0, jnp.array([1.0, 0.0]), jnp.array([0.0, 2.0]))
        return Turns(state.moves + 1, jnp.int32(state.moves + 1 >= self.run), rewards, state.player == 1)

    def observe(self, state, seat):
        return state.moves


def test_a_seat_may_move_several_times_and_the_higher_total_wins():
    first, second = (play(jars.make(Greedy(3)), seat=seat) for seat in (0, 1))
    assert (first["return"], first["win_rate"], second["return"], second["loss_rate"]) == (3, 1, 2, 1)


def test_an_opponent_that_never_yields_the_turn_does_not_hang():
    assert play(jars.make(Greedy(2**30)), seat=1)["loss_rate"] == 1


def test_the_pool_holds_the_latest_selves_and_they_are_the_opponents():
    # The decay keeps every generation's policy apart from the last, even once it has nothing left to learn.
    optimizer = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.5))
    strategy = jars.ars(num_directions=4, optimizer=optimizer, noise_std=1e-3)
    search = self_play(
        Nim(), jars.linear(), strategy, pool_size=3, pool_every=2, random_move_rate=0, episodes=32
    )
    chex.clear_trace_counter()
    step, states = jax.jit(chex.assert_max_traces(search.step, 1)), [jax.jit(search.init)(jax.random.key(0))]
    for _ in range(9):
        states.append(step(states[-1])[0])
    assert [int(state.collector.pool.filled) for state in states[1:7]] == [1, 1, 2, 2, 3, 3]
    latest = np.stack([states[generation].params["weights"] for generation in (6, 8, 4)])
    assert len(np.unique([state.params["weights"] for state in states], axis=0)) == len(states)
    np.testing.assert_array_equal(states[-1].collector.pool.params["weights"], latest)

    # Taking one stone at a time loses to a perfect pool from both seats, and to its like from one.
    def win_rate(actions):
        state, own = states[0], {"weights": jnp.zeros((3, 14)).at[0].set(1)}
        learner = state.learner._replace(params=own)
        # The places that are not yet filled hold a poor player.
        pool = state.collector.pool._replace(
            params={"weights": jnp.zeros((3, 3, 14)).at[0].set(np.eye(3)[actions].T)}
        )
        return step(state._replace(learner=learner, collector=state.collector._replace(pool=pool)))[
            1
        ].metrics["population_win_rate"]

    assert win_rate(PERFECT) == 0
    assert win_rate(np.zeros(14, int)) == pytest.approx(0.5, abs=0.12)


def broken(**attributes):
    return type("Mine", (Nim,), attributes)()


@pytest.mark.parametrize(
    ("game", "opponent", "expected"),
    [
        ("pgx:tic_tac_to", "random", "did you mean tic_tac_toe"),
        ("pgx:2048", "random", "two players"),
        ("lqr", "random", "not a two-player game"),
        (Nim, "random", "pass an instance"),
        (broken(observe=None), "random", r"no method observe\(state, seat\)"),
        (broken(legal=lambda self, state, seat: jnp.ones(2)), "random", "each of 3 actions"),
        (broken(reset=lambda self, key: Nim().reset(key)._replace(rewards=0.0)), "random", r"shape \(2,\)"),
        (broken(step=lambda self, state, action: state if action else None), "random", "use jnp.where"),
        (Nim(), "pool", "an opponent is"),
        (Nim(), lambda key, seen: 0.5, "one whole number"),
        (Nim(), lambda seen: 0, "positional argument"),
    ],
)
def test_refusals(game, opponent, expected):
    with pytest.raises(jars.JarsError, match=expected):
        versus(game, opponent)


def test_a_policy_for_another_game_is_no_opponent():
    with pytest.raises(jars.JarsError, match="another game"):
        versus(Nim(), linear_actor(versus(Goofspiel())))
