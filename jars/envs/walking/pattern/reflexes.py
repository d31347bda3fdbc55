"""Feedback that keeps a robot on two legs up for long enough to learn: it steps towards where it falls.

A search from nothing mostly finds that standing stiffly delays the fall, and stays there. These gains came
from a search on Unitree's G1 among policies that treat left and right alike. They have no units, so they
carry over to other sizes.
"""

import numpy as np

_MOVES = ("x", "y", "z", "roll", "pitch", "yaw")
_SENSES = (
    "vx",
    "vy",
    "vz",
    "wx",
    "wy",
    "wz",
    "up_x",
    "up_y",
    "command_x",
    "command_y",
    "command_turn",
    "one",
)
# These change sign in a mirror.
_ODD = {"y", "roll", "yaw", "vy", "wx", "wz", "up_y", "command_y", "command_turn"}

# For the left foot: the gain itself, and its parts by the sine and the cosine of that leg's phase.
_GAINS = {
    ("x", "vx"): (0.9, -0.5, -0.9),
    ("x", "up_x"): (-0.45, -1.05, 0.5),
    ("x", "wy"): (0.0, 0.6, -0.25),
    ("x", "one"): (0.0, -0.1, 0.0),
    ("y", "vy"): (1.4, 0.3, -0.1),
    ("y", "up_y"): (0.3, -1.3, 1.4),
    ("y", "wx"): (0.2, -0.6, 0.1),
    ("y", "command_y"): (0.0, 0.05, 0.15),
    ("y", "one"): (0.0, 0.0, -0.1),
    ("z", "up_y"): (0.4, 0.4, -0.45),
    ("z", "one"): (-0.1, 0.0, 0.0),
    ("roll", "vy"): (0.2, 0.0, 0.0),
    ("roll", "up_y"): (0.35, 0.0, 0.0),
    ("pitch", "vx"): (1.45, 0.35, 0.4),
    ("pitch", "up_x"): (-0.4, 0.9, -0.45),
    ("pitch", "wy"): (0.45, -0.1, 0.0),
    ("pitch", "one"): (-0.1, 0.0, -0.1),
    ("yaw", "wz"): (0.15, 0.0, 0.1),
}


def of_a_foot(side: float, is_left: bool, inwards: float) -> np.ndarray:
    """From the first 36 observations to a foot's six actions. The action `inwards` narrows the track."""
    gains = np.zeros((len(_MOVES), len(_SENSES), 3))
    for (move, sense), parts in _GAINS.items():
        sign = 1 if is_left or (move in _ODD) == (sense in _ODD) else -1
        gains[_MOVES.index(move), _SENSES.index(sense)] = sign * np.array(parts) * [1, side, side]
    gains[_MOVES.index("y"), _SENSES.index("one"), 0] = -inwards if is_left else inwards
    return gains.reshape(len(_MOVES), -1)
