"""Published architectures from Hugging Face and timm, at their smallest."""

from collections.abc import Callable

import numpy as np
import timm
import torch
import transformers
from reference import integers, normal, padded_tokens, tokens
from torch_models import Job, as_if_trained, classifier

TRANSFORMER = {
    "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24
}  # fmt: skip
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def language_model(config: object) -> Job:
    model = transformers.AutoModelForCausalLM.from_config(config)
    ids = tokens(40, 6)
    return Job(as_if_trained(model), {"input_ids": ids, "labels": ids}, "causal-lm")


def bert() -> Job:
    """It is fresh: its biases are zeros, and so is the row of its padding token."""
    config = transformers.BertConfig(
        vocab_size=40, max_position_embeddings=8, num_labels=3, **TRANSFORMER, **NO_DROPOUT
    )
    ids = padded_tokens(40, 6)
    data = {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "labels": integers(3)}
    return Job(transformers.BertForSequenceClassification(config), data)


def gpt2() -> Job:
    config = transformers.GPT2Config(
        vocab_size=40, n_positions=8, n_embd=16, n_layer=1, n_head=2, use_cache=False,
        resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, bos_token_id=1, eos_token_id=1,
    )  # fmt: skip
    return language_model(config)


def llama() -> Job:
    config = transformers.LlamaConfig(
        vocab_size=40, num_key_value_heads=1, tie_word_embeddings=True, use_cache=False,
        **TRANSFORMER,
    )  # fmt: skip
    return language_model(config)


def vit() -> Job:
    config = transformers.ViTConfig(
        image_size=8, patch_size=4, num_labels=3, **TRANSFORMER, **NO_DROPOUT
    )
    model = as_if_trained(transformers.ViTForImageClassification(config))
    return Job(model, {"pixel_values": normal(3, 8, 8), "labels": integers(3)})


def resnet() -> Job:
    model = timm.models.ResNet(
        timm.models.resnet.BasicBlock, (1, 1, 1, 1), num_classes=3, channels=(4, 4, 8, 8),
        stem_width=4, stem_type="deep",
    )  # fmt: skip
    return classifier(as_if_trained(model), normal(3, 64, 64))


def convnext() -> Job:
    model = timm.models.ConvNeXt(
        num_classes=3, depths=(1, 1, 1, 1), dims=(8, 8, 12, 12), ls_init_value=0.5
    )
    return classifier(as_if_trained(model), normal(3, 32, 32))


def swin() -> Job:
    model = timm.models.SwinTransformer(
        img_size=16, patch_size=4, num_classes=3, embed_dim=8, depths=(2,), num_heads=(2,),
        window_size=2, drop_path_rate=0.0,
    )  # fmt: skip
    return classifier(as_if_trained(model), normal(3, 16, 16))


def distilbert() -> Job:
    """It fills in masked words, with a head that is tied to its embedding."""
    config = transformers.DistilBertConfig(
        vocab_size=40, max_position_embeddings=8, dim=16, n_layers=1, n_heads=2, hidden_dim=24,
        dropout=0.0, attention_dropout=0.0,
    )  # fmt: skip
    ids = tokens(38, 6) + 2
    hidden = (np.arange(6) + np.arange(len(ids))[:, None]) % 3 == 0
    data = {"input_ids": np.where(hidden, 1, ids), "labels": np.where(hidden, ids, -100)}
    return Job(as_if_trained(transformers.DistilBertForMaskedLM(config)), data)


def mobilenet() -> Job:
    model = timm.create_model("mobilenetv3_small_050", num_classes=3)
    model.blocks = model.blocks[:2]
    model.conv_head = torch.nn.Conv2d(16, 1024, 1)
    return classifier(as_if_trained(model), normal(3, 32, 32))


def padded_classifier(config: object) -> Job:
    """The padding token is 1, its row is no longer zeros, and no mask hides it."""
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    data = {"input_ids": padded_tokens(39, 6) + 1, "labels": integers(3)}
    return Job(as_if_trained(model), data)


def roberta() -> Job:
    config = transformers.RobertaConfig(
        vocab_size=40, max_position_embeddings=10, num_labels=3, **TRANSFORMER, **NO_DROPOUT
    )
    return padded_classifier(config)


def albert() -> Job:
    """Its layers share their weights."""
    config = transformers.AlbertConfig(
        vocab_size=40, embedding_size=8, max_position_embeddings=8, num_labels=3,
        classifier_dropout_prob=0.0, **(TRANSFORMER | {"num_hidden_layers": 2}),
    )  # fmt: skip
    return padded_classifier(config)


def gemma() -> Job:
    """Its norms multiply by 1 + weight, and it caps its logits."""
    config = transformers.Gemma2Config(
        vocab_size=40, num_key_value_heads=1, head_dim=8, use_cache=False, **TRANSFORMER
    )
    return language_model(config)


MODELS: dict[Callable[[], Job], str] = {
    bert: "traced default unoptimized",
    gpt2: "default unoptimized",
    llama: "default unoptimized",
    distilbert: "traced training default unoptimized",
    mobilenet: "training unoptimized",
    roberta: "unoptimized",  # dynamo=False does not record a padding row that is not zeros
    albert: "traced default unoptimized",
    gemma: "default unoptimized",
    vit: "default unoptimized",
    resnet: "training traced default",
    convnext: "traced training unoptimized",
    swin: "training unoptimized",
}
