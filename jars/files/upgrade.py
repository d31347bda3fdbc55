"""What earlier releases stored, in today's terms. docs/formats.md lists the versions."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jars import names

# The key `format` of a stored config. The first version had none.
CONFIG_VERSION = 2

# A person would not type all of these, and the first version always has them.
_ALWAYS_STORED = {
    *("task", "physics", "horizon", "reward_shift", "reward_discount", "reward_clip", "strategy_options"),
    *("optimizer_options", "policy_options", "init_from", "checkpoint_seconds", "tensorboard", "strict"),
}


def has_every_setting(keys: Collection[str]) -> bool:
    """Whether a file with these keys is a config that a run stored, in any version."""
    return set(keys) >= _ALWAYS_STORED


def is_first_config(keys: Collection[str]) -> bool:
    """Whether a file with these keys is a config that a run stored in the first version."""
    return "format" not in keys and has_every_setting(keys)


def first_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that repeat a run of the first version."""
    then = {"raw_units": True, "fit_to_budget": False}
    return {**then, **settings, "physics": physics(settings["task"], settings["physics"])}


def state(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of a checkpoint up to version 2, in which a race's scores are measured from 0."""
    return {**arrays, **({"state/level": np.zeros((), np.float32)} if "state/order" in arrays else {})}


def physics(task: str | None, stored: str | None) -> str | None:
    """Up to version 2 of policies and checkpoints, "native" meant a suite's own physics."""
    if stored == "jars":
        return "native"
    if stored != "native" or task is None:
        return stored
    return "mjx" if names.family(task) == "playground" else names.default_physics(task)
