"""The stages that both back ends share: from a program to a schedule, and the cache around the rest."""

import contextlib
import gc
import logging
import textwrap
import threading
from collections.abc import Callable, Iterator

from jars.kernels import cache, llvm
from jars.kernels.ir import UnsupportedError
from jars.kernels.jaxprs import Program
from jars.kernels.scalar.scalarize import scalarize
from jars.kernels.schedule import Schedule, schedule

logger = logging.getLogger("jars.kernels")

# LLVM's context is shared, and no kernel need be compiled by two threads.
lock = threading.Lock()

# Finding that a function is too large takes seconds, so refusals are cached too.
_REFUSAL = b"refused: "


def scheduled(program: Program, platform: str) -> Schedule:
    """The ordered scalar steps of a program, for the platform "cpu" or "cuda"."""
    return schedule(scalarize(program, platform), lockstep=platform == "cpu")


def kernel_name(program: Program, *machine: object) -> str:
    """Names the kernel of a program, in the cache and to XLA. `machine` is all else that shapes its code."""
    return f"jars_lanes_{cache.key(program.digest, llvm.version(), *machine)[:32]}"


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """The code that `build` returns, or the `UnsupportedError` that it raises, now or in an earlier run."""
    code = cache.read(name)
    if code is None:
        logger.info("compiling the lane kernel %s", name)
        try:
            with _no_garbage_collection():
                code = _with_room(build)
        except UnsupportedError as error:
            code = _REFUSAL + str(error).encode()
        cache.write(name, code)
    if code.startswith(_REFUSAL):
        raise UnsupportedError(code.removeprefix(_REFUSAL).decode())
    return code


@contextlib.contextmanager
def failing_to(action: str) -> Iterator[None]:
    """Turns any error, be it LLVM's, XLA's or a driver's, into a refusal, so that `vmap` can take over."""
    try:
        yield
    except UnsupportedError:
        raise
    except Exception as error:
        cause = textwrap.shorten(str(error), 400) or type(error).__name__
        raise UnsupportedError(f"its kernel failed to {action}: {cause}") from error


def _with_room(build: Callable[[], bytes]) -> bytes:
    """CPython keeps its frames in chunks of 16 kB, and maps a new one for each call that crosses the edge.

    A hot loop that happens to lie there runs five times slower. This frame is so large that it gets a chunk
    of 1 MB, with room for all the calls below it.
    """
    return build()


_with_room.__code__ = _with_room.__code__.replace(co_stacksize=2**16)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The collector would walk the growing graph again and again, and find nothing to free."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
