/* Every board measures itself and its links, and rank 0 chooses the layout from what they report.
 */
#include "base/pool.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/forced.h"
#include "runtime/cluster/links/measure_links.h"
#include "runtime/cluster/split/mesh.h"
#include "runtime/engine/compile/allowance.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Boards of one kind within this factor count as equal, until real steps show otherwise. */
#define NOTABLE_DIFFERENCE 1.25

struct timing {
    double seconds; /* of the whole step */
    uint64_t kind;  /* of the processor and the thread count */
};

struct figures {
    struct timing timing;
    struct mapping_board board;
    struct mapping_link links[MAPPING_MAX_BOARDS];
};

static struct timing timing_of(const struct engine *engine, double seconds)
{
    const char *cpu = engine->profile.cpu;
    return (struct timing){fmax(seconds, 1e-9),
                           fingerprint(cpu, strlen(cpu), (uint64_t)engine->board.threads)};
}

static bool are_near(struct timing a, struct timing b)
{
    return fmax(a.seconds, b.seconds) < NOTABLE_DIFFERENCE * fmin(a.seconds, b.seconds);
}

/*
 * Whether two boards of one kind measured clearly different times. One may be busy only for the
 * moment, and would get too small a share, so the caller then measures again.
 */
ebb_status like_boards_differ(void *context, double seconds, bool *differ, ebb_error *error)
{
    const struct engine *engine = context;
    const struct ebb_cluster *cluster = team_of(engine)->cluster;
    struct timing timings[MAX_RANKS];
    *differ = false;
    for (int rank = 0; rank < cluster->count; rank++) {
        struct timing *timing = &timings[rank];
        *timing = timing_of(engine, seconds);
        TRY(rank == cluster->rank
                ? links_send(cluster->links, cluster_others(cluster), timing, sizeof *timing, error)
                : links_receive(cluster->links, rank, timing, sizeof *timing, error));
        for (const struct timing *other = timings; other < timing; other++)
            *differ |= other->kind == timing->kind && !are_near(*other, *timing);
    }
    return EBB_OK;
}

/* Storage is measured, which writes to it, only if the board alone would page. */
static ebb_status measure_board(struct engine *engine, const struct survey *survey,
                                struct figures *figures, ebb_error *error)
{
    struct board *board = &engine->board;
    figures->timing = timing_of(engine, survey->seconds);
    figures->board.room_bytes = board_room_bytes(board);
    if (board->options->no_paging)
        return EBB_OK;
    uint64_t bytes = 0;
    for (size_t i = 0; i < survey->piece_count; i++)
        bytes += survey->pieces[i].state_bytes + survey->pieces[i].gradient_bytes +
                 survey->pieces[i].activation_bytes;
    struct program none = {.tasks.graph = &none.graph};
    struct planning planning =
        planning_start(board, &engine->profile, &engine->state, board_room_bytes(board));
    if (bytes > figures->board.room_bytes)
        TRY(planning_price_storage(&planning, &none, error));
    figures->board.read_bytes_per_second = planning.storage.read_bytes_per_second;
    figures->board.write_bytes_per_second = planning.storage.write_bytes_per_second;
    figures->board.allowed_bytes_per_day =
        allowance_bytes_per_day(board->options, planning.default_allowance_bytes);
    return EBB_OK;
}

/* The timing of the first earlier board that counts as this one's equal, or else its own. */
static struct timing settled(const struct timing *earlier, size_t count, struct timing own)
{
    for (size_t i = 0; i < count; i++)
        if (earlier[i].kind == own.kind && are_near(earlier[i], own))
            return earlier[i];
    return own;
}

static ebb_status take_census(struct team *team, const struct figures *own,
                              struct mapping_board *boards, ebb_error *error)
{
    struct ebb_cluster *cluster = team->cluster;
    size_t count = (size_t)cluster->count;
    struct timing timings[MAX_RANKS];
    for (size_t rank = 0; rank < count; rank++) {
        struct figures figures = *own;
        if (rank > 0)
            TRY(links_receive(cluster->links, (int)rank, &figures, sizeof figures, error));
        boards[rank] = figures.board;
        boards[rank].name = cluster->hosts[rank];
        timings[rank] = settled(timings, rank, figures.timing);
        boards[rank].speed = own->timing.seconds / timings[rank].seconds;
        memcpy(team->links + rank * count, figures.links, count * sizeof *figures.links);
    }
    return EBB_OK;
}

