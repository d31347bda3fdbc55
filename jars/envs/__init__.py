"""Environments: what they offer, robots, the built-in tasks, and adapters for other people's."""

from jars.envs.robot.task import Task

# `jars` adds `make`, which is defined above this package.
__all__ = ["Task", "make"]
