"""`export.py FOLDER` writes SmolLM2 in four formats, by onnxruntime-genai's builder and as llama.cpp takes it.

It needs PyTorch, transformers, onnxruntime-genai and gguf.
"""

import re
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub
import torch
import transformers

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = gguf.GGMLQuantizationType
FORMATS = {"fp32": KINDS.F32, "fp16": KINDS.F16, "int8": KINDS.Q8_0, "int4": KINDS.Q4_0}


def write_gguf(model: Any, kind: Any, path: Path) -> None:
    """With no tokenizer, and with every matrix in that format."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in model.named_parameters():
        array = weights.detach().numpy()
        if re.search("[qk]_proj", name):  # llama.cpp rotates neighbours, and transformers halves
            array = (
                array.reshape(-1, 2, config.head_dim // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
            )
        own = kind if array.ndim == 2 else KINDS.F32
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(array, own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(folder: Path) -> None:
    source = huggingface_hub.snapshot_download(
        REPOSITORY, allow_patterns=["*.json", "*.txt", "*.safetensors"]
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for name, kind in FORMATS.items():
        with tempfile.TemporaryDirectory() as cache:
            # In this process, where PyTorch has already brought a C++ library that is new enough for onnx.
            sys.argv = [
                "builder",
                "-i",
                source,
                "-o",
                str(folder / name),
                "-p",
                name,
                "-e",
                "cpu",
                "-c",
                cache,
            ]
            runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
        write_gguf(model, kind, folder / name / "model.gguf")
    (folder / "complete").touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
