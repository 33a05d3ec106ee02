import json
import tracemalloc
from datetime import date
from typing import Any

import pytest

from flock.errors import InputError
from flock.tables import read_rows, splitting

FIELDS = {"text": str, "item_count": int}
CLEAN = [{"text": "Hi, Zoë", "item_count": 1}, {"text": "007", "item_count": 2}]
CSV = 'text,item_count\n"Hi, Zoë",1\n007,2\n'
JSONL = "".join(json.dumps(row) + "\n" for row in CLEAN)


@pytest.fixture
def read(tmp_path):
    def read(content, fields=FIELDS, required=("text",), name="in.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rows(tmp_path / name, fields, required, **options)

    return read


def values(rows):
    assert [row.error for row in rows] == [None] * len(rows)
    return [row.values for row in rows]


SAVED_FORMS = {
    "clean": CSV,
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "decomposed accents": CSV.replace("ë", "e\u0308"),
    "semicolons": "text;item_count\nHi, Zoë;1\n007;2",
    "tabs": "text\titem_count\nHi, Zoë\t1\n007\t2",
    "sep line": "sep=:\ntext:item_count\nHi, Zoë:1\n007:2",
    "markdown": "| text | item_count |\n|---|--:|\n| Hi, Zoë | 1 |\n| 007 | 2 |",
    "fence": f"```csv\n{CSV}```\n",
    "padding": ' TEXT , Item-Count \n "Hi, Zoë" , 1\n 007 ,"2" \n',
    "wrapped header": CSV.replace("item_count", '"Item\nCount"'),
    "titles": f'"Export; March\n\nText\nMade by,Ann,today\n,,\n{CSV}',
    "empty rows and columns": ',text,item_count,,\n\n,"Hi, Zoë",1,,\n,,,,\n  \n,007,2\n;;\n',
    "joined files": CSV.replace("007", "text,item_count\n007"),
    "json lines": JSONL,
    "typed json lines": '{"Text": "Hi, Zoë", "item count": "1"},\r\n\n// next\n{"text":"007","item_count":2}',
    "json array": json.dumps(CLEAN),
    "indented array": json.dumps(CLEAN, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in CLEAN),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_reads_like_the_clean_file(read, form):
    rows = read(SAVED_FORMS[form])
    assert values(rows) == CLEAN
    assert rows.columns == ["text", "item_count"]


def test_one_column_keeps_separators_and_quotes(read):
    rows = read('Messages\n\ntext\nHi, you; ok\n"Well" I said, no\n"a, ""b""\nc"\n5" nail, bent\n')
    assert [row["text"] for row in values(rows)] == [
        "Hi, you; ok",
        '"Well" I said, no',
        'a, "b"\nc',
        '5" nail, bent',
    ]
    assert [row.line for row in rows] == [4, 5, 6, 8]


def test_other_columns_are_kept(read):
    assert values(read(",Text,Note,Note\n0,a,b,c\n")) == [{"column 1": "0", "text": "a", "Note": "b", "Note (2)": "c"}]


def test_empty_optional_cells_are_absent_unless_text(read):
    rows = read("text,n,note\na,,\nb\n", {"text": str, "n": int | None, "note": Any})
    assert values(rows) == [{"text": "a", "note": ""}, {"text": "b", "note": ""}]


def test_json_values_keep_their_types(read):
    fields = {"text": str, "n": int, "m": int | None, "tags": list[str]}
    rows = read('{"text": 7, "n": null, "m": null, "tags": ["a"]}\n{"text": " a\u2028b"}', fields)
    assert values(rows) == [{"text": "7", "m": None, "tags": ["a"]}, {"text": " a\u2028b"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,item_count\na,1\nb,many\nc,3", "Line 3, column 'item_count': 'many' is not a number"),
        ("text,item_count\na,1\n,2\nc,3", "Line 3, column 'text': The value is empty"),
        ("text,item_count\na,1\nb, or so,2\nc,3", "Line 3: it has 3 cells but the header has 2"),
        ("text,item_count,\na,1,\nb,2,lost\nc,3,", "leaves 'lost' over"),
        ('{"text":"a"}\n{"text":\n{"text":"c"}', "Line 2: '{\"text\":' is not valid JSON"),
        ('{"text":"a"}\n[1]\n{"text":"c"}', "Line 2: [1] is not a JSON object"),
        ('[{"text":"a"},\n{"text":NaN},\n{"text":"c"}]', "Line 2, column 'text': nan is not a finite"),
    ],
)
def test_a_bad_row_does_not_lose_the_others(read, content, message):
    first, bad, last = read(content)
    assert message in str(bad.error)
    assert [row["text"] for row in values([first, last])] == ["a", "c"]


def test_a_last_row_of_totals_is_not_run(read):
    data, total = read("text,item_count\nTotal,1\nTotal,1\n")
    assert data.error is None
    assert "row of totals" in str(total.error)


def test_other_cells_settle_ambiguous_ones(read):
    fields = {"due": date, "price": float, "n": int}
    first, _ = values(read("due;price;n\n01/02/2024;1,234;1.234\n25/03/2024;2,5;1\n", fields, ()))
    assert first == {"due": date(2024, 2, 1), "price": 1.234, "n": 1234}


@pytest.mark.parametrize("others", ["2024-03-25\n25 Mar 2024", "25/03/2024\n03/25/2024"])
def test_no_evidence_or_mixed_evidence_settles_nothing(read, others):
    first, *rest = read(f"due\n01/02/2024\n{others}", {"due": date}, ())
    assert "ambiguous" in str(first.error)
    assert values(rest) == [{"due": date(2024, 3, 25)}] * 2


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (
            "Title\n\nTxt,id\na,1\n",
            "in.csv",
            "'text' is missing. Did you mean 'Txt'. Columns found: 'Txt', 'id'",
        ),
        ("text,Text \na,b\n", "in.csv", "'text' and 'Text' both match"),
        ('{"text": "a", "TEXT": "b"}', "in.jsonl", "both match"),
        ("", "in.csv", "no rows"),
        ("text,id\n,\n", "in.csv", "no rows"),
        ("[]", "in.json", "no rows"),
        (("text\n" + "a\n" * 9000 + "é").encode("cp1252"), "in.csv", "not utf-8 text.*--encoding"),
        (CSV.encode("utf-16-le"), "in.csv", "--encoding"),
        (b"PK\x03\x04", "in.XLSX", "workbook"),
        ('text,id\n"a,1\nb,2\n', "in.csv", "Line 2: a quote .* never closed"),
        ('text,id\n"a,1\nb,2\n"c, d",3\n', "in.csv", "Line 2: a quote .* never closed"),
        ("{'text': 'a'}", "in.jsonl", "No row can be read. Line 1"),
        ('[{"text": "a"},\n{"text" "b"}]', "in.json", "Line 2 is not valid JSON"),
        ('[{"text": "a"},\n', "in.json", "no closing"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_of_the_whole_file_are_raised_at_once(read, content, name, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read(content, name=name)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_rows(tmp_path / "gone.csv", FIELDS, ())
    with pytest.raises(InputError, match="folder"):
        read_rows(tmp_path, FIELDS, ())


def test_a_named_encoding(read):
    assert values(read(CSV.encode("utf-16"), encoding="utf-16")) == CLEAN
    with pytest.raises(InputError, match="'klingon' is not a text encoding"):
        read(CSV, encoding="klingon")


def test_long_cells_are_read_up_to_the_limit(read, monkeypatch):
    text = "\n".join(["word, " * 200 + "end"] * 300)
    assert values(read(f'text,item_count\n"{text}",1\n')) == [{"text": text, "item_count": 1}]
    monkeypatch.setattr(splitting, "MAX_QUOTED_CELL", 5000)
    with pytest.raises(InputError, match="Line 2: a quoted cell runs past 5,000"):
        read(f'text,item_count\n"{text}",1\n')


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.json"])
def test_memory_stays_well_below_the_size_of_the_file(tmp_path, name):
    text, count = "x" * 2000, 2000
    line = json.dumps({"text": text})
    forms = {"in.csv": "text\n" + f"{text}\n" * count, "in.jsonl": f"{line}\n" * count}
    (tmp_path / name).write_text(forms.get(name) or f"[{','.join([line] * count)}]")
    tracemalloc.start()
    try:
        matching = sum(row.values == {"text": text} for row in read_rows(tmp_path / name, FIELDS, ()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert matching == count
    assert peak < len(text) * count / 2


def test_a_name_repeated_across_a_whole_sheet_is_numbered_around_taken_names(read):
    (row,) = values(read("Text,n (3)" + ",n" * 16_000 + "\na" + ",1" * 16_001 + "\n"))
    assert list(row) == ["text", "n (3)", "n", "n (2)", *(f"n ({number})" for number in range(4, 16_002))]


def test_a_json_number_is_never_a_date_in_1970(tmp_path):
    (path := tmp_path / "in.jsonl").write_text('{"due": 20240131}\n{"due": 1706659200}\n')
    compact, unix = read_rows(path, {"due": date}, ["due"])
    assert "Unix time" in str(compact.error) and unix.error is None
