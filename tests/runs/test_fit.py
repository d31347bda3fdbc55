"""`jars.fit`, against the command line and against a loop written by hand."""

import json
import signal

import jax
import numpy as np
import onnx
import optax
import pytest
import tiny
from commands import compilations
from jax.sharding import Mesh

import jars
import jars.games
import jars.goals


@pytest.fixture(scope="module")
def search():
    """That of the fixture `slide`."""
    schedule = optax.linear_schedule(0.3, 0.1, 8)
    strategy = jars.ars(num_directions=5, step_size=schedule, optimizer=optax.adam(schedule))
    return jars.policy_search(tiny.Slide(), jars.linear(), strategy)


def fit(search, key=3, **options):
    return jars.fit(search, key, **{"eval_every": 3, "eval_episodes": 4, "progress": False} | options)


def timeless(history):
    return [line | {"seconds": None} for line in history]


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_it_equals_the_command_line(search, finished, metrics):
    folder, out = finished
    result, stored = fit(search, jax.random.key(3), iterations=10), jars.load(folder)
    assert timeless(result.history) == timeless(metrics(folder))
    assert_same((result.policy.params, result.policy.scaling), (stored.params, stored.scaling))
    assert f"return {result.score:.4g} in fresh episodes" in out and result.reason == "Finished"


def test_its_state_is_that_of_a_plain_loop(search):
    state = jax.jit(search.init)(jax.random.PRNGKey(5))
    for _ in range(4):
        state, _ = jax.jit(search.step)(state)
    assert_same(fit(search, jax.random.PRNGKey(5), iterations=4).state, state)


def test_it_goes_on_as_if_it_had_never_stopped(search):
    first = fit(search, iterations=5)
    whole, rest = fit(search, iterations=10), fit(search, iterations=10, start=first)
    assert timeless(rest.history) == timeless(whole.history) and "eval_return" in first.history[-1]
    assert_same((rest.state, rest.policy.params), (whole.state, whole.policy.params))


def test_each_limit_ends_it(search):
    *_, before, last = fit(search, max_steps=5e2).history
    assert before["env_steps"] < 500 <= last["env_steps"]
    assert len(fit(search, max_seconds=1e-9).history) == 1
    scores = [line.get("eval_return", -np.inf) for line in fit(search, iterations=9).history]
    assert len(fit(search, target_return=max(scores)).history) == np.argmax(scores) + 1


def test_a_callback_sees_each_generation_and_can_stop_it(search):
    seen = []
    result = fit(search, callback=lambda now: seen.append(int(now.state.generation)) or len(now.history) == 4)
    assert seen == [1, 2, 3, 4] and result.reason == "Stopped by the callback"


