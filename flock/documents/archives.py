"""Office and OpenDocument files are ZIP archives, which can unpack to a thousand times their size."""

from __future__ import annotations

import zipfile
from typing import BinaryIO

from flock.errors import InputError

MAX_UNPACKED = 250 * 2**20
MAX_LOADED_XML = 32 * 2**20
"""For Word and PowerPoint, whose XML is held whole, at up to 40 times its size."""
OLE = b"\xd0\xcf\x11\xe0"


def check_archive(file: BinaryIO, max_xml: int = MAX_UNPACKED) -> None:
    """Refuses by the sizes that the archive declares, which `zipfile` holds it to."""
    file.seek(0)
    if file.read(4) == OLE:
        raise InputError("It has a password, or is an older Office file under a new name. Save a plain copy.")
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
    if sum(entry.file_size for entry in entries) > MAX_UNPACKED:
        raise InputError(f"It unpacks to more than {MAX_UNPACKED // 2**20} MiB.")
    markup = (entry for entry in entries if "/media/" not in entry.filename and "/embeddings/" not in entry.filename)
    if sum(entry.file_size for entry in markup) > max_xml:
        raise InputError(f"Its text and markup unpack to more than {max_xml // 2**20} MiB.")
    file.seek(0)
