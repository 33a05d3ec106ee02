import base64
import gzip
import io
import random
import subprocess
import sys
import zipfile
from contextlib import suppress
from datetime import date

import docx
import pptx
import pytest
import xlsxwriter
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import nsdecls, qn
from fpdf import FPDF
from PIL import Image
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE
from support.documents import mail, parquet, pdf, photograph, saved, sheets_ods, sheets_xls, word, workbook

from flock import InputError
from flock.documents import read_document


def text_of(data, suffix, **options):
    return read_document(data, suffix, **options).text


def slides():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    slide.shapes.add_table(1, 2, 0, 900, 500, 100).table.cell(0, 1).text = "Käse"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 10, 500, 100).text = "Plans"
    slide.notes_slide.notes_text_frame.text = "Speak slowly."
    deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = "Thanks"
    return saved(deck.save)


@pytest.mark.parametrize("seed", range(5))
def test_a_pdf_is_read_as_it_is_seen_however_it_was_drawn(seed):
    left = [f"the left column goes on with line {n}" for n in range(8)]
    right = [f"and the right one follows with line {n}" for n in range(8)]
    rows = [("Net", "80.00"), ("Tax", "16.00"), ("Gross", "96.00")]
    texts = [(20, 20, "A title that is long enough to stand above both of the columns on this page")]
    texts += [(x, 40 + 4.5 * n, line) for x, lines in ((20, left), (110, right)) for n, line in enumerate(lines)]
    texts += [(x, 100 + 4.5 * n, cell) for n, row in enumerate(rows) for x, cell in zip((20, 120), row, strict=True)]
    expected = [texts[0][2], *left, *right, *map("\t".join, rows)]
    random.Random(seed).shuffle(texts)
    assert list(filter(None, text_of(pdf(texts), ".pdf").splitlines())) == expected


def test_the_rows_of_a_table_of_long_cells_stay_together():
    rows = [(f"Replace the worn seal number {n}", f"Done by the supplier in week {n}") for n in range(6)]
    file = FPDF()
    file.set_font("Helvetica", size=10)
    file.add_page()
    with file.table(rows):
        pass
    assert list(filter(None, text_of(bytes(file.output()), ".PDF").splitlines())) == list(map("\t".join, rows))


def test_pages_are_known_and_a_scan_is_named():
    document = read_document(pdf([(20, 20, "One")], [], [(20, 20, "Three")]), ".pdf")
    assert document.text[document.page_starts[2] :] == "Three"
    assert "no text on page 2" in document.warnings[0]


def test_a_pdf_with_a_password_says_so():
    file = FPDF()
    file.set_encryption("owner", "user")
    file.add_page()
    with pytest.raises(InputError, match="password"):
        read_document(bytes(file.output()), ".pdf")


def test_word_has_its_header_footer_and_footnotes():
    file = docx.Document(io.BytesIO(word("The rent rises.", header="Case QX-2291", footer="Page foot")))
    note = f'<w:footnotes {nsdecls("w")}><w:footnote w:id="2"><w:p><w:r><w:t>From May.</w:t></w:r></w:p></w:footnote>'
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml.footnotes+xml"
    part = Part(PackURI("/word/footnotes.xml"), kind, f"{note}</w:footnotes>".encode(), file.part.package)
    file.part.relate_to(part, docx.opc.constants.RELATIONSHIP_TYPE.FOOTNOTES)
    file.paragraphs[0].add_run()._r.append(OxmlElement("w:footnoteReference", {qn("w:id"): "2"}))
    text, wanted = text_of(saved(file.save), ".docx"), ["Case QX-2291", "The rent rises.", "Page foot", "From May."]
    assert sorted(wanted, key=text.index) == wanted


def test_slides_are_read_from_the_top_with_tables_and_notes():
    document = read_document(slides(), ".pptx")
    lines = ["## Slide 1", "Plans", "|  | Käse |\n| --- | --- |", "> Notes: Speak slowly.", "## Slide 2", "### Thanks"]
    assert document.text.split("\n\n") == lines
    assert len(document.page_starts) == 2


@pytest.mark.parametrize(
    ("suffix", "make"), [(".xlsx", lambda rows: workbook(Stock=rows)), (".ods", sheets_ods), (".xls", sheets_xls)]
)
def test_every_kind_of_workbook_gives_the_same_text(suffix, make):
    data = make([["item", "left"], ["a|b", 4], ["Käse", 0.1 + 0.2]])
    assert text_of(data, suffix) == "## Stock\n\n| item | left |\n| a\\|b | 4 |\n| Käse | 0.3 |"


def test_a_hidden_sheet_is_named_and_not_read():
    data = workbook(lambda book: setattr(book["Old"], "sheet_state", "hidden"), New=[[date(2024, 1, 2)]], Old=[["x"]])
    document = read_document(data, ".xlsx")
    assert document.text.strip() == "## New\n\n| 2024-01-02 |" and "'Old'" in document.warnings[0]


