"""A policy as one C99 file that allocates nothing and needs only <math.h>. A walker's has its controller."""

import collections
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jars import spaces
from jars.acting.actor import Actor, Controller
from jars.errors import JarsError
from jars.files import c_network, export_onnx, network
from jars.files.c_network import array, number
from jars.files.network import Value
from jars.spaces.maps import EnvSpaces

_POLICY = """\
/* A policy from jars, in C99. Link it with -lm.
 *
 * Call jars_reset at the start of an episode, and then jars_act once in JARS_ACTION_REPEAT steps.
 * `state` is the policy's memory, of JARS_STATE numbers. If that is 0, it may be NULL.
 * A discrete action or observation is a whole number in a float. The observation is, in this order:
{fields}
 */
#include <math.h>

#define JARS_OBSERVATIONS {observations}
#define JARS_ACTIONS {actions}
#define JARS_STATE {state}
#define JARS_ACTION_REPEAT {repeat}

void jars_reset(float *state);
void jars_act(const float *observation, float *state, float *action);
"""

_WALKER = """
/* The robot's whole controller, which calls jars_act. Nothing here has been tried on hardware.
 *
 * Bring the joints to jars_pose, call jars_walk_reset, and then call jars_walk once in JARS_SECONDS_A_STEP.
 * {gains}
 * Vectors are along the robot's axes: forward, left and up.
 *
 *   gyro      3 numbers, in rad/s
 *   gravity   its direction, which is (0, 0, -1) when the robot stands level
 *   angles    of the joints, in the order of jars_joints; speeds likewise
 *   velocity  {velocity}
 *   joystick  forward and left in m/s, and turning in rad/s, within jars_limits
 *   memory    JARS_WALK_MEMORY numbers, which only these functions touch
 */
#define JARS_JOINTS {joints}
#define JARS_WALK_MEMORY {memory}
#define JARS_SECONDS_A_STEP {seconds}

{tables}

void jars_walk_reset(float *memory);
void jars_walk(const float *gyro, const float *gravity, const float *angles, const float *speeds,
               const float *velocity, const float *joystick, float *memory, float *targets);
"""
_PLAIN = "Each motor is to follow its target with the gains jars_kp and jars_kd."
_COUPLED = """Some motors pull on several joints, so jars_kp and jars_kd are only a part of their gains.
 * The joints' torques are to be jars_stiffness (targets - angles) - jars_damping speeds, as matrices."""
_HELD = "\n * Keep jars_held_joints at jars_held_pose, with the gains jars_held_kp and jars_held_kd."
_WALK = """
void jars_walk(const float *gyro, const float *gravity, const float *angles, const float *speeds,
               const float *velocity, const float *joystick, float *memory, float *targets) {{
  float observation[JARS_OBSERVATIONS], action[JARS_ACTIONS];
  jars_observe(gyro, gravity, angles, speeds, velocity, memory, observation);
  jars_act(observation, memory + {own}, action);
  jars_drive(action, joystick, memory, targets);
}}

void jars_walk_reset(float *memory) {{
  for (long i = 0; i < {own}; i++) memory[i] = 0;
  jars_reset(memory + {own});
}}
"""


def encode(actor: Actor) -> bytes:
    """The text of a C file that acts as the policy does."""
    controller, constants = actor.controller, list[str]()
    own = controller.env_spaces or EnvSpaces.of(controller.actions)
    first, closed = export_onnx.from_features(actor)
    sizes = {".".join(map(str, ("observation", *x.path))): math.prod(x.shape) for x in controller.layout}
    if controller.mask:
        sizes[f"{spaces.ACTION_MASK}, with 1 for a legal action"] = controller.actions.outputs
    starts = np.cumsum([0, *sizes.values()]).tolist()

    def act(observation: jax.Array, state: jax.Array) -> dict[str, jax.Array]:
        parts = jnp.split(observation, starts[1:-1])
        features = [
            _features(field, part, own) for field, part in zip(controller.layout, parts, strict=False)
        ]
        state, outputs = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, state, jnp.concatenate(features))
        return {"state": state, "action": _action(controller, outputs, parts[-1], own)}

    functions = [
        _function("void jars_reset", lambda: {"state": first}, {}, constants),
        _function("void jars_act", act, {"observation": starts[-1], "state": first.size}, constants),
    ]
    head = _POLICY.format(
        fields="\n".join(f" *   from {x}: {_plain(name)}" for name, x in zip(sizes, starts, strict=False)),
        observations=starts[-1],
        actions=math.prod(own.shape),
        state=first.size,
        repeat=actor.origin.action_repeat,
    )
    if "joints" in (wiring := actor.origin.wiring or {}) and actor.origin.action_repeat == 1:
        head += _walker(wiring, first.size, functions, constants)
    # Clang minds a last line that has no end.
    return ("\n".join([head, *constants, *functions]).rstrip() + "\n").encode()


def _features(field: spaces.Field, values: jax.Array, own: EnvSpaces) -> jax.Array:
    if start := dict(own.observation_starts).get(field.path):
        values = values - np.float32(np.ravel(start))
    if not field.classes:
        return values
    return (values[:, None] == np.arange(field.classes, dtype=np.float32)).astype(jnp.float32).ravel()


