"""A saved message: its headers, its body and its attachments."""

from __future__ import annotations

import codecs
import mimetypes
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from email import message_from_bytes, policy
from email.message import EmailMessage
from itertools import count
from pathlib import PurePath
from typing import Any, NamedTuple

from flock.documents.archives import OLE
from flock.documents.document import Document, within_limit
from flock.documents.extra import library
from flock.documents.markup import markdown
from flock.documents.text import decode
from flock.errors import InputError

MAX_ATTACHMENTS = 100
_HEADERS = ("From", "To", "Cc", "Date", "Subject")
Read = Callable[[bytes, str, str], Document]


class _Attachment(NamedTuple):
    name: str
    suffix: str
    data: bytes | None
    encoding: str


def read_mail(data: bytes, encoding: str, read: Read) -> Document:
    """`read` takes an attachment's bytes, suffix and encoding."""
    document = Document()
    numbers = count(1)

    def text_of(item: Document | _Attachment) -> str:
        if isinstance(item, Document):
            document.warnings += item.warnings
            return item.text
        try:
            if next(numbers) > MAX_ATTACHMENTS:
                raise InputError(f"Only the first {MAX_ATTACHMENTS} are.")
            if item.data is None:
                raise InputError("It is a link or an Outlook item. Save it as a file of its own.")
            content = read(item.data, item.suffix, item.encoding)
        except InputError as error:
            content = Document("(not read)", warnings=[f"it is not read. {error}"])
        document.pictures += content.pictures
        document.warnings += [f"the attachment {item.name}: {warning}" for warning in content.warnings]
        return f"Attachment: {item.name}\n\n{content.text}"

    items = _outlook_items(data, encoding) if data.startswith(OLE) else _items(_parsed(data), encoding)
    document.text = "\n\n".join(filter(None, map(str.strip, within_limit(map(text_of, items)))))
    return document


def _heading(values: Iterable[object]) -> Document:
    lines = "\n".join(f"{name}: {value}" for name, value in zip(_HEADERS, values, strict=True) if value)
    return Document(lines.encode(errors="surrogateescape").decode(errors="replace"))


def _outlook_items(data: bytes, encoding: str) -> Iterator[Document | _Attachment]:
    message = library("oxmsg").Message.load(data)
    to, cc = map(message.properties.str_prop_value, (0x0E04, 0x0E03))  # As Outlook shows them.
    yield _heading([message.sender, to, cc, message.sent_date, message.subject])
    if message.html_body:
        yield markdown(message.html_body)
    elif message.body:
        yield Document(message.body.replace("\r\n", "\n"))
    else:
        yield Document(warnings=["it has no body in plain text or HTML."])
    for attached in message.attachments:
        name = attached.file_name or "unnamed"
        yield _Attachment(name, PurePath(name).suffix, attached.file_bytes, encoding)


def _parsed(data: bytes) -> Any:
    return message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=policy.default)


def _header(message: Any, name: str) -> str:
    try:
        return str(message[name] or "")
    except Exception:  # On a malformed address, `email` raises nearly anything.
        return next(str(value) for key, value in message.raw_items() if key.lower() == name.lower())


def _items(part: Any, encoding: str, is_message: bool = True) -> Iterator[Document | _Attachment]:
    """Texts and attachments, in their order. Forwarded messages are unfolded."""
    if is_message:
        yield _heading(_header(part, name) for name in _HEADERS)
    kind = part.get_content_type()
    if kind == "multipart/alternative" and part.is_multipart():
        # The last form is the fullest; the plain one often only says to look at that.
        forms = [form for form in part.iter_parts() if form.get_content_type() != "text/calendar"]
        for form in reversed(forms):
            items = list(_items(form, encoding, False))
            if any(isinstance(item, _Attachment) or item.text.strip() for item in items):
                yield from items
                break
    elif kind == "message/rfc822" and part.get("Content-Transfer-Encoding", "").lower() == "base64":
        # The standard forbids it, so `email` leaves it encoded, but some programs forward a message this way.
        yield from _items(_parsed(b64decode(part.get_payload(0).get_payload())), encoding)
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _items(inner, encoding, kind.startswith("message/"))
    elif kind in ("text/plain", "text/html") and not part.get_filename():
        text = decode(part.get_payload(decode=True), ".txt", _charset(part, encoding))
        yield markdown(text) if kind == "text/html" else Document(text)
    else:
        suffix = PurePath(part.get_filename("")).suffix or mimetypes.guess_extension(kind) or ""
        yield _Attachment(part.get_filename() or kind, suffix, part.get_payload(decode=True), _charset(part, encoding))


def _charset(part: EmailMessage, default: str) -> str:
    """Mail programs use the labels as browsers do: `iso-8859-1` means Windows' superset of it."""
    label = part.get_content_charset("us-ascii")
    if label == "us-ascii":
        return default
    if (declared := library("webencodings").lookup(label)) and declared.name != "replacement":
        return str(declared.codec_info.name)
    try:
        return codecs.lookup(label).name  # Mail has some that the web has not, such as UTF-7.
    except LookupError:
        return default
