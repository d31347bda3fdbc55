import dataclasses
import re
import runpy
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jars
from jars import spaces

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_environment.py"


@pytest.fixture(autouse=True)
def keep_the_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])


class State(NamedTuple):
    obs: Any
    reward: Any = 0.0
    done: Any = False
    info: Any = None


@dataclasses.dataclass
class Opaque:
    obs: Any
    reward: Any
    done: Any


class Sound:
    action_size = 2

    def __init__(self):
        self.time = 0

    def reset(self, key):
        return State(jax.random.normal(key, (2,)), reward=0)

    def step(self, state, action):
        return State(state.obs + action, -jnp.sum(state.obs**2), state.obs[0] > 9)


def count_in_self(self, state, action):
    self.time += 1
    return state


def masked(self, key):
    return State({"x": jnp.zeros(2), "action_mask": jnp.ones(4)})


FAULTS = {
    "no method step(state, action)": {"step": None},
    "Mine.action_size must be a whole number": {"action_size": 2.5},
    "Mine.action_size is a method": {"action_size": lambda self: 2},
    "Mine.horizon must be a whole number": {"horizon": 0},
    "Mine.reward_shift must be a finite number": {"reward_shift": "1"},
    "must be a jars.spaces.Box": {"action_space": gymnasium.spaces.Discrete(2, start=1)},
    "needs 2 lows and highs": {"action_space": spaces.Box((0.0,), (1.0,))},
    "low that is not below": {"action_space": spaces.Box((0.0, 2.0), (1.0, 1.0))},
    "its tuple has no obs or reward or done": {"reset": lambda self, key: (jnp.zeros(2), {})},
    "Mine.reset(key) raised TypeError": {"reset": lambda self: None},
    "Opaque, which JAX cannot look into": {"reset": lambda self, key: Opaque(jnp.zeros(2), 0.0, False)},
    "state.info is a str": {"reset": lambda self, key: State(jnp.zeros(2), info="start")},
    "state.obs is empty": {"reset": lambda self, key: State(None)},
    "state.done must be one number, not a NoneType": {"reset": lambda self, key: State(1.0, done=None)},
    "state.reward must be one number, and has shape (2,)": {"step": lambda self, s, a: State(s.obs, a)},
    "use jnp.where (test_own.py, line": {"step": lambda self, s, a: s if a[0] > 0 else None},
    "passes an array to NumPy": {"step": lambda self, s, a: State(np.sin(a))},
    "needs an array as a Python number": {"step": lambda self, s, a: State(s.obs, float(a[0]))},
    "raised ZeroDivisionError: division by zero (test_own.py": {"step": lambda self, s, a: 1 / 0},
    "state.obs has shape (2,) after reset and (1,) after step": {"step": lambda self, s, a: State(a[:1])},
    "state.done is bool after reset and float32 after": {"step": lambda self, s, a: State(a, done=a[0])},
    "step gives state.info['x'] and reset does not": {"step": lambda self, s, a: State(a, info={"x": a})},
    "changes self.time": {"step": count_in_self},
    "state.reward after one step holds NaN": {"step": lambda self, s, a: State(a, a[0] / a[1])},
    "action_mask has 4 entries for 3 choices": {
        "reset": masked,
        "step": lambda self, s, a: s,
        "action_space": spaces.Discrete(3),
    },
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_checker_names_the_fault(message):
    with pytest.raises(jars.JarsError, match=re.escape(message)) as raised:
        jars.make(type("Mine", (Sound,), FAULTS[message])())
    assert "\n" not in str(raised.value)


def test_what_the_checker_passes_can_train():
    env = Sound()
    assert jars.make(env).described is env
    plain = jars.make(env, lanes=False)
    assert not plain.use_lanes and not hasattr(env, "use_lanes")
    search = jars.policy_search(plain, jars.linear(), jars.ars(num_directions=2), horizon=3)
    _, info = jax.eval_shape(lambda key: search.step(search.init(key)), jax.random.key(0))
    assert info.returns.shape == (4,)


def test_the_example_learns(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    first, *_, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())

    # The yardstick is a critically damped controller, simulated here.
    position, velocity, total = np.random.default_rng(0).uniform(-1, 1, (500, 2)), 0.0, 0.0
    for _ in range(100):
        velocity += 0.1 * np.clip(-position - 2 * velocity, -1, 1)
        position += 0.1 * velocity
        total += np.exp(-4 * np.linalg.norm(position, axis=1)).mean()
    assert first < total / 3 and last > total


def test_a_function_may_give_a_task_which_takes_any_physics():
    env = jars.make(f"{EXAMPLE}:lever", physics="mujoco")
    assert (env.backend, env.horizon, env.observation_size) == ("mujoco", 200, 2)
    with pytest.raises(jars.JarsError, match="Docking brings its own physics"):
        jars.make(f"{EXAMPLE}:Docking", physics="mujoco")


def test_files_and_modules_are_found_with_their_neighbours(tmp_path, monkeypatch):
    (tmp_path / "docking_neighbour.py").write_text(EXAMPLE.read_text())
    # Named like a module that is already imported.
    (tmp_path / "json.py").write_text("from docking_neighbour import Docking\nREADY = Docking()")
    assert jars.make(f"{tmp_path}/json.py:READY").label == "Docking"
    assert hasattr(sys.modules["json"], "dumps")

    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "docking_module.py").write_text(EXAMPLE.read_text())
    monkeypatch.chdir(tmp_path / "here")
    assert type(jars.make("docking_module:Docking").described).__module__ == "docking_module"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Mime: pass", "unknown name 'Mine'.* Mime"),
        ("\nimport absent_package", r"ModuleNotFoundError.*absent_package.* \(mine.py, line 2\)"),
        ("def Mine(:", r"SyntaxError.*line 1"),
        ("class Mine:\n  def __init__(self, size): pass", r"Mine\(\) raised TypeError.*'size'"),
        ("def Mine(): pass", "gives a NoneType"),
    ],
)
def test_a_file_that_gives_no_environment_says_why(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(jars.JarsError, match=message):
        jars.make(f"{tmp_path}/mine.py:Mine")
