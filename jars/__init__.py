"""Evolution strategies for control policies in JAX."""

from jars import envs
from jars.envs import Task
from jars.errors import JarsError
from jars.files.export import save
from jars.files.policy_file import load
from jars.maximize import maximize
from jars.names import make
from jars.policies import linear, mlp, recurrent
from jars.race import race
from jars.runs.evaluation import save_video
from jars.runs.fit import fit
from jars.scorer import Scorer
from jars.search import policy_search
from jars.strategies import ars, basic_random_search
from jars.viz.plots import plot

# The first release offers it there too.
envs.make = make  # type: ignore[attr-defined]

__all__ = [
    "JarsError",
    "Scorer",
    "Task",
    "ars",
    "basic_random_search",
    "fit",
    "linear",
    "load",
    "make",
    "maximize",
    "mlp",
    "plot",
    "policy_search",
    "race",
    "recurrent",
    "save",
    "save_video",
]
