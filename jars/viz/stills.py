"""Pictures of a batch of worlds as they are now, for a vector environment."""

from typing import Any

import jax
import mujoco
import numpy as np

from jars._base.rows import row_of
from jars._base.types import PyTree
from jars.envs.environment import ABSURD, Environment
from jars.errors import JarsError
from jars.viz import drawing, motion, scenes

_SIZE = 480, 270
_TRAVELLING = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)


class Camera:
    """It keeps the distance that it chose for its first picture, and follows each robot over the floor."""

    def __init__(self, env: Environment) -> None:
        self._model = env.simulation.model
        posing = motion.posing(self._model, jax.eval_shape(env.reset, jax.random.PRNGKey(0)))
        if posing is None:
            raise JarsError(f"{env.label} has no MuJoCo model with shapes, so there is nothing to render")
        self.read, self._pose = posing
        self._scene: Any = None

    def pictures(self, readings: PyTree) -> tuple[np.ndarray, ...]:
        """From what `read` gives in each world. [height, width, 3] uint8"""
        count = len(jax.tree.leaves(readings)[0])
        poses = np.stack([self._pose(row_of(readings, world)) for world in range(count)])
        poses[~(np.abs(poses) < ABSURD).all((1, 2))] = 0
        self._scene = first = self._scene or scenes.scene_of(
            motion.Motion(self._model, poses[:1], np.zeros(1), 1)
        )
        if first is None:
            raise JarsError("the model has no moving shape, so there is nothing to render")
        moved = (poses - first.motion.poses)[:, 1:, :3].mean(1) * [1, 1, 0]
        # An arm is bolted down, and the camera stays with its base.
        roots = self._model.body_parentid[self._model.jnt_bodyid] == 0
        follows = np.isin(self._model.jnt_type[roots], _TRAVELLING).any()
        scene = first._replace(
            motion=first.motion._replace(poses=poses),
            targets=first.targets + moved * follows,
            zoom=0.7 * first.zoom,
        )
        return tuple(np.array(drawing.draw(scene, world, _SIZE)) for world in range(count))
