"""What a collider takes and gives."""

from collections.abc import Callable
from typing import NamedTuple

import jax


class Solid(NamedTuple):
    """One geom, placed. Both solids of a pair are measured from one point near them."""

    centre: jax.Array  # [3]
    rotation: jax.Array  # [3, 3], with the geom's axes as columns
    size: jax.Array  # [3], `geom_size`
    asset: jax.Array  # [], `geom_dataid`: which mesh or height field it is


class Touches(NamedTuple):
    """The contacts of one pair. A collider always gives the same number, and some may be unused."""

    distance: jax.Array  # [contacts], negative where they overlap; infinite for an unused one
    point: jax.Array  # [contacts, 3], midway between the surfaces
    normal: jax.Array  # [contacts, 3], from the first solid to the second


# (first, second, reach, part). Solids up to `reach` apart count as touching, and the first has the lower
# `mjtGeom`. A pair with a height field is tried in several parts, and for any other `part` is 0.
Collider = Callable[[Solid, Solid, jax.Array, jax.Array], Touches]
# (first, second, axis). The gap along an axis in the second's frame, which their distance is never below.
# The collider of a pair that has one gives an axis that parts them, as the normal of its unused contacts.
GapFinder = Callable[[Solid, Solid, jax.Array], jax.Array]
