import contextlib
import dataclasses
import functools
import inspect
import re
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

import jars
from jars import names
from jars._base import declared
from jars.cli import flags
from jars.files.folder import RunFolder
from jars.machines import memory
from jars.runs.train import build
from jars.search.evolution import EpisodeSettings
from jars.settings import factories, methods, sources
from jars.settings.config import SETTINGS

SLIDE = f"{Path(__file__).parents[1] / 'tiny.py'}:Slide"
CLEAN = "task: halfcheetah\niterations: 1000\nstep_size: 0.02\nmax_seconds: 1000000\nnormalize: false\n"


def read(*argv):
    return flags.read([str(word) for word in argv]).config


@pytest.fixture
def file(tmp_path):
    def write(content, name="run.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def preset(monkeypatch, file):
    """A preset of the tests' own for every task, so that they do not depend on tuning."""
    text = "iterations: 40\nnum_directions: 64\nnum_top: 16\nstep_size: 0.04\nfinal_step_size: 0.01\nseed: 7"
    layer = dataclasses.replace(sources.from_file(file(text, "preset.yaml")), is_preset=True)
    monkeypatch.setattr(sources, "preset", lambda *_: layer)


def test_flags_beat_the_file_and_the_file_beats_the_preset(preset, file):
    config = read(file("task: hopper\niterations: 50\nnum_top: 8"), "--num-top", 2)
    assert (config.seed, config.iterations, config.num_top, config.num_directions) == (7, 50, 2, 64)


def test_every_shipped_config_is_valid_and_names_its_strategy():
    root = Path(jars.__file__).parents[1]
    files = sorted(root.glob("configs/**/*.yaml"))
    assert len(files) > 40
    for path in files:
        written = yaml.safe_load(path.read_text())
        with contextlib.chdir(root):
            config = read(path) if "task" in written else read(path, "--task", "lqr")
        assert config.strategy == written["strategy"].replace("ars-v2-t", "ars"), path
        assert config.step_size == written.get("step_size", config.step_size)
        if (method := methods.strategy(config.strategy)).is_search:
            assert method.settings(**config.strategy_options).normalize
        else:
            assert factories.strategy(config).population_size > 1
        if path.parent == root / "configs" and path.stem == written["task"]:
            # Unless the preset says so, only a budget that the user gives moves the decays.
            assert read(written["task"]) == dataclasses.replace(
                config, fit_to_budget=written.get("fit_to_budget")
            )


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        ("hopper-v4", "hopper"),
        ("bitflip-7", "bitflip"),
        ("pgx:Tic-Tac-Toe", "pgx/tic_tac_toe"),
        ("pgx:go_9x9", "pgx/connect_four"),
        ("robot.xml", "general/scene"),
        ("playground:WalkerRun", "general/auto"),
        ("gym:Any-v0 --strategy hindsight", "general/gym_hindsight"),
        ("gym:Any-v0 --policy mlp", None),
        ("hopper:Mine", "general/auto"),
    ],
)
def test_a_preset_is_found_by_task_and_strategy(arguments, file):
    places = {place.rpartition(":")[0] for place in read(*arguments.split()).origins.values()} - {""}
    assert [Path(x).as_posix().partition("configs/")[2] for x in places] == ([f"{file}.yaml"] if file else [])


@pytest.mark.parametrize(
    ("flags", "limits"),
    [
        ("", (36e6, 600)),
        ("--max-seconds 900", (None, 900)),
        ("--max-seconds none", (36e6, None)),
        ("--iterations 5", (None, None)),
    ],
)
def test_a_presets_budget_of_steps_gives_way_only_to_another_limit(flags, limits):
    config = read("robot.xml", *flags.split())
    assert (config.max_steps, config.max_seconds) == limits


def test_a_paper_task_has_the_papers_settings_and_runs_past_its_threshold():
    for task in names.PAPER_TASKS:
        paper = read(
            Path(jars.__file__).parents[1] / "configs" / "paper" / f"{task.removesuffix('-v1')}.yaml"
        )
        assert paper.target_return and read(task) == dataclasses.replace(paper, target_return=None)


