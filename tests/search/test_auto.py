"""The search that needs no tuning: its rules on made-up learning curves, and then the whole."""

import shlex

import chex
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import optax
import pytest
from commands import TINY
from jax.sharding import NamedSharding, PartitionSpec
from toys import Cue, Point, Script

import jars
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.cli import flags
from jars.runs.stopping import Limits
from jars.runs.train import build, display
from jars.search.auto import entrants
from jars.search.auto.standings import NOBODY, Rules
from jars.search.base import PlaySettings
from jars.settings.config import SETTINGS
from jars.settings.resolve import ADJUSTABLE

KEY, PPO, FINISHER = jax.random.key(0), 4, 5
RULES = Rules(scouts=4, has_ppo=True, evaluation=0.01, claim=1.0, patience=20.0)
after_turn = jax.jit(RULES.after_turn)


def raced(curves, budget=None, spread=0.0):
    """The last standings, each entrant's work, and who gave whom a policy.

    A curve gives the gain since an entrant began or took over, from its work since then.
    """
    standings, work, passes = RULES.start()._replace(done=jnp.float32(0.03)), np.zeros(6), []
    starts, score, random = np.zeros(6), 0.0, np.random.default_rng(0)
    while (share := standings.total / budget if budget else RULES.settled(standings)) < 1:
        assert standings.total < 1000
        returns = np.float32(score + spread * random.normal(size=32))
        standings = after_turn(standings.having_used(float(share)), returns)
        who, length = int(standings.runner), float(standings.length)
        if standings.giver != NOBODY:
            passes.append((int(standings.giver), who))
            starts[who] = standings.recent[who]
        work[who] += length
        score = starts[who] + curves.get(who, lambda _: 0)(float(standings.work[who]) + length)
        standings = standings._replace(done=standings.length)
    return standings, work / work.sum(), passes


def levelling(height, work):
    return lambda x: height * x / (x + work)


def test_the_budget_goes_to_a_ppo_that_learns():
    standings, shares, passes = raced({0: levelling(100, 0.5), PPO: levelling(1000, 20)}, budget=300)
    assert shares[PPO] + shares[FINISHER] > 0.85 and passes[-1] == (PPO, FINISHER)
    assert standings.leader in (PPO, FINISHER)


def test_ppo_keeps_its_turns_through_a_long_flat_start():
    standings, _, _ = raced({2: levelling(30, 1), PPO: lambda x: 900 * (x > 90)}, budget=300)
    assert standings.recent[standings.leader] > 850


def test_ppo_takes_over_from_a_scout_that_leads_and_the_scout_goes_on_if_that_fails():
    standings, shares, passes = raced({1: levelling(500, 2), PPO: lambda _: -50}, budget=200)
    assert passes[0] == (1, PPO) and len(passes) < 5 and shares[1] > 0.35
    assert standings.line[FINISHER] == 1 << 1 | 1 << FINISHER


def test_a_lead_that_is_only_luck_passes_nothing_on():
    assert [taker for _, taker in raced({}, budget=100, spread=50.0)[2]] == [FINISHER]


def test_an_entrant_whose_episodes_diverge_never_leads():
    curves = dict.fromkeys(range(4), lambda _: np.nan) | {PPO: lambda x: -50 if x > 5 else np.nan}
    standings, _, passes = raced(curves, budget=100)
    assert passes == [(PPO, FINISHER)] and standings.recent[standings.leader] == pytest.approx(-50)


def test_the_finisher_keeps_the_end_only_where_it_gains():
    gaining, losing = (
        raced({PPO: levelling(100, 1), FINISHER: x}, budget=200) for x in (np.sqrt, np.negative)
    )
    assert (gaining[0].leader, losing[0].leader) == (FINISHER, PPO)
    assert gaining[1][FINISHER] > 0.08 and losing[1][FINISHER] < 0.02


def test_it_settles_soon_after_its_last_gain_and_not_before():
    early, late = (raced({PPO: lambda x, end=end: min(x, end)})[0] for end in (3, 100))
    assert early.total < 45 and late.recent[PPO] > 99 and late.total < 350


def test_the_budget_makes_no_difference_until_its_end_is_near():
    standings = RULES.start()
    chex.assert_trees_all_equal(standings, standings.having_used(0.69))
    assert [round(float(standings.having_used(x).heat), 2) for x in (0.5, 0.8, 0.9, 1)] == [1, 0.55, 0.1, 0.1]


