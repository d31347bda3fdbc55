"""YAML as dictionaries, tuples and plain values. A setting's own word stays text, for `values` to read.

It is parsed only as far as nodes, which are inert: the stage of YAML that builds objects never runs.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from jars.errors import JarsError
from jars.settings import values

MOST_BYTES = 2**20
# With every alias written out, for aliases can make a list hold itself, or grow without bound.
_MOST_VALUES, _DEEPEST = 20_000, 32

_PLAIN_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map")}

Pair = tuple[yaml.Node, yaml.Node]


def value(text: str, place: str) -> Any:
    """What a piece of YAML holds."""
    root = _compose(text, place)
    return "" if root is None else _Reader().read(root, place, 0, as_text=True)


def entries(text: str, place: str, meaning: Callable[[str], str | None]) -> list[tuple[str, Any, str]]:
    """The key, the value and the place of each line of a config. `meaning` names a key's setting, if any."""
    root, reader = _compose(text, place), _Reader()
    if root is None:
        return []
    if not isinstance(root, yaml.MappingNode) or root.tag not in _PLAIN_TAGS:
        raise JarsError(f"{place}: a config is plain lines of 'key: value', such as 'task: halfcheetah'")
    found = []
    for key, node in list(reader.pairs(root, place, 0, lambda key: meaning(key) or key)):
        line = f"{place}:{key.start_mark.line + 1}"
        name, typed = (reader.read(part, line, 1, as_text=True) for part in (key, node))
        found.append((node, (str(name), typed, line)))
    # A key such as `defaults: &base` is there only to be merged.
    return [entry for node, entry in found if meaning(entry[0]) or id(node) not in reader.merged]


def _compose(text: str, place: str) -> yaml.Node | None:
    try:
        return yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise JarsError(f"{place}{line}: not valid YAML ({error.problem})") from None
    except yaml.YAMLError as error:
        raise JarsError(f"{place}: not valid YAML ({str(error).splitlines()[0]})") from None
    except JarsError as error:
        raise JarsError(f"{place}: {error}") from None


def _check_size(count: int, depth: int, place: str = "") -> None:
    if count > _MOST_VALUES or depth > _DEEPEST:
        past = (
            f"is nested more than {_DEEPEST} deep"
            if depth > _DEEPEST
            else f"has over {_MOST_VALUES:,} values"
        )
        raise JarsError(f"{place and f'{place}: with its aliases written out, '}the config {past}")


def _check_items(items: list[yaml.Node], place: str, are_widths: bool = False) -> None:
    """Refuses a list in which a comma may as well be part of a number. [64,128] is two numbers."""
    joined = [_joined(*pair) for pair in itertools.pairwise(items)]
    has_spaces = any(b.start_mark.index > a.end_mark.index + 1 for a, b in itertools.pairwise(items))
    for text in filter(None, joined):
        has_zero_first = re.fullmatch(r"[-+]?\d+,0\d.*", text)
        is_among_spaces = has_spaces and re.fullmatch(r"[-+]?\d+,\d+(e.*)?|[-+]?\d{1,3},\d{3}\.\d*", text)
        if has_zero_first or is_among_spaces or (are_widths and re.fullmatch(r"\d,\d{3}", text)):
            raise _ambiguous(text, place, "put a space after the comma")


def _check_keys(pairs: list[Pair], place: str) -> None:
    """Refuses {a: 1,000}, in which 000 would be a key, and {a:1}, which would be one key."""
    for key, item in pairs:
        if item.value == "" and isinstance(key, yaml.ScalarNode) and not key.style and ":" in key.value:
            raise JarsError(f"{place}: {key.value} needs a space after its colon")
    for (_, before), (key, item) in itertools.pairwise(pairs):
        if item.value == "" and (text := _joined(before, key)):
            raise _ambiguous(text, place, "write a list in [brackets]")


def _check_option(name: str, item: yaml.Node, place: str) -> None:
    """Refuses `a: 1,000`, which would be text, and `hidden: [1,500]`, which would be two layers."""
    if isinstance(item, yaml.ScalarNode) and not item.style and values.has_commas(item.value):
        raise _ambiguous(item.value, place, "write a list in [brackets], or text in quotes")
    if name == "hidden" and isinstance(item, yaml.SequenceNode):
        _check_items(item.value, place, are_widths=True)


def _joined(left: yaml.Node, right: yaml.Node) -> str | None:
    """Two values as they were typed, if nothing but a comma parts them and they could be one number."""
    if all(isinstance(node, yaml.ScalarNode) and not node.style for node in (left, right)):
        text = f"{left.value},{right.value}"
        if right.start_mark.index == left.end_mark.index + 1 and values.has_commas(text):
            return text
    return None


def _ambiguous(text: str, place: str, for_several: str) -> JarsError:
    return JarsError(
        f"{place}: {text} is ambiguous: write one number with no comma, such as 1024 or 0.5; "
        f"for several, {for_several}"
    )


class _Loader(yaml.BaseLoader):
    """Stops parsing as soon as a limit is passed."""

    count = depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.count, self.depth = self.count + 1, self.depth + 1
        _check_size(self.count, self.depth - 1)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Reader:
    def __init__(self) -> None:
        self.merged: set[int] = set()
        self._count = 0

    def read(self, node: yaml.Node, place: str, depth: int, *, as_text: bool = False) -> Any:
        self._visit(node, place, depth)
        if isinstance(node, yaml.ScalarNode):
            return node.value if as_text or node.style else values.guess(node.value)
        if isinstance(node, yaml.SequenceNode):
            _check_items(node.value, place)
            return tuple(self.read(item, place, depth + 1) for item in node.value)
        mapping: dict[str, tuple[str, Any]] = {}
        for key, item in self.pairs(node, place, depth, values.key):
            name = values.key(typed := str(self.read(key, place, depth + 1, as_text=True)))
            if name in mapping:
                raise JarsError(f"{place}: {name} is repeated")
            _check_option(name, item, place)
            mapping[name] = typed, self.read(item, place, depth + 1)
        return dict(mapping.values())

    def pairs(self, node: yaml.Node, place: str, depth: int, same: Callable[[str], str]) -> Iterator[Pair]:
        """A mapping's own pairs, and then those that `<<` brings in and that no earlier one overrides."""

        def name(pair: Pair) -> object:
            self._visit(pair[0], place, depth)
            return same(pair[0].value) if isinstance(pair[0], yaml.ScalarNode) else pair[0]

        own = [pair for pair in node.value if pair[0].value != "<<"]
        _check_keys(own, place)
        yield from own
        taken = set(map(name, own))
        for merge in (item for key, item in node.value if key.value == "<<"):
            for source in merge.value if isinstance(merge, yaml.SequenceNode) else [merge]:
                self._visit(source, place, depth + 1)
                if not isinstance(source, yaml.MappingNode):
                    raise JarsError(f"{place}: the merge key << takes a mapping, or a list of them")
                self.merged.add(id(source))
                new = [pair for pair in self.pairs(source, place, depth + 1, same) if name(pair) not in taken]
                yield from new
                taken.update(map(name, new))

    def _visit(self, node: yaml.Node, place: str, depth: int) -> None:
        self._count += 1
        _check_size(self._count, depth, place)
        if node.tag not in _PLAIN_TAGS:
            tag = node.tag.replace("tag:yaml.org,2002:", "!!")
            raise JarsError(f"{place}: a config holds plain values, and never builds objects such as {tag}")
