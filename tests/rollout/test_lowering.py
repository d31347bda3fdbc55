"""The program by `vmap` that a TPU is given, and that `jax.export` writes for a GPU."""

import re

import jax
import pytest
from jax.sharding import Mesh

import jars


def lowered(task, physics, platforms, policy=None, **options):
    env, strategy = jars.make(task, physics=physics), jars.ars(num_directions=6, num_top=3)
    search = jars.policy_search(env, policy or jars.linear(), strategy, **options)
    state = jax.eval_shape(search.init, jax.random.key(0))
    for platform in platforms:
        # `export` refuses a host callback, and any custom call that is not one of JAX's stable ones.
        yield platform, jax.export.export(jax.jit(search.step), platforms=[platform])(state).mlir_module()


def assert_fit_for_an_accelerator(platform, program):
    calls = set(re.findall(r"custom_call @\"?([\w.]+)", program))
    assert not [call for call in calls if re.search("jars|callback|lapack|cpu", call)], platform
    assert not re.search(r"stablehlo\.(send|recv|infeed|outfeed)\b", program)
    products = re.findall(r"stablehlo\.(?:dot_general|dot|convolution)\b.*", program)
    assert products and "stablehlo.while" in program
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []


@pytest.mark.parametrize(
    ("task", "physics"),
    [
        ("hopper", "native"),
        pytest.param("inverted_pendulum", "mjx", marks=pytest.mark.slow),
        pytest.param("inverted_pendulum", "spring", marks=pytest.mark.slow),
        pytest.param("inverted_pendulum", "generalized", marks=pytest.mark.slow),
    ],
)
def test_the_step_lowers_for_gpu_and_tpu(task, physics):
    for platform, program in lowered(task, physics, ["cuda", "tpu"]):
        assert_fit_for_an_accelerator(platform, program)


def test_a_network_on_a_mesh_lowers_too():
    mesh = Mesh(jax.devices(), ("population",))
    for platform, program in lowered("lqr", "native", ["cuda", "tpu"], jars.mlp((8,)), mesh=mesh):
        assert_fit_for_an_accelerator(platform, program)
        assert "all_gather" in program


def test_the_check_would_notice_a_kernel_or_a_loose_product():
    search = jars.policy_search(jars.make("lqr"), jars.linear(), jars.ars(num_directions=2))
    on_cpu = jax.jit(search.step).lower(jax.eval_shape(search.init, jax.random.key(0))).as_text()
    with pytest.raises(AssertionError, match="cpu"):
        assert_fit_for_an_accelerator("cpu", on_cpu)
    loose = jax.jit(lambda x: jax.lax.while_loop(lambda x: x[0, 0] < 1, lambda x: x @ x, x))
    with pytest.raises(AssertionError, match="dot_general"):
        assert_fit_for_an_accelerator("cpu", loose.lower(jax.ShapeDtypeStruct((2, 2), "float32")).as_text())