def test_a_task_without_a_preset_takes_its_own_attributes_and_the_factories_defaults():
    config = build.job(read(SLIDE, "--strategy=ars")).config
    assert (config.horizon, config.reward_shift) == (12, 1.0)
    assert config.step_size == inspect.signature(jars.ars).parameters["step_size"].default
    assert config.policy_options == {"bias": False, "clip": True}


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("0.02", "2e-2").replace("1000000", "1e6").replace("1000\n", "1_000\n"),
        CLEAN.replace("0.02", '"0.02"').replace("1000\n", "'1e3'\n").replace("false", '"No"'),
        CLEAN.replace("0.02", "+.02  # a comment").replace("1000\n", "01000.0\n"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.replace("_", "-").replace("halfcheetah", "Half-Cheetah"),
        CLEAN.replace("iterations", "n_iter").replace("normalize: false", "filter: NoFilter"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        (CLEAN + "# café\n").encode("cp1252"),
    ],
    ids=lambda typed: "",
)
def test_files_as_people_type_them(file, typed):
    clean = read(file(CLEAN, "clean.yaml"))
    assert (clean.iterations, clean.step_size, clean.max_seconds, clean.normalize) == (1000, 0.02, 1e6, False)
    assert repr(read(file(typed))) == repr(clean)


def test_nested_options_as_people_type_them(file):
    typed = "Task: hopper\nStrategy: OpenAI-ES\nStrategy-Options: {Weight-Decay: '1e-3'}\npolicy: MLP\n"
    config = read(file(typed + "policy_options:\n  Hidden: ['8', 1_6]\n  clip: Off"))
    assert config.strategy_options == {"weight_decay": 0.001}
    assert factories.policy(config).recipe == jars.policies.mlp((8, 16), clip=False).recipe


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("step_sise: 0.1", "run.yaml:2: unknown key 'step_sise'; did you mean step_size"),
        ("seed: 1\nSeed: 2", r"run.yaml:3: seed is repeated \(first at .*run.yaml:2\)"),
        ("n_iter: 1\niterations: 2", "run.yaml:3: iterations is repeated"),
        ("policy_options: {bias: true, bias: false}", "run.yaml:2: bias is repeated"),
        ("noise_std: -1", "run.yaml:2: noise_std must be a finite number above 0, not -1"),
        ("step_size: .nan", "run.yaml:2: step_size must be"),
        ("step_size: 1e999", "run.yaml:2: step_size must be"),
        ("step_size: 0,02", "run.yaml:2: step_size must be"),
        ("iterations: 2.5", "run.yaml:2: iterations must be a whole number"),
        ("iterations: true", "run.yaml:2: iterations must be a whole number"),
        ("seed: [1, 2]", "run.yaml:2: seed must be a whole number"),
        ("normalize: maybe", "run.yaml:2: normalize must be true or false"),
        ("num_directions: 4\nnum_top: 5", r"run.yaml:3: num_top \(5\) exceeds num_directions \(4\)"),
        ("physics: nativ", "run.yaml:2: unknown physics 'nativ'; did you mean native"),
        ("strategy: cmaes", "run.yaml:2: unknown strategy 'cmaes'; did you mean cma_es"),
        ("optimizer: adamm", "run.yaml:2: unknown optimizer 'adamm'; did you mean .*adam"),
        ("optimizer: lbfgs", "run.yaml:2: unknown optimizer 'lbfgs'"),
        ("optimizer: adam\noptimizer_options: {b3: 1}", "run.yaml:3: optimizer adam: .*b3"),
        (
            "optimizer: sgd\noptimizer_options: {nesterov: nope}",
            "run.yaml:3: optimizer sgd: nesterov must be",
        ),
        ("optimizer_options: {b1: 0.5}", "run.yaml:2: optimizer_options needs an optimizer"),
        (
            "policy_options: {bais: true}",
            "run.yaml:2: policy_options: unknown option 'bais'; did you mean bias",
        ),
        ("policy_options: {bias: maybe}", "run.yaml:2: policy_options: bias must be true or false"),
        ("policy: mlp\npolicy_options: {hidden: [0]}", "run.yaml:3: policy_options: a width in hidden"),
        (
            "strategy_options: {step_size: 1}",
            "run.yaml:2: strategy_options: step_size is a setting of its own",
        ),
        ("strategy: cma_es\nstep_size: 1", "run.yaml:3: the strategy cma_es has no step_size"),
        ("strategy: cma_es\nfinal_noise_std: 1", "run.yaml:3: final_noise_std does not apply"),
        ("strategy: ars-v2\nnum_top: 2", "run.yaml:3: ars-v2 fixes num_top"),
        ("population_size: 7", "run.yaml:2: population_size must be even"),
        ("randomize: {mass: [2, 1]}", r"run.yaml:2: randomize must be a mapping of names to \[low, high\]"),
        ("randomize: {mass: [1, 2]}", "run.yaml:2: randomize needs a built-in robot"),
        ("out: here", "run.yaml:2: out is no setting; use the flag --out"),
        ("seed: [1", r"run.yaml:\d: not valid YAML"),
        ("policy_options: &loop {again: *loop}", "run.yaml:2: with its aliases written out"),
        ("seed: \x01", "run.yaml: not valid YAML"),
    ],
)
def test_a_bad_line_is_refused_with_its_place(refused, file, line, expected):
    assert re.search(expected, refused("train", file(f"task: {SLIDE}\n{line}")))