def test_parquet():
    assert text_of(parquet(item=["rope"], left=[4]), ".parquet") == "| item | left |\n| rope | 4 |"


def test_each_page_of_a_tiff_is_a_picture_that_models_take():
    data = photograph("TIFF", save_all=True, append_images=[Image.new("1", (3000, 100))])
    pictures = [Image.open(io.BytesIO(picture.data)) for picture in read_document(data, ".tif").pictures]
    assert [(picture.format, picture.width) for picture in pictures] == [("PNG", 64), ("PNG", 1600)]


def test_a_web_page_is_its_content_in_its_declared_encoding():
    picture = base64.b64encode(photograph()).decode()
    page = (
        '<meta charset="iso-8859-1"><title>Hours</title><style>p {margin: 0}</style><script>track()</script>'
        f'<h1>Café</h1><img alt="The pool" src="data:image/png;base64,{picture}"><p>Opens at 7 – 9.'
    )
    assert text_of(page.encode("cp1252"), ".html").split() == "Hours # Café The pool Opens at 7 – 9.".split()  # noqa: SIM905


@pytest.mark.parametrize("options", [{"cte": "base64"}, {"cte": "quoted-printable", "charset": "iso-8859-1"}, {}])
def test_mail_is_decoded(options):
    text = text_of(mail("Pears for the café.", "Größe", **options).as_bytes(), ".eml")
    assert text.endswith("Subject: Größe\n\nPears for the café.")


def test_attachments_are_read_or_named():
    message = mail("See the page.")
    message.add_alternative("<p>See <b>these</b>.</p><script>track()</script>", subtype="html")
    for name, data in {
        "bill.pdf": pdf([(9, 9, "Total 96")]),
        "a.gz": gzip.compress(b"x"),
        "b.png": photograph(),
    }.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    message.add_attachment(mail("An earlier word.", cte="base64"))
    document = read_document(message.as_bytes(), ".eml")
    for wanted in ("See **these**.", "bill.pdf\n\nTotal 96", "a.gz\n\n(not read)", "An earlier word."):
        assert wanted in document.text
    assert len(document.pictures) == 1 and "a.gz" in document.warnings[0] and "track" not in document.text


def test_pictures_written_into_markdown_are_pictures():
    data = photograph(side=400)
    exported = f"Look: ![][image1]\n\n[image1]: <data:image/png;base64,{base64.b64encode(data).decode()}>"
    document = read_document(exported.encode(), ".md")
    assert document.text == "Look: ![][image1]\n\n[image1]: <picture-1>"
    assert [picture.data for picture in document.pictures] == [data]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("suffix", [".txt", ".csv", ".html"])
def test_a_byte_order_mark_decides(encoding, suffix):
    assert text_of("\ufeffKäse 🧀".encode(encoding), suffix, encoding="cp1252") == "Käse 🧀"


