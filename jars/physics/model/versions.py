"""Where MuJoCo 4 simulates otherwise than 3.17. The native physics follows the one that is installed.

Features that only MuJoCo 4 has are found by their fields, in `support`.
"""

import mujoco

_INSTALLED = divmod(mujoco.mj_version() // 1000, 1000)

# RK4 turns each stage's angular velocity into the rate of a rotation vector, after Munthe-Kaas.
RK4_CORRECTS_TURNS = _INSTALLED >= (4, 0)
# An actuator has no implicit damping while the force limit of its joint or its tendon holds it back.
SHARED_LIMITS_END_DAMPING = _INSTALLED >= (4, 0)
# A servo with a filter goes the shorter way round a circle too.
FILTERS_GO_ROUND = _INSTALLED >= (4, 0)
# With multiccd, an edge lies only on a face that is square to the normal, and no contact is doubled.
EDGES_NEED_SQUARE_FACES = _INSTALLED >= (4, 0)
# An accelerometer that is fixed to the world reads gravity, and not zero.
FIXED_BODIES_FEEL_GRAVITY = _INSTALLED >= (4, 0)
# A spatial tendon with a springlength from 0 only ever pulls, by a law of its own.
HAS_CABLES = _INSTALLED >= (4, 1)
# A capsule whose axis pierces a box is lifted out of it before its contacts are found.
CAPSULES_ARE_LIFTED = _INSTALLED >= (4, 1)
# Contacts are mixed by the options `fricmix` and `solmix`, and geoms have no weights for it.
MIXES_BY_OPTIONS = _INSTALLED >= (4, 1)
# A height field's prism makes several contacts, and none on the walls that it shares.
PRISMS_ARE_JOINED = _INSTALLED >= (4, 2)
# Under implicitfast, damping that couples two limbs is explicit as a whole.
DAMPING_ACROSS_LIMBS_IS_EXPLICIT = _INSTALLED >= (4, 2)
