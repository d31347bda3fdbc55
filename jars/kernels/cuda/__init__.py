"""The CUDA back end: one world on each thread of a GPU. `build` and `backend` list the stages."""
