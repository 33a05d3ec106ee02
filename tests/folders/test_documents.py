import base64
import io
import json
import sys

import docx
import pypdfium2
import pytest
from fpdf import FPDF
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flock.documents.splitting import split


def attached(body):
    """The media type and the bytes of each attachment."""
    parts = [part for part in body["messages"][-1]["content"] if part["type"] != "text"]
    urls = [part["file"]["file_data"] if "file" in part else part["image_url"]["url"] for part in parts]
    return [(url[5:].partition(";")[0], base64.b64decode(url.partition(",")[2])) for url in urls]


def order(flow, number):
    return next(body for body in flow.sent[1:] if f"po-{number}.pdf" in flow.text_of(body))


def test_a_pdf_goes_natively_to_a_model_that_reads_them(flow):
    flow.example("orders", shape="map", fields=["number", "approval"])
    assert flow.run("openai/gpt-4o").warnings == []
    pdf = (flow.root / "orders/po-302.pdf").read_bytes()
    assert attached(order(flow, 302)) == [("application/pdf", pdf)]
    assert list(json.loads(flow.outputs()["po-302.pdf.json"])) == ["number", "approval"]
    stored = b"".join(path.read_bytes() for path in (flow.root / ".flock").glob("journal.db*") if path.is_file())
    assert b"po-302.pdf" in stored and base64.b64encode(pdf)[:60] not in stored and pdf[:60] not in stored


def test_a_model_that_only_sees_gets_pages_that_show_the_tick(flow, monkeypatch):
    monkeypatch.setattr("flock.models.catalog.table.table_entry", lambda name: {"supports_vision": True})
    flow.example("orders", shape="map", fields=["approval"])
    flow.run()
    for number, ticked in ((301, 0), (302, 1), (303, 2)):
        ((kind, data),) = attached(order(flow, number))
        page = Image.open(io.BytesIO(data)).convert("L")
        bottom, mm = page.point(lambda shade: shade < 128).getbbox()[3], page.height / 210
        insides = [(left * mm, bottom - 4 * mm, (left + 3) * mm, bottom - 1.5 * mm) for left in (13, 53, 93)]
        inked = [box for box, inside in enumerate(insides) if page.crop(inside).getextrema()[0] < 128]
        assert (kind, inked) == ("image/png", [ticked])


def test_any_other_model_gets_the_text_and_the_user_a_warning(flow):
    flow.example("orders", shape="map", fields=["approval"])
    warnings = flow.run("openai/gpt-3.5-turbo").warnings
    assert len(warnings) == 4 and all("drawn marks" in warning for warning in warnings)
    assert attached(order(flow, 302)) == [] and "Supplier: Hilltop Dairy" in flow.text_of(order(flow, 302))


@pytest.mark.parametrize("reads", ["pdf", "images"])
def test_a_long_pdf_is_split_by_pages(flow, reads):
    pdf = FPDF()
    for _ in range(5):
        pdf.add_page()
    flow.create("map", {"long.pdf": bytes(pdf.output())})
    flow.run("openai/unlisted", reads=reads)
    files = [data for body in flow.sent[1:] for _, data in attached(body)]
    assert sum(len(pypdfium2.PdfDocument(data)) if reads == "pdf" else 1 for data in files) == 5
    assert len(flow.sent) == 5


def test_word_images_and_csv(flow):
    document = docx.Document()
    document.add_heading("Prices")
    document.add_table(1, 2).cell(0, 1).text = "Käse"
    document.save(word := io.BytesIO())
    Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "PNG")
    rows = "\ufeffname,price\r\n" + "bread,3\r\n" * 300
    flow.create("map", {"a.docx": word.getvalue(), "b.PNG": png.getvalue(), "c.csv": rows})
    flow.options = {"context_tokens": 2000}
    assert flow.run().failures == {}
    sent = {flow.text_of(body).partition("\n")[0].removeprefix("File: "): body for body in flow.sent[1:]}
    assert "# Prices" in flow.text_of(sent["a.docx"]) and "| Käse |" in flow.text_of(sent["a.docx"])
    assert attached(sent["b.PNG"]) == [("image/png", png.getvalue())]
    assert all("\n\nname,price\nbread,3\n" in flow.text_of(sent[f"c.csv, part {part}"]) for part in (1, 2))
    assert "reads only text" in flow.run(reads="text").failures["b.PNG"]


def test_a_file_that_cannot_be_read_says_why(flow):
    files = {"a.docx": "No zip.", "b.png": "No image.", "c.txt": "Käse".encode("cp1252"), "d.bin": b"\0\1", "e.md": " "}
    flow.create("map", files | {"huge.txt": "", "\udcff.md": "Odd name."})
    with (flow.root / "docs/huge.txt").open("wb") as file:
        file.truncate(51 * 2**20)
    failures = flow.run().failures
    causes = [".docx file", ".png file", "--encoding", "binary .bin file", "no text", "50 MiB", "Rename it"]
    assert all(cause in failures[name] for name, cause in zip(sorted(failures), causes, strict=True))
    assert flow.run(encoding="cp1252").written == ["c.summary.md"]
    assert flow.text_of(flow.sent[-1]).endswith("Käse")


def test_a_missing_extra_gives_the_install_command(flow, monkeypatch):
    flow.example("orders", shape="map")
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    assert 'pip install ".[documents]"' in flow.run().failures["po-301.pdf"]


@given(st.text("ab \né語🐑"), st.integers(4, 30))
def test_splitting_loses_nothing(text, room):
    pieces = list(split(text, room))
    assert "".join(pieces) == text and all(0 < len(piece.encode()) <= room for piece in pieces)


def test_json_with_no_named_fields_is_up_to_the_model(flow):
    flow.create("map", {"a.txt": "Cheese."}, "Convert `docs/` to `out/*.json`.")
    flow.intercept = lambda text: {"json_object": {"food": ["Käse"]}}
    flow.run()
    assert flow.outputs() == {"a.json": '{\n  "food": [\n    "Käse"\n  ]\n}\n'}
