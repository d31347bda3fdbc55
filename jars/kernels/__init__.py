"""The lane compiler: runs a small JAX function of one world as one kernel over many worlds.

A world runs on each SIMD lane of a CPU, or on each thread of an NVIDIA GPU. The modules here trace,
scalarize and schedule a function, and the back ends `cpu` and `cuda` turn the schedule into code.

Set JARS_LANES=0 to use `vmap` everywhere, JARS_THREADS to limit the threads, and JARS_CACHE_DIR to move
the cache.
"""

from jars.kernels.ir import UnsupportedError
from jars.kernels.jaxprs import real_numbers
from jars.kernels.primitive import lanes, one_lane, reads, show

__all__ = ["UnsupportedError", "lanes", "one_lane", "reads", "real_numbers", "show"]