@pytest.mark.parametrize("activation", ["swish", "relu"])
def test_a_deeper_network_takes_over_a_shallow_one_exactly(activation):
    small, large = (Controller.for_env(Point(), jars.mlp(x, activation=activation)) for x in (5, (7, 4)))
    random = np.random.default_rng(0)
    params = jax.tree.map(lambda x: np.float32(0.3 * random.normal(size=x.shape)), small.init(KEY))
    actor, seen = (
        Actor(small, params, Scaling(np.ones(2), np.ones(2))),
        np.float32(random.normal(size=(20, 2))),
    )
    np.testing.assert_allclose(Actor(large, large.adopt(actor), actor.scaling)(seen), actor(seen), atol=1e-6)
    for unfit in jars.mlp((4, 4), activation=activation), jars.mlp((7, 1), activation=activation), jars.mlp():
        with pytest.raises(jars.JarsError, match="differs in its network"):
            Controller.for_env(Point(), unfit).adopt(actor)


@pytest.mark.parametrize(
    ("arguments", "strategy"),
    [
        ("lqr --seed 1 --horizon 5 --max-seconds 3", "auto"),
        ("ant --init-from pretrained:ant", "auto"),
        ("playground:WalkerRun --physics mjx", "auto"),
        ("halfcheetah --strategy auto", "auto"),
        ("halfcheetah", "ars"),
        ("ant-v1", "ars"),
        ("lqr --policy mlp", "ars"),
        ("lqr --noise-std 0.1", "ars"),
        ("lqr --episodes 2", "ars"),
        ("lqr --entrants 2", "ars"),
        (f"{TINY}:Slide --opponent pool", "ars"),
    ],
)
def test_it_is_the_default_unless_a_preset_or_the_user_says_how_to_learn(arguments, strategy):
    assert flags.read(arguments.split()).config.strategy == strategy


def test_it_ends_by_itself_only_without_a_budget():
    def limits(*arguments):
        return Limits.of(flags.read(["lqr", *arguments]).config.as_dict())

    line = {"iteration": 5000, "env_steps": 1, "seconds": 1, "settled": 1}
    assert (
        limits().max_seconds == 300
        and limits().reached(line, 0)
        and limits("--target-return=9").until_settled
    )
    assert not limits().reached(line | {"settled": 0.99}, 0)
    assert not any(limits(x).reached(line, 0) for x in ("--max-seconds=2", "--max-steps=2", "-n9999"))


@pytest.mark.parametrize("flag", ["--noise-std=1", "--num-directions=2", "--entrants=2", "--episodes=2"])
def test_a_strategys_setting_is_refused(refused, flag):
    assert f"{flag.partition('=')[0]}: " in refused("train", "lqr", "--strategy=auto", flag)


@pytest.mark.parametrize("task", ["lqr", "halfcheetah", "robot.xml"])
def test_the_flags_that_it_names_give_each_entrant_alone(task, capsys):
    config, env = flags.read([task, "--strategy=auto"]).config, jars.make("lqr")
    controller = Controller.for_env(env, jars.mlp(activation="swish"), 5.0)
    for team in entrants.teams_for(env, controller, PlaySettings(observation_clip=5.0), None)[::2]:
        for stage in team.entrants:
            display.name_the_winner(config, [stage])
            words = shlex.split(capsys.readouterr().out.partition("Alone:")[2])
            alone, bare = (flags.read([x, *words]).config for x in (task, "lqr"))
            assert all(
                getattr(alone, x) == getattr(bare, x) for x in SETTINGS if x not in {"task", *ADJUSTABLE}
            )
            for name, value in stage.settings.items():
                assert name == "policy_options" or getattr(alone, name) == value


def test_it_enters_no_other_race():
    with pytest.raises(jars.JarsError, match="a race already"):
        jars.race(jars.auto(Point()), entrants=2)


def test_on_the_host_only_a_small_network_evolves():
    job = build.job(flags.read(["gym:CartPole-v1"]).config)
    assert job.config.policy_options["hidden"] == (32,)
    assert len(jax.eval_shape(job.search.init, KEY).teams) == 2
    job.env.close()


@pytest.fixture(scope="module")
def point():
    search = jars.auto(Point())
    return search, jax.jit(search.init)(KEY), jax.jit(search.step)


def seated(state, runner, giver=NOBODY):
    """In a turn that goes on."""
    turn = {"runner": jnp.int32(runner), "giver": jnp.int32(giver), "length": jnp.float32(1e9)}
    return state._replace(standings=state.standings._replace(**turn))


