"""The equation of motion of the bodies alone: their mass matrix, and the force of gravity and inertia.

Neither changes if a free tree and gravity turn together, or if the tree drifts. So each is worked out with
its root upright and at rest, where the root's rotation is a constant that the lane compiler folds: Ant takes
40% fewer operations. Only the root's three linear coordinates are then turned back.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.model.frames import UNTURNED
from jars.physics.model.reader import Model
from jars.physics.smooth import forces, inertia, kinematics
from jars.physics.smooth.inertia import Inertia


def mass_and_force(model: Model, qpos: jax.Array, qvel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """MuJoCo's M [nv, nv], and minus its `qfrc_bias` [nv]."""
    gravity, turns = jnp.tile(jnp.asarray(model.options.gravity, qvel.dtype), (len(model.bodies.root), 1)), []
    for joint in (joint for joint in model.joints if joint.kind == "free"):
        turn, linear = slice(joint.qpos + 3, joint.qpos + 7), slice(joint.dof, joint.dof + 3)
        turns.append((linear, rotation := spatial.quaternion_matrix(qpos[turn])))
        gravity = jnp.where(model.bodies.root[:, None] == joint.body, gravity @ rotation, gravity)
        qpos, qvel = qpos.at[turn].set(UNTURNED), qvel.at[linear].set(0)

    where = kinematics.pose(model, qpos)
    bodies = _welded(model, inertia.of_bodies(model, where.rotation, where.centre))
    needed = forces.bias(kinematics.motion(model, where, qvel), bodies, gravity)
    # With only slides it is a constant, which would stay float32.
    mass = inertia.mass_matrix(model, where, bodies).astype(qvel.dtype)
    force = -forces.on_joints(model, where, needed)
    for linear, rotation in turns:
        mass = mass.at[linear.stop :, linear].set(mass[linear.stop :, linear] @ rotation.T)
        force = force.at[linear].set(rotation @ force[linear])
    return inertia.symmetric(mass), force


def _welded(model: Model, bodies: Inertia) -> Inertia:
    """Hands the inertia of each body with no joint to the one that carries it."""
    carrier, has_joint = np.arange(len(model.bodies.parent)), set(model.dofs.body.tolist())
    for body, parent in enumerate(model.bodies.parent):
        carrier[body] = body if body in has_joint or not parent else carrier[parent]
    carries = np.float32(carrier == np.arange(len(carrier))[:, None])
    return Inertia(*(jnp.tensordot(carries, field, 1) for field in bodies))
