"""Tokenizers of the kinds that are not served freely, trained here with their models' settings."""

import io
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import sentencepiece
from tokenizers import Tokenizer

Json = dict[str, Any]
MARK = "\u2581"
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
PREPEND = {"type": "Prepend", "prepend": MARK}
GEMMA_SPLIT = {
    "type": "Split",
    "pattern": {"String": " "},
    "behavior": "MergedWithPrevious",
    "invert": False,
}
GEMMA_TOKENS = 262_144


def metaspace(scheme: str, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": split}


# The normalizer and the pre-tokenizer.
STYLES: dict[str, tuple[Json | None, Json | None]] = {
    "Llama 2": ({"type": "Sequence", "normalizers": [PREPEND, REPLACE]}, None),
    "Gemma 3": (REPLACE, GEMMA_SPLIT),
    "Metaspace, first": (None, metaspace("first", split=False)),
    "Metaspace, always": (None, metaspace("always", split=True)),
}


def train_pieces(texts: list[str], size: int) -> list[tuple[str, float, gguf.TokenType]]:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in texts for line in text.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        byte_fallback=True,
        split_digits=True,
        character_coverage=0.98,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tests = {
        gguf.TokenType.UNKNOWN: trained.is_unknown,
        gguf.TokenType.CONTROL: trained.is_control,
        gguf.TokenType.BYTE: trained.is_byte,
    }
    return [
        (
            trained.id_to_piece(i),
            trained.get_score(i),
            next((kind for kind, test in tests.items() if test(i)), gguf.TokenType.NORMAL),
        )
        for i in range(len(trained))
    ]


def as_json(pieces: list[str], style: str) -> Json:
    """As transformers converts SentencePiece: each way to cut a token in two is a merge."""
    ids = {piece: i for i, piece in enumerate(pieces)}
    merges = [
        [piece[:cut], piece[cut:]]
        for piece in pieces
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "added_tokens": [
            flags | {"id": i, "content": pieces[i], "special": True} for i in range(3)
        ],
        "normalizer": STYLES[style][0],
        "pre_tokenizer": STYLES[style][1],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [
                {"SpecialToken": {"id": "<s>", "type_id": 0}},
                {"Sequence": {"id": "A", "type_id": 0}},
            ],
            "pair": [],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "fuse_unk": True,
            "byte_fallback": True,
            "vocab": ids,
            "merges": merges,
        },
    }


def as_large_as_gemma(pieces: list[str]) -> Json:
    """Fills the vocabulary with runs of letters, each of which has two merges at least."""
    letters = [piece for piece in pieces if len(piece) == 1 and piece.isalpha()][:64]
    pairs = [a + b for a in letters for b in letters]
    filled = dict.fromkeys([*pieces, *pairs, *(pair + c for pair in pairs for c in letters)])
    return as_json(list(filled)[:GEMMA_TOKENS], "Gemma 3")


def save_gguf(path: Path, model: str, tokens: list[str], kinds: list[int], **keys: object) -> None:
    """A file with a tokenizer and no weights. `keys` name the writer's methods."""
    writer = gguf.GGUFWriter(path, "bert" if model == "bert" else "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    for key, value in keys.items():
        getattr(writer, f"add_{key}")(value)
    writer.add_tensor("token_embd.weight", np.zeros(32, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_byte_level_gguf(path: Path, tokenizer: Tokenizer, pre: str) -> None:
    file = json.loads(tokenizer.to_str())
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    added = {token["id"] for token in file["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if i in added else 1 for i in range(len(tokens))]
    merges = [" ".join(merge) for merge in file["model"]["merges"]]
    end = tokens.index("<|endoftext|>")
    ends = {"bos_token_id": end, "eos_token_id": end}
    save_gguf(path, "gpt2", tokens, kinds, tokenizer_pre=pre, token_merges=merges, **ends)
