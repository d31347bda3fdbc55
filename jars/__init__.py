"""Evolution strategies for control policies in JAX."""

from jars.envs import Task
from jars.errors import JarsError
from jars.files.export import save
from jars.files.policy_file import load
from jars.names import make
from jars.policies import linear, mlp, recurrent
from jars.rollout.scorer import Scorer
from jars.runs.evaluate.evaluation import save_video
from jars.runs.train.fit import fit
from jars.search.auto.search import auto
from jars.search.evolution import policy_search
from jars.search.maximize import maximize
from jars.search.race import race
from jars.search.segments.search import ppo_search
from jars.strategies import ars, basic_random_search
from jars.vector import gym as _gym
from jars.vector.gym import vector_env
from jars.viz.plots import plot

__all__ = [
    "JarsError",
    "Scorer",
    "Task",
    "ars",
    "auto",
    "basic_random_search",
    "fit",
    "linear",
    "load",
    "make",
    "maximize",
    "mlp",
    "plot",
    "policy_search",
    "ppo_search",
    "race",
    "recurrent",
    "save",
    "save_video",
    "vector_env",
]

_gym.register()
