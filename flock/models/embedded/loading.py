"""Get a model into memory, or say why that is impossible."""

from __future__ import annotations

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from flock.errors import ModelError
from flock.models.embedded.header import Header, read_header
from flock.models.local_extra import require_packages

LOCAL_EXTRA = ("gguf", "huggingface_hub", "joblib", "numpy", "platformdirs", "tqdm", "xllamacpp")
SPINS = "3000"
"""How long a thread waits busily for the others. At OpenMP's 300,000 it keeps the one it waits for off the core."""
LARGE_FILE = 500_000_000
PROMPT_CACHE_MIB = 1536
BATCH_TOKENS = 64
"""A call can only be stopped between batches, and on a CPU larger ones are hardly faster."""


def find_weights(name: str) -> Path:
    require_packages(LOCAL_EXTRA)

    from flock.models.embedded.convert import UnsupportedModel
    from flock.models.embedded.weights import gguf_file

    try:
        return gguf_file(name.removeprefix("local/"))
    except UnsupportedModel as error:
        advice = "Flock converts the SmolLM2 and SmolLM3 families; for any other, name a GGUF repository or file."
        raise unusable(f"{error}. {advice}") from error
    except OSError as error:
        raise unusable(str(error)) from error
    except (ValueError, LookupError, TypeError) as error:
        raise unusable(f"its files are damaged ({type(error).__name__}: {error}).") from error


def header_of(weights: Path) -> Header:
    try:
        return read_header(weights)
    except (OSError, ValueError) as error:
        raise unusable(f"llama.cpp could not load {weights}: {error}.") from error


def own_context(name: str) -> int | None:
    """The size of a model's context, if its file is on disk. The first call explains any trouble."""
    with suppress(ImportError, OSError, ValueError):
        from flock.models.embedded.weights import Source

        if weights := Source.named(name.removeprefix("local/")).on_disk():
            return read_header(weights).context_tokens
    return None


def import_llama_cpp() -> Any:
    """OpenMP reads its settings as it loads, so child processes need not inherit ours."""
    ours = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if ours:
        os.environ["GOMP_SPINCOUNT"] = SPINS
    try:
        import xllamacpp
    finally:
        if ours:
            os.environ.pop("GOMP_SPINCOUNT", None)
    return xllamacpp


def load_server(weights: Path, context_tokens: int) -> Any:
    xllamacpp = import_llama_cpp()
    if (size := weights.stat().st_size) > LARGE_FILE:  # Nothing can be shown while it loads.
        print(f"Loading the model ({size / 1e9:.1f} GB).", file=sys.stderr, flush=True)
    params = xllamacpp.CommonParams()
    params.model.path = str(weights)
    params.verbosity = -1
    params.warmup = params.fit_params = params.prefill_assistant = False
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = thread_count()
    params.n_batch = params.n_ubatch = BATCH_TOKENS

    # One call at a time has the whole context. Earlier prompts wait in the cache, and with no threshold of
    # similarity it is searched on every call, so agents that take turns do not evict each other.
    params.n_parallel = 1
    params.n_ctx = context_tokens
    params.cache_ram_mib = PROMPT_CACHE_MIB
    params.slot_prompt_similarity = 0

    # The library always opens a port. Nothing uses it, so it gets a key that nobody is told.
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [secrets.token_urlsafe()]
    params.ui = params.endpoint_slots = False
    params.n_threads_http = 1

    try:
        return xllamacpp.Server(params)
    except RuntimeError as error:
        causes = "It is damaged, too large for the memory, or of an architecture that llama.cpp lacks."
        raise unusable(f"llama.cpp could not load {weights}. {causes}") from error


def thread_count() -> int:
    from joblib import cpu_count

    chosen = os.environ.get("FLOCK_THREADS")
    if not chosen:
        return int(cpu_count(only_physical_cores=True))  # Heeds CPU affinity and a container's quota.
    if not chosen.isdecimal() or int(chosen) < 1:
        raise unusable(f"FLOCK_THREADS must be a positive whole number, not {chosen!r}.")
    return int(chosen)


def unusable(reason: str) -> ModelError:
    return ModelError(reason, affects_all=True)
