"""What users have named is drawn as they typed it."""

from xml.etree import ElementTree

import matplotlib
import pytest

import jars
from jars.viz.report import write_report

TOTALS = ("iteration", "episodes", "env_steps", "seconds", "mean_return")


@pytest.mark.parametrize("text", ["a.py:make, data=$TASK_$SEED", r"_$\frac$ <b> & 5% \$ #{x}"])
def test_a_plot_has_its_title_its_metric_and_its_labels_as_typed(tmp_path, text):
    history = [dict.fromkeys((*TOTALS, text), step) for step in (1, 2)]
    jars.plot({text: history}, tmp_path / "plot.svg", metric=text, title=text)
    assert list(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()).count(text) == 3

    with matplotlib.rc_context({"text.usetex": True}):
        figure = jars.plot({text: history}, metric=text, title=text)
    named = figure.findobj(lambda x: isinstance(x, matplotlib.text.Text) and x.get_text() == text)
    assert [x.get_usetex() for x in named] == [False] * 3


def test_a_report_has_the_name_of_an_outcome_as_typed(tmp_path):
    line = dict.fromkeys((*TOTALS, "pH_<b>", "population_pH_<b>"), 1)
    write_report(tmp_path / "report.html", config={"task": "$a"}, metrics=[line], env=None, actor=None)
    page = (tmp_path / "report.html").read_text()
    assert "<h2>pH_&lt;b&gt; against time" in page and "<h1>$a</h1>" in page
