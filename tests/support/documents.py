"""Files, each made by a library that really writes its format."""

import io
import random
from email.message import EmailMessage

import docx
import openpyxl
import pyarrow
import pyarrow.parquet
import xlwt
from fpdf import FPDF
from odf import opendocument, table
from odf import text as odf_text
from PIL import Image


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def pdf(*pages):
    """Each page is a list of (x, y, text) in millimetres, drawn in that order."""
    file = FPDF()
    file.set_font("Helvetica", size=10)
    for page in pages:
        file.add_page()
        for x, y, text in page:
            file.text(x, y, text)
    return bytes(file.output())


def word(*paragraphs, header="", footer="", author=""):
    file = docx.Document()
    for text in paragraphs:
        file.add_paragraph(text)
    file.core_properties.author = author
    if header or footer:
        file.sections[0].header.paragraphs[0].text = header
        file.sections[0].footer.paragraphs[0].text = footer
    return saved(file.save)


def workbook(change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    return saved(book.save)


def sheets_ods(rows, repeated=1):
    sheet = table.Table(name="Stock")
    for cells in rows:
        sheet.addElement(row := table.TableRow(numberrowsrepeated=repeated))
        for value in cells:
            typed = {"valuetype": "string"} if isinstance(value, str) else {"valuetype": "float", "value": value}
            row.addElement(cell := table.TableCell(numbercolumnsrepeated=min(repeated, 16_000), **typed))
            cell.addElement(odf_text.P(text=str(value)))
    book = opendocument.OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet)
    return saved(book.save)


def sheets_xls(rows):
    sheet = (book := xlwt.Workbook()).add_sheet("Stock")
    for row, cells in enumerate(rows):
        for column, value in enumerate(cells):
            sheet.write(row, column, value)
    return saved(book.save)


def cells(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


def parquet(**columns):
    return saved(lambda file: pyarrow.parquet.write_table(pyarrow.table(columns), file))


def photograph(kind="PNG", side=64, **options):
    image = Image.frombytes("RGB", (side, side), random.Random(0).randbytes(3 * side * side))
    return saved(lambda file: image.save(file, kind, **options))


def mail(body="Hello.", subject="Order", **options):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "shop@example.org", "depot@example.org", subject
    message.set_content(body, **options)
    return message
