"""Poses a pair of geoms, and holds a collider's contacts against those of MuJoCo's C engine."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics.collision.shapes.base import Solid

# One case is (first, second, reach), with NumPy's float64 in each solid.


def pair_model(shapes):
    bodies = "".join(
        f'<body><freejoint/><geom type="{shape}" size="1 1 1" margin="1e-9"/></body>' for shape in shapes
    )
    return mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")


def turned(vector):
    """The matrix of a rotation vector."""
    quaternion, matrix = np.array([1.0, 0, 0, 0]), np.zeros(9)
    mujoco.mju_quatIntegrate(quaternion, np.asarray(vector, float), 1)
    mujoco.mju_quat2Mat(matrix, quaternion)
    return matrix.reshape(3, 3)


def any_rotation(rng):
    quaternion, matrix = rng.normal(size=4), np.zeros(9)
    mujoco.mju_quat2Mat(matrix, quaternion / np.linalg.norm(quaternion))
    return matrix.reshape(3, 3)


def solid(centre, rotation, size, asset=-1):
    return Solid(np.array(centre, float), np.array(rotation, float), np.array(size, float), np.int32(asset))


def moved(case, rotation):
    """The same case, turned as a whole."""
    *solids, reach = case
    return *(s._replace(centre=rotation @ s.centre, rotation=rotation @ s.rotation) for s in solids), reach


def mujoco_contacts(model, data, case, geoms=(0, 1)):
    """Rows of distance, point and normal."""
    *solids, reach = case
    for geom, one in zip(geoms, solids, strict=True):
        data.geom_xpos[geom], data.geom_xmat[geom] = one.centre, one.rotation.ravel()
        model.geom_size[geom], model.geom_margin[geom] = one.size, reach / 2
    mujoco.mj_collision(model, data)
    found = data.contact
    return np.column_stack([found.dist, found.pos, found.frame[:, :3]])[(found.geom == geoms).all(1)]


def oracle(model):
    """MuJoCo's contacts as a function of a case. The model's geoms must be larger than those of any case."""
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return lambda case, geoms=(0, 1): mujoco_contacts(model, data, case, geoms)


def shallow(rng, contacts, sizes, reach=0.0, depth=0.005):
    """A random case, closed in on until the solids first touch and then pressed a little further."""
    first, second = (solid(np.zeros(3), any_rotation(rng), size) for size in sizes)
    line, (inside, outside) = any_rotation(rng)[0], (0.0, 1.0)
    for _ in range(10):
        middle = (inside + outside) / 2
        touches = len(contacts((first, second._replace(centre=line * middle), reach)))
        inside, outside = (middle, outside) if touches else (inside, middle)
    return first, second._replace(centre=line * (inside - rng.uniform(-0.2, 1) * (depth + reach))), reach


def stacked(cases, dtype=np.float32):
    def stack(*leaves):
        return np.array(leaves, np.int32 if isinstance(leaves[0], np.int32) else dtype)

    return jax.tree.map(stack, *cases)


def whole(collider, parts=1):
    """A collider as a function of a case, with the contacts of all its parts in rows."""

    def rows(first, second, reach):
        found = jax.lax.map(lambda part: collider(first, second, reach, part), jnp.arange(parts))
        return jnp.concatenate([found.distance[..., None], found.point, found.normal], -1).reshape(-1, 7)

    return rows


def error(rows, expected):
    """The largest difference between two sets of contacts, with a normal as an arrow of 1 cm."""
    assert not np.isnan(rows).any() and np.isfinite(rows[:, 1:]).all()
    rows = rows[np.isfinite(rows[:, 0])]
    if len(rows) != len(expected) or not len(rows):
        return 0.0 if len(rows) == len(expected) else np.inf
    apart = (np.abs(rows[:, None] - expected) * [1, 1, 1, 1, 0.01, 0.01, 0.01]).max(-1)
    return max(apart.min(0).max(), apart.min(1).max())


def errors(batched, cases, expected, dtype=np.float32):
    found = np.asarray(batched(*stacked(cases, dtype)))
    assert found.dtype == dtype
    return np.array([error(*pair) for pair in zip(found, expected, strict=True)])


def gradients(rows, cases):
    """The derivatives of a sum over the used contacts by each case's poses and sizes."""

    def total(first, second, reach):
        found = rows(first, second, reach)
        return jnp.where(jnp.isfinite(found[:, :1]), found, 0).sum()

    first, second = jax.jit(jax.vmap(jax.grad(total, (0, 1), allow_int=True)))(*stacked(cases))
    return np.concatenate([np.reshape(x, (len(cases), -1)) for x in (*first[:3], *second[:3])], 1)


def drawn(kind, shapes, count):
    """So many seeded cases of one kind, of which half have a margin."""
    rng = np.random.default_rng(0)
    return [kind(rng, shapes, reach) for reach in [0.0, 0.004] * (count // 2)]
