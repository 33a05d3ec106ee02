"""A Google Drive folder, through a copy of its files that is brought up to date on each run."""

from __future__ import annotations

import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from flock.common.private import PRIVATE
from flock.common.redaction import digest
from flock.documents.extra import library
from flock.documents.sources.atomic import write_atomically
from flock.documents.sources.base import SUFFIX, TOO_LARGE, File, Remarks, is_wanted
from flock.documents.sources.sign_in import SIGN_IN, credentials
from flock.errors import FlockError, InputError
from flock.media import MAX_BYTES

Item = dict[str, str]
LINK = re.compile(r"https://drive\.google\.com/(?:\S*?folders/|open\?id=)([\w-]+)/?([?&][\w=&%-]*)?", re.ASCII)

_GOOGLE = "application/vnd.google-apps."
_FOLDER = f"{_GOOGLE}folder"
_EXPORTS = {
    f"{_GOOGLE}document": ("text/markdown", ".md"),
    f"{_GOOGLE}spreadsheet": ("text/csv", ".csv"),
    f"{_GOOGLE}presentation": ("text/plain", ".txt"),
}
_FIELDS = "nextPageToken,incompleteSearch,files(id,name,mimeType,createdTime,modifiedTime,md5Checksum,size,resourceKey)"
_RETRIES = 6  # The client waits at random, twice as long each time, on rate limits and server errors.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^\.|[. ]$')
_NAME_BYTES = 150


def folder_in(link: re.Match[str]) -> tuple[str, str]:
    """The id in a match of `LINK`, and its resource key if it has one."""
    key = re.search(r"[?&]resourcekey=([\w-]+)", link[2] or "", re.IGNORECASE)
    return link[1], key[1] if key else ""


class DriveFolder:
    poll_seconds = 30.0

    def __init__(self, folder_id: str, copies: Path, resource_key: str = "") -> None:
        self._top = {"id": folder_id, "resourceKey": resource_key}
        self._copies = copies
        address = os.environ.get("FLOCK_DRIVE_URL")
        self._api = (
            library("googleapiclient.discovery")
            .build("drive", "v3", credentials=credentials(), client_options={"api_endpoint": address})
            .files()
        )

    def files(self, only: Sequence[str], remarks: Remarks) -> list[File]:
        self._copies.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(f"{self._copies}.lock", mode=PRIVATE):  # Processes that search one folder share its copies.
            return self._copy_all(only, remarks)

    def _copy_all(self, only: Sequence[str], remarks: Remarks) -> list[File]:
        files = []
        for name, item in list(self._walk()):
            if item["mimeType"].startswith(_GOOGLE) and item["mimeType"] not in _EXPORTS:
                remarks.warn(name, f"a Drive {item['mimeType'].removeprefix(_GOOGLE)}, which is not read.")
            elif is_wanted(name.rpartition("/")[2], only):
                try:
                    files.append(File(name, str(self._copy(name, item, remarks))))
                except FlockError as error:
                    if error.affects_all:
                        raise
                    remarks.fail(name, str(error))
        for outdated in set(map(str, self._copies.iterdir())) - {file.path for file in files}:
            os.unlink(outdated)
        return files

    def stamp(self) -> object:
        return dict(self._walk())

    def _walk(self) -> Iterator[tuple[str, Item]]:
        top = _execute(
            self._api.get(fileId=self._top["id"], fields="mimeType,driveId", supportsAllDrives=True), self._top
        )
        if top["mimeType"] != _FOLDER:
            raise InputError("The Drive link leads to a file. Give the link of a folder.")
        shared = {"corpora": "drive", "driveId": top["driveId"]} if "driveId" in top else {}
        waiting = [(self._top, "")]
        seen = {self._top["id"]}
        while waiting:
            folder, prefix = waiting.pop()
            for name, item in _named(self._children(folder, shared)):
                if item["mimeType"] != _FOLDER:
                    yield prefix + name, item
                elif item["id"] not in seen:
                    seen.add(item["id"])
                    waiting.append((item, f"{prefix}{name}/"))

    def _children(self, folder: Item, shared: Item) -> list[Item]:
        items: dict[str, Item] = {}
        request = self._api.list(
            q=f"'{folder['id']}' in parents and trashed = false",
            fields=_FIELDS,
            pageSize=1000,
            supportsAllDrives=True,
            includeItemsFromAllDrives=True,
            **shared,
        )
        while request is not None:
            page = _execute(request, folder)
            if page.get("incompleteSearch"):  # A file that is missing from the list would count as deleted.
                raise FlockError("Google Drive listed only part of the folder. Try again.")
            items |= {item["id"]: item for item in page.get("files", ())}
            request = self._api.list_next(request, page)
        return list(items.values())

    def _copy(self, name: str, item: Item, remarks: Remarks) -> Path:
        export, suffix = _EXPORTS.get(item["mimeType"], (None, _suffix(item)))
        version = f"{item['id']} {item.get('md5Checksum') or item['modifiedTime']}"
        path = self._copies / (digest(version) + suffix)
        if not path.exists():
            if export:
                request = self._api.export_media(fileId=item["id"], mimeType=export)
            elif int(item.get("size", 0)) > MAX_BYTES:
                raise InputError(TOO_LARGE)
            else:
                request = self._api.get_media(fileId=item["id"], supportsAllDrives=True)
            write_atomically(path, _execute(request, item), 0o600)
            if export == "text/csv":
                remarks.warn(name, "Drive exports only the first sheet of a spreadsheet.")
        return path


def _execute(request: Any, about: Item) -> Any:
    if key := about.get("resourceKey"):  # What was shared by a link before 2021 is not found without it.
        request.headers["X-Goog-Drive-Resource-Keys"] = f"{about['id']}/{key}"
    auth = library("google.auth.exceptions")
    try:
        return request.execute(num_retries=_RETRIES)
    except library("googleapiclient.errors").HttpError as error:
        failure = FlockError(f"Google Drive answered {error.status_code}: {error.reason}")
        failure.affects_all = error.status_code in (401, 429) or "ratelimit" in str(error.error_details).lower()
    except auth.RefreshError:
        failure = InputError(f"The Google Drive sign-in has expired or was revoked. Run: {SIGN_IN}")
        failure.affects_all = True
    except (OSError, auth.TransportError, library("httplib2").HttpLib2Error) as error:
        failure = FlockError(f"Google Drive cannot be reached: {error}")
        failure.affects_all = True
    raise failure


def _named(items: list[Item]) -> Iterator[tuple[str, Item]]:
    """Names that are safe as paths, and distinct. The oldest of several keeps its name, so a new one renames none."""
    taken = set()
    for item in sorted(items, key=lambda item: (item["createdTime"], item["id"])):
        stem = SUFFIX.sub("", name := _UNSAFE.sub("_", item["name"]) or "_")
        suffix = name[len(stem) :]
        stem = stem.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
        while (stem + suffix).casefold() in taken:
            stem += f" ({_UNSAFE.sub('_', item['id'])})"
        taken.add((stem + suffix).casefold())
        yield stem + suffix, item


def _suffix(item: Item) -> str:
    named = SUFFIX.search(item["name"])
    return named[0] if named else mimetypes.guess_extension(item["mimeType"]) or ""
