"""Finds the contacts of unrolled pairs, each of which is a sphere or a point against a plane or a sphere.

Pairs of other shapes, and those of a model that has too many to unroll, go to `listing`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.collision import contacts, listing
from jars.physics.collision.contacts import Contacts
from jars.physics.collision.shapes import rounds
from jars.physics.collision.shapes.closed_form import choose, nearest_places
from jars.physics.collision.shapes.floors import EDGED, ROUNDING
from jars.physics.model.pairs import Pairs
from jars.physics.model.reader import Model
from jars.physics.smooth import kinematics
from jars.physics.smooth.kinematics import Pose


class _Shape(NamedTuple):
    centre: jax.Array  # [contacts, 3]
    axis: jax.Array  # [contacts, 3]
    radius: np.ndarray  # [contacts]
    half_length: np.ndarray  # [contacts]

    def at(self, along: jax.Array | np.ndarray) -> jax.Array:
        return self.centre + self.axis * along[:, None]

    def nearest(self, along: jax.Array) -> jax.Array:
        return jnp.clip(along, -self.half_length, self.half_length)


def collide(model: Model, where: Pose, pairs: Pairs) -> Contacts:
    """Finds the distance, the point and the frame of each possible contact of one kind."""
    if pairs.listing is not None:
        return listing.collide(model, where, pairs)
    geoms = model.geoms
    rotation = where.rotation[geoms.body]
    anchors, centres = kinematics.geom_centres(model, where)
    axes = spatial.rotate(rotation, geoms.rotation[:, :, 2])
    first, second = (_Shape(centres[i], axes[i], geoms.size[i, 0], geoms.size[i, 1]) for i in pairs.geoms.T)
    # Everything is measured from the second geom's anchor.
    anchor = anchors[pairs.geoms[:, 1]]
    first = first._replace(centre=first.centre + (anchors[pairs.geoms[:, 0]] - anchor))

    counts: Any = True
    if pairs.shapes[1] in EDGED:
        solid, normal = pairs.geoms[:, 1], first.axis
        turned = rotation[solid] @ geoms.rotation[solid]
        offset, counts = EDGED[pairs.shapes[1]](normal, turned, geoms.size[solid], pairs.end.astype(int))
        centre, second = second.centre + offset, second._replace(radius=np.zeros_like(second.radius))
        distance = spatial.dot(centre - first.centre, normal)
        touching = counts & (distance < pairs.margin)
    elif pairs.shapes[0] == "plane":
        centre, normal = second.at(pairs.end * second.half_length), first.axis
        distance = spatial.dot(centre - first.centre, normal) - second.radius
        touching = distance < pairs.margin
    else:
        start, centre, counts, touching = _closest_points(pairs, first, second)
        normal, length = spatial.unit(centre - start)
        # Where the axes cross, the line between the closest points is only rounding.
        across, _ = spatial.unit(jnp.cross(first.axis, second.axis))
        normal = jnp.where(length[:, None] < ROUNDING, across, normal)
        distance = length - (first.radius + second.radius)

    point = centre - normal * (second.radius + distance / 2)[:, None]
    frame = normal[:, None]
    if pairs.condim > 1:
        # Against a level floor the part of an axis that lies across the normal is exact, however short.
        is_level = not pairs.bodies[:, 0].any() and not geoms.rotation[pairs.geoms[:, 0], :2, 2].any()
        hint = second.axis if pairs.shapes == ("plane", "capsule") else None
        frame = contacts.frames(normal, hint, spatial.TINY if is_level else ROUNDING)
    return Contacts(
        touching,
        distance,
        point[:, None] - (where.origin[pairs.bodies] - anchor[:, None]),
        frame,
        counts & (distance < pairs.margin + pairs.gap),
    )


def _closest_points(pairs: Pairs, first: _Shape, second: _Shape) -> tuple[Any, ...]:
    """A point on the axis of each, whether that entry counts, and whether it also touches."""
    offset, reach = second.centre - first.centre, first.radius + second.radius + pairs.margin

    def touches(start: jax.Array, end: jax.Array) -> jax.Array:
        # By squares, so that only a pair that touches needs the root.
        return spatial.dot(end - start, end - start) < reach**2

    if pairs.shapes[0] == "sphere":
        is_ball = pairs.shapes[1] == "sphere"
        end = second.centre if is_ball else second.at(second.nearest(-spatial.dot(offset, second.axis)))
        return first.centre, end, True, touches(first.centre, end)

    def judged(s: jax.Array, t: jax.Array, counts: Any) -> tuple[jax.Array, ...]:
        return s, t, counts & touches(first.at(s), second.at(t))

    # A pair's second entry counts only while it is parallel, which is too rare to be worked out always.
    segments: Any = offset, first.axis, first.half_length, second.axis, second.half_length
    crossed = judged(*nearest_places(*segments), pairs.end < 0)
    parallel = rounds.are_parallel(first.axis, second.axis)
    s, t, touching = jax.lax.cond(
        parallel.any(),
        lambda: choose(parallel, judged(*rounds.shared_end(pairs.end, *segments), counts=True), crossed),
        lambda: crossed,
    )
    return first.at(s), second.at(t), parallel | (pairs.end < 0), touching
