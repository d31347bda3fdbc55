"""Policies: networks from normalized features to the outputs that an action space turns into actions."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import declared
from jars._base.declared import COUNT, SWITCH, WIDTHS, Settings, factory, one_of, setting
from jars._base.types import PyTree
from jars.errors import JarsError

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "relu": lambda x: jnp.maximum(x, 0.0),
    "swish": lambda x: x * jax.lax.logistic(x),
}


class Policy(NamedTuple):
    """A network as pure functions."""

    init: Callable[[jax.Array, int, int], PyTree]  # (key, features, outputs) -> params
    initial_state: Callable[[], PyTree]  # the memory at the start of an episode
    apply: Callable[[PyTree, PyTree, jax.Array], tuple[PyTree, jax.Array]]  # -> (memory, outputs)
    clip: bool  # whether continuous actions are clipped to their bounds
    recipe: Mapping[str, Any]  # "name" and the factory's arguments: what a file needs to rebuild it


class BuiltIn(Policy):
    """A policy that its recipe alone gives again, so that a file need not record its network."""

    def _replace(self, **parts: Any) -> Policy:  # type: ignore[override]
        return Policy(*self)._replace(**parts)


def _clip() -> Any:
    return setting(True, SWITCH, "clip continuous actions to their bounds, which the ARS paper does not")


class _Linear(Settings):
    bias: bool = setting(False, SWITCH, "add a constant to each output")
    clip: bool = _clip()


class _Mlp(Settings):
    hidden: int | Sequence[int] = setting((64, 64), WIDTHS, "the width of each hidden layer", kw_only=False)
    activation: str = setting("tanh", one_of("activation", ACTIVATIONS), "tanh, relu or swish")
    clip: bool = _clip()


class _Recurrent(Settings):
    hidden: int = setting(16, COUNT, "the size of the memory", kw_only=False)
    clip: bool = _clip()


@factory(_Linear)
def linear(settings: _Linear) -> Policy:
    """The policy of the ARS paper: `weights @ features`, starting from zero."""
    bias, clip = settings.bias, settings.clip

    def init(key: jax.Array, features: int, outputs: int) -> PyTree:
        return _zero_layer(features, outputs, bias=bias)

    def apply(params: PyTree, memory: PyTree, features: jax.Array) -> tuple[PyTree, jax.Array]:
        return memory, _dense(params, features)

    return BuiltIn(init, tuple, apply, clip, {"name": "linear", "bias": bias, "clip": clip})


@factory(_Mlp)
def mlp(settings: _Mlp) -> Policy:
    """A multilayer perceptron. Its last layer starts from zero, so that at first it outputs zeros.

    Example:
        >>> import jax, jars
        >>> params = jars.mlp((8, 4)).init(jax.random.key(0), 17, 6)
        >>> [layer["weights"].shape for layer in params.values()]
        [(8, 17), (4, 8), (6, 4)]
    """
    activation, clip = settings.activation, settings.clip
    layers = {f"hidden{index}": int(width) for index, width in enumerate(declared.widths(settings.hidden))}

    def init(key: jax.Array, features: int, outputs: int) -> PyTree:
        params = {}
        for index, (name, width) in enumerate(layers.items()):
            params[name] = _random_layer(jax.random.fold_in(key, index), features, width)
            features = width
        return {**params, "output": _zero_layer(features, outputs)}

    def apply(params: PyTree, memory: PyTree, features: jax.Array) -> tuple[PyTree, jax.Array]:
        for name in layers:
            features = ACTIVATIONS[activation](_dense(params[name], features))
        return memory, _dense(params["output"], features)

    recipe = {"name": "mlp", "hidden": tuple(layers.values()), "activation": activation, "clip": clip}
    return BuiltIn(init, tuple, apply, clip, recipe)


@factory(_Recurrent)
def recurrent(settings: _Recurrent) -> Policy:
    """A gated recurrent unit (Cho et al. 2014), for tasks where one observation is not enough.

    For features x and memory h, which starts each episode at zero:

        r, z = logistic(W x + U h + b)
        h = z * h + (1 - z) * tanh(W' x + b' + r * (U' h))

    A last layer reads both x and the new h, so the linear policies are among these. It starts from zero.
    """
    hidden, clip = settings.hidden, settings.clip

    def init(key: jax.Array, features: int, outputs: int) -> PyTree:
        input_key, memory_key = jax.random.split(key)
        return {
            "input": _random_layer(input_key, features, 3 * hidden),
            "memory": _random_layer(memory_key, hidden, 3 * hidden, bias=False),
            "output": _zero_layer(features + hidden, outputs),
        }

    def apply(params: PyTree, memory: jax.Array, features: jax.Array) -> tuple[PyTree, jax.Array]:
        seen = _dense(params["input"], features).reshape(3, hidden)
        recalled = _dense(params["memory"], memory).reshape(3, hidden)
        reset, keep = jax.lax.logistic(seen[:2] + recalled[:2])
        memory = keep * memory + (1.0 - keep) * jnp.tanh(seen[2] + reset * recalled[2])
        return memory, _dense(params["output"], jnp.concatenate([features, memory]))

    recipe = {"name": "recurrent", "hidden": int(hidden), "clip": clip}
    return BuiltIn(init, lambda: jnp.zeros(hidden, jnp.float32), apply, clip, recipe)


def flax(module: Any, *, clip: bool = True) -> Policy:
    """A Flax module, Linen or NNX, from one vector of features to one vector of outputs.

    The search moves its parameters alone: other variables, such as batch statistics, stay as they start.
    A Linen module with `initialize_carry`, as Flax's cells have, is recurrent, and is called as
    `module(carry, features) -> (carry, outputs)`. Its file loads and exports without the module.

    Args:
        module: an instance. Its output has an entry for each continuous action, or for each discrete choice.
        clip: clip continuous actions to their bounds.

    Example:
        >>> import flax.linen as nn, jax, jars
        >>> policy = jars.policies.flax(nn.Sequential([nn.Dense(8), nn.tanh, nn.Dense(6)]))
        >>> policy.init(jax.random.key(0), 17, 6)["layers_0"]["kernel"].shape
        (17, 8)
    """
    from flax import linen

    # An NNX module has brought its package along, which can fail to import on a JAX that is newer than Flax.
    nnx = sys.modules.get("flax.nnx")
    if not (isinstance(module, linen.Module) or (nnx and isinstance(module, nnx.Module))):
        raise JarsError(f"a Flax policy takes an instance of a Linen or NNX module, not {module!r}")
    create, initial_state, apply = _linen(module) if isinstance(module, linen.Module) else _nnx(module)

    def init(key: jax.Array, features: int, outputs: int) -> PyTree:
        example = jnp.zeros(features, jnp.float32)
        try:
            params = create(key, example)
            shape = jax.eval_shape(apply, params, initial_state(), example)[1]
        except (TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise JarsError(f"the Flax module fails on a vector of {features} features: {cause}") from error
        if getattr(shape, "shape", None) != (outputs,):
            found = jax.tree.map(lambda x: x.shape, shape)
            raise JarsError(f"the Flax module returns shape {found}, and the actions need ({outputs},)")
        return params

    return Policy(init, initial_state, apply, clip, {"name": "flax", "clip": clip})


# The factories that a config or a policy file may name.
POLICIES: dict[str, Callable[..., Policy]] = {"linear": linear, "mlp": mlp, "recurrent": recurrent}


def with_outputs_changed(policy: Policy, params: PyTree, factor: np.ndarray, term: np.ndarray) -> PyTree:
    """The parameters whose outputs are `factor * outputs + term`, or None if this policy has no such."""
    if not isinstance(policy, BuiltIn):
        return None
    name = policy.recipe["name"]
    last = params if name == "linear" else params["output"]
    changed = {"weights": last["weights"] * factor[:, None]}
    if "bias" in last:
        changed["bias"] = last["bias"] * factor + term
    elif term.any():
        return None
    return changed if name == "linear" else {**params, "output": changed}


def has_room(large: Policy, small: Policy, outputs: int) -> bool:
    """Whether `deepened` can make the one policy act as the other."""
    if not all(isinstance(x, BuiltIn) and x.recipe["name"] == "mlp" for x in (large, small)):
        return False
    ours, theirs, activation = large.recipe["hidden"], small.recipe["hidden"], large.recipe["activation"]
    fits = (len(ours), len(theirs)) == (2, 1) and ours[0] >= theirs[0] and ours[1] >= 2 * outputs
    return fits and activation == small.recipe["activation"] != "tanh"


def deepened(large: Policy, params: PyTree) -> PyTree:
    """The parameters with which a perceptron of two hidden layers computes what one of a single layer does.

    For relu and swish, f(y) - f(-y) = y, so two units of the second layer can carry each output. The units
    that are left over are random, and nothing reads them until training finds a use for them.
    """
    first, last = params["hidden0"], params["output"]
    (outputs, _), features, widths = last["weights"].shape, first["weights"].shape[1], large.recipe["hidden"]
    generator, identity = np.random.default_rng(0), np.eye(outputs, dtype=np.float32)

    def layer(known: PyTree, inputs: int, width: int) -> PyTree:
        units, used = known["weights"].shape
        spare = generator.standard_normal((width - units, inputs), np.float32) * inputs**-0.5
        weights = jnp.concatenate([jnp.pad(known["weights"], [(0, 0), (0, inputs - used)]), spare])
        return {"weights": weights, "bias": jnp.pad(known["bias"], (0, width - units))}

    both_signs = jax.tree.map(lambda x: jnp.concatenate([x, -x]), last)
    difference = {"weights": np.hstack([identity, -identity]), "bias": np.zeros(outputs, np.float32)}
    return {
        "hidden0": layer(first, features, widths[0]),
        "hidden1": layer(both_signs, *widths),
        "output": layer(difference, widths[1], outputs),
    }


# (key, example features) -> params, then a policy's `initial_state` and `apply`.
_Parts = tuple[Callable[..., PyTree], Callable[[], PyTree], Callable[..., tuple[PyTree, jax.Array]]]


def _linen(module: Any) -> _Parts:
    has_memory = hasattr(module, "initialize_carry")

    def initial_state() -> PyTree:
        # Flax reads only batch axes from this shape, and one world has none.
        return module.initialize_carry(jax.random.PRNGKey(0), (1,)) if has_memory else ()

    def variables(key: jax.Array, features: jax.Array) -> dict[str, PyTree]:
        return dict(module.init(key, initial_state(), features) if has_memory else module.init(key, features))

    # By the number of features. Not `functools.cache`: worker processes get a pickle of the policy.
    known: dict[int, dict[str, PyTree]] = {}

    def fixed(size: int) -> dict[str, PyTree]:
        if size not in known:
            # From a constant key, so that a loaded policy has the same ones without storing them.
            with jax.ensure_compile_time_eval():
                start = (jax.random.PRNGKey(0), jnp.zeros(size, jnp.float32))
                has_others = set(jax.eval_shape(variables, *start)) - {"params"}
                known[size] = jax.jit(variables)(*start) if has_others else {}
        return known[size]

    def apply(params: PyTree, memory: PyTree, features: jax.Array) -> tuple[PyTree, jax.Array]:
        call = functools.partial(module.apply, {**fixed(features.size), "params": params})
        return call(memory, features) if has_memory else (memory, call(features))

    def create(key: jax.Array, features: jax.Array) -> PyTree:
        return jax.jit(variables)(key, features).get("params", {})

    return create, initial_state, apply


def _nnx(module: Any) -> _Parts:
    from flax import nnx

    graph, own, *fixed = nnx.split(nnx.clone(module), nnx.Param, ...)
    leaves, structure = jax.tree.flatten_with_path(own)
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]

    def create(key: jax.Array, features: jax.Array) -> PyTree:
        return {name: jnp.array(leaf) for name, (_, leaf) in zip(names, leaves, strict=True)}

    def apply(params: PyTree, memory: PyTree, features: jax.Array) -> tuple[PyTree, jax.Array]:
        state = jax.tree.unflatten(structure, [params[name] for name in names])
        return memory, nnx.merge(graph, state, *fixed, copy=True)(features)

    return create, tuple, apply


def _zero_layer(inputs: int, outputs: int, *, bias: bool = True) -> dict[str, jax.Array]:
    layer = {"weights": jnp.zeros((outputs, inputs), jnp.float32)}
    return {**layer, "bias": jnp.zeros(outputs, jnp.float32)} if bias else layer


def _random_layer(key: jax.Array, inputs: int, outputs: int, *, bias: bool = True) -> dict[str, jax.Array]:
    """Keeps a variance of 1 from its inputs to its outputs."""
    weights = jax.random.normal(key, (outputs, inputs), jnp.float32) * inputs**-0.5
    return {**_zero_layer(inputs, outputs, bias=bias), "weights": weights}


def _dense(layer: dict[str, jax.Array], inputs: jax.Array) -> jax.Array:
    outputs = jnp.matmul(layer["weights"], inputs, precision="highest")
    return outputs + layer["bias"] if "bias" in layer else outputs
