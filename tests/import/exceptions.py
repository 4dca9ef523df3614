"""The cases that cannot go as the others do, each with its reason."""

# tf2onnx writes GELU with Erfc, which ONNX lacks. ebbtrain trains it, but ONNX Runtime loads
# neither the export nor the result.
INVALID_EXPORTS = ("keras-gelu-export", "keras-gelu-v2")

# PyTorch does not call these models' linear layers, so their adapters are saved merged. PEFT loads
# them, but could not train them as adapters.
MERGED_ADAPTERS = ("torch-attention-*", "torch-encoder-*")

# The trials that must be refused: a glob of CASE/TRIAL, and words that the message must have.
REFUSALS = {
    # Keras's own export turns the layer's mean and variance into inputs, and loses their values.
    "keras-normalization-export/*": "normalization/Sub/y:0",
}
