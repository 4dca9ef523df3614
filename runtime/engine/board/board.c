#include "runtime/engine/board/board.h"

#include "base/sizes.h"
#include "base/system.h"
#include "io/sensors/sysfs.h"
#include "model/lower/lower.h"
#include "ops/blas.h"
#include "ops/simd.h"
#include "runtime/engine/board/fixed_part.h"

#include <inttypes.h>
#include <math.h>

static bool own_string(struct board *board, const char **text)
{
    return !*text || (*text = region_string(&board->region, *text));
}

static ebb_status settle_options(struct board *board, const struct ebb_options *given,
                                 struct ebb_options *options, ebb_error *error)
{
    if (given && given->size < offsetof(struct ebb_options, notify))
        return fail(error, EBB_INVALID,
                    "the options have no size: start from ebb_default_options()");
    *options = ebb_default_options();
    if (given)
        sized_struct_read(options, sizeof *options, given);
    if (options->weight_decay < 0)
        options->weight_decay = default_weight_decay(options->optimizer);
    TRY(check_trainer_options(options, error));
    if (options->max_trips > MAX_TRIPS)
        return fail(error, EBB_INVALID, "the bound on a loop's trips may be at most %d", MAX_TRIPS);
    if (!own_string(board, &options->numa) || !own_string(board, &options->solver) ||
        !own_string(board, &options->profile_path) || !own_string(board, &options->page_dir) ||
        !own_string(board, &options->plan_path) ||
        !own_string(board, &options->write_ledger_path) ||
        !own_string(board, &options->front_cache_path))
        return fail_memory(error);
    if (options->class_weight_count &&
        !(options->class_weights = region_copy(&board->region, options->class_weights,
                                               options->class_weight_count * sizeof(float))))
        return fail_memory(error);
    board->evaluates = options->inference_only && options->loss != EBB_LOSS_AUTO;
    if (options->loss == EBB_LOSS_AUTO)
        options->loss = EBB_LOSS_CROSS_ENTROPY;
    options->accumulate = MAX(options->accumulate, 1);
    if (options->budget_bytes == 0)
        options->budget_bytes = system_memory(sysfs_root()).available_bytes / 2 / MIB * MIB;
    if (options->budget_bytes == 0)
        return fail(error, EBB_INVALID, "cannot tell how much memory is free: name a budget");
    return EBB_OK;
}

static void charge_fixed(struct board *board, uint64_t model_bytes)
{
    bool includes_host = board->options->budget_includes_host;
    struct fixed_part fixed = fixed_part_of(board->threads, model_bytes, includes_host);
    board->fixed_bytes = fixed.bytes;
    board->unsteady_bytes = fixed.unsteady_bytes;
    uint64_t peak_bytes = includes_host ? process_peak_held_bytes() : 0;
    if (peak_bytes > board->budget_bytes)
        board->opening_bytes = round_up(peak_bytes + peak_bytes / 8 + 2 * MIB, MIB);
}

static const cpu_set_t *confining_cpus(const struct topology *topology)
{
    return topology->confines_threads ? &topology->cpus : NULL;
}

ebb_status board_set_threads(struct board *board, int threads, ebb_error *error)
{
    if (board->pool && pool_threads(board->pool) == threads)
        return EBB_OK;
    pool_destroy(board->pool);
    board->pool = NULL;
    board->threads = threads;
    return pool_create(threads, confining_cpus(&board->topology), &board->pool, error);
}

ebb_status board_open(struct board *board, const struct ebb_options *given, uint64_t model_bytes,
                      ebb_error *error)
{
    *board = (struct board){.isa = simd_best(), .task_slowdown = 1, .storage_slowdown = 1};
    struct ebb_options *options = region_alloc(&board->region, 1, sizeof *options);
    if (!options)
        return fail_memory(error);
    board->options = options;
    const struct topology *topology = &board->topology;
    TRY(settle_options(board, given, options, error));
    board->budget_bytes = options->budget_bytes;
    TRY(topology_open(options->numa, &board->topology, error));
    if (options->numa && !topology_is_real(topology))
        board_notify(board, "--numa changes nothing: this host has no separate NUMA nodes");
    const cpu_set_t *cpus = confining_cpus(topology);
    /* A tile size promises the same bits in every run, so nothing measured may then count. */
    board->threads_are_open = options->threads == 0 && options->tile_bytes == 0;
    if (options->threads == 0)
        options->threads = cpus ? MIN(CPU_COUNT(cpus), POOL_MAX_THREADS) : pool_available_cores();
    board->threads = options->threads;
    charge_fixed(board, model_bytes);
    TRY(board_set_threads(board, options->threads, error));
    TRY(blas_prepare(options->threads, error));

    /* Storage that the caller names is checked now, even if this plan turns out not to page. */
    if (options->page_dir && !options->no_paging)
        TRY(pager_check_folder(options->page_dir, error));
    if (!options->page_dir)
        options->page_dir = DEFAULT_PAGE_DIR;
    bool names_uring = options->io_backend == EBB_IO_URING && !options->no_paging;
    return names_uring ? board_open_pager(board, error) : EBB_OK;
}

