"""Which collider serves each pair of shapes."""

import mujoco

from jars.physics.collision.general import convex
from jars.physics.collision.shapes import box_box, boxes, floors, rounds, terrain
from jars.physics.collision.shapes.base import Collider
from jars.physics.model import support

# MuJoCo keeps only this many of a pair's contacts. Only a height field can make more.
MOST_OF_A_PAIR = 50


def find(model: mujoco.MjModel, shapes: tuple[str, str]) -> Collider | None:
    """None if no family has one."""
    found = (family.collider(model, shapes) for family in (floors, rounds, boxes, terrain, convex))
    return next(filter(None, found), None)


def parts(model: mujoco.MjModel, shapes: tuple[str, str], geoms: tuple[int, int]) -> int:
    """How often a pair's collider is called."""
    return terrain.parts(model, *geoms) if shapes[0] == "hfield" else 1


def most_contacts(shapes: tuple[str, str]) -> int:
    """How many contacts one call of a collider can give."""
    if shapes[0] == "plane" and shapes[1] in floors.POINTS:
        return len(floors.POINTS[shapes[1]])
    if shapes[0] == "hfield":
        return terrain.AT_ONCE[shapes[1]]
    if {"sphere", "ellipsoid"} & set(shapes):
        return 1
    return 2 if shapes[0] == "capsule" else box_box.CONTACTS if shapes == ("box", "box") else 4


def lacking(model: mujoco.MjModel, shapes: tuple[str, str], geoms: set[int]) -> list[str]:
    """What keeps these geoms from colliding as in MuJoCo, though their shapes have a collider."""
    has_closed_form = shapes[0] == "plane" or rounds.collider(model, shapes) or boxes.collider(model, shapes)
    found = [] if has_closed_form or support.is_on(model, "NATIVECCD") else ["the nativeccd flag turned off"]
    return found + convex.lacking(model, geoms)
