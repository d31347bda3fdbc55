"""Measures this checkout beside another one of jars, and beside MuJoCo, all taking turns.

    python -m benchmarks.speed.versus CHECKOUT --menagerie FOLDER [--peer PYTHON ...] [--only NAME ...]

CHECKOUT is a folder such as `git worktree add` makes. Each peer is a Python with another version of MuJoCo,
or with mjbatch. Each checkout starts from an empty cache. Leave the machine otherwise idle.
"""

import contextlib
import importlib.util
import json
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import mujoco
import numpy as np

from benchmarks.harness import ROOT, in_gymnasium, parser_for, timing
from benchmarks.speed import replay, subject

TASKS = ("halfcheetah", "hopper", "walker2d", "swimmer", "ant", "humanoid")
OF_PLAYGROUND = {
    "G1": "locomotion/g1/xmls/scene_mjx_feetonly_flat_terrain.xml",
    "Go1 on rough ground": "locomotion/go1/xmls/scene_mjx_feetonly_rough_terrain.xml",
    "The control suite's Humanoid": "dm_control_suite/xmls/humanoid.xml",
}
OF_MENAGERIE = {"Barkour": "google_barkour_vb/scene.xml", "Spot": "boston_dynamics_spot/scene.xml"}
_EPISODES = 8


def of_playground(file: str, folder: Path) -> Path:
    """A copy without the meshes and textures, which are only for show and are not in the package."""
    path = Path(importlib.util.find_spec("mujoco_playground").origin).parent / "_src" / file
    spec = mujoco.MjSpec.from_file(str(path))
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for part in [*(geom for geom in spec.geoms if geom.meshname), *spec.meshes, *spec.textures]:
        spec.delete(part)
    for field in spec.hfields:
        field.file = str(path.parent / "assets" / Path(field.file).name)
    # mjbatch needs an older MuJoCo, to which this attribute means something else.
    text = re.sub(r' input="\w*"', "", spec.to_xml())
    (copy := folder / f"{len(list(folder.iterdir()))}.xml").write_text(text)
    return copy


def recorded(path: str, actors: Iterable[Callable[[np.ndarray], np.ndarray]]) -> replay.Recording:
    """Episodes of `subject.task_of` in plain MuJoCo."""
    model, episodes = mujoco.MjModel.from_xml_path(path), []
    skip = subject.task_of(model).frame_skip
    for act in actors:
        data, controls = subject.at_home(model), []
        home, start = data.qpos.copy(), replay.state_of(model, data)
        for _ in range(subject.HORIZON):
            data.ctrl = act(np.append(data.qpos - home, 0.1 * data.qvel))
            controls += [data.ctrl.copy()] * skip
            mujoco.mj_step(model, data, nstep=skip)
        episodes.append((start[None], np.array([controls])))
    return replay.Recording(path, episodes, len(episodes) * subject.HORIZON)


def row(task: str | None, path: str, other: Path, peers: list[str]) -> list[str]:
    """Steps a second, the ratio to each of the others, and the seconds to a first generation."""
    members = map(subject.built(task, path).member, range(_EPISODES))
    recording = replay.record(in_gymnasium.make(task), members) if task else recorded(path, members)
    with contextlib.ExitStack() as stack:

        def started(checkout: Path) -> tuple[str, Callable[[], int]]:
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            command = [sys.executable, "-P", subject.__file__, json.dumps([task, path])]
            return stack.enter_context(timing.served(command, PYTHONPATH=str(checkout), JARS_CACHE_DIR=cache))

        starts, works = zip(started(ROOT), started(other), strict=True)
        works += (
            replay.here(recording),
            *(stack.enter_context(replay.elsewhere(recording, x)) for x in peers),
        )
        rates = np.array([list(map(timing.rate, works)) for _ in range(timing.REPEATS)])
    ours, ratios = statistics.median(rates[:, 0]), rates[:, :1] / rates[:, 1:]
    first = f"{np.median(ratios[:, 0]):.2f} ({ratios[:, 0].min():.2f} to {ratios[:, 0].max():.2f})"
    rest = (f"{x:.1f}" if x < 10 else f"{x:.0f}" for x in np.median(ratios[:, 1:], axis=0))
    return [f"{float(f'{ours:.3g}'):,.0f}", first, *rest, *(f"{float(x):.1f}" for x in starts)]


def main() -> None:
    parser = parser_for("speed.versus", __doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--menagerie", type=Path, required=True)
    parser.add_argument("--peer", nargs="+", default=[], metavar="PYTHON")
    parser.add_argument("--only", nargs="+", choices=[*TASKS, *OF_PLAYGROUND, *OF_MENAGERIE])
    arguments = parser.parse_args()
    other = arguments.checkout.resolve(strict=True)
    peers = [f"To peer {number + 1}" for number in range(len(arguments.peer))]
    head = ["Robot", "Steps/s", "To the other checkout", "To MuJoCo", *peers, "Start, s", "The other's, s"]
    print(f"| {' | '.join(head)} |\n|---|{'--:|' * (len(head) - 1)}")
    with tempfile.TemporaryDirectory() as folder:
        # An older jars may not read today's policies.
        cases = {task: (task, other / "jars" / "pretrained" / f"{task}.npz") for task in TASKS}
        cases |= {name: (None, of_playground(file, Path(folder))) for name, file in OF_PLAYGROUND.items()}
        cases |= {name: (None, arguments.menagerie.resolve() / file) for name, file in OF_MENAGERIE.items()}
        for name in arguments.only or cases:
            task, path = cases[name]
            print(f"| {name} | {' | '.join(row(task, str(path), other, arguments.peer))} |", flush=True)


if __name__ == "__main__":
    main()
