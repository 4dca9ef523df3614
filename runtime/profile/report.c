/* ebb_profile_board(): the board's figures apart from any model. */
#include "base/clock.h"
#include "base/sizes.h"
#include "ops/blas.h"
#include "ops/simd.h"
#include "runtime/board/arena.h"
#include "runtime/profile/measure.h"

#include <stdio.h>

#define SGEMM_SIDE 1024
#define SGEMM_SECONDS 0.3
#define LEAST_ROOM_BYTES (PROFILE_WORKING_BYTES + MIB)

/* The best of several square products on all threads. */
static ebb_status measure_sgemm(struct profile *profile, const struct board *board,
                                uint64_t room_bytes, ebb_error *error)
{
    if (profile->sgemm_flops_per_second > 0 && !board->options.remeasure)
        return EBB_OK;
    TRY(profile_may_measure(profile, "its SGEMM rate", error));
    int64_t side = SGEMM_SIDE;
    while (3 * (uint64_t)(side * side) * sizeof(float) > room_bytes)
        side /= 2;
    struct arena arena;
    TRY(arena_map(&arena, 3 * (uint64_t)(side * side) * sizeof(float), &board->topology, error));
    float *a = (float *)arena.memory, *b = a + side * side, *c = b + side * side;
    for (int64_t i = 0; i < 2 * side * side; i++)
        a[i] = 0.5f;
    struct gemm product = {side, side, side, a, b, c, side, side, side, .alpha = 1};
    double best = 0;
    for (double end = clock_seconds() + SGEMM_SECONDS; clock_seconds() < end;) {
        double start = clock_seconds();
        gemm_parallel(&product, board->pool);
        double rate = 2 * (double)(side * side * side) / (clock_seconds() - start);
        best = MAX(best, rate);
    }
    arena_unmap(&arena);
    profile->sgemm_flops_per_second = best;
    profile->has_changed = true;
    return EBB_OK;
}

static ebb_status measure_board(struct profile *profile, struct board *board,
                                struct ebb_board *report, ebb_error *error)
{
    if (board_room_bytes(board) < LEAST_ROOM_BYTES)
        return board_refuse_budget(board, LEAST_ROOM_BYTES, "profiling", "", error);
    uint64_t room_bytes = board_room_bytes(board) - PROFILE_WORKING_BYTES;
    struct storage_profile storage = {0};
    TRY(profile_load(profile, board, error));
    TRY(measure_sgemm(profile, board, room_bytes, error));
    TRY(measure_storage(profile, board, room_bytes, &storage, error));
    TRY(profile_save(profile, board, error));

    *report = (struct ebb_board){
        .instruction_set = simd_name(board->isa),
        .io_backend = pager_backend(board->pager),
        .threads = board->options.threads,
        .numa_nodes = board->topology.nodes,
        .numa_emulated = board->topology.emulated,
        .sgemm_flops_per_second = profile->sgemm_flops_per_second,
        .read_latency_seconds = storage.latency_seconds[READING],
        .write_latency_seconds = storage.latency_seconds[WRITING],
    };
    snprintf(report->cpu, sizeof report->cpu, "%s", profile->cpu);
    snprintf(report->blas, sizeof report->blas, "%s", profile->blas);
    snprintf(report->profile_path, sizeof report->profile_path, "%s",
             profile->path ? profile->path : "");
    for (int size = 0; size < EBB_TRANSFER_SIZES; size++) {
        report->transfer_bytes[size] = profile_transfer_bytes[size];
        report->read_bytes_per_second[size] = storage.bytes_per_second[READING][size];
        report->write_bytes_per_second[size] = storage.bytes_per_second[WRITING][size];
    }
    return EBB_OK;
}

ebb_status ebb_profile_board(const struct ebb_options *options, struct ebb_board *result,
                             ebb_error *error)
{
    struct board board;
    struct profile profile = {0};
    struct ebb_board report;
    ebb_status status = board_open(&board, options, 0, error);
    if (status == EBB_OK)
        status = measure_board(&profile, &board, &report, error);
    if (status == EBB_OK)
        sized_struct_write(result, &report, sizeof report);
    profile_free(&profile);
    board_close(&board);
    return status;
}