@pytest.mark.parametrize("presses", [1, 2])
def test_an_interrupt_returns_what_was_learned(search, presses):
    def interrupt(now):
        for _ in range(presses * (len(now.history) == 4)):
            signal.raise_signal(signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    with pytest.warns(UserWarning, match="interrupted, and its result is that of 4 generations"):
        result = fit(search, iterations=100, callback=interrupt)
    assert_same(result.state, fit(search, iterations=4).state)
    assert len(result.history) == 4 and signal.getsignal(signal.SIGINT) is handler


def test_another_seed_does_not_compile_the_search_again(search):
    fit(search, iterations=3)
    with compilations() as compiled:
        fit(search, 4, iterations=3)
    assert set(compiled) <= {"jit(frozen)"}


def test_the_bar_redraws_one_line_without_escape_codes(search, capsys):
    fit(search, iterations=4, progress=True)
    out, _, verdict = capsys.readouterr().out.partition("The policy does no better")
    assert "When it does not learn" in verdict
    assert "4/4  return" in out.split("\r")[-1] and out.count("\n") == 1 and "\x1b" not in out


def test_when_every_member_diverges_the_error_holds_the_result():
    strategy = jars.ars(num_directions=4, step_size=0.1)
    with pytest.raises(jars.JarsError, match="every member diverged") as caught:
        fit(
            jars.policy_search(tiny.Fuse(), jars.linear(), strategy, normalize=False),
            iterations=99,
            eval_every=1,
        )
    assert 0 < caught.value.result.policy(np.ones(1))[0] <= 0.5


def other_searches():
    def plain(**options):
        return jars.policy_search(
            jars.make("lqr"), jars.linear(), jars.ars(num_directions=4), horizon=5, **options
        )

    small = {"num_directions": 4, "updates": 1, "batch_size": 4, "critic_hidden": 4}
    return {
        "race": lambda: jars.race(plain(episodes=2), entrants=2, side_by_side=True),
        "mesh": lambda: plain(mesh=Mesh(jax.devices()[:2], "x")),
        "hindsight": lambda: jars.goals.hindsight_search(jars.make("bitflip-3"), jars.mlp(4), **small),
        "pool": lambda: jars.games.self_play("pgx:tic_tac_toe", jars.linear(), jars.ars(num_directions=4)),
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", other_searches())
def test_any_search_fits_and_its_policy_knows_its_task(kind, jars_command, tmp_path):
    result = fit(other_searches()[kind](), iterations=4)
    assert result.history[-1]["episodes"] == (128 if kind == "race" else 32) and np.isfinite(result.score)
    jars.save(tmp_path / "policy.npz", result.policy)
    task = json.loads(jars_command("eval", tmp_path / "policy.npz", "--json", "--episodes", 2).out)["task"]
    assert task == {"hindsight": "bitflip-3", "pool": "pgx:tic_tac_toe"}.get(kind, "lqr")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "needs a limit"),
        ({"iterations": 0}, "iterations must be a whole number"),
        ({"max_steps": -1}, "max_steps must be a finite number above 0"),
        ({"target_return": "high"}, "target_return must be a finite number"),
        ({"iterations": 1, "key": "0"}, "a key comes from jax.random.key"),
        ({"iterations": 1, "key": np.zeros((5, 2), np.uint32)}, "takes one key"),
        ({"iterations": 1, "start": "runs/a"}, "start must come from jars.load"),
        ({"callback": 3}, "callback is a function"),
    ],
)
def test_bad_arguments(search, options, expected):
    with pytest.raises(jars.JarsError, match=expected):
        fit(search, **options)


def test_a_saved_policy_is_scored_and_filmed_on_its_own_task(jars_command, tmp_path):
    env = jars.make("Hopper-v4", physics="mujoco", healthy_reward=100, healthy_z_range=(0, np.inf))
    search = jars.policy_search(env, jars.linear(), jars.ars(), horizon=6, action_repeat=2)
    policy = search.policy(search.init(jax.random.key(0)))
    jars.save(tmp_path / "new" / "first.npz", policy)
    jars.save(tmp_path / "again.npz", jars.load(tmp_path / "new" / "first.npz"))
    assert (tmp_path / "again.npz").read_bytes() == (tmp_path / "new" / "first.npz").read_bytes()
    result = json.loads(jars_command("eval", tmp_path / "again.npz", "--json", "--episodes", 1).out)
    assert (result["task"], result["mean_return"]) == ("hopper-v4", pytest.approx(600, abs=1))
    jars_command("export", tmp_path / "again.npz", tmp_path / "out.onnx")
    assert {x.key: x.value for x in onnx.load(tmp_path / "out.onnx").metadata_props}["action_repeat"] == "2"
    jars.save_video(tmp_path / "hopper.gif", policy)
    assert (tmp_path / "hopper.gif").read_bytes().startswith(b"GIF")


def test_what_is_no_policy_or_has_no_task_is_refused(search, tmp_path):
    result = fit(search, iterations=1)
    for call, expected in [
        (lambda: jars.save(tmp_path / "a.npz", result), "such as result.policy"),
        (lambda: jars.save(tmp_path, result.policy), "is a folder"),
        (lambda: jars.save_video(tmp_path / "a.gif", result.policy), "give it too"),
    ]:
        with pytest.raises(jars.JarsError, match=expected):
            call()


def test_a_callbacks_fault_loses_nothing_and_only_true_stops_it(search):
    with pytest.raises(ZeroDivisionError) as caught:
        fit(search, callback=lambda now: 1 // (len(now.history) < 5))
    assert len(caught.value.result.history) == 5


def test_a_result_goes_on_only_in_its_own_search(search):
    other = jars.policy_search(tiny.Slide(), jars.linear(), jars.ars())
    with pytest.raises(jars.JarsError, match="another search"):
        fit(other, iterations=2, start=fit(search, iterations=1))
