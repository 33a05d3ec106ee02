"""A sentence-transformers model with mean pooling, on ONNX Runtime."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import constants, hf_hub_download
from tokenizers import Tokenizer

from flock.common.threads import in_thread
from flock.common.values import batches
from flock.models.embedded.loading import thread_count, unusable
from flock.models.embedded.weights import cache_folder

FILES = ("tokenizer.json", "onnx/model.onnx")
MAX_TOKENS = 256
"""What all-MiniLM-L6-v2 is meant for. The rest of a longer text is ignored."""
_BATCH = 32


class Encoder:
    def __init__(self, folder: Path) -> None:
        tokenizer, model = (str(folder / name) for name in FILES)
        self._tokenizer = Tokenizer.from_file(tokenizer)
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.enable_padding()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count()
        # Threads that spin between calls would take the cores from the chat model.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]

    async def encode(self, texts: list[str]) -> Any:
        """Batch by batch, so that cancelling stops it. Texts of like length go together, to spare padding."""
        order = np.argsort([len(text) for text in texts], kind="stable")
        by_length = [texts[index] for index in order]
        vectors = [await in_thread(self._encode_batch, batch) for batch in batches(by_length, _BATCH)]
        return np.concatenate(vectors)[np.argsort(order)]

    def cuts(self, text: str) -> bool:
        return bool(self._tokenizer.encode(text).overflowing)

    def _encode_batch(self, texts: list[str]) -> Any:
        # The tokenizer refuses half a surrogate pair, which JSON can carry.
        encoded = self._tokenizer.encode_batch([text.encode(errors="replace").decode() for text in texts])
        mask = np.array([row.attention_mask for row in encoded], dtype=np.int64)
        ids = np.array([row.ids for row in encoded], dtype=np.int64)
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        return np.einsum("btd,bt->bd", tokens, (mask / mask.sum(axis=1, keepdims=True)).astype(np.float32))


@functools.cache
def load_encoder(source: str) -> Encoder:
    """From a folder or a hub repository that holds `FILES`. Blocks."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = _downloaded(source)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise unusable(f"{folder} lacks {' and '.join(missing)}.")
    try:
        return Encoder(folder)
    except Exception as error:  # Both libraries raise direct subclasses of Exception.
        raise unusable(f"the files in {folder} cannot be loaded ({error}).") from error


def _downloaded(repo: str) -> Path:
    folder = cache_folder() / "embedders" / repo.replace("/", "--")
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        from flock.models.embedded.download import diagnose

        constants.HF_HUB_DISABLE_TELEMETRY = True
        print(f"Downloading {repo} into {cache_folder()} (first use only).", file=sys.stderr)
        try:
            for name in missing:
                hf_hub_download(repo, name, local_dir=folder)
        except Exception as error:  # The hub's client lets its HTTP library's own errors through.
            raise unusable(f"{diagnose(error)} An embedder needs {' and '.join(FILES)}.") from error
    return folder
