/* ebb_profile_board(): the board's figures apart from any model. */
#include "base/sizes.h"
#include "ops/simd.h"
#include "runtime/engine/profile/measure.h"
#include "runtime/engine/profile/measure_power.h"
#include "runtime/engine/profile/measure_threads.h"
#include "runtime/engine/profile/sgemm_load.h"

#include <stdio.h>

#define SGEMM_SECONDS 0.3
#define LEAST_ROOM_BYTES (PROFILE_WORKING_BYTES + MIB)

static ebb_status measure_sgemm(struct profile *profile, const struct board *board,
                                uint64_t room_bytes, ebb_error *error)
{
    if (profile->sgemm_flops_per_second > 0 && !board->options->remeasure)
        return EBB_OK;
    TRY(profile_may_measure(profile, "its SGEMM rate", error));
    struct sgemm_load load;
    TRY(sgemm_load_open(&load, board, room_bytes, error));
    profile->sgemm_flops_per_second = sgemm_load_run(&load, SGEMM_SECONDS);
    sgemm_load_close(&load);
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
    struct power_profile power;
    TRY(profile_open(profile, board, board->options->remeasure, error));
    TRY(measure_sgemm(profile, board, room_bytes, error));
    TRY(measure_storage(profile, board, room_bytes, &storage, error));
    TRY(measure_power(profile, board, room_bytes, &power, error));
    TRY(profile_save(profile, board, error));

    *report = (struct ebb_board){
        .instruction_set = simd_name(board->isa),
        .io_backend = pager_backend(board->pager),
        .threads = board->threads,
        .numa_nodes = board->topology.nodes,
        .numa_emulated = board->topology.emulated,
        .sgemm_flops_per_second = profile->sgemm_flops_per_second,
        .read_latency_seconds = storage.latency_seconds[READING],
        .write_latency_seconds = storage.latency_seconds[WRITING],
        .write_allowance_bytes_per_day = storage.write_allowance_bytes_per_day,
        .idle_watts = power.idle_watts,
        .load_watts = power.idle_watts + power.compute_watts,
        .storage_watts = power.storage_watts,
        .power_is_measured = power.is_measured,
    };
    snprintf(report->storage_kind, sizeof report->storage_kind, "%s", storage.kind);
    snprintf(report->power_source, sizeof report->power_source, "%s", power.source);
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
