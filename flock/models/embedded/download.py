"""Fetch from the Hugging Face Hub the files that conversion needs, and no others."""

from __future__ import annotations

from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, model_info

from flock.models.embedded.convert import UnsupportedModel, check_architecture, check_tokenizer

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


class DownloadFailed(OSError):
    """The hub could not be reached, or would not hand the model over."""


def download(repo: str, folder: Path) -> None:
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        fetch_files(repo, folder)
    except UnsupportedModel:
        raise
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        raise DownloadFailed(diagnose(error)) from error


def fetch_files(repo: str, folder: Path) -> None:
    info = model_info(repo, timeout=30)
    files = [file.rfilename for file in info.siblings or ()]
    weights = [file for file in files if fnmatch(file, "model*.safetensors") and "/" not in file]

    def fetch(*names: str) -> None:
        # One by one, because a pool's threads would keep the process alive after Ctrl-C.
        for name in names:
            hf_hub_download(repo, name, revision=info.sha, local_dir=folder)

    if not weights or not {"config.json", "tokenizer.json"} <= set(files):
        raise UnsupportedModel("it lacks one of config.json, tokenizer.json and model*.safetensors")
    fetch("config.json")
    check_architecture(folder)
    fetch(*(file for file in TOKENIZER_FILES if file in files))
    check_tokenizer(folder)
    fetch(*weights)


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
