"""A game and an opponent make a task: a step is the learner's move and the opponent's replies."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jars import spaces
from jars._base.declared import FRACTION, Settings, setting
from jars._base.types import PyTree
from jars.acting.actor import Actor
from jars.envs import checker, user_code
from jars.envs.environment import DEFAULT_HORIZON, Environment, as_environment
from jars.envs.origin import Origin
from jars.errors import JarsError
from jars.games import opponents, protocol
from jars.games.opponents import Opponent, Rule
from jars.games.pgx import PgxGame
from jars.games.protocol import Game

# An opponent that keeps the turn this long is in a game that would never end, and a kernel cannot be stopped.
_MOST_MOVES_IN_A_ROW = 1000


class Table(NamedTuple):
    """A game in progress, with who sits where and the score so far."""

    game: PyTree
    seat: jax.Array  # [] int32, the learner's
    memory: PyTree  # the opponent's
    key: jax.Array
    totals: jax.Array  # [2], the rewards so far: the learner's, then the opponent's
    illegal: jax.Array  # [2] bool, in the same order: who has made an illegal move, and so forfeited
    over: jax.Array  # [] bool


class State(NamedTuple):
    """A game as the learner's environment sees it."""

    obs: PyTree
    reward: jax.Array
    done: jax.Array
    table: Table
    paid: jax.Array  # of the learner's total. What the opponent's opening earns waits for the first step


class OpponentSettings(Settings):
    """The options of one fixed opponent."""

    random_move_rate: float = setting(0.0, FRACTION, "the fraction of its moves that are random instead")


def versus(
    game: str | Game | Environment,
    opponent: "str | Rule | Actor" = "random",
    *,
    random_move_rate: float = 0.0,
) -> Environment:
    """A two-player game as an environment, in which the learner takes a random seat in each episode.

    The observation is `{"observation": ..., "action_mask": ...}`, so a policy makes only legal moves. The
    reward is the learner's own. A player that does make an illegal move loses at once, by -1 to 1.

    Args:
        game: a name for `jars.make`, such as "pgx:tic_tac_toe", or your own game; see docs/guides/games.md.
        opponent: "random", a JAX function `(key, observation) -> action`, or a policy from `jars.load`.
        random_move_rate: the fraction of the opponent's moves that are random instead.

    Example:
        >>> import jax, jars.games
        >>> env = jars.games.versus("pgx:tic_tac_toe", lambda key, seen: seen["action_mask"].argmax())
        >>> env.reset(jax.random.PRNGKey(0)).obs["observation"].shape
        (3, 3, 2)
    """
    OpponentSettings(random_move_rate=random_move_rate)
    base: Any = _named(game) if isinstance(game, str) else game
    if not isinstance(base, Environment):
        protocol.check(base)
        made_from = Origin(game, task_options={}) if isinstance(game, str) else Origin()
        seated = Versus(base, opponents.of("random"))
        base = as_environment(seated, use_lanes=getattr(base, "use_lanes", True), made_from=made_from)
    elif not is_game(base):
        raise JarsError(f"{base.made_from.task or base.label} is not a two-player game")
    player = opponents.of(opponent)
    if isinstance(random_move_rate, jax.Array) or random_move_rate:
        player = opponents.erratic(player, random_move_rate)
    _check_opponent(base.described, opponent)
    return against(base, player)


def is_game(env: Environment) -> bool:
    """Whether `versus` made this environment."""
    return isinstance(env.described, Versus)


def against(env: Environment, opponent: Opponent, *, seat: jax.Array | None = None) -> Environment:
    """The same game against another opponent, and with `seat` always from that seat."""
    seated = Versus(env.game, opponent, seat)
    return env.replace(described=seated, reset=seated.reset, step=seated.step)


def _named(name: str) -> Any:
    suite, _, rest = name.partition(":")
    if suite.strip().lower() == "pgx":
        return PgxGame(rest.strip())
    found = user_code.load(user_code.code_name(name, "task"), {}) if user_code.is_code(name) else None
    if not (protocol.is_game(found) or isinstance(found, Environment)):
        raise JarsError(f"{name} is not a two-player game")
    return found


