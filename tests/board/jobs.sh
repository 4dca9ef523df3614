# shellcheck shell=bash
# What an emulated board trains, and the machine that emulates it too. The jobs are tiny, since emulated
# arithmetic is some five hundred times slower.

fixed='--threads 4 --tile 128K --search off --lr 0.01 --momentum 0.9'
# shellcheck disable=SC2034
declare -A jobs=(
    [paged]="zoo:smallcnn --data synthetic --batch 16 --steps 6 --no-remat $fixed"
    [mobilenet]="mobilenet/model.onnx --data mobilenet/data.npz --batch 4 --steps 3 $fixed"
    [gpt2]="gpt2/model.onnx --data gpt2/data.npz --loss causal-lm --batch 4 --steps 3 $fixed"
)