@pytest.mark.parametrize(
    ("data", "suffix", "cause"),
    [
        (gzip.compress(b"words"), ".gz", "binary file .GZIP"),
        (workbook(a=[[1]]), ".csv", "workbook"),
        (photograph(), ".txt", "binary file .*Graphics"),
        (pdf([]), "", "binary file .*(PDF|Portable)"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), ".docx", "password"),
        (b"\0\1\2", ".dat", "binary .dat file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_binary_file_is_refused_for_what_it_is(data, suffix, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read_document(data, suffix)
    assert "encoding" not in str(refusal.value)


def test_a_damaged_file_raises_nothing_but_input_errors():
    files = {".pdf": pdf([(9, 9, "One")]), ".docx": word("One"), ".pptx": slides(), ".xlsx": workbook(a=[[1]])}
    files |= {".parquet": parquet(a=[1]), ".tif": photograph("TIFF", 8), ".eml": mail(cte="base64").as_bytes()}
    chance, read = random.Random(0), 0
    for suffix, data in files.items():
        for _ in range(15):
            at = chance.randrange(len(data))
            with suppress(InputError):
                read_document(data[:at] + chance.randbytes(4) + data[at + chance.choice([4, 4, 10**6]) :], suffix)
                read += 1
    assert 0 < read < 15 * len(files)


def swollen(data, part, mebibytes):
    with zipfile.ZipFile(file := io.BytesIO(data), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(part, bytes(mebibytes * 2**20))
    return file.getvalue()


def test_what_is_too_large_is_refused_under_a_cap_on_memory(tmp_path):
    files = {
        "a.docx": swollen(word("One"), "word/more.xml", 33),
        "b.xlsx": swollen(workbook(a=[[1]]), "xl/more.xml", 251),
        "c.xlsx": workbook(lambda book: [book["a"].cell(row, 16_000, 1) for row in range(1, 400)], a=[]),
        "d.ods": sheets_ods([[1]], repeated=1_000_000),
        "e.parquet": parquet(a=[True] * 5_000_001),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    program = """
import pathlib, resource, flock, flock.documents
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sorted(pathlib.Path().iterdir()):
    try:
        flock.documents.read_document(path.read_bytes(), path.suffix)
    except flock.InputError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    causes = ["32 MiB", "250 MiB", *["5,000,000 cells"] * 3]
    assert [cause in line for cause, line in zip(causes, done.stdout.splitlines(), strict=True)] == [True] * 5


@pytest.mark.parametrize(
    ("page", "lines"),
    [
        ("<table><tr><td>Tea<td>1<tr><td>Jam<td>2</table>", ["| Tea | 1 |", "| Jam | 2 |"]),
        ("<ul><li>Tea<li>Jam</ul>", ["* Tea", "* Jam"]),
        ("<table><tr><td rowspan=2 colspan=2>May<td>1<tr><td>2<tr><td>June</table>", ["|  | | 2 |", "| June |"]),
        ("<table><tr><td>Hi<td><table><tr><td>Tea<td>1<tr><td>Jam<td>2</table></table>", ["Hi", "| Jam | 2 |"]),
        ("<header>Shop</header><main>10<sup>6</sup> sold</main><footer>Bye</footer>", ["Shop", "10^6 sold", "Bye"]),
        ("<html><body>Tea</body></html><p>After the end", ["After the end"]),
        ("<div>" * 3000 + "Deep" + "</div>" * 3000 + "Last", ["Deep", "Last"]),
    ],
    ids=["open cells", "open items", "spans", "nested", "blocks", "trailing", "deep"],
)
def test_a_web_page_keeps_its_rows_and_words_apart(page, lines):
    assert set(lines) <= set(text_of(page.encode(), ".html").splitlines())


def test_a_page_that_declares_utf_8_is_read_so_whatever_other_files_are_in():
    assert text_of('<meta charset="utf-8">Café'.encode(), ".html", encoding="cp1252") == "Café"


def test_word_keeps_fields_and_merged_columns_and_equations():
    def field(text):
        return parse_xml(f'<w:fldSimple {nsdecls("w")} w:instr="MERGEFIELD"><w:r><w:t>{text}</w:t></w:r></w:fldSimple>')

    file = docx.Document()
    file.sections[0].header.add_paragraph("Order ")._p.append(field("301"))
    file.add_paragraph("Dear ")._p.append(field("Ada"))
    file.add_paragraph()._p.append(parse_xml(f"<m:oMath {nsdecls('m')}><m:r><m:t>x</m:t></m:r></m:oMath>"))
    grid = file.add_table(2, 2)
    grid.cell(0, 0).merge(grid.cell(1, 0)).text = "May"
    grid.cell(1, 1).text = "12"
    document = read_document(saved(file.save), ".docx")
    assert {"Order 301", "Dear Ada", "|  | 12 |"} <= set(document.text.splitlines())
    assert "$x$" in document.text.replace("\n", "") and not document.warnings


def test_any_kind_of_chart_gives_its_title_and_figures():
    deck, shares, points = pptx.Presentation(), CategoryChartData(), XyChartData()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    shares.categories = ["Tea", "Jam"]
    shares.add_series("Sold", [None, 3])
    points.add_series("Growth").add_data_point(2024, 7)
    pie = shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, shares).chart
    pie.chart_title.text_frame.text = "Shares"
    (plot,) = pie.element.xpath("//c:pieChart")
    plot.tag = plot.tag.replace("pieChart", "pie3DChart")
    shapes.add_chart(XL_CHART_TYPE.XY_SCATTER, 0, 10, 9, 9, points)
    wanted = {"**Shares**", "|  | Sold |", "| Tea |  |", "| Jam | 3 |", "|  | Growth |", "|  | 2024: 7 |"}
    assert wanted <= set(text_of(saved(deck.save), ".pptx").splitlines())


@pytest.mark.parametrize(("result", "shown"), [((), "=2*3"), ((None, 6), "6")])
def test_the_zero_that_a_library_writes_for_a_formula_is_not_its_result(result, shown):
    def write(file):
        with xlsxwriter.Workbook(file) as book:
            book.add_worksheet().write_formula(0, 0, "=2*3", *result)

    assert text_of(saved(write), ".xlsx").endswith(f"| {shown} |")


@pytest.mark.parametrize(
    "message",
    [
        b'From: "Ada" <\n\n' + "Grüße".encode(),
        b"\nContent-Transfer-Encoding: base64\n\n" + base64.b64encode("Grüße".encode()),
        b"Content-Type: text/plain; charset=utf-7\n\n" + "Grüße".encode("utf-7"),
        b"Content-Type: text/plain; charset=cp850\n\n" + "Grüße".encode("cp850"),
        b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n" + base64.b64encode(bytes(mail("Grüße"))),
        "Content-Type: multipart/alternative; boundary=b\n\n--b\n\nGrüße\n--b\nContent-Type: text/html\n\n".encode(),
    ],
    ids=["bad address", "blank line", "utf-7", "cp850", "forwarded in base64", "empty html"],
)
def test_mail_that_bends_the_standard_gives_its_body(message):
    assert text_of(message, ".eml").endswith("Grüße")
