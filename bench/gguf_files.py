"""GGUF files of published models' shapes, with the types of Q4_K_M and random blocks."""

import random
import struct
from dataclasses import dataclass
from pathlib import Path

ALIGNMENT = 32
POOL_BLOCKS = 4099  # a prime, so that the rows of a matrix differ
U32, F32, STRING, ARRAY = 4, 6, 8, 9


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    inner_width: int
    heads: int
    key_heads: int
    vocabulary: int
    is_tied: bool


@dataclass(frozen=True)
class Kind:
    """The scales give elements a deviation near 0.02. They come first in a block, or else last."""

    number: int
    block_elements: int
    block_bytes: int
    scales: tuple[float, ...] = ()
    has_scales_last: bool = False

    def random_block(self, source: random.Random) -> bytes:
        if not self.scales:
            return struct.pack("<f", source.gauss(0, 0.02))
        sign = source.choice((-1, 1))
        scales = b"".join(struct.pack("<e", sign * scale) for scale in self.scales)
        rest = source.randbytes(self.block_bytes - len(scales))
        return rest + scales if self.has_scales_last else scales + rest


FLOAT = Kind(0, 1, 4)
Q5_0 = Kind(6, 32, 22, (2e-3,))
Q8_0 = Kind(8, 32, 34, (3e-4,))
Q4_K = Kind(12, 256, 144, (1e-4, 7.5e-4))
Q6_K = Kind(14, 256, 210, (1.5e-5,), has_scales_last=True)


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # the fastest first
    kind: Kind = FLOAT

    @property
    def size(self) -> int:
        elements = self.dims[0] * (self.dims[1] if len(self.dims) > 1 else 1)
        return elements // self.kind.block_elements * self.kind.block_bytes


def list_tensors(shape: Shape, is_quantized: bool) -> list[Tensor]:
    """As llama-quantize mixes them, with its stand-ins for rows that are no multiple of 256."""

    def matrix(name: str, columns: int, rows: int, is_finer: bool = False) -> Tensor:
        kinds = (Q5_0, Q8_0) if columns % 256 else (Q4_K, Q6_K)
        return Tensor(f"{name}.weight", (columns, rows), kinds[is_finer] if is_quantized else FLOAT)

    width, keys = shape.width, shape.width // shape.heads * shape.key_heads
    tensors = [
        matrix("token_embd", width, shape.vocabulary, shape.is_tied),
        Tensor("output_norm.weight", (width,)),
    ]
    if not shape.is_tied:
        tensors.append(matrix("output", width, shape.vocabulary, is_finer=True))
    for layer in range(shape.layers):
        block, eighth = f"blk.{layer}", shape.layers // 8
        is_finer = layer < eighth or layer >= 7 * shape.layers // 8 or (layer - eighth) % 3 == 2
        tensors += [
            Tensor(f"{block}.attn_norm.weight", (width,)),
            matrix(f"{block}.attn_q", width, width),
            matrix(f"{block}.attn_k", width, keys),
            matrix(f"{block}.attn_v", width, keys, is_finer),
            matrix(f"{block}.attn_output", width, width),
            Tensor(f"{block}.ffn_norm.weight", (width,)),
            matrix(f"{block}.ffn_gate", width, shape.inner_width),
            matrix(f"{block}.ffn_up", width, shape.inner_width),
            matrix(f"{block}.ffn_down", shape.inner_width, width, is_finer),
        ]
        if shape.architecture == "qwen2":
            sizes = {"q": width, "k": keys, "v": keys}
            tensors += [Tensor(f"{block}.attn_{part}.bias", (n,)) for part, n in sizes.items()]
    return tensors


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def list_entries(shape: Shape) -> list[bytes]:
    """The tokens mean nothing, but make the header as long as a real one."""
    sizes = {
        "block_count": shape.layers,
        "context_length": 32768,
        "embedding_length": shape.width,
        "feed_forward_length": shape.inner_width,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.key_heads,
        "vocab_size": shape.vocabulary,
    }
    reals = {"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6}
    texts = {"general.architecture": shape.architecture, "tokenizer.ggml.model": "none"}
    own = f"{shape.architecture}."
    return [
        *(string(key) + struct.pack("<I", STRING) + string(text) for key, text in texts.items()),
        *(string(own + key) + struct.pack("<II", U32, size) for key, size in sizes.items()),
        *(string(own + key) + struct.pack("<If", F32, real) for key, real in reals.items()),
        string("tokenizer.ggml.tokens")
        + struct.pack("<IIQ", ARRAY, STRING, shape.vocabulary)
        + b"".join(string(f"token {number}") for number in range(shape.vocabulary)),
    ]


def write_model(path: Path, shape: Shape, is_quantized: bool = True) -> None:
    tensors, entries = list_tensors(shape, is_quantized), list_entries(shape)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(entries)) + b"".join(entries)
    records, offset = [], 0
    for tensor in tensors:
        rank = len(tensor.dims)
        fields = struct.pack(f"<I{rank}QIQ", rank, *tensor.dims, tensor.kind.number, offset)
        records.append(string(tensor.name) + fields)
        offset += tensor.size + -tensor.size % ALIGNMENT

    source = random.Random(0)
    pools = {
        kind: b"".join(kind.random_block(source) for _ in range(POOL_BLOCKS))
        for kind in (FLOAT, Q5_0, Q8_0, Q4_K, Q6_K)
    }
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(header + b"".join(records))
        for tensor in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            start = source.randrange(POOL_BLOCKS) * tensor.kind.block_bytes
            pool = (pools[tensor.kind][start:] + pools[tensor.kind][:start]) * 16
            if tensor.name.endswith("norm.weight"):
                pool = struct.pack("<f", 1) * tensor.dims[0]
            for done in range(0, tensor.size, len(pool)):
                file.write(pool[: tensor.size - done])
    partial.rename(path)


def write_tokens(path: Path, samples: int, length: int, vocabulary: int) -> None:
    """An .npy file of random ids."""
    source = random.Random(0)
    header = f"{{'descr': '<i4', 'fortran_order': False, 'shape': ({samples}, {length})}}"
    header = header.ljust(117) + "\n"
    ids = [source.randrange(vocabulary) for _ in range(samples * length)]
    start = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode()
    path.write_bytes(start + struct.pack(f"<{len(ids)}i", *ids))
