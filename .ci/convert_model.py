"""Downloads a SmolLM2 model and writes it as GGUF for llama.cpp, whose own converter would need PyTorch.

Usage: convert_model.py REPOSITORY OUTPUT
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Config = dict[str, Any]
Tensor = NDArray[np.float32]

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def read_tensors(file: Path) -> Iterator[tuple[str, Tensor]]:
    """Reads a safetensors file of bfloat16, which NumPy lacks: it is the upper half of a float32."""
    data = file.read_bytes()
    body = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:body])
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        if tensor["dtype"] != "BF16":
            sys.exit(f"{name} is {tensor['dtype']}; only BF16 is supported")
        start, end = tensor["data_offsets"]
        halves = np.frombuffer(data[body + start : body + end], dtype="<u2")
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])


def interleave(weights: Tensor, heads: int) -> Tensor:
    """Transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def add_architecture(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer: gguf.GGUFWriter, config: Config, file: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in read_tensors(file):
        if "q_proj" in name:
            weights = interleave(weights, config["num_attention_heads"])
        elif "k_proj" in name:
            weights = interleave(weights, config["num_key_value_heads"])
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        renamed = names.get_name(name, try_suffixes=[".weight"]) or sys.exit(f"{name} is not a Llama tensor")
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)


def main(repository: str, output: str) -> None:
    folder, *_ = [Path(hf_hub_download(repository, file)).parent for file in FILES]
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, folder)
    add_weights(writer, config, folder / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
