"""From what follows `local/` in a model's name to a GGUF file, converting once into the cache."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("FLOCK_CACHE") or user_cache_path("flock", appauthor=False)).expanduser()


def gguf_file(source: str) -> Path:
    """The file for a `.gguf` path, a folder of weights or a hub repository. Blocks until it exists."""
    path = Path(source).expanduser()
    if source.lower().endswith(".gguf"):
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path.absolute()}.")
        return path
    if source and path.is_dir():
        return converted(f"{path.resolve().name}-{fingerprint(path)}", lambda scratch: path)
    if not source or path.is_absolute() or source.startswith((".", "~")):
        raise FileNotFoundError(f"{source!r} is not a folder of weights, a .gguf file or a hub repository.")

    def fetch(scratch: Path) -> Path:
        from flock.models.embedded.download import download

        print(f"Downloading {source} into {cache_folder()} (first use only).", file=sys.stderr)
        download(source, scratch)
        return scratch

    return converted(source.replace("/", "--"), fetch)


def fingerprint(folder: Path) -> str:
    """Changes when the folder's model does, so that retrained weights are converted again."""
    files = sorted(file for file in folder.iterdir() if file.suffix in (".json", ".jinja", ".safetensors"))
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:12]


def converted(key: str, get_weights: Callable[[Path], Path]) -> Path:
    """The cached file for `key`. It appears by one rename, so if it exists it is whole."""
    target = cache_folder() / "models" / f"{key}.q8_0.gguf"
    if target.exists():
        return target

    from flock.models.embedded.convert import convert

    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if target.exists():  # Another process made it while we waited.
            return target
        # An interrupted process leaves this folder behind, and the next reuses its finished downloads.
        scratch = target.with_suffix(".partial")
        scratch.mkdir(exist_ok=True)
        try:
            draft = scratch / "draft"
            convert(get_weights(scratch), draft)
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return target
