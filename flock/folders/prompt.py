"""Reads prompt.md, and finds the folders and file names in it. A plan may use these and no others."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flock.common.files import file_errors
from flock.documents.sources.base import SUFFIX
from flock.documents.sources.drive import LINK, folder_in
from flock.errors import InputError
from flock.folders.plan import PROMPT, STATE, STORED_PLAN, TARGET, Place, Plan, stays_inside
from flock.tables.writing import TABLES

MAX_CHARACTERS = 20_000
_VARIABLE = re.compile(r"\$(\$?)(\{[A-Za-z_]\w*\}|[A-Za-z_]\w*)", re.ASCII)
_CREDENTIAL = re.compile(r"(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|PASS(?:WORD|WD)?|CREDENTIALS?)(?:_|$)", re.IGNORECASE)
_MENTION = re.compile(r"`([^`\n]+)`|\"([^\"\n]+)\"|“([^”\n]+)”|(?<!\w)['‘]([^'’\n]+)['’](?!\w)|((?:<[\w ]+>|[^\s`])+)")
_STAND_IN = re.compile(r"<[^>]+>|\{[^}]+\}|\*|\b(?:FILE)?NAME\b")
_BINARY = (".xlsx", ".parquet")
_WRITABLE = re.compile(r"\.(?:md|markdown|txt|json|jsonl|csv|tsv|html|xml|ya?ml|rst|tex|xlsx|parquet)$", re.IGNORECASE)
_KINDS = {
    "markdown": ("*.md", "*.markdown"),
    "pdf": ("*.pdf",),
    "csv": ("*.csv",),
    "word": ("*.docx",),
    "image": ("*.png", "*.jpg", "*.jpeg", "*.gif", "*.webp", "*.tif", "*.tiff", "*.bmp"),
    "excel": ("*.xlsx", "*.xlsm", "*.xlsb", "*.xls"),
    "powerpoint": ("*.pptx",),
}


@dataclass(frozen=True)
class Prompt:
    text: str
    """As a model sees it: variables are filled in, and a label stands for each Drive link."""
    places: dict[str, Place]
    """By their labels in the text."""
    patterns: list[str]
    """The ways to name one output per file."""
    files: list[str]
    """The names for a single output."""
    subfolder: str
    """The folder under `out/` that it names, with its slash, or nothing."""
    table: str = ""
    """The first of `files` that is a table."""


def read_prompt(folder: Path) -> Prompt:
    text, values = _fill(_read(folder / PROMPT))
    keys = dict(sorted(map(folder_in, LINK.finditer(text))))  # Of two links to one folder, that with a key is last.
    drive_ids = dict.fromkeys(link[1] for link in LINK.finditer(text))
    labels = {id: f"GoogleDrive{number if number > 1 else ''}/" for number, id in enumerate(drive_ids, 1)}
    places = {labels[id]: Place(location=id, kind="google-drive", resource_key=keys[id]) for id in drive_ids}
    text = LINK.sub(lambda link: labels[link[1]], text)

    mentions = [mention for mention in _mentions(text, values) if mention not in places and "://" not in mention]
    outputs = [mention for mention in mentions if mention.startswith(f"{TARGET}/")]
    for mention in outputs:
        if not stays_inside(mention.rstrip("/")):
            raise InputError(f"{PROMPT} names {mention}, which is not inside {TARGET}/.")
    paths = [mention for mention in mentions if "/" in mention and mention not in outputs]
    named = _folders(folder, paths, text) or ({} if places else _folders(folder, mentions, text))
    _require_folders(folder, [mention for mention in mentions if mention not in outputs])
    if not (places := places | named):
        raise InputError(
            f"{folder / PROMPT} names no folder that exists. Name one, as in `docs/`, or give a Drive link."
        )

    subfolder = next((path.removeprefix(f"{TARGET}/") for path in outputs if path.endswith("/")), "")
    patterns, files = _namings([mention for mention in mentions if mention not in places], subfolder)
    if outputs and not files and not patterns:
        files = [f"{subfolder}result.md"]
    # A table that is named without out/ may be an input, unless the prompt says where something goes.
    tables = [
        file
        for file in files
        if file.lower().endswith(TABLES) and (f"{TARGET}/{file}" in outputs or _is_written(file, text))
    ]
    files = [file for file in files if file in tables or not file.lower().endswith(_BINARY)]
    return Prompt(text, places, patterns, files, subfolder, tables[0] if tables else "")


def _is_written(file: str, text: str) -> bool:
    name = re.escape(file.rpartition("/")[2])
    return bool(re.search(rf"(?i)\b(?:put|write|save|collect|gather|make|create)\b[^.]{{0,200}}{name}", text))


def _read(path: Path) -> str:
    unreadable = f"A flow is a folder with a {PROMPT}, but {path} cannot be read"
    try:
        with file_errors(unreadable), path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not text.strip() or len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} must say what you want, in 1 to {MAX_CHARACTERS:,} characters.")
    return text.strip()


def _fill(text: str) -> tuple[str, list[str]]:
    """The text with its variables filled in, and their values."""
    values = []

    def value_of(found: re.Match[str]) -> str:
        name = found[2].strip("{}")
        if found[1]:
            return found[0][1:]
        if _CREDENTIAL.search(name):
            raise InputError(f"{PROMPT} uses ${name}, which is named like a credential. A model would see it.")
        if not (value := os.environ.get(name, "").strip()):
            raise InputError(f"{PROMPT} uses ${name}, which is not set. Set it, or write $${name} for the text itself.")
        values.append(value)
        return value

    return _VARIABLE.sub(value_of, text), values


def _mentions(text: str, values: list[str]) -> list[str]:
    """Every quoted span, word and value that could be a name, in order."""
    found = [value for value in values if not LINK.match(value)]
    for *quoted, word in _MENTION.findall(text):
        word = re.sub(r"^\*\*|\*\*$", "", word.lstrip("([").rstrip(".,;:!?)]"))
        if span := "".join(quoted):
            found.append("./" if span == "." else span)
        elif re.search(r"\w", word):
            found.append(word)
    return list(dict.fromkeys(re.sub(r"^\./(?=.)", "", mention.replace("\\", "/")) for mention in found))


def _folders(folder: Path, mentions: list[str], text: str) -> dict[str, Place]:
    places = {}
    for mention in mentions:
        last = mention.rpartition("/")[2]
        location = _location(mention)
        if location and os.path.isdir(folder / os.path.expanduser(location)):
            places[mention] = Place(location=location, only=(last,) if "*" in last else _kinds(mention, text))
    return places


def _location(mention: str) -> str:
    """The folder that it would stand for. Empty if that cannot be a source."""
    parent, _, last = mention.rpartition("/")
    written = parent.removesuffix("/**") if "*" in last else mention
    location = os.path.normpath(written)
    return "" if written in ("", "/") or location in (TARGET, STATE) else location


def _require_folders(folder: Path, mentions: list[str]) -> None:
    """Without a folder that is only away, its files would count as deleted. A slash or the last plan shows one."""
    try:
        earlier = {
            place.location for place in Plan.model_validate_json((folder / STATE / STORED_PLAN).read_bytes()).sources
        }
    except (OSError, ValueError):
        earlier = set()
    for mention in mentions:
        location = _location(mention)
        is_folder = location in earlier or mention.endswith("/")
        if location and is_folder and not os.path.isdir(folder / os.path.expanduser(location)):
            raise InputError(
                f"{folder / PROMPT} names {mention}, which is not there, so nothing was done. "
                f"Bring the folder back, or take it out of the prompt. A folder for outputs starts with {TARGET}/."
            )


def _kinds(mention: str, text: str) -> tuple[str, ...]:
    """The patterns for a phrase such as "each Markdown file under docs/"."""
    phrase = rf"(\b\w+,? (?:and |or )?)?\b({'|'.join(_KINDS)})s?( files?| doc\w*)? (?:in|under) \W?{re.escape(mention)}"
    found = re.search(phrase, " ".join(text.split()), re.IGNORECASE)
    is_one_of_several = found and re.search(r",| and | or ", found[1] or "")
    return _KINDS[found[2].lower()] if found and not is_one_of_several else ()


def _namings(mentions: list[str], subfolder: str) -> tuple[list[str], list[str]]:
    patterns = []
    files = []
    examples = set()
    stems = {mention: SUFFIX.sub("", mention.rpartition("/")[2]) for mention in mentions}
    for mention in mentions:
        parent, slash, name = mention.rpartition("/")
        if not _WRITABLE.search(name):
            continue
        parent = (parent + slash).removeprefix(f"{TARGET}/") if mention.startswith(f"{TARGET}/") else ""
        parent = parent or subfolder
        name = f"*{name}" if name.startswith(".") else name
        is_text = not name.lower().endswith(_BINARY)  # Any other is only ever the one table: no model writes it.
        if _STAND_IN.search(name):
            if is_text:
                patterns.append(parent + _STAND_IN.sub("{stem}", name, count=1))
        elif is_text and (pair := next(_generalised(name, stems), None)):
            patterns.append(parent + pair[1])
            examples.add(pair[0])
        else:
            files.append((mention, parent + name))
    return list(dict.fromkeys(patterns)), list(dict.fromkeys(path for said, path in files if said not in examples))


def _generalised(output: str, stems: dict[str, str]) -> Iterator[tuple[str, str]]:
    """The example inputs that `output` is named after, each with the rule: `a.md` and `a.summary.md`, say."""
    for other, stem in stems.items():
        if stem not in output:
            continue
        name = other.rpartition("/")[2]
        if (stem == name and " " not in name) or len(name) > len(output) + 1 or name == output:
            continue
        for part in (name, stem):
            placeholder = "{stem}" if part == stem else "{name}"
            pattern, count = re.subn(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", placeholder, output, count=1)
            if count and SUFFIX.search(pattern):
                yield other, pattern
