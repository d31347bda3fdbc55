import copy
import dataclasses
import importlib.util
import json
import sys

import numpy as np
import pytest
import scenery
from PIL import Image, ImageSequence

import jars
from benchmarks.learning import picture
from jars.files import policy_file
from jars.viz import motion, scenes
from jars.viz.video import write_video


def red_centre(frame):
    """Where the ball is, as shares of the picture's width and height."""
    pixels = np.asarray(frame).astype(int)
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1] > 100)
    assert rows.size > pixels[..., 0].size / 50
    return columns.mean() / pixels.shape[1], rows.mean() / pixels.shape[0]


def check_rolls_right(frames):
    assert len(frames) == 21
    across, down = np.transpose([red_centre(frame) for frame in frames[::4]])
    assert (np.diff(across) > 0).all() and across[0] < 0.45 and across[-1] > 0.55
    assert (np.abs(down - 0.5) < 0.1).all()


def test_a_gif_shows_the_motion_in_real_time(ball, tmp_path):
    write_video(tmp_path / "ball.GIF", *ball, seed=0, horizon=20)
    with Image.open(tmp_path / "ball.GIF") as gif:
        frames = [(frame.convert("RGB"), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)]
    # Frames that are alike share one image.
    check_rolls_right([frame for frame, duration in frames for _ in range(duration // 40)])
    assert [path.name for path in tmp_path.iterdir()] == ["ball.GIF"]


@pytest.mark.filterwarnings("ignore:os.fork", "ignore:This process")
def test_an_mp4_shows_the_motion_in_real_time(ball, tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg", reason="needs the video extra")
    write_video(tmp_path / "ball.mp4", *ball, seed=0, horizon=20)
    about, *frames = ffmpeg.read_frames(str(tmp_path / "ball.mp4"))
    assert about["fps"] == 25
    check_rolls_right([Image.frombytes("RGB", about["size"], frame) for frame in frames])


def test_a_failing_ffmpeg_is_one_line_and_leaves_no_file(ball, tmp_path, monkeypatch):
    pytest.importorskip("imageio_ffmpeg", reason="needs the video extra")
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", sys.executable)
    with pytest.raises(jars.JarsError, match=r"^ffmpeg failed .*a GIF does not need it$"):
        write_video(tmp_path / "ball.mp4", *ball, seed=0, horizon=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "message"),
    [("ball.avi", r"\.mp4 or \.gif"), ("missing/ball.gif", "no folder"), ("ball.mp4", "the video extra")],
)
def test_a_video_that_cannot_be_written_is_refused(ball, tmp_path, monkeypatch, name, message):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(jars.JarsError, match=message):
        write_video(tmp_path / name, *ball, seed=0, horizon=2)


def test_an_environment_with_nothing_to_see_is_refused(constant_actor, tmp_path):
    env = jars.make("lqr")
    with pytest.raises(jars.JarsError, match="no MuJoCo model"):
        write_video(tmp_path / "lqr.gif", env, constant_actor(env, 0.0), seed=0, horizon=2)


@pytest.mark.skipif(not importlib.util.find_spec("pygame"), reason="CartPole draws with pygame")
def test_a_gymnasium_environment_gives_its_own_pictures(constant_actor, tmp_path, monkeypatch):
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        monkeypatch.setenv(driver, "dummy")
    env = jars.make("gym:CartPole-v1")
    write_video(tmp_path / "pole.gif", env, constant_actor(env, 0.0), seed=0, horizon=100)
    with Image.open(tmp_path / "pole.gif") as gif:
        # Pushed one way, the pole falls in about ten steps.
        assert gif.size == (600, 400) and 6 <= gif.n_frames <= 13


def test_the_readmes_picture_has_a_gait_and_a_curve(constant_actor, tmp_path):
    env = jars.make("halfcheetah", physics="mujoco")
    settings = {"task": "halfcheetah", "physics": "mujoco", "horizon": 10}
    policy_file.save(tmp_path / "policy.npz", constant_actor(env, 0.5), **settings)
    lines = [{"seconds": time, "mean_return": None, "eval_return": time**2} for time in range(5)]
    (tmp_path / "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))

    assert picture.main([str(tmp_path), str(tmp_path / "gait.png")]) == 0
    pixels = np.asarray(Image.open(tmp_path / "gait.png").convert("RGB")).astype(int)
    warm = pixels[..., 0] - pixels[..., 2] > 60
    assert warm[:, : picture.STRIP_WIDTH].sum() > 3000 and warm[:, picture.STRIP_WIDTH :].sum() > 300
    assert (tmp_path / "gait.png").stat().st_size < 100_000


def test_a_robot_whose_shapes_are_all_in_a_hidden_group_is_shown(ball, tmp_path):
    model = copy.copy(ball[0].mj_model)
    model.geom_group[1] = 3
    env = jars.make(dataclasses.replace(ball[0].task, model=model), physics="mujoco")
    write_video(tmp_path / "ball.gif", env, ball[1], seed=0, horizon=5)
    with Image.open(tmp_path / "ball.gif") as gif:
        assert abs(red_centre(gif.convert("RGB"))[1] - 0.5) < 0.1


def test_hidden_shapes_stay_hidden_on_a_body_that_has_others(ball, constant_actor):
    hidden = '<geom size="0.5" group="3" mass="0"/><body><joint/><geom size="0.05" group="4"/></body></body>'
    task = dataclasses.replace(ball[0].task, model=scenery.BALL.replace("</body>", hidden))
    env = jars.make(task, physics="mujoco")
    scene = scenes.scene_of(motion.record(env, constant_actor(env, 1), seed=0, horizon=2))
    assert [shape.radius for shape in scene.shapes] == [0.2, 0.05]
