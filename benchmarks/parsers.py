"""Fuzzes Flock's own parsers under a 2 GB cap: no stray exception, and time that grows with the text alone.

python benchmarks/parsers.py [SECONDS_EACH] [PARSER...]

The exit status is 1 if there is a finding.
"""

import random
import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from flock import FlockError
from flock.engine.declare.signature import Signature
from flock.engine.llm.parsing import parse_reply
from flock.engine.llm.prompts import fill
from flock.folders.prompt import read_prompt
from flock.models.wire.sse import EventParser
from flock.tables import read_rows
from flock.workflows import LlamaParser, OpenAIParser, text

FOLDER = Path(tempfile.mkdtemp())
(FOLDER / "docs").mkdir()
ANSWER = Signature.of("a: int, b: str = ''")
COMMON = [*"a1 \n\r\t\\\"'{}[](),:.-<>/\0é", "\ud83d", "9" * 30]


def signature(given):
    Signature.of(given).schema  # noqa: B018


def reply(given):
    with suppress(ValueError):  # The model is then asked again.
        parse_reply(given, ANSWER)


def prompt(given):
    (FOLDER / "prompt.md").write_text(f"docs/ {given}", errors="replace")
    read_prompt(FOLDER)


def table(given):
    (FOLDER / "rows.csv").write_text(f"a,b\n{given}", errors="replace")
    list(read_rows(FOLDER / "rows.csv", {"a": int, "b": str}, ["a"]))


JSON = ['{"a":', '{"name":"f","arguments":', "```", "null", "1e999"]
# Each parser, the words of its language, and the longest text to try.
PARSERS = {
    "signature": (signature, [*"|=", "a:", "int", "list[", "dict[str,", "Literal[", "None", ", b", "a|(,"], 80_000),
    "template": (lambda given: fill(given, {"a": "{a}"}), ["{a}", "{a.b"], 400_000),
    "workflow-template": (lambda given: text.fill(given, {"a": "{a}"}), ["{a}", "{{a}}"], 400_000),
    "reply": (reply, [*JSON, "<think>", "</think>"], 400_000),
    "tool-call": (OpenAIParser().parse, JSON, 400_000),
    "tagged-call": (LlamaParser().parse, [*JSON, "<function=f>", "<function=", "</function>"], 400_000),
    "events": (lambda given: EventParser().feed(given.encode(errors="replace")), ["data:", "data"], 400_000),
    "prompt": (prompt, [*"`$*“”", "out/", "docs/", ".md", "a.md ", "NAME", "pdf files in ", "~", "../"], 19_000),
    "table": (table, [*";|#", '""', "Total", "a,b\n"], 100_000),
}


def seconds(parse, given):
    started = time.process_time()
    with suppress(FlockError):
        parse(given)
    return time.process_time() - started


def fuzz(name, duration):
    parse, own, longest = PARSERS[name]
    chance, findings, count, deadline = random.Random(0), {}, 0, time.process_time() + duration

    def some(most):
        return "".join(chance.choice(chance.choice([own, COMMON])) for _ in range(chance.randint(1, most)))

    while time.process_time() < deadline:
        start, unit, end = (shape := some(3), some(3), some(3))
        short = [some(12) for _ in range(200)]
        count += len(short) + 2
        try:
            for shape in short:
                seconds(parse, shape)
            shape = start, unit, end
            small, large = (
                seconds(parse, start + unit * (size // len(unit)) + end) for size in (longest // 8, longest)
            )
        except Exception as error:
            findings.setdefault(type(error).__name__, f"{shape!a}: {str(error)[:100]!a}")
        else:
            if large > 0.25 and large > 24 * small:
                findings[f"slow {unit!a}"] = f"{shape!a}: {small:.2f} s, and {large:.2f} s at eight times the length"
    print(f"{name}: {count:,} texts", *(f"  {kind}: {case}" for kind, case in findings.items()), sep="\n", flush=True)
    return findings


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))
    duration = float(sys.argv[1]) if sys.argv[1:] else 20
    sys.exit(any([fuzz(name, duration) for name in sys.argv[2:] or PARSERS]))  # noqa: C419
