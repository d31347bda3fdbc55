"""Strategies see parameters and fitness, and know nothing of environments."""

import functools
from collections.abc import Callable

from jars.errors import letters, unknown
from jars.strategies.ars import ars, basic_random_search
from jars.strategies.base import Strategy
from jars.strategies.cem import cem
from jars.strategies.cma_es import cma_es
from jars.strategies.evosax import algorithm_named, evosax
from jars.strategies.openai_es import openai_es
from jars.strategies.pgpe import clip_up, pgpe
from jars.strategies.sep_cma_es import sep_cma_es
from jars.strategies.snes import snes

# The factories that a config may name.
STRATEGIES: dict[str, Callable[..., Strategy]] = {
    "ars": ars,
    "basic_random_search": basic_random_search,
    "openai_es": openai_es,
    "pgpe": pgpe,
    "snes": snes,
    "cma_es": cma_es,
    "sep_cma_es": sep_cma_es,
    "cem": cem,
}


def factory(name: str) -> Callable[..., Strategy]:
    """The factory for a name in `STRATEGIES` or for `evosax:NAME`, whatever its case and dashes."""
    source, colon, algorithm = str(name).partition(":")
    if colon and letters(source) == "evosax":
        return functools.partial(evosax, algorithm_named(algorithm))
    for spelling, found in STRATEGIES.items():
        if letters(spelling) == letters(str(name)):
            return found
    raise unknown("strategy", name, [*STRATEGIES, "evosax:NAME"])


__all__ = [
    "STRATEGIES",
    "Strategy",
    "ars",
    "basic_random_search",
    "cem",
    "clip_up",
    "cma_es",
    "evosax",
    "factory",
    "openai_es",
    "pgpe",
    "sep_cma_es",
    "snes",
]
