"""Tables and a plot of the measured speeds. A figure is a median, with its range in brackets."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness.timing import Result


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1000 else f"{float(f'{value:.3g}'):,.0f}"


def _spread(figure: Result) -> str:
    return f"{_rounded(figure['median'])} ({_rounded(figure['low'])} to {_rounded(figure['high'])})"


def _median(figure: Result) -> str:
    return _rounded(figure["median"])


def _seconds(result: Result) -> str:
    return f"{result['compile_seconds']:.0f}" if "compile_seconds" in result else ""


# For each section: a title, and each column's heading and value.
_TABLES: dict[str, tuple[str, dict[str, Callable[[Result], str]]]] = {
    "tasks": (
        "Training at population 512, against mujoco.rollout",
        {
            "jars steps/s": lambda r: _median(r["ours"]),
            "mujoco.rollout steps/s": lambda r: _median(r["theirs"]),
            "Ratio": lambda r: _spread(r["ratio"]),
            "Ratio to MuJoCo 4": lambda r: _spread(r["other_ratio"]) if "other_ratio" in r else "",
            "Episode length": lambda r: f"{r['episode_length']:.0f}",
            "Compile s": _seconds,
        },
    ),
    "products": (
        "A network's matrix products alone, at the peak of NumPy's BLAS",
        {"GFLOPS": lambda r: _rounded(r["flops"] / 1e9), "Most steps/s": lambda r: _rounded(r["bound"])},
    ),
    "brax": (
        "Brax's environments: training through the lane kernel, against bare steps under vmap",
        {
            "Kernel steps/s": lambda r: _median(r["ours"]["speed"]),
            "vmap steps/s": lambda r: _median(r["theirs"]["speed"]),
            "Ratio": lambda r: _rounded(r["ours"]["speed"]["median"] / r["theirs"]["speed"]["median"]),
            "Difference": lambda r: f"{r['theirs']['error']:.0e}",
            "Rounding alone": lambda r: f"{r['theirs']['own_error']:.0e}",
        },
    ),
    "peers": (
        "Other peers on HalfCheetah",
        {"Steps/s": lambda r: _spread(r["speed"]), "Compile s": _seconds},
    ),
    "population": (
        "HalfCheetah by population",
        {
            "Steps/s": lambda r: _spread(r["speed"]),
            "Peak MB": lambda r: (
                f"{r['peak_megabytes']:.0f}"
                + (f" and {r['device_megabytes']:.0f} on the device" if r["device_megabytes"] else "")
            ),
        },
    ),
    "scale": (
        "HalfCheetah, taking turns with a tenth of the population",
        {"Times the time": lambda r: _rounded(10 / r["ratio"]["median"])},
    ),
    "threads": (
        "HalfCheetah by threads",
        {
            "Steps/s": lambda r: _median(r["ours"]),
            "Against one thread": lambda r: _spread(r["ratio"]),
            "Same bits": lambda r: "yes" if r["same_bits"] else "no",
        },
    ),
    "sharing": ("HalfCheetah on shared cores", {"Steps/s": lambda r: _spread(r["speed"])}),
    "endings": (
        "Episode lengths uniform on 20 to 1,000",
        {
            "Live steps/s": lambda r: _median(r["ours"]),
            "Share of full-length speed": lambda r: _spread(r["ratio"]),
        },
    ),
    "startup": (
        "Seconds from the command to the first generation",
        {
            "Empty cache": lambda r: f"{r['cold']:.1f}",
            "Warm, other seed": lambda r: f"{r['warm']:.1f}",
            "Warm, other step size and noise": lambda r: f"{r['changed']:.1f}",
            "New kernels": lambda r: str(r["new_kernels"]),
        },
    ),
    "commands": ("Whole commands, from an empty cache", {"Seconds": lambda r: f"{r['seconds']:.1f}"}),
}


def _failure(result: Result) -> str | None:
    parts = [result, *(part for part in result.values() if isinstance(part, dict))]
    return next((part["failed"] for part in parts if "failed" in part), None)


def markdown(results: Result) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    hardware = "{processor}, {cores} cores, {lanes} lanes; JAX on {device}".format(**machine)
    lines = [f"{hardware}. {versions}."]
    for section, (title, columns) in _TABLES.items():
        if section in results:
            lines += ["", f"## {title}", "", f"| | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
            for name, result in results[section].items():
                failure = _failure(result)
                cells = [f"failed: {failure}"] if failure else [value(result) for value in columns.values()]
                lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def plot(results: Result, path: Path) -> None:
    def rows(section: str) -> Result:
        return {name: result for name, result in results.get(section, {}).items() if not _failure(result)}

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    bars, curve = figure.subplots(1, 2)
    tasks = rows("tasks")
    for offset, side, label in (-0.2, "ours", "jars, training"), (0.2, "theirs", "mujoco.rollout, replaying"):
        places = [place + offset for place in range(len(tasks))]
        bars.barh(
            places, [result[side]["median"] for result in tasks.values()], 0.4, label=label, log=bool(tasks)
        )
    for place, result in enumerate(tasks.values()):
        bars.text(result["ours"]["median"], place - 0.2, f" {result['ratio']['median']:.0f}x", va="center")
    bars.set(yticks=range(len(tasks)), yticklabels=list(tasks), xlabel="control steps a second")
    bars.invert_yaxis()
    bars.margins(x=0.2)
    figure.legend(loc="outside upper left", ncols=2, frameon=False)
    speeds = sorted(
        (int(size), result["speed"]["median"] / 1e6)
        for size, result in rows("population").items()
        if size.isdigit()
    )
    curve.plot(*zip(*speeds, strict=True), marker="o")
    curve.set(
        xscale="log" if speeds else "linear",
        xlabel="population (HalfCheetah)",
        ylabel="million steps a second",
        ylim=0,
    )
    figure.savefig(path, dpi=90)
