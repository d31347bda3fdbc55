"""`jars play`, on a virtual screen."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from jars.viz import live

UP, LEFT, END = 265, 263, 269


def test_the_keys_move_the_joystick_within_its_limits():
    keyboard = live.Keyboard((1, 0.5, 2))
    for key in [UP] * 9 + [LEFT, ord("W"), ord("-")]:
        keyboard.press(key)
    np.testing.assert_allclose(keyboard.joystick, [1, 0.1, 0.4])
    keyboard.press(END)
    assert not keyboard.joystick.any()
    keyboard.begin_at(np.array([1.5, 0, -0.3]))
    np.testing.assert_allclose(keyboard.joystick, [1.5, 0, -0.3])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a screen")
def test_what_cannot_be_shown_gets_one_line(monkeypatch, jars_command, tmp_path):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "needs a screen" in jars_command("play", "pretrained:hopper", status=2).err
    jars_command(
        "train", "lqr", "--strategy=ars", "-n", 1, "--horizon=2", "--no-report", "--out", tmp_path / "run"
    )
    assert "MuJoCo tasks" in jars_command("play", tmp_path / "run", status=2).err


WATCHED = """
import sys
from jars import play
from jars.viz import live

def place(model, data, state, original=live._place):
    original(model, data, state)
    print("x", data.qpos[0], flush=True)
    if abs(state.pipeline_state.data.time - 0.36) < 1e-3:
        sys.stdin.read()

live._place = place
sys.exit(play.main(["pretrained:go1", "--seconds", "3"]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
def test_the_arrow_keys_make_a_standing_robot_walk():
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "320x240x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as screen:
        try:
            variables = os.environ | {"DISPLAY": f":{screen.stdout.readline().strip()}"}
            variables.pop("MUJOCO_GL", None)
            with subprocess.Popen(
                [sys.executable, "-c", WATCHED],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            ) as play:
                before = [play.stdout.readline() for _ in range(20)]
                subprocess.check_call(
                    ["xdotool", "mousemove", "160", "120", "key", *["Up"] * 5], env=variables
                )
                play.stdin.close()
                after = play.stdout.read()
        finally:
            screen.terminate()
    assert play.returncode == 0 and "Up and Down" in before[0] and "forward 1.00 m/s" in after
    assert abs(float(before[-1].split()[1])) < 0.05 and float(re.findall(r"x (\S+)", after)[-1]) > 0.3
