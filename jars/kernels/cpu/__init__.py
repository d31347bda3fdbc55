"""The CPU back end: one world on each SIMD lane, on all cores. `backend` lists the stages."""
