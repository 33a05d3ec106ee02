"""Agents that make given tool calls. As a program, it reads a file and is then killed."""

import os
import signal
import sys

from flock import Flock
from flock.agents import TextAgent
from flock.testing import ScriptedModel, tool_call
from flock.tools import Workspace

GO = {"message": "Go."}


def calling(tools, *calls, **options):
    """An agent that makes these calls, a turn each, and replies with their results. A function is run in passing."""

    def reply(request):
        asked = max(at for at, message in enumerate(request.messages) if message["role"] == "user")
        results = [message["content"] for message in request.messages[asked:] if message["role"] == "tool"]
        if len(results) == len(calls):
            return "\x1f".join(results)
        call = calls[len(results)]
        return call() if callable(call) else call

    return TextAgent("coder", tools=tools, model=ScriptedModel(reply), max_turns=50, **options)


def results(result):
    return result.reply.split("\x1f")


def told(tools, *calls, **options):
    """What a model is told for each call."""
    return results(Flock().run(calling(tools, *calls), GO, **options))


def shell(command):
    return tool_call("shell", command=command)


def read(path, **lines):
    return tool_call("read_file", path=str(path), **lines)


def write(path, text):
    return tool_call("write_file", path=str(path), text=text)


def edit(path, old, new):
    return tool_call("edit_file", path=str(path), old=old, new=new)


if __name__ == "__main__":
    folder, journal = sys.argv[1:]
    agent = calling([Workspace(folder)], read("a"), write("b", "b"), lambda: os.kill(os.getpid(), signal.SIGKILL))
    Flock(agents=[agent], journal=journal).run(input=GO, run_id="r")
