"""Records what a release offers and writes, for the tests in promises/. With that release installed, run:

    python tests/releases.py NAME

A record is never written again, because the point of it is that it is old.
"""

import contextlib
import functools
import importlib
import inspect
import io
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jars
import jars.__main__
import jars.games

FOLDER = Path(__file__).with_name("promises")

# Public are the names in these modules' `__all__`, the names that the manual gives, and the results below.
MODULES = ("jars", "jars.envs", "jars.games", "jars.goals", "jars.kernels", "jars.strategies")
DOCUMENTED = (
    *("jars.train.main", "jars.eval.main", "jars.export.main", "jars.physics.data.Data"),
    *("jars.policies.flax", "jars.policies.recurrent", "jars.policies.Policy"),
    *("jars.spaces.Box", "jars.spaces.Discrete", "jars.rollout.evaluator"),
)

SMALL = "--seed 5 --iterations 4 --eval-every 2 --eval-episodes 4 --no-report --num-directions 4"
RUNS = {
    "plain": "inverted_pendulum --horizon 10 --final-step-size 0.01 --decay-iterations 6",
    "race": "lqr --horizon 10 --entrants 3 --turn-iterations 1",
    "mlp": "lqr --horizon 10 --policy mlp --policy-options {hidden:[4,3]} --strategy openai_es",
    "recurrent": "lqr --horizon 10 --policy recurrent --policy-options {hidden:3} --scale-rewards",
    "pgpe": "lqr --horizon 10 --strategy pgpe",
    "hindsight": "bitflip-4 --policy-options {hidden:[6]} "
    "--strategy-options {updates:2,batch_size:8,buffer_episodes:24,critic_hidden:[4]}",
    "pool": "pgx:tic_tac_toe --policy linear --entrants 1 --episodes 2 --opponent pool "
    "--opponent-options {pool_size:3,pool_every:2}",
}


def command(*arguments):
    """What `jars ARGUMENTS` prints."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        assert jars.__main__.main([str(word) for word in arguments]) == 0
    return out.getvalue()


def find(name):
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


@functools.cache
def results():
    """One of each kind of object that the public functions return."""
    key, env = jax.random.key(0), jars.make("inverted_pendulum")
    search = jars.policy_search(jars.make("lqr"), jars.linear(), jars.ars())
    state, info = jax.eval_shape(lambda: search.step(search.init(key)))
    world = jax.eval_shape(env.reset, key)
    return {
        "a search": search,
        "a search's state": state,
        "a race's state": jax.eval_shape(jars.race(search, entrants=2).init, key),
        "a step's info": info,
        "scores": jax.eval_shape(lambda state: search.score(state, key, 1), state),
        "an actor": jars.load("pretrained:hopper"),
        "a maximum": jax.eval_shape(lambda: jars.maximize(abs, 1.0, jars.ars())),
        "a robot": env,
        "a robot's state": world,
        "a robot's world": world.pipeline_state,
        "a game": jars.games.versus("pgx:tic_tac_toe"),
        "a Gymnasium environment": jars.make("gym:CartPole-v1"),
    }


def parameters(function):
    """Each as [name, kind, default]. A default that is not a plain value is "?", and none is None."""

    def default(value):
        is_plain = value is None or isinstance(value, bool | int | float | str | tuple)
        return None if value is inspect.Parameter.empty else repr(value) if is_plain else "?"

    try:
        return [
            [x.name, x.kind.name, default(x.default)] for x in inspect.signature(function).parameters.values()
        ]
    except (TypeError, ValueError):
        return None


def interface():
    """From each public name to its parameters, or to None where it is not a function."""
    names = [f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__]
    found = {name: parameters(find(name)) for name in (*names, *DOCUMENTED)}
    for kind, result in results().items():
        for name in set(dir(result)) - {"count", "index", "evaluator"}:
            if not name.startswith("_"):
                member = inspect.getattr_static(result, name)
                is_method = inspect.isfunction(member) or kind == "a search"
                found[f"{kind}: {name}"] = parameters(getattr(result, name)) if is_method else None
    return dict(sorted(found.items()))


def flags():
    return {
        verb: sorted(
            set(
                re.findall(
                    r"(?<![\w-])--?[a-z][\w-]*(?<!-)", command(verb, "--help").partition("options:")[2]
                )
            )
        )
        for verb in ("train", "eval", "export")
    }


def tasks():
    return [line.split()[0] for line in command("tasks").splitlines()]


def behaviour(run):
    """What a stored run scores, and what it comes to after three more generations."""
    score = json.loads(command("eval", run, "--episodes", 6, "--seed", 1, "--json"))["returns"]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(run, folder, dirs_exist_ok=True)
        command("train", folder, "--resume", "--iterations", 7)
        lines = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
        with np.load(Path(folder, "checkpoint.npz")) as file:
            sizes = {
                name: float(np.abs(np.nan_to_num(np.float64(file[name]), neginf=0)).sum())
                for name in file
                if name != "header"
            }
    log = {
        name: [line[name] for line in lines] for name in ("iteration", "episodes", "env_steps", "mean_return")
    }
    return {"eval": score, **log, **sizes}


def _write(path, content):
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in content.items())
    path.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    (release := FOLDER / sys.argv[1]).mkdir()
    _write(release / "interface.json", interface())
    _write(release / "commands.json", {**flags(), "tasks": tasks()})
    for name, arguments in RUNS.items():
        words = [word.replace(":", ": ") if "{" in word else word for word in f"{arguments} {SMALL}".split()]
        command("train", *words, "--out", release / name)
        (release / name / ".lock").unlink(missing_ok=True)
        _write(release / f"{name}.json", behaviour(release / name))
