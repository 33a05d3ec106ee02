"""Files that differ in meaning differ in text, and the text says what a person sees."""

import io
import re
import zipfile

import docx
import msgforge
import pptx
import pytest
import xlsxwriter
import xlwt
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from fpdf import FPDF
from hypothesis import given, settings
from hypothesis import strategies as st
from odf import office, opendocument, style, table
from odf import text as odf_text
from openpyxl.comments import Comment
from support.documents import mail, parquet, pdf, saved, sheets_ods, sheets_xls, word, workbook

from flock import InputError
from flock.documents import read_document

COMMENTS = "its comments are left out."
generated = settings(max_examples=15, derandomize=True, deadline=None)


def text_of(data, suffix):
    return read_document(data, suffix).text


def archive(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as packed:
        for name, part in parts.items():
            packed.writestr(name, part)
    return file.getvalue()


def drawn(operators, letters=None, font="/Subtype /Type1 /BaseFont /Helvetica"):
    """A PDF from a page's own operators. `letters` says what text a glyph stands for."""
    pairs = [f"<{ord(glyph):02x}> <{text.encode('utf-16-be').hex()}>" for glyph, text in (letters or {}).items()]
    meanings = f"1 begincodespacerange <00> <ff> endcodespacerange {len(pairs)} beginbfchar {' '.join(pairs)} endbfchar"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents 4 0 R /Resources << /Font << /F 5 0 R >> >> >>",
        f"<< /Length {len(operators)} >>\nstream\n{operators}\nendstream",
        f"<< /Type /Font {font} {'/ToUnicode 6 0 R' if letters else ''} >>",
        f"<< /Length {len(meanings)} >>\nstream\n{meanings}\nendstream",
    ]
    body = "".join(f"{number} 0 obj\n{content}\nendobj\n" for number, content in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n".encode()


def at(x, y, text):
    return f"BT /F 10 Tf {x} {y} Td ({text}) Tj ET "


def pdf_table(rows, align="LEFT"):
    file = FPDF()
    file.set_font("Helvetica", size=10)
    file.add_page()
    with file.table(text_align=align) as grid:
        for number, cells in enumerate(rows):
            row = grid.row()
            for cell in cells:
                row.cell(cell, align=None if number else "LEFT")
    return bytes(file.output())


def word_with(*paragraphs, change=lambda file: None):
    file = docx.Document()
    for inner in paragraphs:
        file.element.body.insert(-1, parse_xml(f"<w:p {nsdecls('w', 'w14')}>{inner}</w:p>"))
    change(file)
    return saved(file.save)


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def filled(grid, rows):
    for number, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            grid.cell(number, column).text = cell


def word_table(rows):
    return word_with(change=lambda file: filled(file.add_table(len(rows), len(rows[0])), rows))


def deck_with(change):
    deck = pptx.Presentation()
    change(deck.slides.add_slide(deck.slide_layouts[6]))
    return saved(deck.save)


def slide_table(rows):
    return deck_with(lambda slide: filled(slide.shapes.add_table(len(rows), len(rows[0]), 0, 0, 90, 90).table, rows))


def writer(*elements, **properties):
    """With a style named `Special` that has these properties."""
    file = opendocument.OpenDocumentText()
    file.automaticstyles.addElement(special := style.Style(name="Special", family="text"))
    special.addElement(style.TextProperties(**properties))
    for element in elements:
        file.text.addElement(element)
    return saved(file.save)


def writer_special(before, special, **properties):
    (paragraph := odf_text.P(text=before)).addElement(odf_text.Span(stylename="Special", text=special))
    return writer(paragraph, **properties)


def writer_table(rows):
    grid = table.Table()
    for cells in rows:
        grid.addElement(row := table.TableRow())
        for text in cells:
            row.addElement(cell := table.TableCell())
            cell.addElement(odf_text.P(text=text))
    return writer(grid)


def rich(body):
    return (r"{\rtf1\ansi " + body + "}").encode()


def rich_table(rows):
    edges = "".join(rf"\cellx{2000 * number}" for number in range(1, len(rows[0]) + 1))
    cells = ("".join(rf"\pard\intbl {cell}\cell" for cell in row) for row in rows)
    return rich("".join(rf"\trowd{edges}{row}\row" for row in cells))


def html_table(rows):
    cells = ("".join(f"<td>{cell}</td>" for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def book(*chapters):
    numbers = range(len(chapters))
    items = "".join(f'<item id="c{n}" href="{-n}.xhtml" media-type="application/xhtml+xml"/>' for n in numbers)
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    return archive(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfiles><rootfile full-path="a.opf"/></rootfiles></container>',
            "a.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
        }
        | {f"{-n}.xhtml": f"<html><body>{chapters[n]}</body></html>" for n in reversed(numbers)}
    )


def outlook(html):
    return msgforge.Message(html_body=html).as_bytes()


TABLES = {
    ".pdf": pdf_table,
    ".docx": word_table,
    ".pptx": slide_table,
    ".odt": writer_table,
    ".rtf": rich_table,
    ".epub": lambda rows: book(html_table(rows)),
    ".html": lambda rows: html_table(rows).encode(),
    ".eml": lambda rows: mail(html_table(rows), subtype="html").as_bytes(),
    ".msg": lambda rows: outlook(html_table(rows)),
    ".xlsx": lambda rows: workbook(a=rows),
    ".xls": sheets_xls,
    ".ods": sheets_ods,
    ".parquet": lambda rows: parquet(**{name: cells for name, *cells in zip(*rows, strict=True)}),
}
CELLS = st.sampled_from(["", "", "75.00", "-75.00", "7,500", "yes", "not yet"])
ROWS = st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=4)


def statement(rows):
    return [["Item", "Paid out", "Paid in", "Due"], *([f"Entry {n}", *cells] for n, cells in enumerate(rows))]


@pytest.mark.parametrize("suffix", TABLES)
@generated
@given(rows=ROWS, data=st.data())
def test_tables_that_differ_in_a_cell_or_its_place_differ_in_text(suffix, rows, data):
    *same, last = rows
    moved = st.permutations(last) | st.lists(CELLS, min_size=3, max_size=3)
    other = [*same, data.draw(moved.filter(lambda cells: cells != last))]
    one, two = (text_of(TABLES[suffix](statement(cells)), suffix) for cells in (rows, other))
    assert one != two


@generated
@given(rows=ROWS, align=st.sampled_from(["LEFT", "RIGHT", "CENTER"]))
def test_a_figure_in_a_pdf_stays_under_its_heading(rows, align):
    rows = statement([[cell if re.search(r"\d", cell) else "" for cell in cells] for cells in rows])
    lines = filter(None, text_of(pdf_table(rows, ("LEFT", align, align, align)), ".pdf").splitlines())
    assert list(lines) == ["\t".join(cells).rstrip() for cells in rows]


def raised_on_a_slide(base, power, baseline="30000"):
    def change(slide):
        paragraph = slide.shapes.add_textbox(0, 0, 9, 9).text_frame.paragraphs[0]
        paragraph.text = base
        (raised := paragraph.add_run()).text = power
        raised.font._element.set("baseline", baseline)

    return deck_with(change)


RAISED = {
    ".docx": lambda base, power: word_with(run(base) + run(power, '<w:vertAlign w:val="superscript"/>')),
    ".pptx": raised_on_a_slide,
    ".odt": lambda base, power: writer_special(base, power, textposition="super 58%"),
    ".rtf": lambda base, power: rich(rf"{base}{{\super {power}}}"),
    ".epub": lambda base, power: book(f"<p>{base}<sup>{power}</sup></p>"),
    ".html": lambda base, power: f"{base}<sup>{power}</sup>".encode(),
}


@pytest.mark.parametrize("suffix", RAISED)
def test_a_power_is_no_digit(suffix):
    assert text_of(RAISED[suffix]("10", "6"), suffix).endswith("10^6")


LOWERED = {
    ".docx": lambda base, index: word_with(run(base) + run(index, '<w:vertAlign w:val="subscript"/>')),
    ".pptx": lambda base, index: raised_on_a_slide(base, index, "-25000"),
    ".odt": lambda base, index: writer_special(base, index, textposition="sub 58%"),
    ".rtf": lambda base, index: rich(rf"{base}{{\sub {index}}}"),
    ".epub": lambda base, index: book(f"<p>{base}<sub>{index}</sub></p>"),
    ".html": lambda base, index: f"{base}<sub>{index}</sub>".encode(),
}


@pytest.mark.parametrize("suffix", LOWERED)
def test_a_subscript_is_no_digit_of_a_number(suffix):
    assert text_of(LOWERED[suffix]("1", "2"), suffix).endswith("1_2")
    assert text_of(LOWERED[suffix]("CO", "2"), suffix).endswith("CO2")


def field(data, code):
    marks = f'<w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar>'
    return f'<w:r>{marks}</w:r><w:r><w:instrText>{code}</w:instrText></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'


BOXES = {
    "control": lambda on: (
        f'<w:sdt><w:sdtPr><w14:checkbox><w14:checked w14:val="{on:d}"/></w14:checkbox></w:sdtPr>'
        f"<w:sdtContent>{run('☐☒'[on])}</w:sdtContent></w:sdt>"
    ),
    "field": lambda on: field(f'<w:checkBox><w:default w:val="0"/>{"<w:checked/>" * on}</w:checkBox>', "FORMCHECKBOX"),
    "symbol": lambda on: f'<w:r><w:sym w:font="Wingdings" w:char="{"F0FE" if on else "F0A8"}"/></w:r>',
}


@pytest.mark.parametrize("kind", [*BOXES, "checkbox", "radio"])
@generated
@given(ticks=st.lists(st.booleans(), min_size=1, max_size=4))
def test_a_form_shows_its_ticks(kind, ticks):
    if kind in BOXES:
        text = text_of(word_with(*(BOXES[kind](on) + run(" I agree") for on in ticks)), ".docx")
    else:
        text = text_of("".join(f"<p><input type={kind} {'checked' * on}>I agree" for on in ticks).encode(), ".html")
    assert text.split("\n\n") == [f"{'☐☒'[on]} I agree" for on in ticks]


def test_a_form_shows_its_entries():
    choices = '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Tea"/><w:listEntry w:val="Jam"/></w:ddList>'
    assert text_of(word_with(run("Order: ") + field(choices, "FORMDROPDOWN")), ".docx") == "Order: Jam"
    page = (
        "Name <input value=Ada> <input type=password value=secret><input type=hidden value=token>"
        "<select><option>Tea<option selected>Jam</select> <select><option>One<option>Two</select><textarea>Soon"
    )
    assert text_of(page.encode(), ".html").split() == ["Name", "[Ada]", "[Jam]", "[One]", "Soon"]


@generated
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([90, 91]), st.booleans(), st.booleans()), max_size=8))
def test_clauses_have_the_numbers_that_word_shows(clauses):
    def define(file):
        forms = [("decimal", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")]
        levels = "".join(
            f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{kind}"/><w:lvlText w:val="{form}"/></w:lvl>'
            for n, (kind, form) in enumerate(forms)
        )
        lists = file.part.numbering_part.element
        lists.insert(0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{levels}</w:abstractNum>'))
        for number in (90, 91):
            lists.append(parse_xml(f'<w:num {nsdecls("w")} w:numId="{number}"><w:abstractNumId w:val="90"/></w:num>'))

    paragraphs, wanted, counts = [], [], [0, 0, 0]
    for level, number, is_heading, has_text in [(0, 90, False, True), *clauses]:
        level = min(level, [*counts, 0].index(0))
        counts = [*counts[:level], counts[level] + 1, 0, 0][:3]
        wanted.append([f"{counts[0]}.", f"{counts[0]}.{counts[1]}", f"({chr(96 + counts[2])})"][level])
        place = f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{number}"/></w:numPr>'
        heading = '<w:pStyle w:val="Heading1"/>' * is_heading
        paragraphs += [f"<w:pPr>{heading}{place}</w:pPr>{run('Clause')}", *[run("As follows.")] * has_text]
    assert re.findall(r"(\S+) Clause", text_of(word_with(*paragraphs, change=define), ".docx")) == wanted


def hiding_style(file):
    file.styles.add_style("Aside", docx.enum.style.WD_STYLE_TYPE.CHARACTER).font.hidden = True


def hidden_shape(slide):
    for text in ("Seen", "secret"):
        (box := slide.shapes.add_textbox(0, 0, 9, 9)).text = text
    box._element.nvSpPr.cNvPr.set("hidden", "1")


def hidden_slide():
    deck = pptx.Presentation()
    for text in ("Seen", "secret"):
        (slide := deck.slides.add_slide(deck.slide_layouts[5])).shapes.title.text = text
        slide.notes_slide.notes_text_frame.text = text
    slide.element.set("show", "0")
    return saved(deck.save)


def hidden_cells(file):
    with xlsxwriter.Workbook(file) as sheets:
        sheets.add_worksheet("First").write_row(0, 0, ["a", "Seen"])
        sheet = sheets.add_worksheet("Second")
        sheet.write_row(0, 0, ["b", "secret", "secret", "c"])
        sheet.write_row(1, 0, ["secret"])
        sheet.set_column(1, 2, options={"hidden": True})
        sheet.set_row(1, options={"hidden": True})


def narrow_column():
    data = workbook(lambda book: setattr(book.active.column_dimensions["B"], "width", 77), a=[["Seen", "secret"]])
    with zipfile.ZipFile(io.BytesIO(data)) as parts:
        return archive({name: parts.read(name).replace(b'width="77"', b'width="0"') for name in parts.namelist()})


def hiding_xls(hide):
    old = xlwt.Workbook()
    old.add_sheet("first").write(1, 1, "Seen")
    sheet = old.add_sheet("second")
    sheet.write(1, 1, "secret")
    hide(sheet)
    return saved(old.save)


def hiding_ods(row=None, column=None, shown="true"):
    """The secret is in the second sheet, after rows and columns that are written once and repeated."""
    file = opendocument.OpenDocumentSpreadsheet()
    file.automaticstyles.addElement(look := style.Style(name="look", family="table"))
    look.addElement(style.TableProperties(display=shown))
    for text in ("Seen", "secret"):
        hides = text == "secret"
        file.spreadsheet.addElement(sheet := table.Table(name=text[0], **({"stylename": look} if hides else {})))
        sheet.addElement(table.TableColumn(numbercolumnsrepeated=3))
        sheet.addElement(table.TableColumn(numbercolumnsrepeated=1000, visibility=(hides and column) or "visible"))
        sheet.addElement(empty := table.TableRow(numberrowsrepeated=2))
        empty.addElement(table.TableCell())
        sheet.addElement(line := table.TableRow(visibility=(hides and row) or "visible"))
        line.addElement(table.TableCell(numbercolumnsrepeated=3))
        line.addElement(cell := table.TableCell(valuetype="string"))
        cell.addElement(odf_text.P(text=text))
    return saved(file.save)


def styled(sheet):
    return f'<style>{sheet}</style><div id=a><p class="b c">secret</p></div><p class=b>Seen</p>'.encode()


@pytest.mark.parametrize(
    ("suffix", "make"),
    [
        (".docx", lambda: word_with(run("Seen", '<w:vanish w:val="0"/>') + run("secret", "<w:vanish/>"))),
        (".docx", lambda: word_with(run("Seen") + run("secret", '<w:rStyle w:val="Aside"/>'), change=hiding_style)),
        (".odt", lambda: writer_special("Seen", "secret", display="none")),
        (".rtf", lambda: rich(r"{\b\v\f0 secret} \v secret\v0 Seen")),
        (".epub", lambda: book('<p>Seen</p><p style="display: none">secret</p>')),
        (".html", lambda: b'<p hidden>secret</p><p style="color: red; DISPLAY : none">secret</p>Seen'),
        (".eml", lambda: mail('<i style="visibility:hidden">secret</i>Seen', subtype="html").as_bytes()),
        (".pptx", lambda: deck_with(hidden_shape)),
        (".pptx", hidden_slide),
        (".xlsx", lambda: saved(hidden_cells)),
        (".xlsx", narrow_column),
        (".xls", lambda: hiding_xls(lambda sheet: setattr(sheet, "visibility", 1))),
        (".xls", lambda: hiding_xls(lambda sheet: setattr(sheet.row(1), "hidden", True))),
        (".xls", lambda: hiding_xls(lambda sheet: setattr(sheet.col(1), "hidden", True))),
        (".xls", lambda: hiding_xls(lambda sheet: setattr(sheet.col(1), "width", 0))),
        (".ods", lambda: hiding_ods(shown="false")),
        (".ods", lambda: hiding_ods(row="filter")),
        (".ods", lambda: hiding_ods(column="collapse")),
        (".html", lambda: b"<p popover>secret</p><p style='content-visibility: hidden'>secret</p>Seen"),
        (
            ".html",
            lambda: b"<style type=text/less>b{display:none}</style><i style='display:none;display:'>secret</i><b>Seen",
        ),
        (".html", lambda: b"<dialog>secret</dialog><dialog open>Seen</dialog>"),
        (".html", lambda: styled("<!-- p::before, h1 > a, /* old */ .c { color: red; DISPLAY: none } -->")),
        (".html", lambda: styled("#a p { visibility: hidden } .b { visibility: visible; display: block }")),
        (".html", lambda: styled(".c { display: none !important } #a .c { display: block }")),
        (".html", lambda: styled("@media screen { .c { display: none } } @media print { p { display: none } }")),
        (".html", lambda: styled(".unused { display: flex }" * 400 + ".c:not(.absent) { display: none }")),
        (".html", lambda: styled("@layer a, b; @layer b { .c { display: none } } @layer a { #a p { display: flex } }")),
        (".html", lambda: styled("@media not print { div { & > p { visibility: collapse } } }")),
        (".html", lambda: styled("p.c { display: none } .c { display: block }")),
        (".html", lambda: b"<style>i { display: none !important }</style><i style='display: block'>secret</i>Seen"),
        (".html", lambda: b"<div style='visibility: hidden'>secret<p><b style='visibility: visible'>Seen</b>secret"),
        (".html", lambda: b"<style>h1~.c{display:none}</style><h1>Seen</h1>" + b"<p>." * 3000 + b"<p class=c>secret"),
        (".eml", lambda: mail(styled(".c{display:none}").decode(), subtype="html").as_bytes()),
    ],
)
def test_what_is_hidden_is_left_out_with_a_warning(suffix, make):
    document = read_document(make(), suffix)
    assert "Seen" in document.text and "secret" not in document.text
    assert ["hid" in warning for warning in document.warnings] == [True]


def noted_pdf():
    file = FPDF()
    file.set_font("Helvetica")
    file.add_page()
    file.text(9, 9, "Rent")
    file.text_annotation(20, 20, "Too high")
    return bytes(file.output())


def noted_writer():
    (paragraph := odf_text.P(text="Rent")).addElement(note := office.Annotation())
    note.addElement(odf_text.P(text="Too high"))
    return writer(paragraph)


@pytest.mark.parametrize(
    ("suffix", "make"),
    [
        (".docx", lambda: word_with(run("Rent"), change=lambda file: file.add_comment(file.paragraphs[0].runs, "No"))),
        (".xlsx", lambda: workbook(lambda b: setattr(b.active["A1"], "comment", Comment("No", "Kim")), a=[["Rent"]])),
        (".rtf", lambda: rich(r"Rent{\*\annotation Too high}")),
        (".odt", noted_writer),
        (".pdf", noted_pdf),
    ],
)
def test_comments_are_named(suffix, make):
    document = read_document(make(), suffix)
    assert "Rent" in document.text and "high" not in document.text and document.warnings == [COMMENTS]


@pytest.mark.parametrize(
    "page",
    [
        styled("body { display: none }"),
        styled(".c { display: none } .c { display: block }"),
        styled(".c { display: none } .b.c { display: block }"),
        styled(".c { display: none } @media (min-width: 40em) { .c { display: flex } }"),
        styled("@media (max-width: 40em) { .c { display: none } } .c:hover { display: none } @media; }{"),
        b"<style>p { display: none }</style><p style='display: block'>secret",
        styled(".absent :is(h1, p, h2) { display: none }"),
        styled("h1 >> a, .c { display: none }"),
        styled("p.c { display: block } .c { display: none }"),
        styled(".c { display: none } .c:defined { display: block }"),
        styled(".c { display: none } @supports (display: grid) { .c { display: grid } }"),
        styled("p { display: block } @layer base { #a .c { display: none } }"),
        styled(".c { display: none; &.b { display: block } }"),
        styled(".c { display: none; @media (min-width: 9em) { display: block } }"),
        styled(".c { display: none } @media print, (min-width: 40em) { .c { display: block } }"),
        styled(".c { display: none } @media not print { .c { display: block } }"),
        styled("@media PRINT { .c { display: none } } @media not screen { .c { display: none } }"),
        styled(".c { display: none }" + "div { display: flex }" * 400 + ".c.b { display: block }"),
        b"<noscript><style>p{display:none}</style></noscript><template><style>p{display:none}</style></template><p>secret",
        b"<style>p { display: block !important }</style><p style='display: none'>secret",
        b"<style media=print>p { display: none }</style><p>secret",
    ],
)
def test_what_a_style_sheet_shows_after_all_is_read(page):
    document = read_document(page, ".html")
    assert "secret" in document.text and not document.warnings


@pytest.mark.parametrize(
    ("look", "row"), [("visibility: hidden", "| Rent |  | 75.00 |"), ("display: none", "| Rent | 75.00 |")]
)
def test_a_hidden_cell_leaves_the_others_where_a_browser_shows_them(look, row):
    page = f"<table><tr><th>Item<th>Out<th>In<tr><td>Rent<td style='{look}'><b>90</b><td>75.00</table>"
    assert text_of(page.encode(), ".html").splitlines()[-1] == row


@pytest.mark.parametrize("sheet", ["b " + "div " * 20 + "p { display: none }", "p {" + "&& {" * 60])
def test_a_style_sheet_that_would_take_for_ever_is_not_applied(sheet):
    document = read_document(f"<style>{sheet}</style>{'<div>' * 60}<p>Seen<p hidden>secret".encode(), ".html")
    assert document.text == "Seen" and "too intricate" in document.warnings[0]


@pytest.mark.parametrize("suffix", ["html", "HTML", "page.html"])
def test_a_suffix_needs_no_dot(suffix):
    assert text_of(b"<h1>Hours</h1>", suffix) == "# Hours"


def merged_xlsx(hidden):
    def change(book):
        book.active.merge_cells("B1:B2")
        for row in hidden:
            book.active.row_dimensions[row + 1].hidden = True

    return workbook(change, a=[["old", "North"], ["new"]])


def merged_xls(hidden):
    sheet = (old := xlwt.Workbook()).add_sheet("a")
    sheet.write(0, 0, "old")
    sheet.write(1, 0, "new")
    sheet.write_merge(0, 1, 1, 1, "North")
    for row in hidden:
        sheet.row(row).hidden = True
    return saved(old.save)


def merged_ods(hidden):
    file = opendocument.OpenDocumentSpreadsheet()
    file.spreadsheet.addElement(sheet := table.Table(name="a"))
    for row, cells in enumerate([{"old": 1, "North": 2}, {"new": 1}]):
        sheet.addElement(line := table.TableRow(visibility="collapse" if row in hidden else "visible"))
        for text, height in cells.items():
            line.addElement(cell := table.TableCell(valuetype="string", numberrowsspanned=height))
            cell.addElement(odf_text.P(text=text))
    line.addElement(table.CoveredTableCell())
    return saved(file.save)


@pytest.mark.parametrize(("suffix", "make"), [(".xlsx", merged_xlsx), (".xls", merged_xls), (".ods", merged_ods)])
def test_a_merged_cell_shows_while_any_of_its_rows_does(suffix, make):
    assert text_of(make([0]), suffix).strip() == "## a\n\n| new | North |"
    assert "North" not in text_of(make([0, 1]), suffix)


def test_a_text_box_in_a_workbook_is_named():
    with xlsxwriter.Workbook(file := io.BytesIO()) as sheets:
        sheet = sheets.add_worksheet()
        sheet.write(0, 0, "Rent")
        sheet.insert_textbox(2, 2, "Without heating")
    assert read_document(file.getvalue(), ".xlsx").warnings == ["its text boxes are left out."]


@pytest.mark.parametrize("suffix", [".xlsx", ".docx", ".pptx"])
def test_strict_open_xml_reads_like_the_ordinary_kind(suffix):
    data = TABLES[suffix](statement([["1", "", "2"]]))
    with zipfile.ZipFile(io.BytesIO(data)) as ordinary:
        names = rb"schemas.openxmlformats.org/(\w+ml|officeDocument)/2006"
        strict = {name: re.sub(names, rb"purl.oclc.org/ooxml/\1", ordinary.read(name)) for name in ordinary.namelist()}
    assert "| Entry 0 | 1 |  | 2 |" in text_of(archive(strict), suffix) == text_of(data, suffix)


@pytest.mark.parametrize(
    ("suffix", "make"),
    [
        (".docx", word),
        (".xlsx", lambda: workbook(a=[])),
        (".html", lambda: b"<script>draw()</script>"),
        (".odt", writer),
    ],
)
def test_a_file_that_gives_no_text_says_so(suffix, make):
    assert read_document(make(), suffix).warnings == ["no text was found in it."]


def test_an_error_in_a_cell_is_not_an_empty_cell():
    assert text_of(workbook(a=[["#DIV/0!", 1]]), ".xlsx").endswith("| #DIV/0! | 1 |")


def test_a_book_is_read_in_the_order_of_its_spine():
    assert text_of(book("<h1>One</h1>", "<p>Two&nbsp;more</p>"), ".epub").split() == ["#", "One", "Two", "more"]


@pytest.mark.parametrize("start", ["<p>Tea & jam", "<p>Tea<br>", "<p>Tea</b>", "<title/><script/><a id='x'/>"])
def test_a_chapter_that_is_not_well_formed_is_read_to_its_end(start):
    assert text_of(book(f"{start}<p>Käse</p>"), ".epub").endswith("Käse")


def test_outlook_gives_its_heading_body_and_attachments():
    message = msgforge.Message("Größe", text_body="Pears.", to=["depot@example.org"], sender="shop@example.org")
    message.attach_bytes("bill.pdf", pdf([(9, 9, "Total 96")]))
    text = text_of(message.as_bytes(), ".msg")
    for wanted in ("<shop@example.org>", "To: depot@example.org", "Subject: Größe\n\nPears.", "bill.pdf\n\nTotal 96"):
        assert wanted in text


@pytest.mark.parametrize("suffix", [".odt", ".rtf", ".epub", ".msg"])
def test_what_is_not_of_its_format_is_refused(suffix):
    with pytest.raises(InputError, match=f"not a readable {suffix}"):
        read_document(b"\xd0\xcf\x11\xe0" * (suffix == ".msg") + b"\1\2\3", suffix)


@pytest.mark.parametrize("bullet", ["-", "\x95", "a)"])
def test_columns_with_lists_are_read_one_after_the_other(bullet):
    items = [[f"{side} has an item with the number {n}" for n in range(6)] for side in ("Left", "Right")]
    texts = [
        (x + indent, 40 + 5 * n, text)
        for x, side in zip((20, 110), items, strict=True)
        for n, item in enumerate(side)
        for indent, text in ((0, bullet), (7, item))
    ]
    assert re.findall("[LR].*", text_of(pdf(texts), ".pdf")) == items[0] + items[1]


def test_an_abstract_is_not_mixed_with_the_keywords_beside_it():
    keywords = ["Keywords:", "Belts", "Sorting", "Shifts", "Safety"]
    abstract = [f"and so the abstract of the paper goes on with its line {n}" for n in range(6)]
    texts = [(x, 40 + 4.5 * n, line) for x, side in ((20, keywords), (70, abstract)) for n, line in enumerate(side)]
    assert list(filter(None, text_of(pdf(texts), ".pdf").splitlines())) == keywords + abstract


def test_a_table_with_wrapped_cells_keeps_its_rows():
    rows = [[f"Part {n} " + "is described at some length here and " * 4, f"{n}.00"] for n in range(4)]
    found = re.findall(r"Part|\d\.00", text_of(pdf_table(rows), ".pdf"))
    assert found == ["Part", "0.00", "Part", "1.00", "Part", "2.00", "Part", "3.00"]


ARABIC = {"a": "س", "b": "لا", "c": "م", "d": "ع", "e": "ر"}


@pytest.mark.parametrize(
    ("seen", "written"),
    [
        (["cba"], "سلام"),
        (["1,250.50 eda cba"], "سلام سعر 1,250.50"),
        (["\\(XY ZW\\) eda cba"], "سلام سعر (XY ZW)"),
        (["SHOWN IS eda cba TODAY"], "SHOWN IS سلام سعر TODAY"),
        (["eda", "cba"], "سلام\tسعر"),
    ],
)
def test_arabic_is_in_the_order_in_which_it_is_written(seen, written):
    page = "".join(at(100 + 200 * n, 700, text) for n, text in enumerate(seen))
    assert text_of(drawn(page, ARABIC), ".pdf") == written


@pytest.mark.parametrize("order", ["page", "line", "letter"])
@pytest.mark.parametrize("shift", [0, 0.3])
def test_text_that_is_drawn_twice_is_read_once(order, shift):
    lines = [f"Bill {n}00 is still due" for n in range(9)]
    pieces = [(60, 700 - 12 * n, line) for n, line in enumerate(lines)]
    if order == "letter":
        pieces = [(x + 6 * n, y, letter) for x, y, line in pieces for n, letter in enumerate(line)]
    pairs = [(at(x, y, text), at(x + shift, y + shift, text)) for x, y, text in pieces]
    page = "".join(map("".join, zip(*pairs, strict=True) if order == "page" else pairs))
    assert text_of(drawn(page, font="/Subtype /Type1 /BaseFont /Courier"), ".pdf").splitlines() == lines


def test_an_entry_on_the_line_of_a_form_is_no_copy():
    assert text_of(drawn(at(150, 700, "1") + at(60, 700, "1. Children ________________")), ".pdf").endswith("_ 1")


@pytest.mark.parametrize(
    "options",
    [
        {"letters": {letter: chr(0xE000 + ord(letter)) for letter in "abc"}},
        {"font": "/Subtype /Type1 /BaseFont /Helvetica /Encoding << /Differences [97 /g1 /g2 /g3] >>"},
    ],
)
def test_a_font_that_does_not_say_its_letters_is_a_warning(options):
    assert "which letters" in read_document(drawn(at(60, 700, "abc cab"), **options), ".pdf").warnings[0]


@pytest.mark.parametrize(
    ("body", "seen"),
    [
        (r"Pay {\v one {\b two {\i three}} \u1055?\'e9\super four}70", "Pay 70"),
        (r"Pay {\v one {\v0 70} two}", "Pay 70"),
        (r"Pay {\deleted 90}{\revised 70}", "Pay 70"),
        (r"Open C:\\v1 or C:\\super now", r"Open C:\v1 or C:\super now"),
    ],
)
def test_rich_text_reads_as_it_is_seen(body, seen):
    assert text_of(rich(body), ".rtf").replace("\\\\", "\\") == seen


@pytest.mark.parametrize(
    ("page", "seen"),
    [
        ("<ol type=A start=26><li>Rent<li>Pets</ol>", "* Z. Rent\n* AA. Pets"),
        ("<ol type=i start=13><li>Rent<li>Pets</ol>", "* xiii. Rent\n* xiv. Pets"),
        ("<ol><li>Rent<li value=7>Pets<li>Keys</ol>", "* 1. Rent\n* 7. Pets\n* 8. Keys"),
        ("<ol reversed><li>Rent<li>Pets</ol>", "* 2. Rent\n* 1. Pets"),
        ("<strike>90</strike> 70", "~~90~~ 70"),
        ("<table><tr><th>a|b<!-- | --><th>c</table>", "| a\\|b | c |\n| --- | --- |"),
    ],
)
def test_a_web_page_keeps_its_labels_and_marks(page, seen):
    assert text_of(page.encode(), ".html") == seen
