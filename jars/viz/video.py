"""One episode as an MP4 or a GIF. It needs no screen, and without OpenGL it is drawn in software."""

import contextlib
import io
import itertools
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from jars._base import processes
from jars.acting.actor import Actor
from jars.envs import checker
from jars.envs.adapters.gym_spaces import World
from jars.envs.environment import Environment
from jars.envs.robot import models
from jars.errors import JarsError, check_count, missing_extra
from jars.files import archive
from jars.viz import drawing, motion, renderer, scenes

Frames = Iterator[Image.Image]

_SIZES = {".mp4": (768, 432), ".gif": (480, 270)}


def check_path(path: str | os.PathLike[str]) -> None:
    """Refuses a video that could not be written, before any work."""
    path = Path(path)
    if path.suffix.lower() not in _SIZES:
        raise JarsError(f"a video's name ends in .mp4 or .gif, and {path} does not")
    if not path.parent.is_dir():
        raise JarsError(f"cannot write {path}: there is no folder {path.parent}")
    if path.suffix.lower() == ".mp4":
        try:
            import imageio_ffmpeg  # noqa: F401
        except ImportError:
            raise missing_extra("an MP4 video (unlike a GIF)", "video") from None


def write_video(
    path: str | os.PathLike[str],
    env: Environment,
    actor: Actor,
    *,
    seed: int = 0,
    horizon: int | None = None,
    action_repeat: int | None = None,
) -> None:
    """Writes one episode of `actor`, at the speed of real time, in the format that `path` ends in."""
    path = Path(path)
    check_path(path)
    horizon = env.horizon if horizon is None else horizon
    check_count("horizon", horizon)
    suffix = path.suffix.lower()
    encode, size = _mp4 if suffix == ".mp4" else _gif, _SIZES[suffix]

    recorded = motion.record(env, actor, seed=seed, horizon=horizon, action_repeat=action_repeat)
    scene = scenes.scene_of(recorded)
    if scene is not None:
        content = encode(_drawn(scene, env.simulation.look, size), scene.motion.seconds_a_frame)
    elif env.host:
        content = _rendered(
            env, encode, lambda world: motion.play(world, actor, seed, horizon, action_repeat)
        )
    else:
        raise JarsError("this environment has no MuJoCo model and no pictures of its own to make a video of")
    archive.replace_file(path, content)


def _drawn(scene: scenes.Scene, look: Callable[[], Any] | None, size: tuple[int, int]) -> Frames:
    rendered = renderer.pictures(look(), scene.motion.poses, size) if look else iter(())
    for frame, total in enumerate(scene.motion.returns):
        image = next(rendered, None) or drawing.draw(scene, frame, size)
        caption = f"{frame * scene.motion.seconds_a_frame:.1f} s    return {total:,.0f}"
        ink = (235, 240, 245) if sum(image.getpixel((12, 10))) < 400 else (90, 100, 116)  # type: ignore[arg-type]
        ImageDraw.Draw(image).text((12, 10), caption, fill=ink, font_size=size[1] / 22)
        yield image


def _rendered(
    env: Any, encode: Callable[[Frames, float], bytes], play: Callable[[World], Iterator[Any]]
) -> bytes:
    """Gymnasium's own pictures."""
    with (
        checker.blaming(f"drawing {env.label}"),
        models.quiet(),
        env.host.build(render_mode="rgb_array") as own,
    ):
        frames = (_picture(own, env.label) for _ in play(World(own)))
        return encode(frames, 1 / (own.metadata.get("render_fps") or 30))


def _picture(own: Any, name: str) -> Image.Image:
    pixels = None
    with contextlib.suppress(NotImplementedError):
        pixels = own.render()
    if not isinstance(pixels, np.ndarray) or pixels.ndim not in (2, 3):
        raise JarsError(f"{name} cannot be filmed: in the render_mode rgb_array, render() gives no picture")
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        pixels = 255 * pixels
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    return Image.fromarray(pixels.astype(np.uint8)).convert("RGB")


def _gif(frames: Frames, seconds_a_frame: float) -> bytes:
    first = next(frames).quantize(128, dither=Image.Dither.NONE)
    # One palette for all: it does not flicker, and choosing one is the slow part.
    rest = (frame.quantize(palette=first, dither=Image.Dither.NONE) for frame in frames)
    content = io.BytesIO()
    # A GIF counts in hundredths of a second, and viewers slow down one that asks for fewer than two.
    duration = 10 * max(round(100 * seconds_a_frame), 2)
    first.save(content, "GIF", save_all=True, append_images=rest, duration=duration, loop=0, optimize=False)
    return content.getvalue()


def _mp4(frames: Frames, seconds_a_frame: float) -> bytes:
    import imageio_ffmpeg

    first = next(frames)
    source = f"-f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height} -r {1 / seconds_a_frame:.4f} -i -"
    # What browsers play: H.264 with even sides, and the index at the front.
    target = (
        "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast -pix_fmt yuv420p -movflags faststart"
    )
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        file = Path(folder, "video.mp4")
        try:
            # The package's own writer forks, which is not safe among JAX's threads.
            command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *source.split(), *target.split(), file]
            ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        except (OSError, RuntimeError) as error:
            raise JarsError(f"ffmpeg does not start ({error}); a GIF does not need it") from None
        assert ffmpeg.stdin is not None
        with contextlib.suppress(processes.CLOSED_PIPE), ffmpeg:
            ffmpeg.stdin.writelines(frame.tobytes() for frame in itertools.chain([first], frames))
        if ffmpeg.wait():
            log.seek(0)
            cause = " ".join(log.read(300).decode(errors="replace").split())
            raise JarsError(f"ffmpeg failed ({cause or 'with no message'}); a GIF does not need it")
        return file.read_bytes()
