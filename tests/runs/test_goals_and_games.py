"""Goal tasks and games through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from jars.cli import flags

GAMES = Path(__file__).parents[2] / "examples" / "custom_games.py"
BITFLIP = (
    *("train", "bitflip-5", "--num-directions", 4, "--eval-every", 2, "--eval-episodes", 16),
    *("--policy-options", "{hidden: [8]}"),
    *("--strategy-options", "{updates: 3, batch_size: 16, buffer_episodes: 20, critic_hidden: [8]}"),
)
NIM = (
    *("train", f"{GAMES}:Nim", "--num-directions", 8, "--episodes", 8, "--noise-std", 0.1, "--eval-every", 2),
    *("--opponent", "Pool", "--opponent-options", "{pool_size: 3, pool_every: 2}"),
)


@pytest.fixture(scope="module")
def trained(jars_command, tmp_path_factory):
    runs = {}
    for name, arguments in {"bitflip": BITFLIP, "nim": NIM}.items():
        runs[name] = tmp_path_factory.mktemp(name) / "run"
        jars_command(*arguments, "--iterations", 7, "--out", runs[name])
    return runs


@pytest.mark.slow
class TestRuns:
    @pytest.mark.parametrize(
        ("name", "arguments", "kept"), [("bitflip", BITFLIP, "lengths"), ("nim", NIM, "pool/added")]
    )
    def test_a_resume_has_the_buffer_or_the_pool(
        self, jars_command, outcome, trained, tmp_path, name, arguments, kept
    ):
        jars_command(*arguments, "--iterations", 3, "--out", tmp_path)
        assert np.load(tmp_path / "checkpoint.npz")[f"state/collector/{kept}"].all()
        jars_command("train", tmp_path, "--resume", "--iterations", 7)
        assert outcome(tmp_path) == outcome(trained[name])

    def test_success_is_logged_shown_and_scored(self, jars_command, metrics, trained):
        lines = metrics(trained["bitflip"])
        assert [line["iteration"] for line in lines if "success_rate" in line] == [2, 4, 6, 7]
        assert 0 < np.mean([line["population_success_rate"] for line in lines]) < 1
        assert "Success rate against time" in (trained["bitflip"] / "report.html").read_text()
        # Reaching the goal costs at most 4 steps, and failing costs 5.
        result = json.loads(jars_command("eval", trained["bitflip"], "--episodes", 200, "--json").out)
        assert result["success_rate"] == pytest.approx(np.mean(np.array(result["returns"]) > -5))
        assert result["success_rate"] > 0

    @pytest.mark.parametrize("opponent", ["random", "pool", "itself", f"{GAMES}:perfect_nim"])
    def test_eval_counts_by_seat(self, jars_command, trained, opponent):
        named = trained["nim"] if opponent == "itself" else opponent
        arguments = ("eval", trained["nim"], "--opponent", named, "--episodes", 101)
        result = json.loads(jars_command(*arguments, "--json").out)
        returns = np.array(result["returns"])
        for counts, games in zip(
            [result, *result["seats"]], [returns, returns[::2], returns[1::2]], strict=True
        ):
            expected = [np.sum(games == value) for value in (1, 0, -1)]
            assert [counts[word] for word in ("wins", "draws", "losses")] == expected
        assert [sum(seat.values()) for seat in result["seats"]] == [51, 50]
        if "perfect" in opponent:
            assert result["seats"][1]["losses"] == 50
            assert jars_command(*arguments).out.splitlines()[3].split() == ["seat", "1", "0", "0", "50"]
        if opponent == "itself":
            assert abs(returns.sum()) == 1

    def test_a_resume_says_that_the_opponents_file_has_changed(self, jars_command, trained, tmp_path):
        rival, out = tmp_path / "rival.npz", tmp_path / "run"
        shutil.copy(trained["nim"] / "policy.npz", rival)
        jars_command("train", f"{GAMES}:Nim", "--opponent", rival, "--strategy=ars", "-n", 1, "--out", out)
        shutil.copy(out / "policy.npz", rival)
        assert "opponent_sha256 was" in jars_command("train", out, "--resume", "--iterations", 2).out
        assert "has no pool" in jars_command("eval", out, "--opponent", "pool", status=2).err
        wrong = jars_command("eval", trained["bitflip"], "--opponent", "random", status=2)
        assert "not a two-player game" in wrong.err


def test_presets():
    def config(*arguments):
        return flags.read(arguments).config

    assert config("bitflip-30").strategy_options == config("bitflip").strategy_options
    assert config("bitflip", "--strategy-options", "{relabel: none}").strategy_options["relabel"] is None
    assert "relabel" not in config("bitflip", "--strategy", "ars").strategy_options
    assert (
        config("pgx:TicTacToe").iterations
        == config("pgx:tic_tac_toe").iterations
        != config("pgx:hex").iterations
    )
    assert config("pgx:hex").task == "pgx:hex"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("lqr --strategy hindsight", "a goal task observes a dictionary"),
        ("bitflip --episodes 2", "--episodes: episodes does not apply to hindsight"),
        ("bitflip --num-top 2", "hindsight has no num_top"),
        ("bitflip --strategy-options {relable:0}", "did you mean relabel"),
        ("lqr --opponent random", "--opponent: lqr is not a two-player game"),
        ("NIM --opponent randon", "none of random, pool"),
        ("NIM --opponent missing.py:play", "there is no file"),
        ("NIM --opponent-options {pool_size:3}", "unknown option 'pool_size'"),
        ("NIM --opponent pool --opponent-options {pool_size:0}", "pool_size must be a whole number"),
    ],
)
def test_refusals(refused, arguments, expected):
    words = [f"{GAMES}:Nim" if word == "NIM" else word for word in arguments.split()]
    assert expected in refused("train", *(x.replace(":", ": ") if x[0] == "{" else x for x in words))
