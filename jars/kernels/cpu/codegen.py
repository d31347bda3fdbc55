"""From LLVM text to object code, on several cores.

llvmlite lets one thread in at a time, so the others are processes. They run this file as a script, and start
at once because it imports nothing else of jars.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def compile_object(source: str, triple: str, cpu: str, features: str) -> bytes:
    """The IR comes simplified already, so LLVM's own optimizer is skipped."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module = binding.parse_assembly(source)
    # The loader on Windows may put code and its constants over 2 GB apart, so there addresses have 64 bits.
    reloc, model = ("static", "large") if "windows" in triple else ("pic", "small")
    machine = binding.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc=reloc, codemodel=model
    )
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    return machine.emit_object(module)


def compile_objects(sources: Sequence[str], *target: str) -> list[bytes]:
    """The first is compiled here, and each of the others in a process of its own."""

    def elsewhere(source: str) -> bytes | None:
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        # The code comes back in a file, since a site's start-up scripts may print.
        with (
            contextlib.suppress(OSError, subprocess.CalledProcessError),
            tempfile.TemporaryDirectory() as folder,
        ):
            out = Path(folder, "module.o")
            command = [sys.executable, "-P", __file__, str(out), *target]
            subprocess.run(command, input=source.encode(), capture_output=True, env=variables, check=True)
            return out.read_bytes()
        return None

    with ThreadPoolExecutor(len(sources)) as threads:
        others = threads.map(elsewhere, sources[1:])
        objects = [compile_object(sources[0], *target), *others]
    # What failed there is tried here, where any error comes with its message.
    return [code or compile_object(source, *target) for code, source in zip(objects, sources, strict=True)]


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(compile_object(sys.stdin.read(), *sys.argv[2:]))
