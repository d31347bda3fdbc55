"""Files of records: a line of JSON for each task, variant and seed."""

import json
from pathlib import Path

from benchmarks.harness import ROOT, timing
from benchmarks.harness.timing import Result
from jars.files import archive

# The records behind the manual's tables.
FOLDER = ROOT / "benchmarks" / "results"


def read(file: Path) -> list[Result]:
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def write(file: Path, records: list[Result]) -> None:
    lines = "".join(json.dumps(x, separators=(",", ":")) + "\n" for x in sorted(records, key=_name))
    file.parent.mkdir(parents=True, exist_ok=True)
    archive.replace_file(file, lines.encode())


def has(file: Path, fields: Result) -> bool:
    """Whether some record has all these fields, with these values."""
    return any(fields.items() <= record.items() for record in read(file))


def put(file: Path, record: Result) -> None:
    """Stores a record with this machine's name, in place of any of the same task, variant and seed."""
    machine = "{processor}, {cores} cores".format(**timing.machine())
    write(file, [*(old for old in read(file) if _name(old) != _name(record)), record | {"machine": machine}])


def _name(record: Result) -> tuple[str, str, int]:
    return record["task"], record["variant"], record["seed"]
