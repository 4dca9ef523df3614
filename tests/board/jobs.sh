# shellcheck shell=bash
# What an emulated board trains, and the machine that emulates it too. The jobs are tiny, since emulated
# arithmetic is some five hundred times slower.

fixed='--threads 4 --search off --lr 0.01 --momentum 0.9'
small="--tile 128K $fixed"
# The least budget is rounded up, and the batch of "paged" is too large even for that. The product of
# "wide" fills OpenBLAS's panels in every thread.
# shellcheck disable=SC2034
declare -A jobs=(
    [paged]="zoo:smallcnn --data synthetic --batch 24 --steps 6 --no-remat $small"
    [mobilenet]="mobilenet/model.onnx --data mobilenet/data.npz --batch 4 --steps 3 $small"
    [gpt2]="gpt2/model.onnx --data gpt2/data.npz --loss causal-lm --batch 4 --steps 3 $small"
    [int8]="llama.gguf --data synthetic --seq-len 16 --batch 4 --steps 3 --lora 4 --precision int8 $small"
    [wide]="zoo:mlp,length=224,channels=1,layers=1,width=1024 --data synthetic --batch 1024 --steps 2 --tile 4M $fixed"
)
# How far a loss may be from the host's, where that is not 1e-4. With AVX2 the host rounds weights to 7 bits.
# shellcheck disable=SC2034
declare -A tolerances=([int8]=1e-2)
