"""Time and memory of reading each kind of file, at a usual size and at ten times that.

python benchmarks/documents.py

Each file is read in a fresh process, after a small one of its kind has loaded the libraries.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pptx

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.documents import mail, parquet, pdf, saved, word, workbook

READ = """
import os, pathlib, re, sys
from flock.documents import read_document

def measure(name):
    path = pathlib.Path(name)
    characters = len(read_document(path.read_bytes(), path.suffix).text)
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
    return characters, sum(os.times()[:4]), peak / 1024

(_, *before), (characters, *after) = map(measure, sys.argv[1:])
print(f"{after[0] - before[0]:.2f} s, {after[1] - before[1]:.0f} MiB", end="")
"""
chance = random.Random(0)


def words(count):
    return " ".join(f"word{chance.randrange(5000)}" for _ in range(count))


def slides(count):
    deck = pptx.Presentation()
    for _ in range(count):
        deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1].text = words(60)
    return saved(deck.save)


def rows(count):
    return [[words(2), *range(number, number + 9)] for number in range(count)]


KINDS = {
    ".pdf": ("pages", 30, lambda n: pdf(*([(10, 10 + 5 * y, words(10)) for y in range(50)] for _ in range(n)))),
    ".docx": ("paragraphs", 500, lambda n: word(*(words(60) for _ in range(n)))),
    ".pptx": ("slides", 30, slides),
    ".xlsx": ("rows of 10 cells", 5000, lambda n: workbook(a=rows(n))),
    ".parquet": (
        "rows of 10 cells",
        5000,
        lambda n: parquet(**dict(zip("abcdefghij", zip(*rows(n), strict=True), strict=True))),
    ),
    ".html": ("paragraphs", 500, lambda n: "".join(f"<p>{words(60)}</p>" for _ in range(n)).encode()),
    ".eml": ("paragraphs", 500, lambda n: mail("\n".join(words(60) for _ in range(n)), cte="base64").as_bytes()),
}

if __name__ == "__main__":
    print("| File | Usual size | CPU time, added memory | At ten times that |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix, (unit, usual, make) in KINDS.items():
            small, *others = paths = [Path(folder, f"{count}{suffix}") for count in (1, usual, 10 * usual)]
            for path in paths:
                path.write_bytes(make(int(path.stem)))
            found = (subprocess.check_output([sys.executable, "-c", READ, small, path], text=True) for path in others)
            print(f"| `{suffix}` | {usual:,} {unit} | {' | '.join(found)} |", flush=True)
