import csv
import io
import json
import random
import re
from datetime import date, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from flock.errors import InputError
from flock.tables import json_line, read_rows, write_rows


class Score(BaseModel):
    value: float


class Opaque:
    def __str__(self):
        return "opaque"


def written_cell(tmp_path, value):
    with write_rows(tmp_path / "out.csv", ["=name"]) as write:
        write({"=name": value})
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, [cell] = csv.reader(file)
    assert header == ["'=name"]
    return cell


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t1", "＝1", "- item"])
def test_no_cell_becomes_a_formula(tmp_path, text):
    assert written_cell(tmp_path, text) == f"'{text}"


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (-3, "-3"),
        (-1e-9, "-1e-09"),
        (Decimal("-1.50"), "-1.50"),
        (None, ""),
        (True, "true"),
        (date(2024, 1, 2), "2024-01-02"),
        ({"é": [Score(value=1)]}, '{"é": [{"value": 1.0}]}'),
        (b"\xff\x00", "_wA="),
        (Opaque(), "opaque"),
        ("a\ud800", "a\\ud800"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_as_cells(tmp_path, value, cell):
    assert written_cell(tmp_path, value) == cell


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_no_separator_makes_a_formula(tmp_path, suffix):
    rng = random.Random(3)
    pieces = [*',;|\t\n\r" a', "=F(1)", "+F(1)", "-F(1)", "@F(1)", "- F(1)", "-2+F(1)"]
    with write_rows(path := tmp_path / f"out{suffix}", ["a", "b"]) as write:
        for _ in range(3000):
            write({name: "".join(rng.choices(pieces, k=rng.randrange(6))) for name in "ab"})
    text = path.read_bytes().decode("utf-8-sig")
    for separator in ",;|\t":
        cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for cell in row]
        assert [cell for cell in cells if re.match(r" *[=+@-]", cell)] == []


@pytest.mark.parametrize("text", ["a; b", "To do:\n- this\n- that", "1;-2;-3.5", "a, @kim", "|---|---|", "[1, -2]"])
def test_harmless_text_is_only_quoted(tmp_path, text):
    assert written_cell(tmp_path, text) == text
    assert f'"{text}"' in (tmp_path / "out.csv").read_text()


def test_json_line_is_one_line_of_valid_json():
    loop = []
    loop.append(loop)
    line = json_line({"text": "é\n\u2028\ud800", "odd": [Score(value=float("nan")), Opaque()], "loop": loop})
    assert len(line.encode().decode().splitlines()) == 1
    assert json.loads(line) == {
        "text": "é\n\u2028\ud800",
        "odd": [{"value": "NaN"}, "opaque"],
        "loop": "[[...]]",
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [("o.CSV", "\ufeffa,b\r\né,\r\n"), ("o.tsv", "\ufeffa\tb\r\né\t\r\n"), ("o.ndjson", '{"a": "é"}\n')],
)
def test_each_row_is_on_disk_once_written(tmp_path, name, content):
    with write_rows(tmp_path / name, ["a", "b"]) as write:
        write({"a": "é"})
        assert (tmp_path / name).read_bytes() == content.encode()


@pytest.mark.parametrize(("name", "message"), [("o.docx", "Use .jsonl"), ("no/o.csv", "cannot be written")])
def test_a_bad_destination_is_refused_on_entry(tmp_path, name, message):
    with pytest.raises(InputError, match=message), write_rows(tmp_path / name, ["a"]):
        pytest.fail("The block was entered.")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl"])
def test_written_rows_read_back_the_same(tmp_path, suffix):
    rng = random.Random(7)

    def text():
        return "a" + "".join(rng.choices("ab ,;|\t\n\"'\\é中\u2028", k=rng.randrange(12))) + "z"

    kinds = {
        "text": (str, text),
        "note": (str, text),
        "n": (int, lambda: rng.randrange(-(10**20), 10**20)),
        "price": (float, lambda: rng.uniform(-1, 1) * 10 ** rng.randrange(-20, 20)),
        "done": (bool, lambda: rng.random() < 0.5),
        "due": (date, lambda: date(2020, 1, 1) + timedelta(rng.randrange(3000))),
        "tags": (list[str], lambda: [text() for _ in range(rng.randrange(3))]),
    }
    path = tmp_path / f"rows{suffix}"
    for _ in range(100):
        fields = {name: kinds[name][0] for name in rng.sample(list(kinds), rng.randint(1, len(kinds)))}
        rows = [{name: kinds[name][1]() for name in fields} for _ in range(rng.randint(1, 8))]
        with write_rows(path, list(fields)) as write:
            for row in rows:
                write(row)
        assert [(row.values, row.error) for row in read_rows(path, fields, fields)] == [(row, None) for row in rows]
