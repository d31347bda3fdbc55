"""`jars compare` and `jars.plot`, on logs whose answers are known."""

import csv
import json
import os
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from commands import TINY
from PIL import Image
from scipy import stats

import jars

FINALS = [10.0, 40.0, 20.0, 1000.0, 30.0, 25.0, -500.0, 35.0]


def history(final, generations=4):
    """Its evaluations rise in a straight line to `final` at generation 4."""
    return [
        {"iteration": i, "episodes": i, "env_steps": 100 * i, "seconds": 0.5 * i, "mean_return": 0.0}
        | {"eval_return": final * i / 4}
        for i in range(1, generations + 1)
    ]


def write(path, finals, generations=4, **settings):
    for seed, final in enumerate(finals):
        (run := path / f"seed-{seed}").mkdir(parents=True, exist_ok=True)
        (run / "config.yaml").write_text(
            yaml.safe_dump({"task": "hopper", "iterations": 4, "seed": seed} | settings)
        )
        (run / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in history(final, generations)))
    return path


@pytest.fixture
def compare(jars_command, tmp_path):
    def command(*arguments):
        files = "--csv", tmp_path / "table.csv", "--curves", tmp_path / "curves.csv"
        result = jars_command("compare", *arguments, *files)
        table, curves = (list(csv.DictReader(path.read_text().splitlines())) for path in files[1::2])
        return table, curves, result

    return command


def test_the_numbers(compare, tmp_path):
    (row,), curves, result = compare(write(tmp_path / "a", FINALS), "--threshold", 20)
    assert float(row["iqm"]) == (20 + 25 + 30 + 35) / 4 and "27.5" in result.out and result.err == ""
    resampled = stats.trim_mean(np.random.default_rng(1).choice(FINALS, (100_000, 8)), 0.25, 1)
    for end, share in (("low", 0.025), ("high", 0.975)):
        assert (
            np.mean(resampled < float(row[end])) - 0.01 < share < np.mean(resampled <= float(row[end])) + 0.01
        )
    # By generation: never, 2, 4, 1, 3, 4, never and 3.
    assert (row["reached"], float(row["steps_to_threshold"]), float(row["seconds_to_threshold"])) == (
        "6",
        350,
        1.75,
    )
    np.testing.assert_allclose(
        [float(x["iqm"]) for x in curves], [27.5 * float(x["steps"]) / 400 for x in curves]
    )
    assert (curves[-1]["low"], curves[-1]["high"]) == (row["low"], row["high"])
    assert float(compare(tmp_path / "a", "--max-steps", 250)[0][0]["iqm"]) == 27.5 * 250 / 400
    assert float(compare(tmp_path / "a", "--against", "seconds")[1][-1]["seconds"]) == 2


def test_a_short_run_that_finished_keeps_its_value_and_an_unfinished_one_drops_out(compare, tmp_path):
    write(tmp_path / "a", [8, 8, 8])
    write(tmp_path / "a", [4, 4], generations=2, iterations=2)
    write(tmp_path / "a", [400], generations=3)
    with open(tmp_path / "a" / "seed-0" / "metrics.jsonl", "a") as log:
        log.write('{"iteration": 4, "epi')
    (row,), curves, result = compare(tmp_path / "a")
    assert (row["runs"], row["unfinished"]) == ("3", "1") and "1 of 3 runs are unfinished" in result.err
    assert [curves[0]["runs"], curves[-1]["runs"], float(curves[-1]["iqm"])] == ["3", "2", (2 + 8) / 2]


def test_a_single_run_has_no_interval_and_a_threshold_may_never_be_reached(compare, tmp_path):
    (row,), _, result = compare(write(tmp_path / "a", [8]) / "seed-0", "--threshold", 9)
    assert (row["iqm"], row["low"], row["steps_to_threshold"]) == ("8.0", "", "") and "never" in result.out


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        (
            [{"step_size": 0.1, "noise_std": 1}, {"step_size": 0.2, "noise_std": 1}],
            ["step_size=0.1", "step_size=0.2"],
        ),
        ([{"num_top": 4}, {"strategy": "pgpe", "step_size": 3}], ["ars", "pgpe"]),
        ([{"rank": 1}, {}, {"strategy": "cem"}], ["ars, rank=1", "ars, rank=none", "cem"]),
        ([{"task_options": {"healthy_reward": 2}}, {}], ["healthy_reward=2", "healthy_reward=default"]),
        ([{"task": "ant", "step_size": 3}, {"task": "/gone/mine.py:Env"}], ["ant", "mine.py:Env"]),
        ([{"task": "ant"}, {"task": r"C:\gone\dog\scene.xml"}], ["ant", "dog/scene.xml"]),
        ([{"iterations": 3}, {"report": False}], ["iterations=3", "iterations=4"]),
        ([{}, {}], ["0", "1"]),
    ],
)
def test_groups_are_labelled_by_what_differs(compare, tmp_path, settings, labels):
    table, _, result = compare(*(write(tmp_path / str(i), [1], **own) for i, own in enumerate(settings)))
    assert [row["label"] for row in table] == labels
    assert ("different tasks" in result.err) == any(name.startswith("task") for name in settings[0])


