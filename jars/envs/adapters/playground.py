"""MuJoCo Playground's control suite, on MJX. Its other suites download their robots, and are left out."""

from jars.envs.robot import models
from jars.errors import among, missing_extra
from jars.types import Env


def playground_env(name: str) -> Env:
    """The environment of this name from MuJoCo Playground's control suite."""
    with models.quiet():
        try:
            from mujoco_playground import dm_control_suite
        except ImportError:
            raise missing_extra(f"playground:{name}", "playground") from None

        name = among("environment of Playground's control suite", name, dm_control_suite.ALL_ENVS)
        config = dm_control_suite.get_default_config(name)
        # The default is Warp, which is made for NVIDIA's GPUs and sizes its buffers for one population.
        config.impl = "jax"
        env = dm_control_suite.load(name, config)
    env.horizon, env.use_lanes = int(config.episode_length), False
    return env
