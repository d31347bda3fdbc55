"""Reads the ARS authors' `lin_policy_plus.npz`: a pickled object array `[M, mean, std]`.

The pickle never reaches NumPy, whose own `__setstate__` trusts what it is given. It can only fill
in the inert records below, and arrays of plain numbers are then built from their bytes.
"""

import pickle
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np

from jars import spaces
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.errors import JarsError
from jars.files import archive
from jars.policies import linear

_MEMBER = "arr_0.npy"

# Inputs that were constant in training were zeroed then, but are saved with a deviation near 1e-8.
CONSTANT_STD = 1.1e-7


def is_ars_file(path: Path) -> bool:
    """Whether a file is in the ARS authors' format and not in jars' own."""
    if not path.is_file() or not zipfile.is_zipfile(path):
        return False
    with archive.damage(path), zipfile.ZipFile(path) as file:
        return file.namelist() == [_MEMBER]


def read(path: Path) -> Actor:
    """The policy `M @ ((observation - mean) / std)`, unclipped."""
    with archive.damage(path), zipfile.ZipFile(path) as file, file.open(_MEMBER) as member:
        archive.check_unpacked_size(path, file)
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        content = _Unpickler(member, path).load() if dtype.hasobject else None
        if shape != (3,) or not isinstance(content, _Array):
            raise JarsError(f"{path} is not a policy: an ARS file holds [M, mean, std] in arr_0")
        weights, mean, std = (_numbers(item, path) for item in content.state[-1])

    # Without a filter, the authors' code saves a mean of 0 and a deviation of 1 as bare numbers.
    if weights.ndim != 2 or not weights.size or {mean.shape, std.shape} - {(), weights.shape[1:]}:
        shapes = f"{weights.shape}, {mean.shape} and {std.shape}"
        raise JarsError(f"{path} is not a policy: M, mean and std have the shapes {shapes}")
    actions, features = weights.shape
    scale = np.where(std < CONSTANT_STD, 0.0, 1.0 / np.maximum(std, CONSTANT_STD))
    unbounded = spaces.Box((-np.inf,) * actions, (np.inf,) * actions)
    controller = Controller(linear(clip=False), (spaces.Field((), (features,)),), unbounded)
    scaling = Scaling(*(jax.device_put(np.full(features, x, np.float32)) for x in (mean, scale)))
    return Actor(controller, {"weights": jax.device_put(weights.astype(np.float32))}, scaling)


class _Record:
    """What a pickle passed to a constructor, and the state that it then set."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Record):
    """Its state is (version, shape, type, Fortran order, data)."""


class _Scalar(_Record):
    """Its arguments are (type, data)."""


class _Type(_Record):
    """Its arguments begin with a code such as "f8", and its state with (version, byte order)."""


class _Bytes(_Record):
    """Protocol 2 spells bytes as a call with the arguments (text, "latin1")."""


_RECORDS = {
    ("numpy", "ndarray"): _Array,
    ("numpy", "dtype"): _Type,
    ("_codecs", "encode"): _Bytes,
    **{(f"numpy.{core}.multiarray", "_reconstruct"): _Array for core in ("core", "_core")},
    **{(f"numpy.{core}.multiarray", "scalar"): _Scalar for core in ("core", "_core")},
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="latin1")
        self.path = path

    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _RECORDS:
            asked = f"{module}.{name}"
            raise JarsError(f"{self.path} asks for {asked!r}, and an ARS file may hold only NumPy arrays")
        return _RECORDS[module, name]


def _numbers(item: Any, path: Path) -> np.ndarray:
    if isinstance(item, int | float):
        return np.array(float(item))
    if isinstance(item, _Scalar):
        shape, fortran, (kind, data) = (), False, item.arguments
    elif isinstance(item, _Array):
        _, shape, kind, fortran, data = item.state
    else:
        raise JarsError(f"{path} holds a {type(item).__name__}, and an ARS file may hold only NumPy arrays")
    code = f"{kind.state[1]}{kind.arguments[0]}"
    if not re.fullmatch(r"[<>|=][fiu][1248]", code):
        raise JarsError(f"{path} holds an array of type {code!r}, and an ARS file may hold only numbers")
    data = data.arguments[0] if isinstance(data, _Bytes) else data
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, code)
    return values.reshape(shape, order="F" if fortran else "C").astype(np.float64)
