"""Records the runs that a release writes, for the tests in promises/. With that release installed, run:

    python tests/releases.py NAME

A record is never written again, because the point of it is that it is old.
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import jars
import jars.__main__
import jars.games

FOLDER = Path(__file__).with_name("promises")

SMALL = "--seed 5 --iterations 4 --eval-every 2 --eval-episodes 4 --no-report --num-directions 4"
RUNS = {
    "plain": "inverted_pendulum --horizon 10 --final-step-size 0.01 --decay-iterations 6",
    "race": "lqr --horizon 10 --entrants 3 --turn-iterations 1",
    "mlp": "lqr --horizon 10 --policy mlp --policy-options {hidden:[4,3]} --strategy openai_es",
    "recurrent": "lqr --horizon 10 --policy recurrent --policy-options {hidden:3} --scale-rewards",
    "pgpe": "lqr --horizon 10 --strategy pgpe",
    "hindsight": "bitflip-4 --policy-options {hidden:[6]} "
    "--strategy-options {updates:2,batch_size:8,buffer_episodes:24,critic_hidden:[4]}",
    "walker": "go1 --horizon 10 --task-options {push:1,noise:1,converge:true,action_delay:[0,1]}",
    "pool": "pgx:tic_tac_toe --policy linear --entrants 1 --episodes 2 --opponent pool "
    "--opponent-options {pool_size:3,pool_every:2}",
}


def command(*arguments):
    """What `jars ARGUMENTS` prints."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        assert jars.__main__.main([str(word) for word in arguments]) == 0
    return out.getvalue()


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
    for name, arguments in RUNS.items():
        words = [word.replace(":", ": ") if "{" in word else word for word in f"{arguments} {SMALL}".split()]
        command("train", *words, "--out", release / name)
        (release / name / ".lock").unlink(missing_ok=True)
        _write(release / f"{name}.json", behaviour(release / name))
