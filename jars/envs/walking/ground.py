"""Rough ground: ridges with a given slope, and random bumps on them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.errors import JarsError

# In leg lengths: from a ridge's middle to the next valley's, and from one bump to the next.
_HALF_A_WAVE, _CELL = 14.0, 0.35
_MOST_CELLS = 512


class Ground(NamedTuple):
    """The ridges run along y. A third of the ground is level, a third rises along x, and a third falls."""

    bumps: float  # their height
    gradient: float  # of the slopes
    length: float  # of a leg

    @property
    def wave(self) -> float:
        """The distance from one ridge to the next."""
        return 2 * _HALF_A_WAVE * self.length

    def height(self, x: jax.Array) -> jax.Array:
        """Beneath the bumps."""
        return self.gradient * self.wave * jnp.clip(jnp.abs(self._from_a_valley(x)) - 1 / 12, 0, 1 / 3)

    def pitch(self, x: jax.Array) -> jax.Array:
        """The angle at which the ground rises along x, averaged over a robot's length."""
        return jnp.arctan((self.height(x + self.length) - self.height(x - self.length)) / (2 * self.length))

    def lay(self, spec: mujoco.MjSpec, reach: float) -> None:
        """Turns a scene's floor into this ground, as far as `reach` from any start."""
        floors = [geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE]
        if len(floors) != 1:
            raise JarsError(f"bumps and slope reshape a level floor, and this model has {len(floors)} planes")
        radius = reach + self.wave
        cells = min(int(2 * radius / (_CELL * self.length)), _MOST_CELLS)
        with jax.ensure_compile_time_eval():
            ridges = np.asarray(self.height(jnp.linspace(-radius, radius, cells)))
        heights = ridges + np.random.default_rng(0).uniform(0, self.bumps, (cells, cells))
        size = [radius, radius, np.ptp(heights), self.length]
        spec.add_hfield(
            name="jars_ground", nrow=cells, ncol=cells, size=size, userdata=heights.ravel().tolist()
        )
        floors[0].type, floors[0].hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, "jars_ground"
        floors[0].pos[:2] = 0

    def _from_a_valley(self, x: jax.Array) -> jax.Array:
        return x / self.wave - jnp.round(x / self.wave)