class Versus:
    """A game against one opponent, as an environment. `versus` makes and checks it."""

    action_size = 1

    def __init__(self, game: Game, opponent: Opponent, seat: jax.Array | None = None) -> None:
        self.game, self.opponent, self.seat = game, opponent, seat
        self.action_space = spaces.Discrete(int(game.num_actions))
        self.horizon = getattr(game, "horizon", DEFAULT_HORIZON)

    def reset(self, key: jax.Array) -> State:
        """Starts a game, and plays the opponent's opening if it moves first."""
        key, game_key, seat_key, opponent_key = jax.random.split(key, 4)
        seat = jnp.int32(jax.random.bernoulli(seat_key) if self.seat is None else self.seat)
        game, memory = self.game.reset(game_key), self.opponent.start(opponent_key)
        totals, illegal = jnp.zeros(2, jnp.float32), jnp.zeros(2, bool)
        table = self._opponents_turn(Table(game, seat, memory, key, totals, illegal, jnp.bool_(game.done)))
        return State(self._view(table), jnp.float32(0), jnp.float32(table.over), table, jnp.float32(0))

    def step(self, state: State, action: jax.Array) -> State:
        """Plays the learner's move, and then the opponent's until it is the learner's turn again."""
        action = jnp.reshape(action, ()).astype(jnp.int32)
        move = self._learners_move if hasattr(state.table.game, "player") else self._both_move
        table = self._opponents_turn(
            jax.lax.cond(state.table.over, lambda table, _: table, move, state.table, action)
        )
        total = table.totals[0]
        return State(self._view(table), total - state.paid, jnp.float32(table.over), table, total)

    def outcomes(self, state: State) -> dict[str, jax.Array]:
        """Who won the game, and whether either player forfeited it."""
        (ours, theirs), illegal = state.table.totals, state.table.illegal
        return {
            "win_rate": ours > theirs,
            "draw_rate": ours == theirs,
            "loss_rate": ours < theirs,
            "forfeit_rate": illegal[0],
            "opponent_forfeit_rate": illegal[1],
        }

    def _view(self, table: Table) -> PyTree:
        return protocol.view(self.game, table.game, table.seat)

    def _learners_move(self, table: Table, action: jax.Array) -> Table:
        return self._play(table, action, jnp.stack([_is_illegal(action, self._view(table)), False]))

    def _both_move(self, table: Table, action: jax.Array) -> Table:
        table, reply, illegal = self._ask_opponent(table)
        actions = jnp.stack([action, reply])
        by_seat = jnp.where(table.seat == 0, actions, actions[::-1])
        return self._play(table, by_seat, jnp.stack([_is_illegal(action, self._view(table)), illegal]))

    def _opponents_turn(self, table: Table) -> Table:
        if not hasattr(table.game, "player"):
            return table

        def is_to_move(carry: tuple[Table, jax.Array]) -> jax.Array:
            table, _ = carry
            return ~table.over & (table.game.player != table.seat)

        def move(carry: tuple[Table, jax.Array]) -> tuple[Table, jax.Array]:
            table, action, illegal = self._ask_opponent(carry[0])
            table, moves = self._play(table, action, jnp.stack([False, illegal])), carry[1] + 1
            return table._replace(over=table.over | (moves >= _MOST_MOVES_IN_A_ROW)), moves

        return jax.lax.while_loop(is_to_move, move, (table, jnp.int32(0)))[0]

    def _ask_opponent(self, table: Table) -> tuple[Table, jax.Array, jax.Array]:
        key, move_key = jax.random.split(table.key)
        view = protocol.view(self.game, table.game, 1 - table.seat)
        memory, action = self.opponent.act(table.memory, move_key, view)
        action = jnp.int32(action)
        return table._replace(memory=memory, key=key), action, _is_illegal(action, view)

    def _play(self, table: Table, action: jax.Array, illegal: jax.Array) -> Table:
        game = self.game.step(table.game, action)
        game = jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), game, table.game)
        rewards = jnp.where(table.seat == 0, game.rewards, game.rewards[::-1]).astype(jnp.float32)
        totals = jnp.where(illegal.any(), jnp.where(illegal, -1.0, 1.0), table.totals + rewards)
        return table._replace(
            game=game, totals=totals, illegal=illegal, over=jnp.bool_(game.done) | illegal.any()
        )


def _is_illegal(action: jax.Array, view: PyTree) -> jax.Array:
    legal = view[spaces.ACTION_MASK]
    return ~jnp.any(legal & (jnp.arange(legal.size) == action))


def _check_opponent(env: Versus, opponent: Any) -> None:
    key = jax.random.PRNGKey(0)
    view = jax.eval_shape(lambda key: protocol.view(env.game, env.game.reset(key), jnp.int32(0)), key)
    if isinstance(opponent, Actor):
        fitted = opponent.controller
        if (fitted.layout, fitted.actions) != (spaces.layout_of(view), env.action_space):
            raise JarsError("the opponent's policy is for another game: its observations or actions differ")
    elif callable(opponent):
        call = f"the opponent {getattr(opponent, '__name__', '')}(key, observation)"
        action = checker.trace(call, opponent, key, view)
        if getattr(action, "shape", None) != () or not jnp.issubdtype(action.dtype, jnp.integer):
            raise JarsError(f"{call} must return one whole number, the action")
