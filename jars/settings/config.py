"""The settings of a run. Each field is a YAML key and a flag, and carries its reader and its help."""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Any

import optax

from jars import names
from jars.errors import JarsError, unknown
from jars.rollout.population import START_GROUPS
from jars.settings import methods, values
from jars.settings.values import count, not_negative, number, optional, options, positive, switch, text

# The paper's names, as the settings that they stand for.
VARIANTS: dict[str, dict[str, Any]] = {
    "ars-v1": {"strategy": "ars", "normalize": False, "num_top": None},
    "ars-v1-t": {"strategy": "ars", "normalize": False},
    "ars-v2": {"strategy": "ars", "normalize": True, "num_top": None},
    "ars-v2-t": {"strategy": "ars", "normalize": True},
    "brs": {"strategy": "basic_random_search", "normalize": False},
}


def _choice(kind: str, typed: Any, known: list[str]) -> str:
    spellings = {values.key(name): name for name in known}
    if values.key(text(typed)) not in spellings:
        raise unknown(kind, typed, known)
    return spellings[values.key(typed)]


def _strategy(typed: Any) -> str:
    family, colon, name = text(typed).partition(":")
    if colon:
        return f"{_choice('strategy family', family, ['evosax'])}:{name.strip()}"
    return _choice("strategy", typed, [*methods.table()["strategy"], *VARIANTS])


def _optimizer(typed: Any) -> str:
    def takes_a_rate(entry: object) -> bool:
        return inspect.isfunction(entry) and entry.__code__.co_varnames[:1] == ("learning_rate",)

    known = [name for name, entry in vars(optax).items() if takes_a_rate(entry) and "scale" not in name]
    return _choice("optimizer", typed, known)


def _normalize(typed: Any) -> bool:
    filters = {"meanstdfilter": True, "nofilter": False}
    return filters[str(typed).lower()] if str(typed).lower() in filters else switch(typed)