def test_yaml_never_builds_objects(refused, file, tmp_path):
    line = f"seed: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']"
    assert "never builds objects" in refused("train", file(f"task: hopper\n{line}"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("halfcheeta", "unknown task 'halfcheeta'; did you mean halfcheetah"),
        ("hopper --physics sprung", "--physics: unknown physics 'sprung'; did you mean spring"),
        ("hopper --strategy ars-v3", "did you mean ars-v"),
        ("hopper --starts pared", "did you mean paired"),
        ("hopper --num-direction 3", "unknown flag --num-direction; did you mean --num-directions"),
        ("hopper --num-directions 0", "--num-directions: num_directions must be a whole number"),
        ("hopper --noise-std -1e-2", "--noise-std: noise_std must be"),
        ("hopper --seed -1", "--seed: seed must be a whole number from 0"),
        ("hopper --iterations many", "--iterations: iterations must be"),
        ("hopper --iterations", "expected one argument"),
        ("hopper walker2d", "unexpected argument 'walker2d'"),
        ("hopper --env_name Ant-v1", "task is repeated"),
        ("hopper-v1 --physics spring", "--physics: Brax has no hopper-v1"),
        ("hopper --resume", "--resume needs the run's folder"),
        ("hopper --resume --out nowhere", "nowhere holds no run to resume"),
        ("hopper --resume --overwrite", "not both"),
        ("hopper --init-from absent.npz", "cannot read absent.npz"),
        ("absent.yaml", "cannot read absent.yaml"),
        ("", "name a task"),
    ],
)
def test_a_bad_command_line_is_refused(refused, argv, expected):
    assert expected in refused("train", *argv.split())


@pytest.mark.parametrize("content", ["", "# nothing", "- hopper", "hopper", b"\x89PNG\r\n\x00\x00"])
def test_a_file_that_is_no_config_is_refused(refused, file, content):
    assert re.search("name a task|key: value|not valid YAML", refused("train", file(content)))


@pytest.mark.parametrize("strategy", ["ars", "cma_es"])
def test_a_population_that_cannot_fit_is_refused_with_the_estimate(refused, monkeypatch, strategy):
    monkeypatch.setattr(memory, "available", lambda: 16 * 2**30)
    message = refused("train", SLIDE, "--num-directions", "1e9", "--strategy", strategy)
    needed = re.search(r"2,000,000,000 needs about ([\d,.]+) GiB .* has 16.0 GiB", message)
    # No less than the members' two float32 parameters each.
    assert float(needed[1].replace(",", "")) > 2e9 * 8 / 2**30


def test_a_strategy_whose_own_state_cannot_fit_is_refused(refused):
    wide = ("--policy", "mlp", "--policy-options", "hidden: [1000, 1000]", "--num-directions", 2)
    assert "the state of cma_es needs about" in refused("train", SLIDE, "--strategy", "cma_es", *wide)


