"""Trains the goal tasks and the games over seeds, and prints the tables of docs/results/goals-and-games.md.

    python -m benchmarks.learning.goals_and_games                 # all of them
    python -m benchmarks.learning.goals_and_games push tic_tac_toe

Each policy is scored on fresh episodes by `jars eval`. Leave the machine idle: the seconds count.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import ROOT, parser_for, training
from benchmarks.harness.timing import Result

EXAMPLES, PERFECT = ROOT / "configs" / "examples", f"{ROOT}/examples/perfect_tic_tac_toe.py:perfect"


class Case(NamedTuple):
    source: str | Path
    bar: Callable[[Result], bool]  # whether an evaluation during training has passed
    evaluations: tuple[tuple[str, ...], ...] = (("--episodes=1000",),)


def success(rate: float) -> Callable[[Result], bool]:
    return lambda line: line["success_rate"] >= rate


def plays_well(line: Result) -> bool:
    return line["win_rate"] >= 0.85 and line["loss_rate"] <= 0.03


ON_BOTH_PHYSICS = (("--episodes=1000",), ("--episodes=200", "--physics=mujoco"))
AGAINST_BOTH = (("--episodes=20000",), ("--episodes=2000", f"--opponent={PERFECT}"))
CASES = {
    "bitflip": Case("bitflip", success(0.95)),
    "no_hindsight": Case(EXAMPLES / "bitflip_no_hindsight.yaml", success(0.1)),
    "ars": Case(EXAMPLES / "bitflip_ars.yaml", success(0.1)),
    "bitflip_large": Case(EXAMPLES / "bitflip_large.yaml", success(0.95)),
    "reach": Case("reach", success(0.95), ON_BOTH_PHYSICS),
    "push": Case("push", success(0.8), ON_BOTH_PHYSICS),
    "tic_tac_toe": Case("pgx:tic_tac_toe", plays_well, AGAINST_BOTH),
    "tic_tac_toe_pool": Case(EXAMPLES / "tic_tac_toe_pool.yaml", plays_well, AGAINST_BOTH),
    "connect_four": Case("pgx:connect_four", lambda line: line["win_rate"] >= 0.9, AGAINST_BOTH[:1]),
}


def described(result: Result) -> str:
    if "success_rate" in result:
        return f"{result['success_rate']:.1%} on {result['physics']}"
    games = len(result["returns"]) / 2
    seats = (" / ".join(f"{count / games:.1%}" for count in seat.values()) for seat in result["seats"])
    both = " / ".join(f"{result[f'{word}_rate']:.1%}" for word in ("win", "draw", "loss"))
    return f"{both} (by seat {', '.join(seats)}; forfeits {result['forfeit_rate']:g})"


def row(name: str, seed: int) -> str:
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        run = training.train(Path(folder), case.source, f"--seed={seed}", "--no-report")
        results = [run.evaluate("--seed=12345", *flags) for flags in case.evaluations]
    last = run.lines[-1]
    passed = next((f"{line['seconds']:.1f}" for line in run.evaluations if case.bar(line)), "never")
    best = max(line.get("success_rate", line.get("win_rate")) for line in run.evaluations)
    cells = [name, seed, passed, f"{last['seconds']:.0f}", f"{last['episodes']:,}", f"{best:.1%}"]
    return f"| {' | '.join(map(str, cells))} | {'; '.join(map(described, results))} |"


def main() -> None:
    parser = parser_for("learning.goals_and_games", __doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown case {unknown.pop()}; choose from {', '.join(CASES)}")
    print("| Case | Seed | Passed at, s | Whole run, s | Episodes | Best rate in training | Fresh episodes |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for name in options.cases or CASES:
        for seed in options.seeds:
            print(row(name, seed), flush=True)


if __name__ == "__main__":
    main()