static void describe_member(const struct mapping_problem *problem,
                            const struct mapping_layout *layout, struct seat seat, FILE *line)
{
    const struct mapping_stage *stage = &layout->stages[seat.stage];
    fprintf(line, "%" PRId64 " of %" PRIu32 " samples",
            mesh_sample_count(layout, seat, problem->batch), problem->batch);
    if (layout->micro_batches > 1)
        fprintf(line, " in %" PRIu32 " micro-batches", layout->micro_batches);
    if (stage->columns > 1) {
        struct extent percent = mesh_columns(layout, seat, 100);
        fprintf(line, ", %" PRId64 "%% of each split weight", percent.end - percent.first);
    }
    if (layout->stage_count > 1) {
        bool is_last = seat.stage + 1 == layout->stage_count;
        fprintf(line, ", layers %" PRIu32 " to %zu of %zu", stage->first_piece + 1,
                is_last ? problem->piece_count : stage[1].first_piece, problem->piece_count);
    }
}

static ebb_status describe(struct team *team, const struct mapping_problem *problem,
                           ebb_error *error)
{
    if (!(team->lines = calloc(problem->board_count, sizeof *team->lines)))
        return fail_memory(error);
    for (size_t rank = 0; rank < problem->board_count; rank++) {
        FILE *line = fmemopen(team->lines[rank], sizeof *team->lines - 1, "w");
        if (!line)
            return fail_memory(error);
        double rate = INFINITY;
        for (size_t peer = 0; peer < problem->board_count; peer++)
            if (peer != rank)
                rate =
                    fmin(rate, problem->links[rank * problem->board_count + peer].bytes_per_second);
        fprintf(line, "board %zu (%s; speed %.2f", rank, problem->boards[rank].name,
                problem->boards[rank].speed);
        if (isfinite(rate))
            fprintf(line, ", slowest link %.*f Mbit/s", rate < 1e6, rate * 8e-6);
        fputs("): ", line);
        struct seat seat;
        if (mesh_seat_of(&team->mapping->layout, (int)rank, &seat))
            describe_member(problem, &team->mapping->layout, seat, line);
        else
            fputs("left out", line);
        fclose(line);
    }
    return EBB_OK;
}

static ebb_status solve(struct team *team, const struct mapping_problem *problem, ebb_error *error)
{
    const struct ebb_cluster *cluster = team->cluster;
    if (!cluster->is_forced)
        return mapping_solve(problem, team->mapping, error);
    team->mapping->layout = cluster->forced;
    TRY(forced_complete(problem, cluster->forced_shares, &team->mapping->layout, error));
    return EBB_OK;
}

static ebb_status lead(struct engine *engine, const struct survey *survey,
                       const struct figures *own, ebb_error *error)
{
    struct team *team = team_of(engine);
    size_t count = (size_t)team->cluster->count;
    struct mapping_board boards[MAPPING_MAX_BOARDS];
    team->links = calloc(count * count, sizeof *team->links);
    team->mapping = calloc(1, sizeof *team->mapping);
    if (!team->links || !team->mapping)
        return fail_memory(error);
    TRY(take_census(team, own, boards, error));
    const struct mapping_problem problem = {
        survey->pieces,
        survey->piece_count,
        boards,
        count,
        team->links,
        (uint32_t)engine->main_request.batch,
        survey->split_units,
        board_planned_batches(&engine->board, (uint64_t)engine->main_request.batch)};
    TRY(solve(team, &problem, error));
    return describe(team, &problem, error);
}

ebb_status choose_layout(struct engine *engine, const struct survey *survey, ebb_error *error)
{
    struct team *team = team_of(engine);
    struct ebb_cluster *cluster = team->cluster;
    struct mapping_layout *layout = &team->partition.layout;
    struct figures own = {0};
    TRY(measure_board(engine, survey, &own, error));
    TRY(measure_links(cluster->links, cluster->ring.memory, team->partition.ring_bytes, own.links,
                      error));
    /* The thread that moves the messages takes nothing from the tasks if it has a core to itself.
     */
    int threads = engine->board.threads;
    for (int peer = 0; peer < cluster->count; peer++)
        own.links[peer].cpu_seconds_per_byte *=
            threads < pool_available_cores() ? 0 : 1.0 / threads;
    if (cluster->rank > 0) {
        TRY(links_send(cluster->links, rank_bit(0), &own, sizeof own, error));
        return links_receive(cluster->links, 0, layout, sizeof *layout, error);
    }
    TRY(lead(engine, survey, &own, error));
    *layout = team->mapping->layout;
    return links_send(cluster->links, cluster_others(cluster), layout, sizeof *layout, error);
}
