/* Matrix products on all threads: the board at full load. */
#ifndef RUNTIME_ENGINE_PROFILE_SGEMM_LOAD_H
#define RUNTIME_ENGINE_PROFILE_SGEMM_LOAD_H

#include "ops/gemm/gemm.h"
#include "runtime/engine/board/arena.h"
#include "runtime/engine/board/board.h"

struct sgemm_load {
    const struct board *board;
    struct arena arena;
    struct gemm product;
};

/* Square matrices, which shrink to fit `room_bytes`, down to 48 KiB. */
ebb_status sgemm_load_open(struct sgemm_load *load, const struct board *board, uint64_t room_bytes,
                           ebb_error *error);

/* [rows, side] by [side, side]. Only the rows shrink, down to about `side`. */
ebb_status sgemm_load_open_tall(struct sgemm_load *load, const struct board *board, int64_t rows,
                                int64_t side, uint64_t room_bytes, ebb_error *error);
void sgemm_load_close(struct sgemm_load *load);

/* Runs for at least that long, and returns the flops a second of the fastest product. */
double sgemm_load_run(const struct sgemm_load *load, double seconds);

#endif
