"""What differs between Windows and other systems in starting processes and typing commands."""

import os
import re
import shlex
import subprocess
import sys
import time
from typing import Any

# Arguments of `subprocess.Popen`.
OUT_OF_REACH_OF_CTRL_C: dict[str, Any]
# What writing raises once the reader has gone. Windows speaks of an invalid argument.
CLOSED_PIPE = OSError if os.name == "nt" else BrokenPipeError

if sys.platform == "win32":
    import _winapi

    OUT_OF_REACH_OF_CTRL_C = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

    def wait_for_the_end_of(parent: int) -> None:
        """Returns when the process with this id, which started this one, has ended."""
        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)

    def quoted(argument: str) -> str:
        """As it must be typed. Double quotes serve both cmd and PowerShell."""
        return (
            argument if re.fullmatch(r"[\w.:/\\-]+", argument) else '"{}"'.format(argument.replace('"', '""'))
        )

else:
    OUT_OF_REACH_OF_CTRL_C = {"start_new_session": True}

    def wait_for_the_end_of(parent: int) -> None:
        """Returns when the process that started this one has ended. A launcher may stand between them."""
        parent = os.getppid()
        while os.getppid() == parent:
            time.sleep(0.25)

    def quoted(argument: str) -> str:
        """As it must be typed."""
        return shlex.quote(argument)
