"""Bad or huge input gets one line, and users' text stays text."""

import contextlib
import io
import subprocess
import sys
import zipfile

import commands
import numpy as np
import pytest

import jars
from jars.cli import flags

TINY = commands.TINY


@pytest.mark.parametrize(
    ("name", "value"), [("JARS_THREADS", "many"), ("JARS_WORKERS", "0"), ("JARS_LANES", "maybe")]
)
def test_a_bad_variable_is_named(refused, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert f"{name} must be" in refused("train", "lqr")


def test_a_file_that_exits_as_it_is_imported_is_named(refused, tmp_path):
    (tmp_path / "script.py").write_text("import sys\nsys.exit(3)\n")
    assert "raised SystemExit: 3 (script.py, line 2)" in refused("train", "script.py:Env")


CALLING_BACK = """
import jax, tiny

def simulate(x):
    return {}["gearbox"]

class Env(tiny.Slide):
    use_lanes = False
    def step(self, state, action):
        return state._replace(obs=jax.pure_callback(simulate, state.obs, state.obs, vmap_method="sequential"))
"""


@pytest.mark.slow
def test_a_fault_in_a_users_callback_is_one_line(tmp_path):
    (tmp_path / "host.py").write_text(CALLING_BACK)
    command = [sys.executable, "-m", "jars.train", f"{tmp_path}/host.py:Env", "--out", tmp_path / "run"]
    result = subprocess.run(command, cwd=TINY.parent, capture_output=True, text=True)
    assert result.stderr == "error: simulate raised KeyError: 'gearbox' (host.py, line 5)\n"
    assert result.returncode == 2


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def test_names_stay_text_on_a_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    with contextlib.redirect_stdout(Terminal(io.BytesIO(), "ascii")):
        assert (
            commands.console.main(
                ["train", f"{TINY}:Marked", "-nd", "8", "-n", "10", "--out", f"{tmp_path}/é"]
            )
            == 0
        )
        assert commands.console.main(["eval", f"{tmp_path}/é"]) == 0
        shown = sys.stdout.buffer.getvalue().decode()
    assert shown.count(r"rate [/s] \x1b[2J\n") >= 2 and "\x1b[2J" not in shown and r"\xe9" in shown


def test_an_error_shows_control_characters_as_escapes(refused):
    assert r"\x1b[2J" in refused("eval", "\x1b[2J")


def test_merge_keys_mean_what_yaml_says(tmp_path):
    (tmp_path / "run.yaml").write_text("""
small: &small {horizon: 5, n_iter: 7, seed: 1}
task: lqr
<<: [*small, {seed: 2, episodes: 3}]
iterations: 9
policy_options: {<<: {bias: true, clip: true}, clip: false}
""")
    config = flags.read([tmp_path / "run.yaml"]).config
    assert (config.horizon, config.iterations, config.seed, config.episodes) == (5, 9, 1, 3)
    assert config.policy_options == {"bias": True, "clip": False}


LAUGHS = (
    "policy_options: {a0: &a0 [1, 1], "
    + ", ".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]" for i in range(28))
    + "}"
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2**20, "larger than 1 MiB"),
        ("seed: " + "[" * 10_000, "nested more than 32 deep"),
        (LAUGHS, "over 20,000 values"),
        ("<<: &loop {<<: *loop}", "nested more than 32 deep"),
        ("<<: 3", "the merge key << takes a mapping"),
        ("seed: " + "1" * 500_000 + "x", "seed must be a whole number"),
        ("policy: mlp\npolicy_options: {hidden: [100000, 100000]}", "the limit is 250,000,000"),
        (f"policy: mlp\npolicy_options: {{hidden: {[1] * 101}}}", "the limit is 100"),
    ],
    ids=range(8),
)
def test_a_config_past_a_limit_is_refused(refused, tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(f"task: lqr\n{text}")
    error = refused("train", "run.yaml")
    assert message in error and len(error) < 2100


def test_an_observation_past_the_limit_is_refused(refused):
    assert "1,000,000,000 numbers, and the limit is 10,000,000" in refused("train", f"{TINY}:Vast")


@pytest.mark.slow
def test_a_wide_observation_is_not_unrolled(jars_command, tmp_path, caplog):
    result = jars_command(
        "train", f"{TINY}:Wide", "--strategy=ars", "-n", 1, "--no-report", "--out", tmp_path
    )
    assert result.out.splitlines()[0].endswith(": vmap") and "observes over 1,024" in caplog.text


@pytest.mark.parametrize("member", ["header.npy", "arr_0.npy"])
def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, member):
    file = zipfile.ZipFile(tmp_path / "policy.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with file, file.open(member, "w") as content:
        content.writelines([bytes(2**20)] * 257)
    with pytest.raises(jars.JarsError, match="unpacks to 257 MiB, and the limit is 256 MiB"):
        jars.load(tmp_path)


def test_a_policy_that_someone_compressed_still_loads(finished, tmp_path):
    np.savez_compressed(tmp_path / "policy.npz", **np.load(finished[0] / "policy.npz"))
    assert jars.load(tmp_path)([0.5, 0.1]) == jars.load(finished[0])([0.5, 0.1])
