"""Compares the command's token ids with Hugging Face's and llama.cpp's, on mixed scripts.

The ids come out of `ebbtrain predict`, through a model that returns its input.
"""

# ruff: noqa: RUF001 (the samples are in many scripts)

import json
import os
import random
import shutil
import tempfile
import time
import unicodedata
from pathlib import Path

import numpy as np
import onnx
import tokenizer_kinds as kinds
from driver import Parser, exit_with, output_of
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

MODELS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
]
END_NAMES = ["<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"]
LENGTH = 64
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PHRASES = [
    *("It's what they'd've said; WE'LL see.", "Die Pumpe läuft, größer als früher."),
    *("Насос гудит.", "Η αντλία δουλεύει.", "水泵在晚上十点停了。", "ポンプが止まりました"),
    *("펌프가 멈췄다", "पंप ठीक चल रहा है १२३", "المضخة تعمل ٣٤٥", "המשאבה עובדת", "ปั๊มน้ำหยุด"),
    *("Máy bơm đã dừng", "cafe\u0301 \u1112\u1161\u11ab \u212b", "½ Ⅷ x² 3.14159 1,000,000"),
    *(
        "👩\u200d🔧",
        "👍🏽",
        "🇳🇴",
        "❤\ufe0f",
        "1\ufe0f\u20e3",
        "🙂🙂",
        "if (x >= 0x1F) {\n\treturn;\n}",
    ),
    *(
        "<|endoftext|>",
        "<|im_start|>",
        "<|im_",
        "<mask>",
        "</s>",
        "<s>",
        "[SEP]",
        "İstanbul ΟΔΟΣ",
        "\x04\x1c\x7f",
    ),
    *(" ", "  ", "\n", "\n\n", "\t", " \n ", "\u00a0", "\u3000", "\u180e", "\x85", "\u2028"),
]


def documents(count: int) -> list[str]:
    rng = random.Random(0)
    # Characters that every library on either side knows, whatever its version of Unicode.
    old = unicodedata.ucd_3_2_0
    known = [c for c in map(chr, range(32, 0x30000)) if old.category(c) not in ("Cn", "Cs", "Co")]
    blocks = [known[i : i + 64] for i in range(0, len(known), 64)]
    alphabets = [block for block in blocks if "CJK" not in unicodedata.name(block[0], "")]
    mixed = [
        "".join(
            rng.choice(PHRASES) if rng.random() < 0.8 else "".join(rng.choices(alphabet, k=4))
            for alphabet in rng.choices(alphabets, k=30)
        )
        for _ in range(count)
    ]
    root = Path(__file__).parent.parent
    sources = sorted([*root.glob("base/*.c"), *root.glob("bench/*.py"), *root.glob("docs/*/*.md")])
    long_words = ["a" * 100_000, " " * 50_000 + "x", "".join(rng.choices("ACGT", k=100_000))]
    return [*mixed, *(path.read_text(encoding="utf-8") for path in sources), *long_words]


def with_split_pattern(tokenizer: Tokenizer) -> Tokenizer:
    """The same vocabulary behind Llama 3's pattern and Qwen's normalizer."""
    changed = Tokenizer.from_str(tokenizer.to_str())
    changed.normalizer = normalizers.NFC()
    changed.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    changed.model.ignore_merges = True
    return changed


