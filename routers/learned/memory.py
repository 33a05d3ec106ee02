"""All that a learned router has worked out from its examples, and its file."""

from __future__ import annotations

import json
import os
import re
import zipfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flock.engine.errors import InputError
from flock.engine.threads import in_thread
from flock.routers.learned import classifier
from flock.routers.learned.classifier import Array

FORMAT = 1
_ARRAYS = ("vectors", "labels", "weights", "margin", "familiarity", "right")


@dataclass(frozen=True)
class Memory:
    routes: list[str]
    texts: list[str]
    vectors: Array
    """One row for each text, and then one for each route's name."""
    labels: Array
    weights: Array
    margin: Array
    """This and the next two are of each text while it was held out."""
    familiarity: Array
    right: Array

    @staticmethod
    async def of(examples: Mapping[str, Sequence[str]], embed: Callable[[list[str]], Awaitable[Array]]) -> Memory:
        routes = list(examples)
        # A repeated text would vouch for itself when it is held out.
        distinct = {
            " ".join(text.casefold().split()): (text, label)
            for label, route in enumerate(routes)
            for text in examples[route]
        }
        texts = [text for text, _ in distinct.values()]
        # A route's name is one more example of it, which counts when there are few.
        labels = np.array([*(label for _, label in distinct.values()), *range(len(routes))])
        vectors = await embed([*texts, *(re.sub(r"[\W_]+", " ", route) for route in routes)])
        weights, held_out = await in_thread(lambda: classifier.fit(vectors, labels))
        scored = held_out.margin, held_out.familiarity, held_out.best == labels
        return Memory(routes, texts, vectors, labels, weights, *(values[: len(texts)] for values in scored))

    def nearest_texts(self, cosines: Array, route: int, count: int) -> list[str]:
        own = np.flatnonzero(self.labels[: len(self.texts)] == route)
        return [self.texts[index] for index in own[np.argsort(-cosines[own])[:count]]]

    def save(self, path: Path, settings: Mapping[str, Any]) -> None:
        about = {"format": FORMAT, "routes": self.routes, "texts": self.texts, "settings": settings}
        partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
        try:
            with partial.open("wb") as file:
                arrays = {name: getattr(self, name) for name in _ARRAYS}
                np.savez(file, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise InputError(f"The router cannot be saved to {path}: {error.strerror}.") from None

    @staticmethod
    def load(path: Path) -> tuple[Memory, dict[str, Any]]:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                about = json.loads(saved["about"].tobytes())
                if about["format"] != FORMAT:
                    raise InputError(f"A newer Flock saved {path} (format {about['format']}); upgrade Flock.")
                return Memory(about["routes"], about["texts"], *(saved[name] for name in _ARRAYS)), about["settings"]
        except OSError as error:
            raise InputError(f"The router {path} cannot be read: {error.strerror}.") from None
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path} is not a file that LearnedRouter.save wrote, or it is damaged.") from None
