"""Fetch a model from the Hugging Face Hub: a ready-made GGUF where there is one, else what conversion needs."""

from __future__ import annotations

import re
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, model_info

from flock.models.embedded.convert import UnsupportedModel, check_architecture, check_quantization, pre_tokenizer
from flock.models.embedded.progress import bar_class

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
READY_MADE = {"HuggingFaceTB/SmolLM3-3B": "ggml-org/SmolLM3-3B-GGUF"}
"""Copies by llama.cpp's own makers, a third of the size of the weights."""
PREFERRED = ("Q4_K_M", "Q4_0", "Q8_0")
PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


class Repository:
    """One revision of a repository on the hub."""

    def __init__(self, name: str) -> None:
        info = model_info(name, timeout=30)
        self.name = name
        self.revision = info.sha
        self.files = sorted(file.rfilename for file in info.siblings or ())
        # An mmproj file is a model's part for images.
        self.ggufs = [file for file in self.files if file.endswith(".gguf") and "mmproj" not in file.lower()]
        self.models = {PART.sub("", file) for file in self.ggufs}

    def fetch(self, folder: Path, *files: str) -> list[Path]:
        # One by one, because a pool's threads would keep the process alive after Ctrl-C.
        return [
            Path(hf_hub_download(self.name, file, revision=self.revision, local_dir=folder, tqdm_class=bar_class()))
            for file in files
        ]

    def gguf(self, choice: str | None) -> list[str]:
        """The parts of the model with that file name or quantisation, or none."""
        models = sorted(self.models, key=len)
        found = [
            model
            for wanted in ([choice] if choice else PREFERRED)
            for model in models
            if re.search(rf"(^|[-._/]){re.escape(PART.sub('', wanted))}(\.gguf)?$", model, re.IGNORECASE)
        ]
        if not choice and len(models) == 1:
            found = models
        return [file for file in self.ggufs if PART.sub("", file) in found[:1]]


def download(repo: str, choice: str | None, folder: Path) -> list[Path]:
    """The GGUF files fetched into `folder`, or none if it now holds weights to convert."""
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return fetch_model(repo, choice, folder)
    except (UnsupportedModel, FileNotFoundError):
        raise
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        raise OSError(diagnose(error)) from error


def fetch_model(name: str, choice: str | None, folder: Path) -> list[Path]:
    if name in READY_MADE:
        with suppress(errors.HfHubHTTPError):  # A mirror may have only the original.
            copy = Repository(READY_MADE[name])
            if parts := copy.gguf(choice):
                return copy.fetch(folder, *parts)
    repo = Repository(name)
    if parts := repo.gguf(choice):
        return repo.fetch(folder, *parts)

    weights = [file for file in repo.files if fnmatch(file, "model*.safetensors") and "/" not in file]
    if not weights or not {"config.json", "tokenizer.json"} <= set(repo.files):
        if repo.ggufs:
            offered = ", ".join(sorted(repo.models))
            raise FileNotFoundError(f"it has no file for {choice or ' or '.join(PREFERRED)}. Name one of {offered}.")
        raise UnsupportedModel("it lacks one of config.json, tokenizer.json and model*.safetensors")
    check_quantization(choice)
    repo.fetch(folder, "config.json")
    check_architecture(folder)
    repo.fetch(folder, *(file for file in TOKENIZER_FILES if file in repo.files))
    pre_tokenizer(folder)
    repo.fetch(folder, *weights)
    return []


def diagnose(error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return f"the repository is gated. Accept its terms at {constants.ENDPOINT} and set HF_TOKEN."
    if isinstance(error, errors.HFValidationError):
        return "there is no such folder, and a hub repository is named owner/model."
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return (
            f"there is no such folder, and {constants.ENDPOINT} offers no such repository "
            f"(HTTP {error.response.status_code}). Check the name; a private one needs HF_TOKEN."
        )
    return (
        f"the download from {constants.ENDPOINT} failed ({type(error).__name__}: {error}). "
        "The first use needs a network; without one, name a folder of weights or a .gguf file."
    )