def save_echo_model(path: Path) -> None:
    graph = helper.make_graph(
        [helper.make_node("Cast", ["input_ids"], ["ids"], to=TensorProto.FLOAT)],
        "echo",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", LENGTH])],
        [helper.make_tensor_value_info("ids", TensorProto.FLOAT, ["batch", LENGTH])],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def hub_ids(file: Path, texts: list[str]) -> list[int]:
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    end = next((i for i in map(tokenizer.token_to_id, END_NAMES) if i is not None), -1)
    ids: list[int] = []
    for text in texts:
        encoding = tokenizer.encode(text)
        ids += encoding.ids if encoding.special_tokens_mask[-1] else [*encoding.ids, end]
    return ids


def llama_ids(program: str, file: Path, data: Path) -> list[int]:
    line = [program, "-m", str(file), "-f", str(data), "--ids", "--no-escape", "--log-disable"]
    ids: list[int] = json.loads(output_of(line))
    return ids


def compare(command: str, name: str, file: Path, data: Path, theirs: list[int]) -> bool:
    out = data.with_name("ids.npy")
    line = [command, "predict", str(data.with_name("echo.onnx")), "--data", str(data), "--json"]
    line += ["--tokenizer", str(file), "--out", str(out), "--batch", "256", "--threads", "1"]
    environment = os.environ | {"XDG_CACHE_HOME": str(data.parent)}
    start = time.monotonic()
    printed = output_of([*line, "--budget", "64M"], env=environment)
    seconds = time.monotonic() - start
    theirs = theirs[: len(theirs) // LENGTH * LENGTH]
    ours = np.load(out).ravel().astype(int).tolist()
    if file.suffix == ".gguf":  # llama-tokenize closes no document
        ours = ours[: len(theirs)]
    first = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), "end")
    verdict = "equal" if ours == theirs else f"DIFFERENT from {first}"
    peak_mib = json.loads(printed)["peak_rss_bytes"] / 2**20
    print(f"| {name} | {data.name} | {len(theirs)} | {verdict} | {seconds:.2f} | {peak_mib:.0f} |")
    return bool(ours == theirs)


def make_files(models: list[str], texts: list[str], folder: Path) -> dict[str, Path]:
    files = {model: Path(hf_hub_download(model, "tokenizer.json")) for model in models}
    first = Tokenizer.from_file(str(files[models[0]]))
    made = {f"{models[0]} with Split and NFC": json.loads(with_split_pattern(first).to_str())}
    pieces, scores, types = map(list, zip(*kinds.train_pieces(texts, 16000), strict=True))
    made |= {f"in the style of {style}": kinds.as_json(pieces, style) for style in kinds.STYLES}
    made["of Gemma 3's size"] = kinds.as_large_as_gemma(pieces)
    for name, description in made.items():
        files[name] = folder / f"{len(files)}.json"
        files[name].write_text(json.dumps(description, ensure_ascii=False, indent=2), "utf-8")
    for pre in ["gpt-2", "smollm", "llama-bpe", "qwen2"] if models[0] == MODELS[0] else []:
        files[f"GGUF, {pre}"] = folder / f"{pre}.gguf"
        kinds.save_byte_level_gguf(files[f"GGUF, {pre}"], first, pre)
    for name, prefixes in ("Llama 2", True), ("Gemma 3", False):
        path = files[f"GGUF, in the style of {name}"] = folder / f"{prefixes}.gguf"
        kinds.save_gguf(
            path, "llama", pieces, types, token_scores=scores, add_space_prefix=prefixes
        )
    return files


def main() -> int:
    parser = Parser("tokenizer", __doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names on Hugging Face")
    parser.add_argument("--documents", type=int, default=2000)
    parser.add_argument("--llama-tokenize", default=shutil.which("llama-tokenize"), metavar="FILE")
    arguments = parser.parse_args()
    command, llama = arguments.command, arguments.llama_tokenize
    if not llama:
        parser.error("llama.cpp's llama-tokenize is not in PATH: give --llama-tokenize")
    texts = documents(arguments.documents)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        save_echo_model(folder / "echo.onnx")
        lines = [*texts, "a\r\nb\r\x00c", *PHRASES]  # only JSON can carry these
        (folder / "lines.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in lines))
        (folder / "whole.txt").write_text("".join(texts), encoding="utf-8")
        short = folder / "short.txt"  # without the long words
        short.write_text("".join(texts[:-3]), encoding="utf-8")
        print("| Tokenizer | Data | Ids | Verdict | Seconds | Peak MiB |\n" + "|---" * 6 + "|")
        results = []
        for model, file in make_files(arguments.models, texts[:-3], folder).items():
            if file.suffix == ".gguf":
                results.append(compare(command, model, file, short, llama_ids(llama, file, short)))
                continue
            for data, contents in ("lines.jsonl", lines), ("whole.txt", ["".join(texts)]):
                results.append(
                    compare(command, model, file, folder / data, hub_ids(file, contents))
                )
    return 0 if all(results) else 1


if __name__ == "__main__":
    exit_with(main)
