"""A program written against any release keeps working."""

import json

import pytest
import releases

RELEASES = sorted(path.parent.name for path in releases.FOLDER.glob("*/interface.json"))
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(old, new):
    """The old parameters that a caller can no longer use as before, and the new ones that it must give."""
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        new_place, new_kind, new_default = by_name.pop(name, (None, None, None))
        same_way = new_kind == kind or (kind, new_kind) == ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD")
        if not same_way or (kind in BY_POSITION and new_place != place) or default not in (None, new_default):
            yield name
    yield from (name for name, (_, kind, default) in by_name.items() if default is None and "VAR" not in kind)


@pytest.mark.parametrize("release", RELEASES)
def test_every_public_name_takes_the_same_calls(release):
    then, now = json.loads((releases.FOLDER / release / "interface.json").read_text()), releases.interface()
    assert then.keys() - now.keys() == set()
    broken = {name: list(breaks(old, now[name] or [])) for name, old in then.items() if old is not None}
    assert {name: found for name, found in broken.items() if found} == {}


@pytest.mark.parametrize("release", RELEASES)
def test_every_flag_and_task_is_still_there(release):
    now = {**releases.flags(), "tasks": releases.tasks()}
    for verb, words in json.loads((releases.FOLDER / release / "commands.json").read_text()).items():
        assert len(words) > 2 and set(words) - set(now[verb]) == set()


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: 0, []),
        (lambda a, x=1, *, c=2: 0, ["b"]),
        (lambda a, d=3, b=1, *, c=2: 0, ["b"]),
        (lambda a, *, b=1, c=2: 0, ["b"]),
        (lambda a, b=1, *, c=3: 0, ["c"]),
        (lambda a, b=1, *, c=2, d: 0, ["d"]),
    ],
)
def test_a_break_would_be_noticed(new, broken):
    assert list(breaks(releases.parameters(lambda a, b=1, *, c=2: 0), releases.parameters(new))) == broken
