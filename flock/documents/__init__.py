"""Any file as text, pictures or rows, for folder flows, batches, evaluation and search."""

from flock.documents.document import Document
from flock.documents.reading import read_document
from flock.documents.sheets import Sheet, read_sheets

__all__ = ["Document", "Sheet", "read_document", "read_sheets"]
