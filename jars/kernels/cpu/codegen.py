"""From LLVM text to object code, on several cores.

llvmlite lets one thread in at a time, so the others are processes. They run this file as a script, and start
at once because it imports nothing else of jars.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor


def compile_object(source: str, triple: str, cpu: str, features: str) -> bytes:
    """The IR comes simplified already, so LLVM's own optimizer is skipped."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module = binding.parse_assembly(source)
    machine = binding.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    return machine.emit_object(module)


def compile_objects(sources: Sequence[str], *target: str) -> list[bytes]:
    """The first is compiled here, and each of the others in a process of its own."""

    def elsewhere(source: str) -> bytes | None:
        command = [sys.executable, "-P", __file__, *target]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        done = subprocess.run(command, input=source.encode(), capture_output=True, env=variables)
        return None if done.returncode else done.stdout

    with ThreadPoolExecutor(len(sources)) as threads:
        others = threads.map(elsewhere, sources[1:])
        objects = [compile_object(sources[0], *target), *others]
    # What failed there is tried here, where any error comes with its message.
    return [code or compile_object(source, *target) for code, source in zip(objects, sources, strict=True)]


if __name__ == "__main__":
    sys.stdout.buffer.write(compile_object(sys.stdin.read(), *sys.argv[1:]))
