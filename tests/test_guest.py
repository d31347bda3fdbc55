"""jars shares its process: with threads, with 64-bit mode, and with its user's settings."""

import logging
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import mujoco
import numpy as np
import pytest
from toys import Point

import jars
from jars.envs import foreign
from jars.envs.robot import models


def test_threads_that_overlap_in_quiet_leave_mujocos_handler_as_it_was():
    before, first, second = mujoco.get_mju_user_warning(), models.quiet(), models.quiet()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert mujoco.get_mju_user_warning() is not before
    second.__exit__(None, None, None)
    assert mujoco.get_mju_user_warning() is before


def test_threads_that_hush_a_library_at_once_leave_nothing(capsys, recwarn):
    before = sys.stdout, list(warnings.filters), list(logging.root.handlers)

    def noisy(seconds):
        with foreign.hushed():
            warnings.warn("noise", stacklevel=1)
            warnings.simplefilter("once", ResourceWarning)
            logging.root.addHandler(logging.NullHandler())
            time.sleep(seconds)
            print("noise")

    # Left to overlap, the first in would be the first out.
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(noisy, [0.1, 0.2]))
    print("heard")
    warnings.warn("heard", stacklevel=1)
    assert (sys.stdout, warnings.filters, logging.root.handlers) == before
    assert capsys.readouterr().out == "heard\n" and [str(x.message) for x in recwarn] == ["heard"]


def generation(env, seed=0):
    search = jars.policy_search(env, jars.linear(), jars.ars(num_directions=2), horizon=4)
    return np.asarray(jax.jit(search.step)(search.init(jax.random.key(seed)))[1].returns)


@pytest.mark.slow
def test_threads_train_at_once():
    def train(seed):
        return generation(
            jars.make(Point(start=seed / 7) if seed % 2 else "inverted_pendulum", physics="native"), seed
        )

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(train, range(4)))
    np.testing.assert_array_equal(together, list(map(train, range(4))))


WIDE = """
import jax
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)
import jars, jars.goals, numpy as np, sys
task, physics = sys.argv[1:]
env = jars.make(task, physics=physics)
if task == "reach":
    search = jars.goals.hindsight_search(env, jars.mlp(4), horizon=4, updates=2, buffer_episodes=32)
else:
    search = jars.policy_search(env, jars.mlp(4), jars.ars(num_directions=2), horizon=4)
state, infos = jax.lax.scan(lambda state, _: search.step(state), search.init(jax.random.key(0)), length=2)
print(np.isfinite(infos.returns).all())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [
        *(f"inverted_pendulum {x}" for x in ("native", "mujoco", "mjx", "spring")),
        *(
            f"{x} native"
            for x in ("hopper", "gym:CartPole-v1", "gymnax:CartPole-v1", "pgx:tic_tac_toe", "reach")
        ),
    ],
)
def test_64_bit_mode(task):
    assert subprocess.check_output([sys.executable, "-c", WIDE, *task.split()], text=True) == "True\n"


SETTINGS = """
import logging, os, signal, sys, warnings
import jax, jars, jars.eval, jars.train

def settings():
    handlers = signal.getsignal(signal.SIGINT), warnings.showwarning, list(logging.root.handlers)
    return sys.stdout, sys.stderr, list(warnings.filters), dict(jax.config.values), handlers

jax.devices()
before = settings()
for task in ("halfcheetah-v1", "gym:Hopper-v4", "gymnax:CartPole-v1", "brax:hopper", "pgx:tic_tac_toe"):
    jars.make(task)
    assert settings() == before, (task, [(a, b) for a, b in zip(before, settings()) if a != b])
print("made", flush=True), print("made", file=sys.stderr)
assert jars.train.main("inverted_pendulum --physics mujoco -n 1 --horizon 3 --out run".split()) == 0
assert jars.eval.main("run --video a.gif".split()) == 0
assert settings() == before, [(a, b) for a, b in zip(before, settings()) if a != b]
"""


@pytest.mark.slow
def test_the_process_is_left_as_it_was_found(tmp_path):
    result = subprocess.run([sys.executable, "-c", SETTINGS], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.startswith("made") and result.stderr.startswith("made"), "jars.make was not silent"