def test_the_ars_authors_flags_are_aliases():
    their_flags = (
        "--env_name HalfCheetah-v1 --n_directions 32 --deltas_used 4 --step_size 0.01 --delta_std 0.05 "
        "--shift 2 --n_iter 7 --rollout_length 99 --filter NoFilter --dir_path there --n_workers 18 "
        "--policy_type linear --seed 237"
    )
    our_flags = (
        "halfcheetah-v1 --num-directions 32 --num-top 4 --step-size 0.01 --noise-std 0.05 --reward-shift 2 "
        "--iterations 7 --horizon 99 --no-normalize --out there --seed 237"
    )
    theirs, ours = flags.read(their_flags.split()), flags.read(our_flags.split())
    assert (theirs.config, theirs.out) == (ours.config, ours.out)
    assert (ours.config.num_top, ours.config.horizon, ours.config.normalize) == (4, 99, False)
    assert "--n_workers is not needed" in theirs.notes[0]
    short = read("halfcheetah-v1", "-nd", 32, "-du", 4, "-s", 0.01, "-std", 0.05, "-n", 7, "-r", 99)
    assert dataclasses.replace(short, seed=237, reward_shift=2.0, normalize=False) == ours.config


def test_negative_numbers_are_values_and_the_last_of_a_repeated_flag_counts():
    config = read("hopper", "--target-return", "-1e3", "--seed", 1, "--Seed=2")
    assert (config.target_return, config.seed) == (-1000.0, 2)


def test_help_explains_every_setting(jars_command):
    shown = " ".join(jars_command("train", "--help").out.split())
    for name, field in SETTINGS.items():
        assert f"--{name.replace('_', '-')}" in shown
        assert field.metadata["help"].split()[0] in shown


# Each changes the second generation of a search on `Slide`, or the policy after it.
EPISODES = [
    {"horizon": 5},
    {"normalize": False},
    {"observation_clip": 0.1},
    {"raw_units": True},
    {"reward_shift": 3},
    {"episodes": 2},
    {"starts": "shared"},
    {"action_repeat": 3},
    {"scale_rewards": True, "reward_clip": 0.01, "reward_discount": 0.5},
]


def two_generations(search):
    def run(key):
        state, info = search.step(search.step(search.init(key))[0])
        return info.returns, state.params, state.collector

    return np.hstack([np.ravel(x) for x in jax.tree.leaves(jax.jit(run)(jax.random.key(0)))]).tolist()


@functools.cache
def in_python(**settings):
    strategy = jars.ars(num_directions=4, noise_std=0.3)
    return two_generations(
        jars.policy_search(jars.make(SLIDE, lanes=False), jars.linear(), strategy, **settings)
    )


@pytest.mark.parametrize("settings", EPISODES, ids=min)
@pytest.mark.slow
def test_a_setting_of_episodes_changes_the_search_as_it_does_in_python(settings, file, monkeypatch):
    assert {"strict"}.union(*EPISODES) == set(declared.fields(EpisodeSettings))
    monkeypatch.setenv("JARS_LANES", "0")
    written = yaml.safe_dump({"task": SLIDE, "num_directions": 4, "noise_std": 0.3, **settings})
    found = two_generations(build.job(read(file(written))).search)
    assert found == pytest.approx(in_python(**settings), rel=1e-4, abs=1e-6)
    assert found != pytest.approx(in_python(), rel=1e-4, abs=1e-6)


def test_strict_reaches_the_search(refused):
    assert "--strict: gym:CartPole-v1 runs on the host" in refused("train", "gym:CartPole-v1", "--strict")


def test_a_preset_keeps_its_ratios(preset):
    assert [read("hopper", "--num-directions", n).num_top for n in (1, 4, 128)] == [1, 1, 32]
    assert read("hopper", "--population-size", 64).num_top == 8
    assert read("hopper", "--step-size", 0.4).final_step_size == pytest.approx(0.1)


def test_a_presets_ars_settings_stay_out_of_other_strategies(preset):
    config = read("hopper", "--strategy", "openai_es")
    defaults = inspect.signature(jars.strategies.openai_es).parameters
    assert (config.step_size, config.final_step_size) == (defaults["step_size"].default, None)
    assert (config.num_top, config.iterations) == (None, 40)
    assert (
        factories.strategy(read("hopper", "--strategy", "cma_es", "--num-directions", 6)).population_size
        == 12
    )


