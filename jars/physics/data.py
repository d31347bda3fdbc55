"""The state of one world, under MuJoCo's names."""

from typing import Any, NamedTuple

import jax


class Data(NamedTuple):
    """What a task may read. Each field means what it does in `mujoco.MjData`.

    As in MuJoCo, the fields from `qacc` to `sensordata` are left from an evaluation of the dynamics within
    a step, so they lag `qpos` and `qvel` a little.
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
    sensordata: Any = None  # [nsensordata]; None where the engine lacks one of the model's sensors
    act: Any = None  # [na]; this and the next two are state, like `qpos`
    mocap_pos: Any = None  # [nmocap, 3]
    mocap_quat: Any = None  # [nmocap, 4]
    unsolved: Any = None  # [], how often since the reset the native solver has stopped at its cap
