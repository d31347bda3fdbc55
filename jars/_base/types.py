"""Types that several parts of jars share."""

from typing import Any

PyTree = Any