def _setting(group: str, read: values.Reader, default: Any, help: str, *aliases: str) -> Any:
    metadata = {"group": group, "read": read, "help": help, "aliases": aliases}
    if default == {}:
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that decides a run. The aliases are the ARS authors' names."""

    task: str = _setting(
        "task", lambda typed: names.task_name(text(typed)), "", "the same as TASK", "env_name"
    )
    physics: str | None = _setting(
        "task",
        optional(lambda typed: names.physics_name(text(typed))),
        None,
        f"{', '.join(names.PHYSICS)} (default: native, unless the task brings its own)",
    )
    task_options: Mapping[str, Any] = _setting(
        "task", values.arguments, {}, "the task's arguments, such as '{ctrl_cost_weight: 0.2}'"
    )
    horizon: int | None = _setting(
        "task", optional(count()), None, "most steps in an episode (default: the task's)", "rollout_length"
    )
    training_episode_seconds: float | None = _setting(
        "task",
        optional(positive),
        None,
        "ends episodes after this much simulated time, but not in evaluations",
    )
    reward_shift: float | None = _setting(
        "task", optional(number), None, "taken off each reward in training (default: the task's)", "shift"
    )
    scale_rewards: bool = _setting(
        "task", switch, False, "divide rewards by the running deviation of the discounted return"
    )
    reward_discount: float = _setting("task", values.fraction, 0.99, "the discount of that return")
    reward_clip: float | None = _setting("task", optional(positive), 10.0, "a bound on scaled rewards")
    episodes: int = _setting("task", count(), 1, "episodes that make up a member's return")
    starts: str = _setting(
        "task",
        lambda typed: _choice("starts", typed, list(START_GROUPS)),
        "independent",
        f"who shares start states: {', '.join(START_GROUPS)}",
    )
    action_repeat: int | None = _setting(
        "task", optional(count()), None, "steps for which an action is held (default: the task's)"
    )
    randomize: Mapping[str, Any] = _setting(
        "task", values.ranges, {}, "ranges drawn anew for each episode, such as '{mass: [0.8, 1.2]}'"
    )
    simplify: tuple[str, ...] = _setting(
        "task", values.names, (), "any of feet_only, no_self_collision, plain_friction and no_dry_friction"
    )
    opponent: str | None = _setting(
        "task", optional(text), None, "in a game: random (the default), pool, a policy, or file.py:function"
    )
    opponent_options: Mapping[str, Any] = _setting("task", options, {}, "such as '{random_move_rate: 0.2}'")

    strategy: str = _setting(
        "strategy", _strategy, "ars", ", ".join([*methods.table()["strategy"], *VARIANTS, "evosax:NAME"])
    )
    num_directions: int | None = _setting(
        "strategy", optional(count()), None, "half the population", "n_directions"
    )
    population_size: int | None = _setting("strategy", optional(count()), None, "members in a generation")
    num_top: int | None = _setting(
        "strategy", optional(count()), None, "how many of the best make the update", "deltas_used"
    )
    step_size: float | None = _setting("strategy", optional(not_negative), None, "the learning rate")
    noise_std: float | None = _setting(
        "strategy", optional(positive), None, "the deviation of the perturbations", "delta_std"
    )
    rank: int | None = _setting(
        "strategy",
        optional(count()),
        None,
        "perturb each matrix by noise of this rank; 1 suits large policies",
    )
    final_step_size: float | None = _setting(
        "strategy", optional(not_negative), None, "the step size goes linearly to this"
    )
    final_noise_std: float | None = _setting(
        "strategy", optional(positive), None, "the noise goes linearly to this"
    )
    decay_iterations: int | None = _setting(
        "strategy", optional(count()), None, "when the final values are reached (default: iterations)"
    )
    optimizer: str | None = _setting("strategy", optional(_optimizer), None, "from optax, such as adam")
    optimizer_options: Mapping[str, Any] = _setting("strategy", options, {}, "such as '{b1: 0.8}'")
    strategy_options: Mapping[str, Any] = _setting("strategy", options, {}, "the strategy's other arguments")
    entrants: int = _setting("strategy", count(), 1, "searches that race, of which the best goes on")
    turn_iterations: int = _setting("strategy", count(), 100, "generations in an entrant's turn")
    side_by_side: bool = _setting(
        "strategy", switch, False, "every entrant steps in every generation; an accelerator turns it on"
    )

    policy: str = _setting(
        "policy",
        lambda typed: _choice("policy", typed, list(methods.table()["policy"])),
        "linear",
        ", ".join(methods.table()["policy"]),
        "policy_type",
    )
    policy_options: Mapping[str, Any] = _setting("policy", options, {}, "such as '{bias: true}'")
    normalize: bool = _setting(
        "policy", _normalize, True, "scale observations by their running mean and deviation", "filter"
    )
    observation_clip: float | None = _setting(
        "policy", optional(positive), None, "a bound on normalized observations"
    )
    raw_units: bool = _setting(
        "policy", switch, False, "take actions and observations in their own units, as the ARS paper does"
    )
    init_from: str | None = _setting("policy", optional(text), None, "a policy file or run to start from")

    seed: int = _setting("run", count(0, 2**32 - 1), 0, "decides every random draw")
    seeds: tuple[int, ...] = _setting(
        "run", values.seeds, (), "such as 0-4 or 0,3,7: trains each into a folder of its own under --out"
    )
    iterations: int | None = _setting(
        "run", optional(count()), 300, "stop after this many generations in all; none for no limit", "n_iter"
    )
    max_steps: int | None = _setting(
        "run",
        optional(count(1, 10**15)),
        None,
        "stop after this many steps in all; it lifts a preset's limits",
    )
    max_seconds: float | None = _setting(
        "run", optional(positive), None, "stop after this much training in all, compilation not counted"
    )
    target_return: float | None = _setting(
        "run", optional(number), None, "stop when an evaluation reaches it"
    )
    fit_to_budget: bool | None = _setting(
        "run",
        optional(switch),
        None,
        "decays end with max_steps or max_seconds (default: if you give one, and no decay_iterations)",
    )
    eval_every: int = _setting("run", count(), 10, "generations between evaluations")
    eval_episodes: int = _setting("run", count(), 32, "episodes in an evaluation")
    checkpoint_seconds: float = _setting("run", not_negative, 2.0, "time between checkpoints")
    tensorboard: bool = _setting("run", switch, False, "also write TensorBoard logs")
    report: bool = _setting("run", switch, True, "write report.html at the end")
    strict: bool = _setting("run", switch, False, "fail where the lane compiler would fall back to vmap")

    # Where each setting was typed, for messages.
    origins: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    # The settings that this command's own file and flags gave, as against a preset or a stored run.
    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)
    # False where the population's size is a preset's or a default, which an accelerator may raise.
    population_is_chosen: bool = dataclasses.field(default=True, compare=False, repr=False)

    @property
    def searches_at_once(self) -> int:
        """How many entrants step in one generation."""
        return self.entrants if self.side_by_side else 1

    def as_dict(self) -> dict[str, Any]:
        """The settings of one run, as JSON's types."""
        return {name: _plain(getattr(self, name)) for name in SETTINGS if name != "seeds"}

    def blame(self, error: object, *settings: str) -> JarsError:
        """The error, after the place of the first setting that it mentions, or else of `settings`."""
        message = " ".join(str(error).split())
        mentioned = [word for word in re.findall(r"\w+", message) if "_" in word]
        place = next((self.origins[name] for name in (*mentioned, *settings) if name in self.origins), None)
        return JarsError(f"{place}: {message}" if place else message)


SETTINGS = {field.name: field for field in dataclasses.fields(Config) if field.metadata}

# From each name that a file or a flag may use to the setting that it means.
SPELLINGS = {alias: name for name, field in SETTINGS.items() for alias in (name, *field.metadata["aliases"])}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value
