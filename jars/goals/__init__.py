"""Tasks that pay only for reaching a goal, and hindsight to learn them."""

from jars.goals.hindsight.search import hindsight_search
from jars.goals.task import GoalTask

__all__ = ["GoalTask", "hindsight_search"]
