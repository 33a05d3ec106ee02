import io
import re
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from support.documents import cells, parquet, workbook

from flock import InputError
from flock.tables import read_rows, write_rows

FIELDS = {"item": str, "count": int}


@pytest.fixture
def read(tmp_path):
    def read(data, fields=FIELDS, name="in.xlsx", **options):
        (tmp_path / name).write_bytes(data)
        return list(read_rows(tmp_path / name, fields, ["item"], **options))

    return read


def written(path, rows):
    with write_rows(path, list(rows[0])) as write:
        for row in rows:
            write(row)
    return path


def test_typed_cells_are_taken_as_they_are(read):
    row = {"item": 7, "price": 1.234, "due": date(2024, 2, 1), "at": time(9, 30), "paid": True, "zip": 1234}
    data = workbook(
        lambda book: setattr(book.active["F2"], "number_format", "00000"), a=[list(row), list(row.values())]
    )
    (found,) = read(data, {"item": str, "price": Decimal, "due": date, "at": time, "paid": bool, "zip": str})
    assert found.values == row | {"item": "7", "price": Decimal("1.234"), "zip": "01234"}


def test_midnight_is_a_moment_and_a_hidden_column_is_an_input(read):
    rows = [["item", "at"], ["rope", datetime(2024, 2, 1)]]
    data = workbook(lambda book: setattr(book.active.column_dimensions["A"], "hidden", True), a=rows)
    assert read(data, {"item": str, "at": datetime})[0].values == {"item": "rope", "at": datetime(2024, 2, 1)}


def test_titles_and_gaps_are_skipped_and_rows_keep_their_numbers(read):
    rows = [["Stock in March"], [], [None, "Item", "Count"], [None, "rope", 4], [], [None, "nails", "many"]]
    good, bad = read(workbook(a=rows))
    assert (good.line, good.values) == (4, {"item": "rope", "count": 4})
    assert str(bad.error).startswith("Row 6, column 'count': 'many' is not a number")


def test_a_serial_number_is_not_taken_for_a_date(read):
    (row,) = read(workbook(a=[["item", "due"], ["rope", 45000]]), {"item": str, "due": date})
    assert "serial number" in str(row.error)


def test_the_sheet_is_the_one_with_the_columns_or_the_one_that_is_named(read):
    march, april = ([["item", "count"], [name, 1]] for name in ("rope", "nails"))
    assert read(workbook(Notes=[["Read me"], ["first"]], March=march))[0].values["item"] == "rope"
    both = workbook(March=march, April=april)
    assert read(both, sheet="april")[0].values["item"] == "nails"
    with pytest.raises(InputError, match=r"'March', 'April' all have the columns.*--sheet"):
        read(both)
    with pytest.raises(InputError, match="Did you mean 'April'"):
        read(both, sheet="Apirl")
    with pytest.raises(InputError, match="no sheet to choose"):
        read(b"item\na", name="in.csv", sheet="April")


def test_parquet_keeps_lists_and_missing_values(read):
    data = parquet(Item=["rope", None], count=[4.0, 1.0], tags=[["a"], []])
    good, bad = read(data, FIELDS | {"tags": list[str]}, "in.parquet")
    assert good.values == {"item": "rope", "count": 4, "tags": ["a"]} and str(bad.error).startswith("Row 2")


def test_text_in_a_workbook_stays_text(tmp_path):
    texts = ["=1+1", "{=1+1}", "007", "1e5", "https://example.org", "#N/A", "<r>a</r>", "TRUE"]
    path = written(tmp_path / "out.xlsx", [{"=title": text} for text in texts])
    assert cells(path) == [["=title"], *([text] for text in texts)]
    sheet = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert not re.search(b"<f[ >]", sheet) and b"hyperlink" not in sheet


def test_what_excel_would_change_is_written_as_text(tmp_path):
    row = {"n": 4, "day": datetime(2024, 1, 2), "id": 2**60, "at": datetime(2024, 1, 2, tzinfo=UTC), "tags": ["a"]}
    header, found = cells(written(tmp_path / "out.xlsx", [row | {"long": "x" * 40_000}]))
    assert found[:5] == [4, datetime(2024, 1, 2), str(2**60), "2024-01-02T00:00:00Z", '["a"]']
    assert header[5:] == ["long", "long (part 2)"] and "".join(found[5:]) == "x" * 40_000


def test_a_parquet_column_is_typed_where_its_values_agree(tmp_path):
    rows = [{"n": 1, "day": date(2024, 1, 2), "mixed": 1}, {"n": 2, "day": None, "mixed": "two"}]
    found = pd.read_parquet(written(tmp_path / "out.parquet", rows)).to_dict("list")
    assert found == {"n": [1, 2], "day": [date(2024, 1, 2), None], "mixed": ["1", "two"]}


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_rows_before_an_interruption_are_kept(tmp_path, suffix):
    with pytest.raises(KeyboardInterrupt), write_rows(path := tmp_path / f"out{suffix}", ["item"]) as write:
        write({"item": "rope"})
        raise KeyboardInterrupt
    assert [row.values for row in read_rows(path, FIELDS, ["item"])] == [{"item": "rope"}]


VALUES = st.one_of(
    st.text("a=+'<&_x0D\n\x01é🐑", min_size=1).map(lambda text: f"-{text}."),
    st.integers(-(10**14), 10**14),
    st.booleans(),
    st.dates(date(1950, 1, 1)),
)


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(value=VALUES)
def test_what_is_written_is_read_back(tmp_path_factory, suffix, value):
    path = written(tmp_path_factory.mktemp("table") / f"out{suffix}", [{"item": value}])
    ((found,),) = (row.values.values() for row in read_rows(path, {"item": Any}, ["item"]))
    assert (found, type(found)) == (value, type(value))


def test_a_formula_gives_its_result_or_else_its_text(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        (sheet := book.add_worksheet()).write_row(0, 0, ["item", "count"])
        sheet.write(1, 0, "rope")
        sheet.write_formula(1, 1, "=2*2", value=4)
    assert read(file.getvalue())[0].values["count"] == 4
    assert "'=2*2' is not a number" in str(read(workbook(a=[["item", "count"], ["rope", "=2*2"]]))[0].error)


def test_other_formats_under_the_old_suffix(read):
    assert read(workbook(a=[["item"], ["rope"]]), name="in.xls")[0].values == {"item": "rope"}
    with pytest.raises(InputError, match="text under the name of a workbook"):
        read(b"item\trope", name="in.xls")
