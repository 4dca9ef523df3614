"""GGUF files that llama.cpp has quantized, and what ebbtrain saves for llama.cpp."""

import json
import math
import re
from pathlib import Path
from typing import Any

import gguf_convert
import numpy as np
import onnxruntime
import peft
import tokenizers
import torch
import transformers
from gguf_models import load_dequantized, random_model
from huggingface_hub import snapshot_download
from way_back_common import (
    TOLERANCE,
    Array,
    Differences,
    difference,
    ebbtrain,
    output_of,
    predicted,
)

LENGTH, SAMPLES = 32, 2
PERPLEXITY_TOLERANCE = 0.02
ATTEMPTS = 8  # llama-perplexity may exit before its thread for logging has printed the result
TYPES = ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"]
TYPES += ["Q4_K_M", "Q5_K_M", "Q6_K"]
TEXT = (
    "The board sits on a shelf by the window and listens to the kitchen. When someone asks for the "
    "lamp, it turns the lamp on; when someone asks for quiet, it turns the radio down. Nothing "
    "that it hears leaves the house. At night, while everyone sleeps, it goes over its mistakes "
    "and learns to make fewer of them. In spring it learned the names of the plants, and in autumn "
    "the hours at which the heating should come on."
)

SIZES = {
    "vocab_size": 288,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("Llama", {"rope_parameters": LLAMA3_ROPE}),
    "qwen2": ("Qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3", {"head_dim": 128}),
    "gemma3": (
        "Gemma3",
        {"num_hidden_layers": 6, "sliding_window": 8, "query_pre_attn_scalar": 64},
    ),
}


def make_tiny(family: str, folder: Path) -> Path:
    stem, config = FAMILIES[family]
    random_model(stem, SIZES | config, 0.03).save_pretrained(folder / "source")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([TEXT], 288, show_progress=False, special_tokens=["<end>"])
    tokenizer.save(str(folder / "source" / "tokenizer.json"))
    return folder / "source"


def download_smollm2(_: Path) -> Path:
    patterns = ["*.json", "merges.txt", "model.safetensors"]
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))


def prepare(source: Path, folder: Path) -> tuple[Any, torch.Tensor]:
    """Writes the model as source.gguf, the text, and its first samples."""
    gguf_convert.convert(source, folder / "source.gguf")
    (folder / "text.txt").write_text(TEXT)
    ids = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json")).encode(TEXT).ids
    tokens = torch.tensor(ids[: SAMPLES * LENGTH]).view(SAMPLES, LENGTH)
    np.savez(folder / "data.npz", input_ids=tokens.numpy())
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), tokens


def quantize(folder: Path, kind: str) -> Path:
    output_of(folder, "llama-quantize", "source.gguf", "model.gguf", kind, 1)
    return folder / "model.gguf"


def check_types(source: Path, folder: Path) -> Differences:
    model, tokens = prepare(source, folder)
    differences = {}
    for kind in ["F32", *TYPES]:
        path = folder / "source.gguf" if kind == "F32" else quantize(folder, kind)
        load_dequantized(model, path)
        with torch.no_grad():
            wanted = model(tokens, labels=tokens).loss.item()
        lines = ebbtrain(folder, "eval", path, "--data", "data.npz", "--batch", SAMPLES, "--json")
        differences[kind] = abs(json.loads(lines.splitlines()[0])["loss"] - wanted), TOLERANCE
    return differences


def perplexity_of(logits: Array, tokens: torch.Tensor) -> float:
    """Of each sample's second half, which is all that llama-perplexity scores."""
    scores = torch.from_numpy(logits)[:, LENGTH // 2 : -1].flatten(0, 1)
    return math.exp(
        torch.nn.functional.cross_entropy(scores, tokens[:, LENGTH // 2 + 1 :].flatten())
    )


def against_llama_cpp(folder: Path, ours: float, model: str, *flags: str) -> tuple[float, float]:
    sizes = ["-c", LENGTH, "-b", LENGTH, "--chunks", SAMPLES, "-t", 1]
    for _ in range(ATTEMPTS):
        text = output_of(folder, "llama-perplexity", "-m", model, "-f", "text.txt", *sizes, *flags)
        if found := re.search(r"Final estimate: PPL = ([\d.]+) ", text):
            return abs(float(found[1]) / ours - 1), PERPLEXITY_TOLERANCE
    raise RuntimeError(text[-600:])


def check_way_back(source: Path, folder: Path, kind: str, rate: float) -> Differences:
    model, tokens = prepare(source, folder)
    load_dequantized(model, quantize(folder, kind))
    flags = ["--data", "data.npz", "--batch", SAMPLES, "--steps", 3, "--lr", rate]
    flags += ["--lora", 4, "--lora-alpha", 16]
    ebbtrain(folder, "train", "model.gguf", *flags, "--run-dir", "run", "--out", "merged.gguf")
    ebbtrain(folder, "export", "run", "--adapter-out", "peft", "--out", "merged.onnx")
    ebbtrain(folder, "train", source, *flags, "--adapter-out", "of-folder.gguf")

    logits = predicted(folder, "model.gguf", "--adapter", "run/adapter.gguf")
    before = perplexity_of(predicted(folder, "model.gguf"), tokens)
    after = perplexity_of(logits, tokens)
    of_folder = perplexity_of(predicted(folder, source, "--adapter", "of-folder.gguf"), tokens)
    with torch.no_grad():
        in_peft = peft.PeftModel.from_pretrained(model, folder / "peft")(tokens).logits.numpy()
    session = onnxruntime.InferenceSession(folder / "merged.onnx")
    return {
        "learned": (after / before, 0.9),  # or an adapter that is ignored would pass
        "base": against_llama_cpp(folder, before, "model.gguf"),
        "adapter": against_llama_cpp(folder, after, "model.gguf", "--lora", "run/adapter.gguf"),
        "merged": against_llama_cpp(folder, after, "merged.gguf"),
        "of folder": against_llama_cpp(
            folder, of_folder, "source.gguf", "--lora", "of-folder.gguf"
        ),
        "merged here": difference(predicted(folder, "merged.gguf"), logits),
        "PEFT": difference(in_peft, logits),
        "ONNX": difference(session.run(None, {"input_ids": tokens.numpy()})[0], logits),
    }
