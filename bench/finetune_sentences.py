"""Classifies fortunes by their topic: one command of ebbtrain's, against a usual loop in PyTorch.

Both get the same CSV file and are scored on another. Each draws its own head, order and dropout.
"""

import csv
import json
import random
from pathlib import Path

import torch
import transformers
from driver import output_of
from finetune_data import read_fortunes
from finetune_jobs import TOPICS, SentenceJob
from huggingface_hub import snapshot_download

BATCH = 16
MOST_CHARACTERS = 160

Rows = list[tuple[str, str]]


def write_rows(job: SentenceJob, folder: Path) -> tuple[Rows, Rows]:
    by_topic = [
        [(text.strip(), topic) for text in read_fortunes(topic) if len(text) <= MOST_CHARACTERS]
        for topic in TOPICS
    ]
    count = job.samples // len(TOPICS)
    training = [row for rows in by_topic for row in rows[:count]]
    held_out = [row for rows in by_topic for row in rows[count:][: job.held_out // len(TOPICS)]]
    for name, rows in ("train.csv", training), ("test.csv", held_out):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "topic"), *rows])
    return training, held_out


def pytorch_accuracy(job: SentenceJob, source: str, training: Rows, held_out: Rows) -> float:
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        source, num_labels=len(TOPICS)
    )

    def batches(rows: Rows) -> list[dict[str, torch.Tensor]]:
        return [
            dict(tokenizer([text for text, _ in part], padding=True, return_tensors="pt"))
            | {"labels": torch.tensor([TOPICS.index(topic) for _, topic in part])}
            for part in (rows[first : first + BATCH] for first in range(0, len(rows), BATCH))
        ]

    order = random.Random(0)
    steps = [
        each for _ in range(job.epochs) for each in batches(order.sample(training, len(training)))
    ]
    optimizer = torch.optim.AdamW(model.parameters(), job.learning_rate)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(steps) // 10, len(steps))
    model.train()
    for batch in steps:
        model(**batch).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        hits = [model(**each).logits.argmax(1) == each["labels"] for each in batches(held_out)]
    return float(torch.cat(hits).float().mean())


def accuracies(job: SentenceJob, command: str, threads: int, folder: Path) -> tuple[float, float]:
    """PyTorch's, and then ebbtrain's."""
    source = snapshot_download(job.checkpoint, allow_patterns=["*.json", "model.safetensors"])
    training, held_out = write_rows(job, folder)
    common = ["--threads", str(threads), "--json"]
    flags = ["--data", "train.csv", "--label", "topic", "--out", "tuned.onnx", "--max-writes", "8G"]
    output_of([command, "train", source, *flags, *common], cwd=folder)
    scores = output_of([command, "eval", "tuned.onnx", "--data", "test.csv", *common], cwd=folder)
    torch.set_num_threads(threads)
    theirs = pytorch_accuracy(job, source, training, held_out)
    return theirs, json.loads(scores.splitlines()[-1])["accuracy"]