@pytest.mark.slow
def test_each_scout_is_ars_with_its_settings(point):
    _, state, step = point
    policy, settings = jars.mlp(32, activation="swish"), {"starts": "paired", "observation_clip": 5}
    adam = optax.adamw(0.05, weight_decay=0.03)
    variants = {
        1: {"noise_std": 0.5, "num_top": 8, "step_size": 0.2},
        3: {"noise_std": 0.25, "optimizer": adam},
    }
    for place, own in variants.items():
        after = step(seated(state, place))[0].teams[0]
        alone = jars.policy_search(Point(), policy, jars.ars(**own), **settings)
        first = jax.tree.map(lambda x, place=place: x[place], state.teams[0])
        expected = first._replace(learner=alone.init(KEY).learner._replace(params=first.params))
        for _ in range(int(after.generation[place])):
            expected = jax.jit(alone.step)(expected)[0]
        assert np.flatnonzero(after.generation).tolist() == [place]
        chex.assert_trees_all_close(
            jax.tree.map(lambda x, n=place: x[n], after.params), expected.params, atol=1e-3
        )


@pytest.mark.slow
def test_ppo_and_the_finisher_go_on_from_the_policy_that_they_are_given(point):
    search, state, step = point
    for _ in range(3):
        state = step(seated(state, 0))[0]

    def score(state, entrant):
        return jax.jit(search.play, static_argnums=3)(
            *jax.tree.map(lambda x: x[entrant], state.policies), KEY, 64
        )

    # Doing nothing earns -6.7.
    assert (given := score(state, 0).returns.mean()) > -2
    for taker in PPO, FINISHER:
        assert score(step(seated(state, taker, 0))[0], taker).returns.mean() == pytest.approx(given, abs=0.5)
        assert score(step(seated(state, taker))[0], taker).returns.mean() < given - 1


@pytest.mark.slow
def test_fit_needs_no_limit(point):
    search = point[0]
    # Only the count of work is wound on, which saves the test half a minute.
    impatient = search._replace(
        figures=lambda x: (own := search.figures(x)) | {"settled": 6 * own["settled"]}
    )
    result = jars.fit(impatient, 0, progress=False)
    assert result.reason == "Stopped gaining" and result.score > -1 and result.trouble is None
    assert {line["entrant"] for line in result.history} == set(range(6)) and result.stages


@pytest.mark.slow
def test_an_entrant_that_blows_up_drops_out_alone():
    """Actions of exactly 1 come only from clipping, which wide noise does in every episode."""
    env = Script(
        obs=lambda t, *_: jnp.sin(t * jnp.arange(1.0, 9)),
        reward=lambda t, _, x: jnp.where(abs(x) == 1, jnp.nan, -abs(x)),
    )
    result = jars.fit(jars.auto(env, jars.linear(), horizon=50), 0, iterations=40, progress=False)
    assert result.state.standings.is_out[1] and not result.state.standings.is_out[0]


@pytest.mark.slow
def test_discrete_actions_on_a_mesh():
    mesh = jax.make_mesh((3,), ("worlds",), devices=jax.devices()[:3])
    search = jars.auto(Cue(), mesh=mesh)
    step = jax.jit(search.step)
    state = jax.device_put(jax.jit(search.init)(KEY), NamedSharding(mesh, PartitionSpec()))
    runners = set()
    for _ in range(30):
        state, info = step(state)
        runners.add(int(info.metrics["entrant"]))
    assert len(runners) > 1 and search.evaluate(state, KEY, 6).tolist() == [6] * 6


@pytest.mark.slow
def test_it_learns_on_the_host(jars_command, tmp_path):
    printed = jars_command(
        "train", "gym:CartPole-v1", "--horizon=50", "-n", 12, "--no-report", "--out", tmp_path
    ).out
    assert "Winner:   ARS" in printed and "(return 50 in fresh" in printed


@pytest.mark.slow
def test_the_command_resumes_exactly_and_exports(jars_command, outcome, metrics, tmp_path):
    run, whole, parts = ("train", f"{TINY}:Slide", "--eval-every=5"), tmp_path / "whole", tmp_path / "parts"
    printed = jars_command(*run, "--iterations=30", "--out", whole).out
    jars_command(*run, "--iterations=10", "--no-report", "--out", parts)
    jars_command("train", parts, "--resume", "--iterations=30")
    assert outcome(whole) == outcome(parts) and len({line["entrant"] for line in metrics(whole)}) > 2
    assert "Winner:" in printed and "not learn" not in printed
    assert "entrant 4" in (whole / "report.html").read_text()
    jars_command("export", whole, tmp_path / "policy.onnx")
    seen = np.float32([[0.3, -0.2]])
    exported = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": seen})[0]
    np.testing.assert_allclose(exported, jars.load(whole)(seen), atol=1e-5)
