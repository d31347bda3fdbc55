"""Which way each use of `lanes` goes as a program is lowered: to a kernel, or to `vmap` and why."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

from jars.kernels.compiler import logger
from jars.kernels.ir import UnsupportedError


@dataclasses.dataclass
class Record:
    """The kernels that were made, and the reasons why others were not."""

    kernels: set[str] = dataclasses.field(default_factory=set)  # the `NAME` of each back end that made one
    reasons: list[str] = dataclasses.field(default_factory=list)  # for falling back


_record: contextvars.ContextVar[Record | None] = contextvars.ContextVar("record", default=None)


@contextlib.contextmanager
def recorded() -> Iterator[Record]:
    """Collects the ways taken within it. The outermost one logs each reason once, as it ends.

    An episode that falls back holds steps that are tried in their turn, and often fail for the same reason.
    """
    if (record := _record.get()) is not None:
        yield record
        return
    token = _record.set(record := Record())
    try:
        yield record
    finally:
        _record.reset(token)
        for reason in dict.fromkeys(record.reasons):
            logger.warning(
                "jars: running by vmap, as the lane compiler cannot take this function: %s", reason
            )


def fall_back(error: UnsupportedError, strict: bool) -> None:
    """Notes why `vmap` takes over, or with `strict` raises."""
    if strict:
        raise UnsupportedError(f"the lane compiler cannot run this function: {error}") from None
    with recorded() as record:
        record.reasons.append(str(error))
