"""MuJoCo's dynamics for one world in plain JAX, with MJX's interface: `from jars import physics as mjx`.

Within jars, `model.reader.read` takes a model, and `dynamics` steps it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jars.physics.interface import Data, Model, forward, get_data, make_data, put_data, put_model, step

__all__ = ["Data", "Model", "forward", "get_data", "make_data", "put_data", "put_model", "step"]


def __getattr__(name: str) -> Any:
    # On first use, for it loads MuJoCo.
    if name not in __all__:
        raise AttributeError(f"jars.physics has no {name}; of MJX's names it has {', '.join(__all__)}")
    return getattr(importlib.import_module("jars.physics.interface"), name)
