"""The first program in the sandbox: saves the code, limits itself, and becomes that code.

It is passed as text, and so may import the standard library only.
"""

import os
import resource
import sys
from contextlib import suppress


def launch(descriptor: int, **limits: int) -> None:
    with open(descriptor, "rb") as source, open("main.py", "wb") as program:
        program.write(source.read())
    for name, cap in limits.items():
        with suppress(ValueError):  # A lower limit holds already.
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (cap, cap))
    os.execve(sys.executable, [sys.executable, "-I", "-u", "-X", "utf8", "main.py"], {})
