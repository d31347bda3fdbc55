import dataclasses
import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

import jars
from jars.viz.report import write_report

MARKUP = "</script></title><img src=x> & $player <!-- \"'"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, tag, style=None):
        return [found for name, found in self.elements if name == tag and style in (None, found.get("class"))]

    def points(self, tag, style):
        lines = [found["points"].split() for found in self.all(tag, style)]
        return [np.array([point.split(",") for point in line], float) for line in lines]


def lines(count):
    return [
        {"iteration": i, "episodes": 8 * i, "env_steps": 100 * i * i, "seconds": i / 2, "diverged": 0}
        | {"mean_return": 10.0 * i, "min_return": 10.0 * i - 9, "max_return": 10.0 * i + 9, "std_return": 3.0}
        | ({"eval_return": 12.0 * i} if i % 2 == 0 else {})
        for i in range(1, count + 1)
    ]


def report(folder, metrics, config=None, env=None, actor=None):
    write_report(folder / "report.html", config=config or {}, metrics=metrics, env=env, actor=actor)
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def test_the_curves_are_the_log_against_steps_and_time(tmp_path):
    page = report(tmp_path, lines(10))
    by_steps, by_time = page.points("polyline", "evaluation")
    evaluated = np.arange(2, 11, 2)
    for drawn, across in ((by_steps, evaluated**2), (by_time, evaluated)):
        assert np.corrcoef(drawn[:, 0], across)[0, 1] > 0.99999
        assert np.corrcoef(drawn[:, 1], evaluated)[0, 1] < -0.99999
    # The axis's own label for 100 stands between the evaluations of 96 and 120.
    labels = re.findall(r'y="([\d.]+)" text-anchor="end">100<', (tmp_path / "report.html").read_text())
    assert np.interp(100, 12 * evaluated, by_time[:, 1]) == pytest.approx(float(labels[-1]) - 4, abs=0.2)
    assert {"120", "10,000", "2,000"} <= set(page.texts)

    (extremes,), (deviation,) = page.points("polygon", "range"), page.points("polygon", "deviation")
    assert (extremes[0, 1] - extremes[-1, 1]) / (deviation[0, 1] - deviation[-1, 1]) == pytest.approx(3, 0.02)


@pytest.mark.parametrize(
    "metrics",
    [
        [],
        lines(1),
        [dict.fromkeys(lines(2)[1])],
        [{**line, "mean_return": None, "min_return": float("-inf")} for line in lines(3)],
        [{**line, "mean_return": 0.0, "eval_return": 0.0, "seconds": 0.0} for line in lines(3)],
        [{**line, "mean_return": -1e15, "eval_return": -1e15} for line in lines(3)],
    ],
    ids=["none", "one", "all null", "some null", "all zero", "huge"],
)
def test_odd_logs_give_a_whole_page(tmp_path, metrics):
    page = report(tmp_path, metrics)
    assert {"Return against steps", "Return against time", "Config"} <= set(page.texts)
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "report.html").read_text())
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_a_long_log_gives_a_small_page_that_keeps_its_extremes(tmp_path):
    metrics = lines(100_000)
    metrics[54_321]["min_return"] = -5e6
    (band,) = report(tmp_path, metrics).points("polygon", "range")
    assert band[:, 1].argmax() == 217 and np.ptp(band[:, 1]) > 200
    assert (tmp_path / "report.html").stat().st_size < 100_000


def test_user_text_stays_text_and_nothing_is_fetched(ball, tmp_path):
    config = {"task": MARKUP, "strategy": MARKUP, MARKUP: {"deep": [MARKUP]}, "init_from": "caf\udce9"}
    page = report(tmp_path, lines(3), config, *ball)
    # The heading, the line below it, two values and a key.
    assert page.texts.count(MARKUP) == 5
    assert not page.all("img") and len(page.all("script")) == 2
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.elements)
    assert not re.search(r"https?:|url\(|@import", (tmp_path / "report.html").read_text())


def test_an_environment_without_geometry_has_no_player(constant_actor, tmp_path):
    env = jars.make("lqr")
    page = report(tmp_path, lines(3), None, env, constant_actor(env, 0.0))
    assert len(page.all("svg")) == 3 and not page.all("canvas") and not page.all("script")


def test_an_environment_that_fails_still_gets_its_curves(ball, tmp_path):
    env, actor = ball
    failing = dataclasses.replace(env, simulation=env.simulation._replace(on_mujoco=lambda: 1 / 0))
    page = report(tmp_path, lines(3), None, failing, actor)
    assert len(page.all("svg")) == 3
    assert any(text.startswith("No playback: ZeroDivisionError") for text in page.texts)


# Works the player as a person would, and leaves what it saw in the page.
DRIVER = """<script>
const byId = (id) => document.getElementById(id);
function ballAt(time) {
  byId("time").value = time;
  byId("time").dispatchEvent(new Event("input"));
  const { data, width } = byId("picture").getContext("2d").getImageData(0, 0, picture.width, picture.height);
  const columns = [];
  for (let i = 0; i < data.length; i += 4) if (data[i] - data[i + 1] > 100) columns.push((i / 4) % width);
  return columns.reduce((sum, column) => sum + column, 0) / columns.length / width;
}
const seen = { places: [0, 10.5, 20].map(ballAt), clock: byId("clock").value };
seen.paused = byId("toggle").textContent;
ballAt(0);
byId("toggle").click();
[1000, 1200].forEach(tick);
Object.assign(seen, { later: byId("time").valueAsNumber, heading: document.querySelector("h1").textContent });
document.body.append(Object.assign(document.createElement("pre"), { textContent: JSON.stringify(seen) }));
</script>"""


def test_the_player_plays_in_a_browser(ball, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("there is no Chromium on the PATH")
    report(tmp_path, lines(3), {"task": MARKUP}, *ball)
    page = tmp_path / "report.html"
    page.write_text(page.read_text("utf-8").replace("</body>", f"{DRIVER}</body>"), "utf-8")

    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)

    assert not re.search("Uncaught|Content Security Policy", result.stderr)
    seen = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", result.stdout)[1]))
    first, middle, last = seen.pop("places")
    assert first < 0.45 and last > 0.55
    # Under a constant force, distance goes as the square of time.
    assert (middle - first) / (last - first) == pytest.approx((10.5 / 20) ** 2, abs=0.02)
    assert seen == {"clock": "0.8 s · return 20", "paused": "Play", "later": 5, "heading": MARKUP}


@pytest.mark.parametrize("side_by_side", [False, True])
def test_a_race_has_a_line_for_each_entrant(side_by_side, jars_command, metrics, tmp_path):
    flags = ["--entrants", 3, "--turn-iterations", 2, "--iterations", 6] + ["--side-by-side"] * side_by_side
    jars_command("train", "lqr", "--horizon", 5, "--num-directions", 2, *flags, "--out", tmp_path)
    lines, chart = metrics(tmp_path), (tmp_path / "report.html").read_text().split("<svg")[1]
    for entrant in range(3):
        if side_by_side:
            expected = [(line["entrant_returns"][entrant], line["iteration"]) for line in lines]
        else:
            expected = [(line["mean_return"], line["iteration"]) for line in lines[2 * entrant :][:2]]
        dots = re.findall(rf'<circle class="entrant{entrant}"[^>]*><title>(\S+) at (\d+)', chart)
        np.testing.assert_allclose(np.float64(dots), expected, rtol=1e-5)
    assert len(re.findall("<polyline", chart)) == 3
