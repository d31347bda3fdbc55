"""Stacks the sources (preset, file, flags) into one config. Later sources win."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jars import names, policies
from jars.errors import JarsError
from jars.files import policy_file, pretrained, upgrade
from jars.settings import factories, methods, opponents, sources, values
from jars.settings.config import GROUP_OF, VARIANTS, Config
from jars.settings.sources import BY_DEFAULT, Source

_MAPPINGS = (
    "strategy_options",
    "optimizer_options",
    "policy_options",
    "opponent_options",
    "randomize",
    "task_options",
)
_OF_A_STRATEGY = (
    *(*factories.SHARED, *factories.DECAYING.values(), "decay_iterations", *_MAPPINGS[:2]),
    *("entrants", "turn_iterations"),
)
_OF_THE_POPULATION = {"num_directions", "population_size", "num_top"}

# A preset's value on the left keeps its ratio to the one on the right, when only that one is changed.
_RATIOS = {"num_top": "num_directions", "final_step_size": "step_size", "final_noise_std": "noise_std"}

# Where the user gives the setting on the left, a preset's on the right give way. A race would spend a
# small budget of steps on entrants that drop out.
_YIELDING = {
    "iterations": {"max_seconds", "max_steps"},
    "max_seconds": {"max_steps"},
    "max_steps": {"iterations", "max_seconds", "target_return", "entrants"},
    "horizon": {"training_episode_seconds"},
}

# These say when to stop, look and write. Every other setting shapes training, and is fixed once it starts.
LIMITS = ("iterations", "max_steps", "max_seconds", "target_return")
ADJUSTABLE = (
    *(*LIMITS, "fit_to_budget", "eval_every", "eval_episodes"),
    *("checkpoint_seconds", "tensorboard", "report", "strict"),
)


def resolve(typed: list[Source], saved: Source | None = None) -> Config:
    """The config for what the user `typed`, on top of the task's preset or of a `saved` run's settings."""
    task = _latest("task", [saved or Source(), *typed])
    if task is None:
        raise JarsError("name a task, such as halfcheetah, or a YAML file with 'task:'; see `jars tasks`")
    strategy = _latest("strategy", typed)
    own = sources.preset(task, strategy)
    if not own.settings and not any(map(_chooses_a_method, typed)):
        own = sources.preset(task, strategy="auto")
    presets = [source for source in typed if source.is_preset] or [own]
    # A preset for the very strategy comes before a long one for another.
    presets = [own] if _latest("strategy", presets) != strategy == own.settings.get("strategy") else presets
    typed = [source for source in typed if not source.is_preset]
    stack = [saved, *typed] if saved else [*presets, *_starting_policy(task, typed), *typed]
    if saved and _latest("max_steps", typed) and not saved.settings.get("max_steps"):
        # The stored limit is most often a preset's, and has been reached.
        stack[0] = Source(saved.settings | {"iterations": None}, {"iterations": BY_DEFAULT} | saved.origins)
    variant = _latest("strategy", stack)
    given = frozenset(name for source in typed for name in source.settings)

    merged = Source()
    tuned: set[str] = set()  # the settings that still hold a preset's value
    for source in map(_expanded, stack):
        if not source.is_preset:
            _make_room(merged, tuned, source.settings)
        for name, value in source.settings.items():
            merges = name in _MAPPINGS and value
            merged.settings[name] = {**merged.settings.get(name, {}), **value} if merges else value
            merged.origins[name] = source.origins[name]
            (tuned.add if source.is_preset else tuned.discard)(name)
        # A decay keeps the length that it was written for, so a shorter run is the start of a longer one.
        if _decays(source.settings) and "decay_iterations" not in source.settings.keys() | merged.settings:
            merged.settings["decay_iterations"] = source.settings.get("iterations")

    # A budget of steps is meant to be spent, so the default number of generations does not cut it short.
    if merged.settings.get("max_steps"):
        merged.settings.setdefault("iterations", None)
    # A run keeps its schedule, and a new one from a stored config follows what the user adds to that.
    by_hand = [source for source in typed if not upgrade.has_every_setting(source.settings)]
    is_open = merged.settings.get("fit_to_budget") is None or not (
        saved or _latest("fit_to_budget", by_hand) is not None
    )
    if is_open and (fits := _fits_to_budget(by_hand)) is not None:
        merged.settings["fit_to_budget"] = fits
    # The paper's population is part of its method.
    free = set() if task in names.PAPER_TASKS else tuned
    chosen = any(merged.settings.get(name) for name in _OF_THE_POPULATION - free)
    settings = {**merged.settings, "task": task}
    config = Config(**settings, origins=merged.origins, given=given, population_is_chosen=chosen)
    try:
        names.check_pair(config.task, config.physics)
        methods.strategy(config.strategy)
    except JarsError as error:
        raise config.blame(error, "strategy" if ":" in config.strategy else "physics") from None
    return _completed(factories.with_defaults(config), variant, is_new=saved is None)


def check_same_run(path: Path, saved: Mapping[str, Any], wanted: Config) -> None:
    """Refuses to resume the checkpoint at `path`, whose settings are `saved`, with other settings."""
    # A setting or an option that the file is too old to know had its default then.
    saved = factories.with_defaults(Config(**saved)).as_dict()
    differences = [
        f"{name} {saved[name]!r}, not {value!r}"
        for name, value in wanted.as_dict().items()
        if name not in ADJUSTABLE and saved[name] != value
    ]
    if differences:
        raise JarsError(
            f"cannot resume: {path} was trained with {'; '.join(differences)}. "
            f"To go on with other settings, start a new run with --init-from {path.parent}"
        )


def own_limits(config: Config, stored: Mapping[str, Any]) -> dict[str, Any]:
    """What a seed with `stored` settings has in place of its group's: its limits, but for those typed."""
    own = {name: stored[name] for name in LIMITS if name in stored}
    if "max_steps" in config.given and config.max_steps and not stored.get("max_steps"):
        own["iterations"] = None
    if stored.get("fit_to_budget") is not None:
        own["fit_to_budget"] = stored["fit_to_budget"]
    return {name: value for name, value in own.items() if name not in config.given}


