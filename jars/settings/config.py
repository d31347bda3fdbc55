"""The settings of a run. Each is a YAML key and a flag."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jars import names, policies
from jars._base import declared
from jars._base.declared import (
    COUNT,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    SWITCH,
    Kind,
    Settings,
    count,
    one_of,
    setting,
)
from jars.errors import JarsError
from jars.search.evolution import EpisodeSettings
from jars.settings import methods, values

# The paper's names, as the settings that they stand for.
VARIANTS: dict[str, dict[str, Any]] = {
    "ars-v1": {"strategy": "ars", "normalize": False, "num_top": None},
    "ars-v1-t": {"strategy": "ars", "normalize": False},
    "ars-v2": {"strategy": "ars", "normalize": True, "num_top": None},
    "ars-v2-t": {"strategy": "ars", "normalize": True},
    "brs": {"strategy": "basic_random_search", "normalize": False},
}


# The ARS authors' names.
ALIASES = {
    "task": "env_name",
    "horizon": "rollout_length",
    "reward_shift": "shift",
    "num_directions": "n_directions",
    "num_top": "deltas_used",
    "noise_std": "delta_std",
    "policy": "policy_type",
    "normalize": "filter",
    "iterations": "n_iter",
}
_NAME, _OPTIONS = Kind(read=values.text), Kind(read=values.options)


def _strategy(typed: Any) -> str:
    family, colon, name = values.text(typed).partition(":")
    if colon:
        return f"{values.read('strategy', one_of('strategy family', ['evosax']), family)}:{name.strip()}"
    return values.read("strategy", one_of("strategy", [*methods.table(), *VARIANTS]), typed)


class _Task(Settings):
    task: str = setting("", Kind(read=lambda typed: names.task_name(values.text(typed))), "the same as TASK")
    physics: str | None = setting(
        None,
        Kind(read=lambda typed: names.physics_name(values.text(typed))),
        f"{', '.join(names.PHYSICS)} (default: native, unless the task brings its own)",
    )
    task_options: Mapping[str, Any] = setting(
        {}, Kind(read=values.arguments), 'the task\'s arguments, such as "{ctrl_cost_weight: 0.2}"'
    )
    training_episode_seconds: float | None = setting(
        None, POSITIVE, "ends episodes after this much simulated time, but not in evaluations"
    )
    randomize: Mapping[str, Any] = setting(
        {}, Kind(read=values.ranges), 'ranges drawn anew for each episode, such as "{mass: [0.8, 1.2]}"'
    )
    simplify: tuple[str, ...] = setting(
        (), Kind(read=values.names), "any of feet_only, no_self_collision, plain_friction and no_dry_friction"
    )
    opponent: str | None = setting(
        None, _NAME, "in a game: random (the default), pool, a policy, or file.py:function"
    )
    opponent_options: Mapping[str, Any] = setting({}, _OPTIONS, 'such as "{random_move_rate: 0.2}"')


class _Strategy(Settings):
    strategy: str = setting(
        "ars", Kind(read=_strategy), ", ".join([*methods.table(), *VARIANTS, "evosax:NAME"])
    )
    num_directions: int | None = setting(None, COUNT, "half the population")
    population_size: int | None = setting(None, COUNT, "how many members a generation has")
    num_top: int | None = setting(None, COUNT, "how many of the best make the update")
    step_size: float | None = setting(None, NOT_NEGATIVE, "the learning rate")
    noise_std: float | None = setting(None, POSITIVE, "the deviation of the perturbations")
    rank: int | None = setting(
        None, COUNT, "perturb each matrix by noise of this rank; 1 suits large policies"
    )
    final_step_size: float | None = setting(None, NOT_NEGATIVE, "the step size goes linearly to this")
    final_noise_std: float | None = setting(None, POSITIVE, "the noise goes linearly to this")
    decay_iterations: int | None = setting(
        None, COUNT, "when the final values are reached (default: iterations)"
    )
    optimizer: str | None = setting(None, one_of("optimizer", methods.OPTIMIZERS), "from optax, such as adam")
    optimizer_options: Mapping[str, Any] = setting({}, _OPTIONS, 'such as "{b1: 0.8}"')
    strategy_options: Mapping[str, Any] = setting({}, _OPTIONS, "the strategy's other settings")
    entrants: int = setting(1, COUNT, "searches that race, of which the best goes on")
    turn_iterations: int = setting(100, COUNT, "generations in an entrant's turn")
    side_by_side: bool = setting(
        False, SWITCH, "every entrant steps in every generation; an accelerator turns it on"
    )


class _Policy(Settings):
    policy: str = setting("linear", one_of("policy", policies.POLICIES), ", ".join(policies.POLICIES))
    policy_options: Mapping[str, Any] = setting({}, _OPTIONS, 'such as "{bias: true}"')
    init_from: str | None = setting(None, _NAME, "a policy file or run to start from")


class _Run(Settings):
    seed: int = setting(0, declared.SEED, "decides every random draw")
    seeds: tuple[int, ...] = setting(
        (), Kind(read=values.seeds), "such as 0-4 or 0,3,7: trains each into a folder of its own under --out"
    )
    iterations: int | None = setting(
        300, COUNT, "stop after this many generations in all; none for no limit", or_none=True
    )
    max_steps: int | None = setting(
        None, count(1, 10**15), "stop after this many steps in all; it lifts a preset's limits"
    )
    max_seconds: float | None = setting(
        None, POSITIVE, "stop after this much training, compilation not counted"
    )
    target_return: float | None = setting(None, NUMBER, "stop when an evaluation reaches it")
    fit_to_budget: bool | None = setting(
        None,
        SWITCH,
        "decays end with max_steps or max_seconds (default: if you give one, and no decay_iterations)",
    )
    eval_every: int = setting(10, COUNT, "generations between evaluations")
    eval_episodes: int = setting(32, COUNT, "episodes in an evaluation")
    checkpoint_seconds: float = setting(2.0, NOT_NEGATIVE, "time between checkpoints")
    tensorboard: bool = setting(False, SWITCH, "also write TensorBoard logs")
    report: bool = setting(True, SWITCH, "write report.html at the end")


_GROUPS = {"task": _Task, "episodes": EpisodeSettings, "strategy": _Strategy, "policy": _Policy, "run": _Run}


class Config(_Run, _Policy, _Strategy, EpisodeSettings, _Task):
    """Everything that decides a run."""

    # Where each setting was typed, for messages.
    origins: Mapping[Any, str] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    # The settings that this command's own file and flags gave, as against a preset or a stored run.
    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)
    # False where the population's size is a preset's or a default, which an accelerator may raise.
    population_is_chosen: bool = dataclasses.field(default=True, compare=False, repr=False)

    @property
    def members(self) -> int:
        """The size of one search's population."""
        return self.population_size or 2 * (self.num_directions or 0)

    @property
    def searches_at_once(self) -> int:
        """How many entrants step in one generation."""
        return self.entrants if self.side_by_side else 1

    def as_dict(self) -> dict[str, Any]:
        """The settings of one run, as JSON's types."""
        return {name: _plain(getattr(self, name)) for name in SETTINGS if name != "seeds"}

    def blame(self, error: JarsError | str, *settings: str) -> JarsError:
        """The error, after the place where its own setting was typed, or else the first of `settings`."""
        suspects = (error.setting if isinstance(error, JarsError) else None, *settings)
        place = next((self.origins[name] for name in suspects if name in self.origins), None)
        message = " ".join(str(error).split())
        return JarsError(f"{place}: {message}" if place else message)


SETTINGS = declared.fields(Config)
GROUP_OF = {name: group for group, record in _GROUPS.items() for name in declared.fields(record)}
# From each name that a file or a flag may use to the setting that it means.
SPELLINGS = {name: name for name in SETTINGS} | {alias: name for name, alias in ALIASES.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value
