"""What earlier releases stored, in today's terms. docs/reference/formats.md lists the versions."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jars import names
from jars.files.archive import Arrays, Header

# The key `format` of a stored config. The first version had none.
CONFIG_VERSION = 2

# A person would not type all of these, and the first version always has them.
_ALWAYS_STORED = {
    *("task", "physics", "horizon", "reward_shift", "reward_discount", "reward_clip", "strategy_options"),
    *("optimizer_options", "policy_options", "init_from", "checkpoint_seconds", "tensorboard", "strict"),
}
# What a header of version 1 or 2 means by leaving these out.
_LEFT_OUT: Header = {
    "output_map": {"centre": [], "scale": [], "rounds": False},
    "simplify": [],
    **dict.fromkeys(("env_spaces", "mask", "task_options", "wiring")),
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
    physics = _physics(settings["task"], settings["physics"])
    return {
        **then,
        **settings,
        "physics": physics,
        **_walking(settings["task"], settings.get("task_options")),
    }


def policy(header: Header) -> Header:
    """The header of a policy of any version."""
    if header["version"] > 2:
        return header
    task = header["task"]
    today = _completed(header) | {"physics": _physics(task, header["physics"])}
    today |= _walking(task, today["task_options"])
    if "network" in header:
        today["clip"] = header["network"]["clip"]
    # Version 1 records no mask, but every game of Pgx has one.
    if header["version"] == 1 and task and names.family(task) == "pgx":
        today["mask"] = "observation"
    return today


def checkpoint(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """The header and the arrays of a checkpoint of any version."""
    if header["version"] > 2:
        return header, arrays
    header = _completed(header) | {"config": first_config(header["config"])}
    # Version 1 kept the four words of an `rbg` key, of which jars uses two.
    arrays = {name: x[..., :2] if name.endswith("/key") else x for name, x in state(arrays).items()}
    # A race's scores were measured from 0.
    return header, arrays | ({"state/level": np.zeros((), np.float32)} if "state/order" in arrays else {})


def state(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Up to version 2, a state was not divided into a learner's and a collector's."""
    has_pool = any(name.endswith("/pool/added") for name in arrays)
    renamed = {"strategy": "learner", "learning": "learner", "buffer": "collector", "pool": "collector/pool"}
    renamed["return_statistics"] = "collector/episodes" if has_pool else "collector"

    def today(name: str) -> str:
        found = re.fullmatch(r"(state/(?:entrants/)?)(search/)?([^/]+)(.*)", name)
        if not found:
            return name
        part = "collector/key" if has_pool and found[3] == "key" and not found[2] else found[3]
        return found[1] + renamed.get(part, part) + found[4]

    return {today(name): x for name, x in arrays.items() if not name.endswith("/env_steps")}


def _completed(header: Header) -> Header:
    """Beside the hashes of a model's fields, version 2 has one of the whole."""
    model = {name: x for name, x in (header.get("model") or {}).items() if name != "model_sha256"}
    return _LEFT_OUT | header | {"model": model or None}


def _walking(task: str | None, options: Any) -> dict[str, Any]:
    """Up to version 2, every walking robot had the pattern controller."""
    return {"task_options": {**(options or {}), "controller": "pattern"}} if names.walks(task or "") else {}


def _physics(task: str | None, stored: str | None) -> str | None:
    """Up to version 2 of policies and checkpoints, "native" meant a suite's own physics."""
    if stored == "jars":
        return "native"
    if stored != "native" or task is None:
        return stored
    return "mjx" if names.family(task) == "playground" else names.default_physics(task)
