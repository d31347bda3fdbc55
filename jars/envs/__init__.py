"""Environments: what they offer, robots, the built-in tasks, and adapters for other people's."""

from jars.envs.robot.task import Task

__all__ = ["Task"]