def test_a_file_keeps_what_another_strategy_can_use(file):
    written = file(
        "task: hopper\nstrategy: ars\nnum_directions: 6\nnum_top: 2\nstep_size: 0.1\nnoise_std: 0.2"
    )
    config = read(written, "--strategy", "cma_es")
    assert (config.population_size, config.noise_std, config.num_top, config.step_size) == (
        12,
        0.2,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ARS-V1", ("ars", False, None)),
        ("ars_v1_t", ("ars", False, 16)),
        ("ars-v2", ("ars", True, None)),
        ("ars-v2-t", ("ars", True, 16)),
        ("brs", ("basic_random_search", False, None)),
    ],
)
def test_the_papers_variants(preset, name, expected):
    config = read("hopper", "--strategy", name)
    assert (config.strategy, config.normalize, config.num_top) == expected


def test_a_top_variant_without_a_preset_keeps_half():
    assert read(SLIDE, "--strategy", "ars-v2-t", "--num-directions", 10).num_top == 5


def test_a_decay_keeps_the_length_that_it_was_written_for(preset):
    assert read("hopper", "--iterations", 5).decay_iterations == 40
    config = read("hopper", "--strategy", "openai_es", "--final-noise-std", 0.01, "--iterations", 5)
    assert config.decay_iterations == 5


def test_the_noise_decays_linearly_and_then_holds():
    config = read(SLIDE, "--noise-std", 1, "--final-noise-std", 0.2, "--iterations", 4)
    strategy = factories.strategy(config)
    state, ask = strategy.init(np.zeros(1, np.float32)), jax.jit(strategy.ask)
    sizes = [ask(jax.random.key(0), state._replace(generation=np.int32(n)))[0][0, 0] for n in (0, 1, 4, 9)]
    np.testing.assert_allclose(np.array(sizes) / sizes[0], [1, 0.8, 0.2, 0.2], rtol=1e-6)


@pytest.mark.parametrize("strategy", jars.strategies.STRATEGIES)
def test_a_resolved_config_reads_back_as_itself_whatever_the_preset(preset, tmp_path, strategy):
    config = build.job(read(SLIDE, "--strategy", strategy, "--policy", "mlp", "--noise-std", "1e-7")).config
    RunFolder(tmp_path, config.as_dict()).write_config()
    assert read(tmp_path / "config.yaml") == config


def test_a_new_strategy_is_one_row(monkeypatch):
    class Mine(declared.Settings):
        population_size: int = declared.setting(6, declared.COUNT, "how many")
        temperature: float = declared.setting(2.0, declared.POSITIVE, "how widely")

    @declared.factory(Mine)
    def mine(settings):
        return jars.strategies.cem(population_size=settings.population_size, noise_std=settings.temperature)

    monkeypatch.setitem(jars.strategies.STRATEGIES, "mine", mine)
    config = read("lqr", "--strategy", "Mine", "--num-directions", 4)
    assert (config.population_size, config.strategy_options) == (8, {"temperature": 2.0})
    search = build.job(config).search
    assert jax.eval_shape(lambda key: search.step(search.init(key)), jax.random.key(0))[1].returns.shape == (
        8,
    )
    with pytest.raises(jars.JarsError, match="temperature must be a finite number above 0") as refusal:
        mine(temperature=-1)
    assert refusal.value.setting == "temperature"
    with pytest.raises(jars.JarsError, match="mine has no step_size"):
        read("lqr", "--strategy", "mine", "--step-size", 1)


def test_training_episodes_can_be_shorter_than_those_of_an_evaluation():
    # This pendulum takes 25 steps a second.
    given = ("inverted_pendulum", "--physics", "mujoco", "--horizon", 9, "--num-directions", 2)
    search = build.job(read(*given, "--training-episode-seconds", 0.08, "--noise-std", 1e-6)).search
    state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
    assert info.lengths.tolist() == [2] * 4 and search.evaluate(state, jax.random.key(0), 2).tolist() == [
        9,
        9,
    ]
    with pytest.raises(jars.JarsError, match="needs an environment with a dt"):
        build.job(read(SLIDE, "--training-episode-seconds", 2))
