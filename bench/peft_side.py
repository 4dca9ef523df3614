"""PEFT's side of the benchmark, and the files that the language model's rows share."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from driver import output_of
from pytorch_side import announce, read_arguments, take_steps
from workloads import BATCHES_OF_DATA, LANGUAGE_MODEL, LORA_RANK, SMOLLM2, Workload, find_workload

BENCH = Path(__file__).parent
IGNORED = -100
Batch = dict[str, torch.Tensor]


def prepare(folder: Path, is_small: bool) -> None:
    """Writes the model as a folder and as two GGUF files, and ids, chats and text for it."""
    import huggingface_hub

    source = huggingface_hub.snapshot_download(
        LANGUAGE_MODEL, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]
    )
    model = folder / "model"
    shutil.copytree(source, model, dirs_exist_ok=True)
    config = transformers.AutoConfig.from_pretrained(model)
    if is_small:
        config.update({"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64})
        config.update({"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32})
        torch.manual_seed(0)
        transformers.LlamaForCausalLM(config).save_pretrained(model)
    shape = BATCHES_OF_DATA * SMOLLM2.batch, SMOLLM2.tokens
    np.savez(
        folder / "data.npz",
        input_ids=np.random.default_rng(0).integers(0, config.vocab_size, shape),
    )
    output_of([sys.executable, str(BENCH / "commands_data.py"), str(folder)])
    chats = (folder / "commands_train.jsonl").read_text()
    (folder / "text.txt").write_text(chats)
    count = find_workload("smollm2-chats", is_small).chats
    (folder / "chats.jsonl").write_text("".join(chats.splitlines(keepends=True)[:count]))
    convert = [sys.executable, str(BENCH.parent / "tests/fixtures/gguf_convert.py"), str(model)]
    for kind in ("f32", "q4_0"):
        output_of([*convert, str(folder / f"{kind}.gguf"), kind])


def batches_of_ids(workload: Workload, folder: Path) -> Iterator[Batch]:
    with np.load(folder / "data.npz") as file:
        for ids in torch.from_numpy(file["input_ids"]).split(workload.batch):
            yield {"input_ids": ids, "labels": ids}


def batches_of_chats(workload: Workload, folder: Path) -> Iterator[Batch]:
    """Each is padded to its longest chat. The labels are the answer and its end-of-turn token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    rows = []
    for line in (folder / "chats.jsonl").read_text().splitlines():
        *turns, answer = json.loads(line)["messages"]
        text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        prompt, completion = (
            tokenizer.encode(part, add_special_tokens=False)
            for part in (text, answer["content"] + tokenizer.eos_token)
        )
        rows.append((prompt + completion, [IGNORED] * len(prompt) + completion))
    for first in range(0, len(rows), workload.batch):
        # Padding comes last, where no label sees it. Without a mask SDPA takes its fastest path.
        columns = zip(*rows[first : first + workload.batch], strict=True)
        ids, labels = (
            torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(row) for row in column], batch_first=True, padding_value=padding
            )
            for column, padding in zip(columns, (0, IGNORED), strict=True)
        )
        yield {"input_ids": ids, "labels": labels}


def train(workload: Workload, folder: Path, steps: int) -> None:
    network = transformers.AutoModelForCausalLM.from_pretrained(
        folder / "model", dtype=torch.float32, attn_implementation="sdpa", use_cache=False
    )
    config = peft.LoraConfig(r=LORA_RANK, lora_alpha=LORA_RANK, target_modules="all-linear")
    adapted = peft.get_peft_model(network, config).train()
    trained = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=workload.learning_rate, fused=True)
    batches = list((batches_of_chats if workload.chats else batches_of_ids)(workload, folder))
    announce(workload)
    take_steps(optimizer, lambda step: adapted(**batches[step % len(batches)]).loss, steps)


def main() -> None:
    options = read_arguments(__doc__)
    if options.steps:
        train(find_workload(options.workload, options.small), options.folder, options.steps)
    else:
        prepare(options.folder, options.small)


if __name__ == "__main__":
    main()
