"""A long wait is never silent."""

import os
import sys
import threading

import pytest

from jars._base import terminal


@pytest.mark.parametrize(
    ("is_a_terminal", "within_a_line", "first"),
    [
        (False, False, "Still compiling after 0.01 s\n"),
        (False, True, "\nStill compiling after 0.01 s\n"),
        (True, True, ", 0.01 s"),
    ],
)
def test_a_wait_gives_signs_of_life_until_it_ends(monkeypatch, capsys, is_a_terminal, within_a_line, first):
    written, arrived = [], threading.Event()
    monkeypatch.setattr(terminal, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr("sys.stderr.write", lambda text: (written.append(text), arrived.set()))
    for stream in "stdout", "stderr":
        monkeypatch.setattr(f"sys.{stream}.isatty", lambda: is_a_terminal)
    before = threading.active_count()
    with terminal.waiting("compiling", within_a_line=within_a_line):
        assert arrived.wait(60)
    assert written[0] == first and threading.active_count() <= before and not capsys.readouterr().out


def test_a_reader_that_has_gone_ends_nothing(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        terminal.say("lost")
        assert os.write(writer, b"gone") == 4
