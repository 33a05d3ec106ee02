"""From what follows `local/` in a model's name to a GGUF file, fetched or converted once into the cache."""

from __future__ import annotations

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from platformdirs import user_cache_path

from flock.common.redaction import digest

QUANTIZED = re.compile(r"(.{2,}):(\w+)")
HUB_FILE = re.compile(r"(\w[\w.-]*/[\w.-]+)/(.+\.gguf)")


def cache_folder() -> Path:
    return Path(os.environ.get("FLOCK_CACHE") or user_cache_path("flock", appauthor=False)).expanduser()


@dataclass(frozen=True)
class Source:
    """Where a model comes from: a path or a repository's name, and a quantisation or a file of that repository."""

    place: Path | str
    choice: str | None = None

    @classmethod
    def named(cls, name: str) -> Source:
        choice = None
        if not Path(name).expanduser().exists() and (match := QUANTIZED.fullmatch(name)):
            name = match[1]
            choice = match[2].upper()
        path = Path(name).expanduser()
        if name.lower().endswith(".gguf"):
            if choice:
                raise FileNotFoundError(f"a .gguf file is used as it is, so leave out :{choice}.")
            if path.is_file():
                return cls(path)
            if match := HUB_FILE.fullmatch(name):
                return cls(match[1], match[2])
            raise FileNotFoundError(f"there is no file {path.absolute()}.")
        if name and path.is_dir():
            return cls(path, choice)
        if not name or path.is_absolute() or name.startswith((".", "~")):
            raise FileNotFoundError(f"{name!r} is not a folder of weights, a .gguf file or a hub repository.")
        return cls(name, choice)

    @property
    def entry(self) -> Path:
        """Its folder in the cache. That appears by one rename, so if it exists it is whole."""
        place = self.place
        key = place.replace("/", "--") if isinstance(place, str) else f"{place.resolve().name}-{fingerprint(place)}"
        return cache_folder() / "models" / (f"{key}@{quote(self.choice, safe='')}" if self.choice else key)

    def on_disk(self) -> Path | None:
        """Its GGUF file, or the first part of it, unless that has yet to be fetched or converted."""
        if isinstance(self.place, Path) and self.place.is_file():
            return self.place
        entry = self.entry
        from_0_1 = Path(f"{entry}.q8_0.gguf")
        return from_0_1 if from_0_1.exists() else min(entry.glob("*.gguf"), default=None)


def gguf_file(name: str) -> Path:
    """The file for a `.gguf` path, a folder of weights or a hub repository. Blocks until it exists."""
    source = Source.named(name)
    if found := source.on_disk():
        return found
    entry = source.entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{entry}.lock"):  # Another process may make it while we wait.
        return source.on_disk() or prepare(source, entry)


def prepare(source: Source, entry: Path) -> Path:
    from flock.models.embedded.convert import convert
    from flock.models.embedded.download import download

    # An interrupted process leaves this folder behind, and the next reuses its finished downloads.
    scratch = Path(f"{entry}.partial")
    whole = scratch / "whole"
    draft = scratch / "draft"
    shutil.rmtree(whole, ignore_errors=True)
    whole.mkdir(parents=True)
    try:
        files = {}
        if isinstance(source.place, str):
            print(f"Downloading {source.place} into {cache_folder()} (first use only).", file=sys.stderr)
            files = {file.name: file for file in download(source.place, source.choice, scratch)}
        if not files:
            convert(source.place if isinstance(source.place, Path) else scratch, draft, source.choice)
            files = {"model.gguf": draft}
        for name, file in files.items():
            with file.open("r+b") as written:
                os.fsync(written.fileno())
            file.replace(whole / name)
        shutil.rmtree(entry, ignore_errors=True)  # Its files may have been deleted by hand.
        whole.replace(entry)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return entry / min(files)


def fingerprint(folder: Path) -> str:
    """Changes when the folder's model does, so that retrained weights are converted again."""
    files = sorted(file for file in folder.iterdir() if file.suffix in (".json", ".jinja", ".safetensors"))
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return digest(stamps)[:12]