def _action(controller: Controller, outputs: jax.Array, mask: jax.Array, own: EnvSpaces) -> jax.Array:
    """In the operations that a network has, which are on floats alone."""
    space = controller.actions
    if isinstance(space, spaces.Discrete):
        if controller.mask:
            outputs = jnp.where(mask > 0.5, jnp.maximum(outputs, np.finfo(np.float32).min), -np.inf)
        parts = jnp.split(outputs, np.cumsum(space.choices)[:-1])
        best = [jnp.where(x < x.max(), np.inf, np.arange(len(x), dtype=np.float32)).min() for x in parts]
        return jnp.stack(best) + np.asarray(own.start or 0, np.float32)
    if controller.output_map.rounds:
        # Halves go to the even neighbour.
        up = jnp.floor(outputs + 0.5)
        outputs = jnp.where(up - outputs == 0.5, 2 * jnp.floor(up / 2), up)
    return space.action(outputs, None, controller.policy.clip or controller.output_map.rounds)


def _function(
    head: str, f: Callable[..., Mapping[str, Any]], inputs: Mapping[str, int], constants: list[str]
) -> str:
    """The C of a function from vectors to named vectors. A result may take the place of an argument."""
    body = c_network.Function(constants)
    traced = jax.make_jaxpr(lambda *x: collections.OrderedDict(f(*x)), return_shape=True)
    closed, shapes = traced(*(np.zeros(size, np.float32) for size in inputs.values()))
    values = [Value(name, (size,)) if size else np.zeros(0, np.float32) for name, size in inputs.items()]
    try:
        results = network.trace(closed, values, body.write)
    except JarsError as error:
        raise JarsError(f"this policy cannot be exported, for {error}") from None
    for name, result in zip(shapes, results, strict=True):
        if shapes[name].size:
            body.copy(result, name)
    pointers = dict.fromkeys(inputs, "const float") | dict.fromkeys(shapes, "float")
    # Compilers warn of what is never read.
    body.lines += [f"(void){name};" for name in (*pointers, *body.arrays) if name not in body.read]
    arguments = ", ".join(f"{kind} *{name}" for name, kind in pointers.items())
    return f"\n{head}({arguments}) {{\n" + "".join(f"  {line}\n" for line in body.lines) + "}"


def _plain(text: str) -> str:
    """Users' text, as it is safe in a comment or a string."""
    return re.sub(rb"[^\w ,.:-]", lambda x: b"\\%03o" % x[0][0], text.encode(errors="replace")).decode()


def _walker(wiring: dict[str, Any], state: int, functions: list[str], constants: list[str]) -> str:
    """Adds the controller's functions, and returns their declarations."""
    # It loads MuJoCo, which other policies do without.
    from jars.envs.walking import controller

    own = controller.Controller.of(wiring)
    (first, unravel), joints = ravel_pytree(own.first_memory()), len(wiring["joints"])
    senses = dict(
        zip(
            controller.Senses._fields,
            (3, 3, joints, joints, dict(wiring["observation"]).get("velocity", 0)),
            strict=True,
        )
    )

    def observe(*vectors: jax.Array) -> dict[str, jax.Array]:
        parts = own.observe(controller.Senses(*vectors[:-1]), unravel(vectors[-1]))
        return {"observation": jnp.concatenate([*parts.values()])}

    def drive(action: jax.Array, joystick: jax.Array, flat: jax.Array) -> dict[str, jax.Array]:
        memory = own.next_memory(unravel(flat), action, joystick)
        return {"memory": ravel_pytree(memory)[0], "targets": own.targets(unravel(flat), action)}

    functions += [
        _function("static void jars_observe", observe, senses | {"memory": first.size}, constants),
        _function(
            "static void jars_drive",
            drive,
            {"action": joints, "joystick": 3, "memory": first.size},
            constants,
        ),
        _WALK.format(own=first.size),
    ]
    tables = {name: wiring[name] for name in ("pose", "kp", "kd", "most_torque", "limits")}
    tables["lowest"], tables["highest"] = own.ranges.T.tolist()
    more = ("stiffness", "damping", "held_pose", "held_kp", "held_kd")
    tables |= {name: np.ravel(wiring[name]).tolist() for name in more if name in wiring}
    names = [
        array(f"const char *const jars_{key}", [f'"{_plain(x)}"'.replace(" ", r"\040") for x in wiring[key]])
        for key in ("joints", "held_joints")
        if key in wiring
    ]
    return _WALKER.format(
        velocity="the robot's own, in m/s" if senses["velocity"] else "is not read, and may be NULL",
        gains=(_COUPLED if "stiffness" in wiring else _PLAIN) + _HELD * ("held_joints" in wiring),
        joints=joints,
        memory=first.size + state,
        seconds=number(wiring["seconds_a_step"]),
        tables="\n".join(
            [*names, *(array(f"const float jars_{x}", [*map(number, tables[x])]) for x in tables)]
        ),
    )
