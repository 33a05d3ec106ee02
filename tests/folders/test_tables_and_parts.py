import random
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.documents import cells, pdf, word

from flock import FlockError
from flock.documents.splitting import split_by_content

INVOICES = {f"{n}.txt": f"Number: 00{n}\nTotal: 1,2{n}0.50\nDue: 2{n}/03/2024\nNote: =cmd({n})" for n in range(1, 4)}
FIELDS = ["number", "total", "due", "note"]


def lines(path):
    return path.read_text(encoding="utf-8-sig").splitlines()


@pytest.mark.parametrize(
    ("shape", "plan", "calls"), [("map", {"fields": FIELDS}, 4), ("reduce", {"fields": FIELDS}, 4), ("table", {}, 5)]
)
def test_one_table_has_a_row_a_file_and_an_edit_costs_one_call(flow, shape, plan, calls):
    flow.create(shape, INVOICES, "Read the invoices in `docs/`. Put them all in `out/invoices.csv`.", **plan)
    assert (flow.calls(), flow.calls(), list(flow.outputs())) == (calls, 0, ["invoices.csv"])
    table = flow.out / "invoices.csv"
    assert lines(table)[:2] == ["file,number,total,due,note", "1.txt,001,1210.50,2024-03-21,'=cmd(1)"]
    flow.write("docs/2.txt", INVOICES["2.txt"].replace("1,220.50", "7.25"))
    assert flow.calls() == 1 and lines(table)[2].startswith("2.txt,002,7.25,")
    (flow.root / "docs/3.txt").unlink()
    table.unlink()
    assert flow.calls() <= (shape == "table") and len(lines(table)) == 3


def test_a_workbook_has_typed_columns(flow):
    flow.create("map", INVOICES, "Put the invoices in `docs/` in `out/invoices.xlsx`.", fields=FIELDS)
    flow.run()
    assert cells(flow.out / "invoices.xlsx")[1] == ["1.txt", "001", 1210.5, datetime(2024, 3, 21), "=cmd(1)"]
    assert flow.run().written == []


def test_a_file_that_fails_keeps_its_row_and_an_edited_table_is_left_alone(flow):
    flow.create("map", INVOICES, "Put all of `docs/` in `out/invoices.csv`.", fields=FIELDS)
    flow.run()
    flow.write("docs/1.txt", b"\0\1")
    assert list(flow.run().failures) == ["1.txt"] and len(lines(flow.out / "invoices.csv")) == 4
    flow.write("out/invoices.csv", "mine")
    with pytest.raises(FlockError, match="was edited"):
        flow.run()


def test_a_long_file_is_translated_part_by_part_and_an_edit_redoes_its_part(flow):
    chance = random.Random(0)
    paragraphs = [" ".join(f"w{chance.randrange(999)}" for _ in range(60)) + "." for _ in range(200)]
    flow.create("map", {"a.md": "\n\n".join(paragraphs)}, "Translate `docs/`: `a.md` becomes `a.fr.md`.")
    flow.intercept = lambda text: text.partition("\n\n")[2].upper()
    assert flow.calls() > 8 and flow.outputs() == {"a.fr.md": "\n\n".join(paragraphs).upper() + "\n"}
    for at in (3, 100, 199):
        paragraphs[at] += " One more sentence."
        flow.write("docs/a.md", "\n\n".join(paragraphs))
        assert flow.calls() == 1 and flow.outputs() == {"a.fr.md": "\n\n".join(paragraphs).upper() + "\n"}


@given(st.text("ab. \n語🐑", max_size=300), st.integers(4, 60))
def test_splitting_by_content_loses_nothing(text, room):
    pieces = list(split_by_content(text, room))
    assert "".join(pieces) == text and all(0 < len(piece.encode()) <= room for piece in pieces)


def test_saving_again_with_the_same_text_is_free(flow):
    flow.create("map", {"a.docx": word("Rent.")})
    flow.run()
    flow.write("docs/a.docx", word("Rent.", author="Another"))
    assert flow.calls() == 0
    flow.write("docs/a.docx", word("Rent.", header="Case 7"))
    assert flow.calls() == 1


def test_an_upgrade_pays_only_for_files_that_now_read_differently(flow, monkeypatch):
    same = {"a.docx": word("Rent."), "b.pdf": pdf([(9, 9, "Net"), (9, 20, "Tax")])}
    other = {"c.docx": word("Rent.", header="Case 7"), "d.pdf": pdf([(9, 20, "Tax"), (9, 9, "Net")])}
    flow.create("map", same | other)
    with monkeypatch.context() as released:  # It knew every file by its bytes, and had one table.
        released.setattr("flock.folders.run.set_versions", lambda *_: None)
        flow.run(reads="text")
    with closing(sqlite3.connect(flow.root / ".flock/outputs.db")) as ledger:
        ledger.executescript("DROP TABLE origin; DROP TABLE table_rows; DROP TABLE readings; PRAGMA user_version = 0")
    assert sorted(flow.run(reads="text").changed) == sorted(other) and len(flow.sent) == 2
    assert flow.calls(reads="text") == 0


def test_a_newer_ledger_is_refused(flow):
    flow.create("map", {"a.md": "Bees."})
    flow.run()
    with closing(sqlite3.connect(flow.root / ".flock/outputs.db")) as ledger:
        ledger.execute("PRAGMA user_version = 99")
    with pytest.raises(FlockError, match=r"format 99.*Upgrade"):
        flow.run()
