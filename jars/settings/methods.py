"""What a config can name as its strategy: each is a factory with declared settings, and one row here."""

import dataclasses
from collections.abc import Callable
from typing import Any

import optax

from jars import strategies
from jars._base import declared
from jars.goals import hindsight_search
from jars.goals.hindsight.settings import HindsightSettings
from jars.search.auto.search import AutoSettings, auto
from jars.search.evolution import EpisodeSettings
from jars.search.segments.search import ppo_search
from jars.search.segments.settings import PpoSettings
from jars.strategies.evosax import EvosaxSettings

# Those of optax that take a learning rate, and need nothing but a gradient.
OPTIMIZERS = [
    name
    for name in (
        *("adabelief", "adadelta", "adafactor", "adagrad", "adam", "adamax", "adamaxw", "adamw", "adan"),
        *("amsgrad", "fromage", "lamb", "lars", "lion", "nadam", "nadamw", "noisy_sgd", "novograd"),
        *("optimistic_adam", "optimistic_adam_v2", "optimistic_gradient_descent", "radam", "rmsprop"),
        *("rprop", "sgd", "sign_sgd", "signum", "sm3", "yogi"),
    )
    if hasattr(optax, name)
]
_NOISE_COPIES = {"openai_es": 4.5, "pgpe": 6, "snes": 8, "cem": 8, "sep_cma_es": 8}


@dataclasses.dataclass(frozen=True)
class Method:
    """One row of the table."""

    factory: Callable[..., Any]
    settings: type[declared.Settings]
    # It makes a whole search from (env, policy), where a strategy goes into `policy_search`.
    is_search: bool = False
    # It runs a race of its own, sizes its network, fits itself to a budget, and without one ends by itself.
    has_autopilot: bool = False
    # Its cost is its episodes, which run as whole kernels and spread over all devices.
    scales_with_devices: bool = True
    # An accelerator may raise its population to many thousands.
    population_may_grow: bool = True
    # Arrays of a member's size that drawing and weighing its noise hold at their peak, as XLA counts them.
    noise_copies: float = 4
    # What to change when its state does not fit in memory.
    memory_advice: str = "use a smaller policy"

    @property
    def own(self) -> dict[str, dataclasses.Field[Any]]:
        """Its settings, but for those on episodes."""
        general = declared.fields(EpisodeSettings)
        return {name: field for name, field in declared.fields(self.settings).items() if name not in general}

    def takes_schedule(self, name: str) -> bool:
        """Whether it has this setting, and takes a function of the generation for it."""
        return name in self.own and self.own[name].metadata["kind"].takes_schedule


def table() -> dict[str, Method]:
    """The rows, by name."""
    rows = {
        name: Method(factory, vars(factory)["settings"], noise_copies=_NOISE_COPIES.get(name, 4))
        for name, factory in strategies.STRATEGIES.items()
    }
    rows["ppo"] = Method(
        ppo_search,
        PpoSettings,
        is_search=True,
        population_may_grow=False,
        noise_copies=0,
        memory_advice="lower population_size",
    )
    rows["auto"] = Method(
        auto, AutoSettings, is_search=True, has_autopilot=True, population_may_grow=False, noise_copies=0
    )
    # Its cost is its updates, and its settings are tuned to the data that a generation brings.
    rows["hindsight"] = Method(
        hindsight_search,
        HindsightSettings,
        is_search=True,
        scales_with_devices=False,
        memory_advice="lower buffer_episodes",
    )
    return rows


def strategy(name: str) -> Method:
    """The row of a strategy. Those of evosax are made on demand; some compare every pair of members."""
    return table().get(name) or Method(strategies.factory(name), EvosaxSettings, population_may_grow=False)