def test_what_makes_a_comparison_unfair_gets_a_warning(compare, tmp_path):
    short, long = write(tmp_path / "all" / "a", [1], 2, iterations=2), write(tmp_path / "all" / "b", [1])
    assert (
        "200 to 400 steps" in compare(short, long)[2].err
        and not compare(short, long, "--max-steps", 200)[2].err
    )
    assert all(words in compare(tmp_path / "all")[2].err for words in ("same seed", "different limits"))
    assert "different tasks" in compare(long, write(tmp_path / "c", [1], randomize={"mass": [1, 2]}))[2].err
    with open(long / "seed-0" / "metrics.jsonl", "a") as log:
        log.write(json.dumps(history(1, 5)[-1] | {"eval_return": None}))
    assert "diverged in their last evaluation" in compare(long)[2].err


@pytest.mark.parametrize("logged", [None, 1e6], ids=["today", "older"])
def test_a_run_that_diverged_in_its_last_evaluation_is_the_worst(compare, tmp_path, logged):
    lines = history(4)
    lines[-1] |= {"eval_return": logged, "eval_diverged": 1}
    log = write(tmp_path / "a", [0, 10, 20, 40]) / "seed-0" / "metrics.jsonl"
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (row,), _, _ = compare(tmp_path / "a", "--threshold", 15)
    assert (float(row["iqm"]), row["reached"], float(row["steps_to_threshold"])) == (15, "2", 300)
    (row,), _, result = compare(log.parent)
    assert (row["iqm"], row["reached"]) == ("", "0") and "diverged" in result.out
    drawn = jars.plot([lines, history(8)], tmp_path / "figure.svg").axes[0].lines[0].get_ydata()
    assert (drawn[0], drawn[-1]) == (1.5, -np.inf)


def test_a_folder_of_runs_is_split_by_their_settings(compare, tmp_path):
    write(tmp_path / "all" / "first", [1, 2], step_size=1)
    write(tmp_path / "all" / "second", [5], step_size=2)
    assert [(row["label"], row["runs"]) for row in compare(tmp_path / "all")[0]] == [
        ("step_size=1.0", "2"),
        ("step_size=2.0", "1"),
    ]


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such names of folders")
def test_names_stay_text_and_each_format_is_drawn(compare, tmp_path):
    names = ["=1+1", r"_a $\nope$ <b>", "x\x1b[2J\ny"]
    figures = [tmp_path / f"figure.{suffix}" for suffix in ("png", "PDF", "svg")]
    plots = [word for figure in figures for word in ("--plot", figure)]
    table, curves, result = compare(*(write(tmp_path / name, [1, 2]) for name in names), *plots)
    assert table[0]["label"] == curves[0]["label"] == "'=1+1" and "\x1b" not in result.out
    texts = [node.text for node in ElementTree.parse(figures[2]).iter() if node.tag.endswith("text")]
    assert {*names[:2], r"x\x1b[2J\ny", "hopper", "Return"} <= set(texts)
    assert Image.open(figures[0]).width > 1000 and b"/Type3" not in figures[1].read_bytes()


def test_it_reads_the_runs_of_a_release(compare):
    assert len(compare(TINY.parent / "promises" / "8200770")[0]) == 7


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("nowhere", "there is no folder nowhere"),
        ("empty", "holds no run"),
        ("early", "no run has an evaluation yet"),
        ("a --metric eval_retrun", "did you mean eval_return"),
        ("a --labels x y", "each needs a label"),
        ("a --plot a.jpg", "ends in .png, .pdf or .svg"),
        ("a --plot no/a.png", "there is no folder no"),
        ("a --csv a/seed-0/metrics.jsonl", "ends in .csv"),
    ],
)
def test_bad_input(refused, tmp_path, arguments, expected):
    write(tmp_path / "a", [1]), write(tmp_path / "early", [1], generations=0), (tmp_path / "empty").mkdir()
    assert expected in refused("compare", *arguments.split())


def test_only_a_plot_needs_matplotlib(jars_command, refused, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "1 of 1" in jars_command("compare", write(tmp_path / "a", [1])).out
    assert "the plot extra" in refused("compare", "a", "--plot", "a.png")


def test_plot_takes_a_history_or_several_seeds_or_groups(tmp_path):
    (line,) = jars.plot(history(8), against="seconds").axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), 4 * line.get_xdata())
    figure = jars.plot({"many": list(map(history, FINALS)), "one": history(8)}, tmp_path / "figure.svg")
    assert [line.get_ydata()[-1] for line in figure.axes[0].lines] == [27.5, 8] and len(
        figure.axes[0].collections
    ) == 1
    assert figure._repr_png_().startswith(b"\x89PNG") and "many" in (tmp_path / "figure.svg").read_text()
    for given, expected in (([], "is empty"), ("runs/a", "takes results"), ([1.0], "takes results")):
        with pytest.raises(jars.JarsError, match=expected):
            jars.plot(given)
