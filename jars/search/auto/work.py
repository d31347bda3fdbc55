"""What steps and multiply-adds cost. Work is counted and not timed, so that a seed gives the same race.

The unit is about a second on two cores of a laptop. For one model the estimate may be off threefold.
"""

import itertools

from jars.acting.actor import Controller
from jars.envs.environment import Environment
from jars.search.segments.settings import PpoSettings

_MULTIPLY_ADD_IN_A_KERNEL, _MULTIPLY_ADD_IN_LEARNING = 2e-11, 4.3e-11
_ANY_STEP, _STEP_ON_THE_HOST, _WITHOUT_A_KERNEL = 2e-8, 1e-4, 50
# MuJoCo's own numbers for its Runge-Kutta integrator, and for the flags that turn contacts off.
_RK4, _NO_CONTACTS = 1, 0b10001


def of_a_step(env: Environment) -> float:
    """Of the environment alone. Without a model, nothing is known of it, and it counts as cheap."""
    if env.host:
        return _STEP_ON_THE_HOST
    work, model = _ANY_STEP, env.simulation.model
    if model is not None:
        substeps = float(env.simulation.dt or model.opt.timestep) / model.opt.timestep
        touches = model.npair or (model.geom_contype.any() and not model.opt.disableflags & _NO_CONTACTS)
        nanoseconds = 30 + model.nv**2 if touches else 5 + model.nv**2 / 4
        work += 1e-9 * nanoseconds * substeps * (4 if model.opt.integrator == _RK4 else 1)
    # The model's fields may be NumPy's, and a Python number takes the type of what it multiplies.
    return float(work if env.use_lanes else _WITHOUT_A_KERNEL * work)


def of_acting(controller: Controller) -> float:
    """Of choosing one action."""
    return _MULTIPLY_ADD_IN_A_KERNEL * controller.num_parameters


def of_learning(controller: Controller, settings: PpoSettings) -> float:
    """Of PPO's update, for each action. An epoch costs three products with each weight."""
    widths = [controller.num_features, *settings.value_hidden]
    value = sum(a * b for a, b in itertools.pairwise(widths))
    return _MULTIPLY_ADD_IN_LEARNING * (3 * settings.epochs + 1) * (controller.num_parameters + value)
