"""XLA's own compiler for GPUs, which needs no device, on the program that an H100 would be given."""

import importlib.util
import re

import jax
import pytest
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jars
from jars.kernels.cuda import launch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("jax_cuda13_plugin"), reason='needs pip install -e ".[test-cuda]"'
    ),
]
OPTIMIZE = True

H100 = """
platform_name: "CUDA"
device_description_str: "H100"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  l2_cache_size: 52428800  device_memory_size: 84825604096  memory_bandwidth: 3350000000000
}
"""


def h100s(count=1):
    return topologies.get_topology_desc("h100", "cuda", target_config=H100, topology=f"1x1x{count}").devices


def compiled(search, mesh=None):
    """The optimized HLO of a generation."""
    sharding = NamedSharding(mesh or Mesh(h100s(), "x"), PartitionSpec())
    state = jax.eval_shape(search.init, jax.random.key(0))
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), state)
    # Tuning would run candidates on a device.
    return jax.jit(search.step).lower(state).compile({"xla_gpu_autotune_level": 0}).as_text()


def launches(hlo):
    """The blocks of each of our kernels that runs once in a generation, and of each that is in a loop."""
    others, entry = hlo.split("\nENTRY ")
    lines = [[line for line in part.splitlines() if launch.CALL in line] for part in (entry, others)]
    return [[int(re.search(r"grid_x = (\d+)", line)[1]) for line in part] for part in lines]


def searching(env, directions=4096, **options):
    return jars.policy_search(env, jars.linear(), jars.ars(num_directions=directions), **options)


@pytest.mark.parametrize(("task", "physics"), [("halfcheetah", "native"), ("hopper", "spring")])
def test_a_generation_is_one_launch_and_a_few_of_xlas(task, physics):
    hlo = compiled(searching(jars.make(task, physics=physics)))
    assert launches(hlo) == [[8192 // 32], []]
    assert len(re.findall(r" (?:fusion|custom-call)\(", hlo)) < 100
    assert "f64[" not in hlo


def test_the_check_would_notice_a_kernel_in_a_loop():
    env = jars.make("inverted_pendulum")
    env.use_lanes = False  # for episodes, while its steps are still kernels
    assert launches(compiled(searching(env)))[1] == [8192 // 32]


def test_entrants_side_by_side_on_two_gpus_are_one_launch_on_each():
    mesh = Mesh(h100s(2), "population")
    search = jars.race(searching(jars.make("inverted_pendulum"), mesh=mesh), entrants=3, side_by_side=True)
    assert launches(compiled(search, mesh)) == [[3 * 4096 // 32], []]
