"""The harness behind docs/results/learning.md."""

from pathlib import Path

import pytest

from benchmarks.harness import records, training
from benchmarks.learning import no_tuning, results, results_report


def test_the_papers_runs_keep_the_authors_choices():
    for run in (*results.paper(), *results.variants()):
        if run.seed == 0:
            config = training.settings(*run.arguments)
            assert (config["task"], config["starts"]) == (f"{run.task}-v1", "independent")
            assert config["policy_options"] == {"bias": False, "clip": False}
            assert (config["final_step_size"], config["final_noise_std"]) == (None, None)
            assert config["target_return"] == results_report.THRESHOLDS[run.task][0]
            assert config["normalize"] == ("v2" in run.variant)
            assert (config["num_top"] is not None) == run.variant.endswith("-t")


def test_a_seed_that_fails_counts_in_the_median(tmp_path):
    def record(seed, *scores):
        lines = [
            {"episodes": 100 * i, "env_steps": 1000 * i, "seconds": i, "eval_return": score}
            for i, score in enumerate(scores, 1)
        ]
        name = {"task": "swimmer", "variant": "x", "seed": seed, "machine": "", "gymnasium": 0}
        return name | results.summary(lines, (325,))

    records.write(tmp_path / "paper.jsonl", [record(0, 330), record(1, 0, 0, 400, 0), record(2, 324)])
    assert "| 2 of 3 | 300 | 3,000 | 3.0 |" in results_report.tables(tmp_path, "paper")


def test_the_manual_shows_the_records_and_they_are_of_todays_settings():
    page = results.PAGE.read_text("utf-8")
    assert results_report.filled(page, records.FOLDER) == page != results_report.filled(page, Path("nowhere"))
    for suite, runs in results.SUITES.items():
        digests = {
            (run.task, run.variant): results.digest(run) for run in runs() if run.seed == 0 or suite == "best"
        }
        for record in records.read(records.FOLDER / f"{suite}.jsonl"):
            assert record["settings"] == digests[record["task"], record["variant"]]


def test_the_manual_shows_the_records_of_auto_and_its_runs_are_valid():
    page = no_tuning.PAGE.read_text("utf-8")
    assert no_tuning.filled(page, records.FOLDER) == page != no_tuning.filled(page, Path("nowhere"))
    for run in (*no_tuning.methods(), *no_tuning.control()):
        assert training.settings(*run.arguments)["strategy"] == run.variant


@pytest.mark.slow
def test_a_recorded_run_is_repeated_only_when_its_settings_change(tmp_path, capsys):
    def trains(iterations):
        run = results.Run("inverted_pendulum", "x", 0, ("inverted_pendulum", f"--iterations={iterations}"))
        results.record("paper", [run], tmp_path, Path(tmp_path, "work"))
        return bool(capsys.readouterr().out)

    assert [trains(1), trains(1), trains(2)] == [True, False, True]
    (record,) = records.read(tmp_path / "paper.jsonl")
    assert record["total"]["episodes"] == 2 * 64
