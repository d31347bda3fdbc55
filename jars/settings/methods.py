"""The table of what a config can name as its strategy or its policy, and of the settings that each takes.

A new method is a factory and one row: in `jars.strategies.STRATEGIES`, in `jars.policies.POLICIES`, or here
if it is a whole search. Its keyword arguments become its settings, and their defaults the settings' defaults.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jars import policies, strategies
from jars.goals import hindsight_search
from jars.search.evolution import policy_search

Parameters = Mapping[str, inspect.Parameter]

_NOISE_COPIES = {"openai_es": 4.5, "pgpe": 6, "snes": 8, "cem": 8, "sep_cma_es": 8}


class Method(NamedTuple):
    """One row of the table."""

    factory: Callable[..., Any]
    # It makes a whole search from (env, policy), where a strategy goes into `policy_search`.
    is_search: bool = False
    # Its cost is its episodes, which run as whole kernels and spread over all devices.
    scales_with_devices: bool = True
    # An accelerator may raise its population to many thousands.
    population_may_grow: bool = True
    # Arrays of a member's size that drawing and weighing its noise hold at their peak, as XLA counts them.
    noise_copies: float = 4
    # What to change when its state does not fit in memory.
    memory_advice: str = "use a smaller policy"

    @property
    def parameters(self) -> Parameters:
        """Its own arguments, without those that every search takes."""
        general = inspect.signature(policy_search).parameters if self.is_search else {}
        return {
            name: x for name, x in inspect.signature(self.factory).parameters.items() if name not in general
        }

    def takes_schedule(self, name: str) -> bool:
        """Whether this argument may be a function of the generation."""
        annotation = str(self.parameters[name].annotation) if name in self.parameters else ""
        return "Schedule" in annotation or "Callable" in annotation


def table() -> dict[str, dict[str, Method]]:
    """The rows for the settings "strategy" and "policy", by name. Users may add to the two dictionaries."""
    return {
        "strategy": {
            **{
                name: Method(factory, noise_copies=_NOISE_COPIES.get(name, 4))
                for name, factory in strategies.STRATEGIES.items()
            },
            # Its cost is its updates, and its settings are tuned to the data that a generation brings.
            "hindsight": Method(
                hindsight_search,
                is_search=True,
                scales_with_devices=False,
                memory_advice="lower buffer_episodes",
            ),
        },
        "policy": {name: Method(factory) for name, factory in policies.POLICIES.items()},
    }


def strategy(name: str) -> Method:
    """The row of a strategy. Those of evosax are made on demand; some compare every pair of members."""
    return table()["strategy"].get(name) or Method(strategies.factory(name), population_may_grow=False)


def policy(name: str) -> Method:
    """The row of a policy."""
    return table()["policy"][name]