void board_close(struct board *board)
{
    pager_close(board->pager);
    pool_destroy(board->pool);
    region_free(&board->region);
}

ebb_status board_new_pager(struct board *board, double limit_bytes_per_second, struct pager **pager,
                           ebb_error *error)
{
    const struct ebb_options *options = board->options;
    const ebb_error *notice = &board->paging.notice;
    bool was_said = notice->status != EBB_OK;
    TRY(pager_open(&(struct pager_options){options->page_dir, options->io_backend,
                                           limit_bytes_per_second, options->io_timeout_seconds,
                                           &board->paging, .defers_file = true},
                   pager, error));
    if (notice->status != EBB_OK && !was_said)
        board_notify(board, "%s", notice->message);
    return EBB_OK;
}

ebb_status board_open_pager(struct board *board, ebb_error *error)
{
    if (board->pager)
        return EBB_OK;
    return board_new_pager(board, board->options->io_limit_bytes_per_second, &board->pager, error);
}

ebb_status board_map_for_paging(const struct board *board, struct arena *arena, uint64_t bytes,
                                ebb_error *error)
{
    TRY(arena_map(arena, bytes, &board->topology, error));
    arena->has_strays = &board->paging.has_stalled;
    return EBB_OK;
}

ebb_status board_reserve_pages(struct board *board, uint64_t bytes, ebb_error *error)
{
    if (bytes == 0)
        return EBB_OK;
    TRY(board_open_pager(board, error));
    return pager_reserve(board->pager, bytes, error);
}

uint64_t board_planned_batches(const struct board *board, uint64_t batch)
{
    const struct ebb_options *options = board->options;
    if (options->planned_samples == 0)
        return options->planned_batches;
    uint64_t batches = (options->planned_samples - 1) / batch + 1;
    return options->planned_batches ? MIN(options->planned_batches, batches) : batches;
}

uint64_t board_room_bytes(const struct board *board)
{
    return board->budget_bytes - MIN(board->fixed_bytes, board->budget_bytes);
}

uint64_t board_least_budget(const struct board *board, uint64_t room_bytes)
{
    return round_up(board->fixed_bytes + board->unsteady_bytes + room_bytes, MIB);
}

static uint64_t named_mib(const struct board *board, uint64_t room_bytes)
{
    return MAX(board_least_budget(board, room_bytes), board->opening_bytes) / MIB;
}

ebb_status board_refuse_budget(const struct board *board, uint64_t room_bytes, const char *subject,
                               const char *circumstances, ebb_error *error)
{
    uint64_t least_mib = named_mib(board, room_bytes);
    return fail(
        error, EBB_NO_PLAN,
        "%s needs at least %" PRIu64 " MiB%s, and the budget is %s. Try --budget %" PRIu64 "M",
        subject, least_mib, circumstances, format_bytes(board->budget_bytes).text, least_mib);
}

ebb_status board_refuse_by_estimate(const struct board *board, uint64_t room_bytes,
                                    const char *subject, const char *circumstances,
                                    ebb_error *error)
{
    uint64_t enough_mib = named_mib(board, room_bytes);
    return fail(error, EBB_NO_PLAN,
                "%s needs up to %" PRIu64
                " MiB%s, and the budget is %s. That is too small to find the least in, which "
                "`ebbtrain inspect` tells. Try --budget %" PRIu64 "M",
                subject, enough_mib, circumstances, format_bytes(board->budget_bytes).text,
                enough_mib);
}

void board_notify(const struct board *board, const char *format, ...)
{
    if (!board->options->notify)
        return;
    ebb_error notice;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&notice, EBB_OK, format, arguments);
    va_end(arguments);
    board->options->notify(board->options->notify_context, notice.message);
}
