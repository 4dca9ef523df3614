"""The cases that cannot go as the others do, each with its reason."""

# tf2onnx writes GELU with Erfc, which ONNX lacks. ebbtrain trains it, but ONNX Runtime loads
# neither the export nor the result.
INVALID_EXPORTS = ("keras-gelu-export", "keras-gelu-v2")

# An adapter is saved merged unless the file shows that PyTorch calls its layer. PEFT loads it, but
# could not train it as an adapter.
MERGED_ADAPTERS = (
    "torch-attention-*",  # nn.MultiheadAttention reads its layers' weights itself.
    "torch-encoder-*",
    "torch-bert-default",  # In dropping a bias of zeros, the exporter forgets the layer's module.
)

# The trials that must be refused: a glob of CASE/TRIAL, and words that the message must have.
REFUSALS = {
    # Keras's own export turns the layer's mean and variance into inputs, and loses their values.
    "keras-normalization-export/*": "normalization/Sub/y:0",
    # In folding BatchNorm, onnxscript gives two convolutions one bias, and loses the other.
    "torch-resnet-default/all": "does not compute what the PyTorch model does",
    "torch-resnet-default/classes": "does not compute what the PyTorch model does",
    # A buffer with one number for each class is added to the head.
    "torch-buffers-*/classes": "has no head to replace",
    # The exporter multiplies out weight_norm's two parameters, and adds up Gemma's 1 + weight.
    "torch-signal-default/*": "turned the parameter",
    "torch-gemma-default/*": "turned the parameter",
    # These train and save as ONNX, but PyTorch has no place for a convolution with BatchNorm folded
    # in, for some rows of an embedding, for reordered gates, or for a reshaped scale.
    **{
        f"torch-{case}/{trial}": "PyTorch could not load"
        for case in (
            "cnn-default", "cnn-traced", "resnet-default", "resnet-traced",
            "bert-default", "distilbert-default", "gpt2-default", "handwritten-default",
            "albert-default",
            "recurrent-traced", "recurrent-scripted",
            "convnext-traced",
        )
        for trial in ("safetensors", "head")
    },
}  # fmt: skip
