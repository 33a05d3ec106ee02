"""Turn a folder of safetensors weights into one quantised GGUF file, without PyTorch."""

from __future__ import annotations

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from flock.models.embedded.progress import bar_class

Json = dict[str, Any]

Kind = gguf.GGMLQuantizationType

ARCHITECTURES = {"llama": (gguf.MODEL_ARCH.LLAMA, "Q8_0"), "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "Q4_0")}
"""For each `model_type`, its tensors' names and its quantisation when none is chosen."""
QUANTIZATIONS = ("Q4_0", "Q5_0", "Q8_0", "F16")
LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", (LLAMA_3_SPLIT, "ByteLevel"): "smaug-bpe"}
ROWS_AT_ONCE = 256
STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


class UnsupportedModel(ValueError):
    """The weights are sound, but of a kind that `convert` would get wrong."""


def check_architecture(folder: Path) -> None:
    """Needs only `config.json`, so that a download can stop before the weights."""
    config = read_json(folder / "config.json")
    if config.get("model_type") not in ARCHITECTURES:
        raise UnsupportedModel(f"its architecture is {config.get('model_type')!r}")
    for feature in ("rope_scaling", "attention_bias", "mlp_bias", "quantization_config"):
        if config.get(feature):
            raise UnsupportedModel(f"its architecture uses {feature}")
    if rope(config).get("rope_type", "default") != "default":
        raise UnsupportedModel("its architecture uses rope_scaling")


def check_quantization(chosen: str | None) -> None:
    if chosen and chosen not in QUANTIZATIONS:
        raise UnsupportedModel(f"it has no GGUF file for {chosen}, and conversion offers {', '.join(QUANTIZATIONS)}")


def pre_tokenizer(folder: Path) -> str:
    """A GGUF file only names its rule for splitting text, so the rule must be one whose name we know."""
    tokenizer = read_json(folder / "tokenizer.json")
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    rule = tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps)
    if rule not in PRE_TOKENIZERS or tokenizer.get("normalizer"):
        raise UnsupportedModel("its tokenizer is not SmolLM's")
    return PRE_TOKENIZERS[rule]


def convert(folder: Path, target: Path, chosen: str | None = None) -> None:
    """Write `target`, holding one tensor in memory at a time."""
    check_architecture(folder)
    check_quantization(chosen)
    splitting = pre_tokenizer(folder)
    config = read_json(folder / "config.json")
    tensors = find_tensors(folder, config)
    wanted: Kind = getattr(Kind, chosen or ARCHITECTURES[config["model_type"]][1])
    kinds = {name: quantization(name, tensor, wanted) for name, tensor in tensors.items()}
    print(f"Converting the weights to {wanted.name} (first use only).", file=sys.stderr)
    with closing(gguf.GGUFWriter(target, config["model_type"])) as writer:
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{wanted.name}"])
        describe_network(writer, config)
        describe_tokenizer(writer, folder, config["vocab_size"], splitting)
        for name, tensor in tensors.items():
            kind = kinds[name]
            size = int(np.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind)))
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in bar_class()(
            iterable=tensors.items(), total=len(tensors), desc="Converted", unit=" tensors"
        ):
            writer.write_tensor_data(quantize(name, tensor, kinds[name], head_size(config)))


def read_json(path: Path) -> Json:
    return dict(json.loads(path.read_bytes()))


def rope(config: Json) -> Json:
    return config.get("rope_parameters") or config  # Transformers 5 moved these into their own section.


def head_size(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def find_tensors(folder: Path, config: Json) -> dict[str, LocalTensor]:
    """Every tensor in the folder, under llama.cpp's name for it."""
    names = gguf.get_tensor_name_map(ARCHITECTURES[config["model_type"]][0], config["num_hidden_layers"])
    tensors = {}
    for shard in sorted(folder.glob("model*.safetensors")):
        with SafetensorsLocal(shard) as stored:
            for stored_name, tensor in stored.items():
                name = names.get_name(stored_name, try_suffixes=(".weight",))
                if name is None or tensor.dtype not in STORED_AS:
                    raise UnsupportedModel(f"it has a tensor {stored_name} of type {tensor.dtype}")
                tensors[name] = tensor
    if not tensors:
        raise UnsupportedModel("it has no model*.safetensors file")
    return tensors


def describe_network(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_rope_dimension_count(head_size(config))
    writer.add_rope_freq_base(rope(config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, vocab_size: int, splitting: str) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    tokens = [(f"[unused {index}]", gguf.TokenType.UNUSED) for index in range(vocab_size)]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True, n_vocab=vocab_size).add_to_gguf(writer, quiet=True)


def quantization(name: str, tensor: LocalTensor, wanted: Kind) -> Kind:
    if len(tensor.shape) != 2 or tensor.shape[1] % gguf.GGML_QUANT_SIZES[wanted][0]:
        return Kind.F32
    # The vocabulary suffers most from rounding.
    return Kind.Q8_0 if name in ("token_embd.weight", "output.weight") and wanted != Kind.F16 else wanted


def quantize(name: str, tensor: LocalTensor, kind: Kind, head_size: int) -> NDArray[Any]:
    rows: NDArray[Any] = tensor.mmap_bytes().view(STORED_AS[tensor.dtype]).reshape(-1, tensor.shape[-1])
    if name.endswith(("attn_q.weight", "attn_k.weight")):
        # Transformers rotates a head's first half against its second; llama.cpp rotates neighbours.
        rows = rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
    chunks = (rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE))
    return np.concatenate([gguf.quantize(to_float32(chunk), kind) for chunk in chunks])


def to_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    if values.dtype.kind == "u":  # NumPy lacks bfloat16, which is the upper half of a float32.
        return (np.asarray(values, np.uint32) << 16).view(np.float32)
    return np.asarray(values, np.float32)
