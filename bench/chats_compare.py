"""Compares the ids and masks of `ebbtrain inspect --data` with transformers', on real templates.

The five main families are compared id by id. Each gets SmolLM2's vocabulary with its own special
tokens. With --all, every other template's text is compared too, and its answers are checked.
"""

import argparse
import importlib.util
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import processors
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

Row = dict[str, Any]
ROOT = Path(__file__).parent.parent

# A template's BOS, its end of turn, and its other special tokens.
FAMILIES = {
    "smollm2": (None, "<|im_end|>", []),
    "qwen2_5": (None, "<|im_end|>", ["<tool_call>", "</tool_call>"]),
    "qwen3": (None, "<|im_end|>", ["<think>", "</think>", "<tool_call>", "</tool_call>"]),
    "llama3_2": ("<|begin_of_text|>", "<|eot_id|>", ["<|start_header_id|>", "<|end_header_id|>"]),
    "gemma3": ("<bos>", "<end_of_turn>", ["<start_of_turn>"]),
}


def chat(*texts: str, system: str | None = None) -> Row:
    turns = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]
    return {"messages": ([{"role": "system", "content": system}] if system else []) + turns}


PARAMETERS = {"type": "object", "properties": {"level": {"type": "number", "description": "0…1"}}}
FUNCTION = {"name": "dim_lamp", "description": "Dims <it> & 'so'", "parameters": PARAMETERS}
CALL = {"name": "dim_lamp", "arguments": {"level": 0.25, "room": "küche"}}
WITH_TOOLS = {
    "tools": [{"type": "function", "function": FUNCTION}],
    "messages": [
        {"role": "user", "content": "Dim it"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "abcdefghi", "type": "function", "function": CALL}],
        },
        {"role": "tool", "content": "TOOL SAYS ok", "tool_call_id": "abcdefghi"},
        *chat("", "Dimmed.", "Thanks", "Welcome")["messages"][1:],
    ],
}
ROWS = [
    chat("Привет 世界 😀", "Grüße, مرحبا नमस्ते", "And?", "日本語。", system="Be brief ✓"),
    chat("yes", "yes", "say yes, assistant", "assistant", "yes", "yes"),
    WITH_TOOLS,
    chat("Hi", "Hello"),
    chat("  padded \n", "  padded too \n\n", "x", 'code:\n\t{"a": 1}\n'),
    chat("2+2", "<think>\nadd\n</think>\n\n4", "3+3", "<think>\nagain\n</think>\n\n6"),
    chat("a", "b", "and a question with no answer"),
]


def inspect(command: str, folder: Path, row: Row) -> Row | str:
    (folder / "chat.jsonl").write_text(json.dumps(row) + "\n")
    size = len(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]) + 300
    model = f"zoo:smollm2-135m,layers=1,width=8,heads=1,kv_heads=1,inner=8,vocabulary={size}"
    flags = [
        "--data",
        folder / "chat.jsonl",
        "--tokenizer",
        folder,
        "--cache-dir",
        folder / "cache",
    ]
    done = subprocess.run(
        [command, "inspect", model, "--json", *map(str, flags)],
        capture_output=True,
        text=True,
        check=False,
    )
    return (
        done.stderr if done.returncode else dict(json.loads(done.stdout.splitlines()[-1])["sample"])
    )


def mask_fault(row: Row, sample: Row, closing: str | None) -> str | None:
    """Each trained part must be one answer, with its thinking and its end of turn."""
    parts = [part["text"] for part in sample["parts"] if part["trained"]]
    answers = [message for message in row["messages"] if message["role"] == "assistant"]
    if len(parts) != len(answers):
        return f"trains {parts}"
    for part, answer in zip(parts, answers, strict=True):
        got, wanted = (
            re.sub(r"^<think>.*</think>", "", text, flags=re.DOTALL).strip()
            for text in (part.removesuffix(closing or ""), answer["content"])
        )
        if "tool_calls" in answer:
            is_right = "dim_lamp" in part and "TOOL SAYS" not in part
        else:
            is_right = got == wanted if closing else wanted in got and "And?" not in got
        if not is_right or not part.endswith(closing or ""):
            return f"trains {part!r} for {answer}"
    return None


def check_family(command: str, folder: Path, name: str, source: str) -> list[str]:
    bos, closing, others = FAMILIES[name]
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_special_tokens({"eos_token": closing} | ({"bos_token": bos} if bos else {}))
    tokenizer.add_tokens(others, special_tokens=True)
    if bos:
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            f"{bos} $A", special_tokens=[(bos, tokenizer.bos_token_id)]
        )
    tokenizer.chat_template = source
    tokenizer.save_pretrained(folder)
    faults = []
    for row in ROWS:
        if "tools" in row and "tool_calls" not in source:
            continue
        wanted = tokenizer.apply_chat_template(row["messages"], tools=row.get("tools"))["input_ids"]
        sample = inspect(command, folder, row)
        if isinstance(sample, str) or sample["ids"] != wanted:
            faults.append(f"{sample}\nand not {tokenizer.decode(wanted)!r}")
        elif fault := mask_fault(row, sample, closing):
            faults.append(fault)
    return faults


def check_text(command: str, folder: Path, source: str) -> list[str]:
    """With a small tokenizer. An answer that cannot be placed is refused, which is no fault."""
    (folder / "tokenizer.json").write_text(
        (ROOT / "tests/fixtures/text/tokenizer.json").read_text()
    )
    specials = {"bos_token": "<|a|>", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(specials))
    (folder / "chat_template.jinja").write_text(source)
    template, faults = _compile_jinja_template(source), []
    for row in ROWS[:3] if "tool_calls" in source else ROWS[:2]:
        variables = {"tools": None, "documents": None} | specials | row
        try:
            wanted = template.render(add_generation_prompt=False, **variables)
        except Exception:
            continue
        sample = inspect(command, folder, row)
        if isinstance(sample, str):
            if ", line 1: message" in sample:
                print(f"  refused: {sample.partition(', line 1: ')[2].strip()}")
            else:
                faults.append(sample.strip())
        elif "".join(p["text"] for p in sample["parts"]) not in (wanted, wanted + "<|endoftext|>"):
            faults.append(f"{sample['parts']}\nand not {wanted!r}")
        elif fault := mask_fault(row, sample, None):
            faults.append(fault)
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default=str(ROOT / "build/ebbtrain"))
    parser.add_argument("--templates", type=Path, help="a folder of .jinja files; else trl's")
    parser.add_argument("--all", action="store_true")
    arguments = parser.parse_args()
    templates = arguments.templates
    if not templates:
        package = importlib.util.find_spec("trl")
        if not package or not package.origin:
            parser.error("install trl, or give --templates")
        templates = Path(package.origin).with_name("chat_templates")
    names = {path.stem for path in templates.glob("*.jinja")} if arguments.all else set()
    failures = 0
    for name in [*FAMILIES, *sorted(names - set(FAMILIES))]:
        source = (templates / f"{name}.jinja").read_text()
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            if name in FAMILIES:
                faults = check_family(arguments.command, Path(folder), name, source)
            else:
                faults = check_text(arguments.command, Path(folder), source)
        failures += bool(faults)
        print(f"{name}: {'; '.join(faults) or 'the same'}", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
