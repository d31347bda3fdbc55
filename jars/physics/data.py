"""The state of one world, under MuJoCo's names."""

from typing import Any, NamedTuple

import jax

from jars.errors import JarsError, unknown
from jars.physics.model.naming import Part, placed


class Data(NamedTuple):
    """What a task may read. Each field means what it does in `mujoco.MjData`.

    As in MuJoCo, the fields from `qacc` to `sensordata`, and what follows from them, are left from an
    evaluation of the dynamics within a step, so they lag `qpos` and `qvel` a little. Parts go by their names
    too, as in `data.sensor("gyro").data`, `data.body("torso").xpos` and `data.joint("knee").qpos`.
    """

    qpos: jax.Array  # [nq]
    qvel: jax.Array  # [nv]
    qacc_warmstart: jax.Array  # [nv]
    qacc: jax.Array  # [nv]
    xpos: jax.Array  # [nbody, 3]
    xmat: jax.Array  # [nbody, 3, 3]
    xipos: jax.Array  # [nbody, 3]
    subtree_com: jax.Array  # [nbody, 3]
    site_xpos: jax.Array  # [nsite, 3]
    cinert: jax.Array  # [nbody, 10]
    cvel: jax.Array  # [nbody, 6]
    cfrc_ext: jax.Array  # [nbody, 6]; zero until the first step, as in Gymnasium
    qfrc_actuator: jax.Array  # [nv]
    qfrc_constraint: jax.Array  # [nv]
    # The defaults are for programs that make a `Data` of the fields above.
    site_xmat: Any = None  # [nsite, 3, 3]
    actuator_force: Any = None  # [nu]
    xquat: Any = None  # [nbody, 4]
    xanchor: Any = None  # [njnt, 3]
    xaxis: Any = None  # [njnt, 3]
    actuator_length: Any = None  # [nu]
    actuator_velocity: Any = None  # [nu]
    ten_length: Any = None  # [ntendon]; this and the next are None where a tendon wraps
    ten_velocity: Any = None  # [ntendon]
    sensordata: Any = None  # [nsensordata]; None where the engine lacks one of the model's sensors
    act: Any = None  # [na]; from here to `ctrl` they are state, like `qpos`
    mocap_pos: Any = None  # [nmocap, 3]
    mocap_quat: Any = None  # [nmocap, 4]
    time: Any = None  # []
    ctrl: Any = None  # [nu]
    qfrc_applied: Any = None  # [nv]; this and the next are None in a task
    xfrc_applied: Any = None  # [nbody, 6]

    # These are not MuJoCo's.
    unsolved: Any = None  # [], how often since the reset the native solver has stopped at its cap
    overflowed: Any = None  # [], and how often a list of contacts was full, which makes the world NaN
    partial_sensordata: Any = None  # in place of a `sensordata` that is None, with zeros for what it lacks
    names: Any = None  # a `naming.Names`
    state: Any = None  # a `jars.Task`'s own
    key: Any = None  # in a task, a random key that is new in each call of its functions
    remainder: Any = None  # the digits of the state that float32 cannot hold; see `remainders`

    @property
    def ximat(self) -> jax.Array:
        """[nbody, 3, 3]"""
        return placed(self.xmat, self.names.inertial_rotation)

    @property
    def geom_xpos(self) -> jax.Array:
        """[ngeom, 3]"""
        body = self.names.geom_body
        return self.xpos[..., body, :] + placed(self.xmat[..., body, :, :], self.names.geom_position)

    @property
    def geom_xmat(self) -> jax.Array:
        """[ngeom, 3, 3]"""
        return placed(self.xmat[..., self.names.geom_body, :, :], self.names.geom_rotation)

    @property
    def contact(self) -> Any:
        """A `collision.table.Contact`. It is found from the bodies' places, and costs nothing until then."""
        if not (find := self.names.contacts):
            raise JarsError(
                "a task's data has no contact: add a contact sensor to the model, or read cfrc_ext"
            )
        for _ in self.qpos.shape[:-1]:
            find = jax.vmap(find)
        return find(self.xpos, self.xmat)

    def body(self, name: str | int) -> Any:
        """The body with this name or number, with its `xpos`, `xquat`, `cvel` and so on."""
        return Part(self, "body", name)

    def joint(self, name: str | int) -> Any:
        """The joint with this name or number, with its `qpos`, `qvel` and so on."""
        return Part(self, "joint", name)

    def site(self, name: str | int) -> Any:
        """The site with this name or number, with its `xpos` and `xmat`."""
        return Part(self, "site", name)

    def geom(self, name: str | int) -> Any:
        """The geom with this name or number, with its `xpos` and `xmat`."""
        return Part(self, "geom", name)

    def actuator(self, name: str | int) -> Any:
        """The actuator with this name or number, with its `ctrl`, `length`, `velocity` and `force`."""
        return Part(self, "actuator", name)

    def tendon(self, name: str | int) -> Any:
        """The tendon with this name or number, with its `length` and `velocity`."""
        return Part(self, "tendon", name)

    def sensor(self, name: str | int) -> Any:
        """The sensor with this name or number, whose reading is `data`."""
        return Part(self, "sensor", name)

    def replace(self, **changes: Any) -> "Data":
        """A copy with these fields changed, as in MJX."""
        for name in changes.keys() - set(self._fields):
            raise unknown("field of Data", name, self._fields)
        return self._replace(**changes)

    def tree_replace(self, changes: dict[str, Any]) -> "Data":
        """`replace` from a dictionary, as in MJX."""
        return self.replace(**changes)
