import subprocess
import sys

import pytest

import jars
from jars import names


@pytest.mark.parametrize(
    ("typed", "name", "runs_code"),
    [
        ("LQR", "lqr", False),
        (" Gym: CartPole-v1", "gym:CartPole-v1", False),
        ("gym:ALE/Pong-v5", "gym:ALE/Pong-v5", False),
        ("BRAX:pusher", "brax:pusher", False),
        ("gym:my_envs:Maze-v0", "gym:my_envs:Maze-v0", True),
        ("my.envs:Outer.Inner", "my.envs:Outer.Inner", True),
    ],
)
def test_names_get_their_usual_spelling(typed, name, runs_code):
    assert names.task_name(typed) == names.task_name(name) == name
    assert names.runs_code(name) == names.runs_code(typed) == runs_code


def test_checking_a_name_loads_nothing(tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit('imported')")
    program = """
import sys
from jars.names import task_name
*_, own = map(task_name, ["ant", "lqr", "gym:A", "gymnax:A", "brax:A", "playground:A", "mine:A", "mine.py:A"])
print(own, *{"mujoco", "brax", "gymnax", "mujoco_playground"} & sys.modules.keys())
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == f"{tmp_path.resolve() / 'mine.py'}:A\n", result.stderr


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("gym:", {}, "needs the name"),
        ("gymm:CartPole-v1", {}, "none of brax:NAME, gym:NAME"),
        ("CartPole-v1", {}, "gym:ID"),
        ("gym:CartPol-v1", {}, "did you mean CartPole-v1"),
        ("mine.py", {}, "mine.py:MyEnvironment"),
        ("absent.py:Env", {}, "there is no file"),
        ("absent_package.envs:Env", {}, "there is no module absent_package.envs"),
        ("lqr", {"physics": "mjx"}, "its own physics"),
        ("gym:CartPole-v1", {"physics": "spring"}, "its own physics"),
        ("brax:ant", {"physics": "mujoco"}, "and not on mujoco"),
        ("lqr", {"randomize": {"mass": (0.5, 2)}}, "randomize needs"),
        ("hopper", {"physics": "mjx", "randomize": {"mass": (0.5, 2)}}, "randomize needs"),
        ("hopper", {"physics": "spring", "randomize": {"mass": (0.5, 2)}}, "randomize needs"),
        (3, {}, "int is not an environment"),
    ],
)
def test_a_bad_task_gets_one_line(monkeypatch, task, options, message):
    monkeypatch.setattr(sys, "path", sys.path[:])
    with pytest.raises(jars.JarsError, match=message) as raised:
        jars.make(task, **options)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(("suite", "module"), [("gymnax", "gymnax"), ("playground", "mujoco_playground")])
def test_a_missing_suite_names_its_extra(monkeypatch, suite, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(jars.JarsError, match=rf"\[{suite}\]"):
        jars.make(f"{suite}:Anything")


def test_a_missing_box2d_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    for module in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, module)
    with pytest.raises(jars.JarsError, match=r"\[box2d\]"):
        jars.make("gym:LunarLander-v3")


def test_simplify_may_be_none():
    assert jars.make("lqr", simplify=None).action_size == 3