def task_options(task: str, typed: Mapping[str, Any]) -> dict[str, Any]:
    """Other people's code gets its options as they were typed. Ours forgives case and quotes."""
    is_theirs = names.runs_code(task) or names.family(task) == "gym"
    return names.lasting_options(task, typed if is_theirs else values.options(dict(typed)))


def _chooses_a_method(source: Source) -> bool:
    """Whether it says how to learn. If it names no strategy, it then means ARS."""
    of_any_method = {"horizon", "action_repeat", "strict", "init_from"}
    of_a_method = {name for name, group in GROUP_OF.items() if group not in ("task", "run")} - of_any_method
    of_a_method.add("training_episode_seconds")
    return bool(of_a_method & source.settings.keys()) or source.settings.get("opponent") == opponents.POOL


def _completed(config: Config, variant: str | None, *, is_new: bool) -> Config:
    changes: dict[str, Any] = {"task_options": task_options(config.task, config.task_options)}
    changes["physics"] = config.physics or names.default_physics(config.task)
    if config.init_from:
        changes["init_from"] = pretrained.lasting_name(config.init_from)
    if config.opponent:
        try:
            changes["opponent"] = opponents.lasting_name(config.opponent)
        except JarsError as error:
            raise config.blame(error, "opponent") from None
    if variant in ("ars-v1-t", "ars-v2-t") and config.num_top is None and config.num_directions:
        changes["num_top"] = max(config.num_directions // 2, 1)
    if _decays(config.as_dict()) and config.decay_iterations is None:
        if config.iterations is None and not config.fit_to_budget:
            raise config.blame("with no limit on iterations, a decay needs decay_iterations", "iterations")
        changes["decay_iterations"] = config.iterations if is_new or not config.fit_to_budget else None
    if config.num_top and config.num_directions and config.num_top > config.num_directions:
        raise config.blame(
            f"num_top ({config.num_top}) exceeds num_directions ({config.num_directions})", "num_top"
        )
    return dataclasses.replace(config, **changes)


def _make_room(merged: Source, tuned: set[str], new: dict[str, Any]) -> None:
    """Drops or rescales the earlier settings that `new` would leave meaningless."""
    old = merged.settings

    def changes(name: str) -> bool:
        before = old.get(name, getattr(Config, name) if name != "optimizer" else None)
        return name in new and new[name] != before

    dropped: set[str] = set()
    if changes("strategy"):
        dropped |= tuned.intersection(_OF_A_STRATEGY)
        if "strategy" in old and "strategy" not in tuned:
            dropped |= _not_taken(new["strategy"])
    for kind in ("policy", "optimizer", "opponent"):
        if changes(kind) and (kind in old or f"{kind}_options" in tuned):
            dropped.add(f"{kind}_options")
    # A preset's limits give way to those that the user chose.
    for theirs, ours in _YIELDING.items():
        # Every stored config has `max_steps: null`, which asks for nothing.
        if theirs in new and (new[theirs] or theirs != "max_steps"):
            # To lift one limit is not to lift a budget of steps too.
            dropped |= (tuned & ours) - new.keys() - (set() if new[theirs] else {"max_steps"})
    before, after = ({values.key(k): x for k, x in own.get("task_options", {}).items()} for own in (old, new))
    changed = {name for name, value in after.items() if before.get(name) != value}
    # The shift is tuned to the survival bonus. A stored config has one whether or not anybody chose it.
    if "healthy_reward" in changed and ("reward_shift" in tuned or upgrade.has_every_setting(old)):
        dropped.add("reward_shift")
    # Another model may have other units than the one that a preset was tuned on.
    if "xml_file" in changed:
        dropped |= tuned & {"raw_units"}
    if "max_episode_steps" in changed:
        dropped.add("horizon")
    if "seed" in new:
        if new.get("seeds"):
            raise JarsError("give either seed or seeds, not both")
        dropped.add("seeds")
    # Only the linear policy has this option, and it is the default where no preset says otherwise.
    if "bias" in new.get("policy_options", {}) and "policy" not in new:
        dropped |= tuned & {"policy", "policy_options"} if old.get("policy", "linear") != "linear" else set()
    for name in dropped:
        old.pop(name, None)
    tuned -= dropped

    sizes = {**new, "num_directions": new.get("num_directions") or (new.get("population_size") or 0) // 2}
    for name, base in _RATIOS.items():
        if name in tuned and old.get(name) and old.get(base) and sizes.get(base):
            scaled = old[name] * (sizes[base] / old[base])
            old[name] = max(round(scaled), 1) if name == "num_top" else scaled
    if new.get("num_directions") or new.get("population_size"):
        old.update(num_directions=None, population_size=None)
    if _decays(new) and not _decays(old):
        old.pop("decay_iterations", None)


def _not_taken(strategy: str) -> set[str]:
    """The settings written for another strategy that this one has no use for."""
    method = methods.strategy(strategy)
    unused = {
        name for name in ("num_top", "step_size", "noise_std", "rank", "optimizer") if name not in method.own
    }
    unused |= {end for name, end in factories.DECAYING.items() if not method.takes_schedule(name)}
    return unused | {"strategy_options"} | ({"optimizer_options"} if "optimizer" in unused else set())


def _expanded(source: Source) -> Source:
    """Replaces a name such as ars-v2 by its settings."""
    variant = source.settings.get("strategy")
    if variant not in VARIANTS:
        return source
    implied, place = VARIANTS[variant], source.origins["strategy"]
    for name in implied.keys() - {"strategy"}:
        if source.settings.get(name, implied[name]) != implied[name]:
            raise JarsError(f"{source.origins[name]}: {variant} fixes {name}; use the strategy ars to set it")
    origins = {**dict.fromkeys(implied, place), **source.origins}
    return Source({**source.settings, **implied}, origins, source.is_preset)


def _starting_policy(task: str, typed: list[Source]) -> list[Source]:
    """A run that starts from a file trains that file's kind of policy, unless told otherwise."""
    path = _latest("init_from", typed)
    if path is None:
        return []
    actor = policy_file.load(path)
    controller, saved = actor.controller, actor.origin
    options = dict(controller.policy.recipe)
    name = options.pop("name")
    if name not in policies.POLICIES:
        raise JarsError(
            f"{path} holds a network of your own: go on with it in Python, by jars.fit(..., start=)"
        )
    settings = {"policy": name, "policy_options": options, "observation_clip": controller.observation_clip}
    mean, scale = map(np.asarray, actor.scaling)
    if not mean.any() and (scale == 1).all():
        settings["normalize"] = False
    # Its gait is already chosen.
    settings["entrants"] = 1
    if saved.action_repeat > 1 or saved.task == task:
        settings["action_repeat"] = saved.action_repeat
    if saved.task == task and saved.task_options:
        settings["task_options"] = saved.task_options
    return [Source(settings, dict.fromkeys(settings, path))]


def _fits_to_budget(typed: list[Source]) -> bool | None:
    """Whichever the user gave last decides: a budget, or the length of the decay. None leaves it open."""
    for source in reversed(typed):
        if source.settings.get("decay_iterations"):
            return False
        if source.settings.get("max_steps") or source.settings.get("max_seconds"):
            return True
    return None


def _latest(name: str, stack: list[Source]) -> Any:
    return next((source.settings[name] for source in reversed(stack) if name in source.settings), None)


def _decays(settings: dict[str, Any]) -> bool:
    return any(settings.get(final) is not None for final in factories.DECAYING.values())
