"""The forms that the setting `opponent` takes."""

from jars import names
from jars.envs import user_code
from jars.errors import JarsError
from jars.files import pretrained

RANDOM, POOL = "random", "pool"


def lasting_name(typed: str) -> str:
    """A name that means the same from any working folder. Nothing is imported."""
    if typed.strip().lower() in (RANDOM, POOL):
        return typed.strip().lower()
    if pretrained.locate(typed).exists():
        return pretrained.lasting_name(typed)
    if ":" in typed and names.runs_code(typed):
        return user_code.code_name(typed, "opponent")
    raise JarsError(
        f"the opponent {typed!r} is none of {RANDOM}, {POOL}, a run or policy file that exists, "
        "file.py:function and module:function"
    )
