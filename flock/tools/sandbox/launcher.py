"""The first program in the sandbox: saves the code, limits itself, and becomes that code.

It is passed as text, and so may import the standard library only.
"""

import os
import resource
import sys

if __name__ == "__main__":
    descriptor, *pairs = sys.argv[1:]
    with open(int(descriptor), "rb") as source, open("main.py", "wb") as program:
        program.write(source.read())
    for name, value in (pair.split("=") for pair in pairs):
        kind = getattr(resource, f"RLIMIT_{name}")
        ceiling = resource.getrlimit(kind)[1]
        cap = int(value) if ceiling == resource.RLIM_INFINITY else min(int(value), ceiling)
        resource.setrlimit(kind, (cap, cap))
    os.execve(sys.executable, [sys.executable, "-I", "-u", "-X", "utf8", "main.py"], {})
