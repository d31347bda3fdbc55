"""Spreads a population over devices. Each builds and runs its own members, and all gather the results."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jars._base import varying
from jars._base.types import PyTree
from jars.errors import JarsError

# (member indices [share], *shared) -> (results that every device agrees on, results of this device)
Work = Callable[..., tuple[PyTree, PyTree]]


def check(mesh: object) -> None:
    """Refuses anything but a mesh or None."""
    if mesh is not None and not isinstance(mesh, Mesh):
        raise JarsError(f"mesh must be a jax.sharding.Mesh of devices, not a {type(mesh).__name__}")


def spread(
    work: Work, size: int, *shared: PyTree, mesh: Mesh | None, axis_name: str | None
) -> tuple[PyTree, PyTree]:
    """Runs `work` on equal shares of `range(size)`. The last shares may hold indices past the end.

    `work` takes its arrays as `shared`, because on a mesh with explicit axes it may not capture them.
    Returns the common results, and the devices' own results stacked along a new leading axis.
    """
    if mesh is None and axis_name is None:
        common, own = work(jnp.arange(size), *shared)
        return common, jax.tree.map(lambda x: x[None], own)

    axes = axis_name if mesh is None else mesh.axis_names

    def on_device(*shared: PyTree) -> tuple[PyTree, PyTree]:
        share = -(-size // jax.lax.axis_size(axes))
        common, own = work(jax.lax.axis_index(axes) * share + jnp.arange(share), *shared)
        return common, _gather(own, axes)

    if mesh is None:
        return on_device(*shared)
    # Unchecked, so that environments need not mark which of their loop carries vary between devices.
    whole = PartitionSpec()
    return jax.shard_map(on_device, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)(*shared)


def _gather(tree: PyTree, axes: Any) -> PyTree:
    """`all_gather` in one message, since each costs a round of latency whatever its size."""
    wide = jax.tree.map(lambda x: x.astype(jnp.float32) if x.dtype.itemsize < 4 else x, tree)
    packed, unpack = ravel_pytree(jax.tree.map(lambda x: jax.lax.bitcast_convert_type(x, jnp.uint32), wide))
    if varying.axes_of(jax.lax.axis_index(axes)):
        # `shard_map` knows that a sum is the same on all devices, and does not know it of a gather.
        is_own = jnp.arange(jax.lax.axis_size(axes)) == jax.lax.axis_index(axes)
        rows = jax.lax.psum(jnp.where(is_own[:, None], packed[None], jnp.uint32(0)), axes)
    else:
        rows = jax.lax.all_gather(packed, axes)
    words = jax.vmap(unpack)(rows)
    gathered = jax.tree.map(lambda x, like: jax.lax.bitcast_convert_type(x, like.dtype), words, wide)
    return jax.tree.map(lambda x, like: x.astype(like.dtype), gathered, tree)


def on_all(tree: PyTree, mesh: Mesh | None) -> PyTree:
    """A copy on each device. Where the mesh spans processes, each passes the same values."""
    if mesh is None:
        return tree
    sharding = NamedSharding(mesh, PartitionSpec())

    def place(x: jax.Array) -> jax.Array:
        if x.sharding.device_set == sharding.device_set:
            return x
        copies = [jax.device_put(x, device) for device in mesh.local_devices]
        return jax.make_array_from_single_device_arrays(x.shape, sharding, copies)

    return jax.tree.map(place, tree)


def on_one(tree: PyTree) -> PyTree:
    """The inverse of `on_all`. Computing with the result involves no other process."""
    return jax.tree.map(lambda x: x.addressable_data(0), tree)
