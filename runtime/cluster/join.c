/* How an engine joins its cluster: the boards compare jobs, and each gets and plans its part. */
#include "base/clock.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/split/mesh.h"

#include <stdlib.h>

static ebb_status call_followers(const struct engine *engine, ebb_error *error)
{
    const struct ebb_options *options = engine->board.options;
    struct ebb_cluster *cluster = options->cluster;
    struct command command = {
        COMMAND_CREATE,
        .settings = {(uint64_t)engine->main_request.batch, options->seed, options->planned_batches,
                     options->planned_samples, options->epoch_samples, options->momentum,
                     options->weight_decay, options->clip_norm, options->loss, options->optimizer,
                     options->accumulate, options->no_buckets, options->precision}};
    return links_send(cluster->links, cluster_others(cluster), &command, sizeof command, error);
}

static ebb_status map_ring(struct engine *engine, uint64_t bytes, ebb_error *error)
{
    struct partition *partition = &team_of(engine)->partition;
    struct arena *ring = &team_of(engine)->cluster->ring;
    arena_unmap(ring);
    engine->board.fixed_bytes += bytes - partition->ring_bytes;
    partition->ring_bytes = bytes;
    TRY(arena_map(ring, bytes, &engine->board.topology, error));
    partition->ring = ring->memory;
    return EBB_OK;
}

static ebb_status hold_state(struct engine *engine, ebb_error *error)
{
    struct team *team = team_of(engine);
    const struct mapping_layout *layout = &team->partition.layout;
    for (uint32_t i = 0; i < layout->member_count; i++)
        team->followers |= rank_bit((int)layout->members[i].board) & ~rank_bit(0);
    struct graph graph = {0};
    ebb_status status = step_build(&engine->main_request, &graph, error);
    if (status == EBB_OK)
        status = partition_hold(&team->partition, &graph, engine->main_request.batch,
                                engine->model->tensors.count, error);
    graph_free(&graph);
    team->portion = partition_portion(&team->partition);
    engine->main_request.portion = &team->portion;
    return status;
}

static ebb_status partition(struct engine *engine, ebb_error *error)
{
    struct team *team = team_of(engine);
    struct board *board = &engine->board;
    board->fixed_bytes += links_working_bytes(team->cluster->links) +
                          (board->options->budget_includes_host ? 0 : team->cluster->opened_bytes);
    struct survey survey;
    ebb_status status = survey_make(&survey, &engine->main_request, board, &engine->profile,
                                    &(struct second_opinion){like_boards_differ, engine}, error);
    if (status == EBB_OK) {
        team->partition.chunk_bytes = survey_chunk_bytes(&survey);
        status = map_ring(engine, survey_ring_bytes(&survey, board_room_bytes(board)), error);
    }
    if (status == EBB_OK)
        status = choose_layout(engine, &survey, error);
    team->partition.holdings = survey.holdings;
    survey.holdings = NULL;
    survey_free(&survey);
    return status == EBB_OK ? hold_state(engine, error) : status;
}

/* If the part does not fit, tries the smallest ring, so that a refusal names the least budget. */
static ebb_status plan_part(struct engine *engine, ebb_error *error)
{
    const struct partition *partition = &team_of(engine)->partition;
    uint64_t least_bytes = LEAST_RING_CHUNKS * partition->chunk_bytes;
    ebb_status status = static_plan(engine, error);
    if (status != EBB_NO_PLAN || partition->ring_bytes == least_bytes)
        return status;
    engine_drop_programs(engine);
    state_free(&engine->state);
    TRY(map_ring(engine, least_bytes, error));
    return static_plan(engine, error);
}

static ebb_status join(struct engine *engine, ebb_error *error)
{
    struct team *team = team_of(engine);
    struct ebb_cluster *cluster = team->cluster;
    if (cluster->rank == 0)
        TRY(call_followers(engine, error));
    TRY(agree_on_job(engine, error));
    TRY(partition(engine, error));
    if (cluster->rank > 0 && !(team->followers & rank_bit(cluster->rank)))
        return EBB_OK;
    if (cluster->rank == 0)
        TRY(relay_start(engine, error));
    double start_seconds = clock_seconds();
    TRY(plan_part(engine, error));
    TRY(predict_step(engine, error));
    team->balance =
        (struct balance){.planning_seconds = clock_seconds() - start_seconds, .patience = 1};
    return EBB_OK;
}

ebb_status team_join(struct engine *engine, ebb_error *error)
{
    const struct ebb_options *options = engine->board.options;
    struct ebb_cluster *cluster = options->cluster;
    if (cluster->has_trainer || cluster->set_count == 0)
        return fail(error, EBB_INVALID,
                    "a cluster has one trainer at a time, and needs its data sets before that");
    if (options->inference_only || options->plan_path)
        return fail(error, EBB_INVALID, "%s is for one board, not a cluster",
                    options->plan_path ? "a saved plan" : "a trainer for inference");
    TRY(links_status(cluster->links, error));
    if (!(engine->stepper_data = calloc(1, sizeof(struct team))))
        return fail_memory(error);
    engine->stepper = &cluster_stepper;
    cluster->has_trainer = true;
    team_of(engine)->cluster = cluster;
    team_of(engine)->partition.rank = cluster->rank;
    return cluster_check(cluster, join(engine, error), error);
}

void team_free(struct engine *engine)
{
    struct team *team = team_of(engine);
    struct ebb_cluster *cluster = team->cluster;
    struct command command = {COMMAND_DESTROY};
    if (cluster->rank == 0)
        links_send(cluster->links, cluster_others(cluster), &command, sizeof command, NULL);
    if (links_status(cluster->links, NULL) == EBB_OK)
        arena_unmap(&cluster->ring);
    cluster->has_trainer = false;
    state_free(&team->whole);
    free(team->partition.holdings);
    free(team->mapping);
    free(team->lines);
    free(team->links);
    vector_free(&team->timeline.events);
    free(team);
}

/* ---- What it tells ---- */

const char *team_explanation(const struct engine *engine, size_t *index)
{
    const struct mapping *mapping = team_of(engine)->mapping;
    if (mapping && *index < mapping->sentence_count)
        return mapping->sentences[*index];
    if (mapping && !mesh_seat_of(&mapping->layout, 0, &(struct seat){0}))
        *index = SIZE_MAX; /* a board that is left out has nothing to say of its own plan */
    else if (mapping)
        *index -= mapping->sentence_count;
    return NULL;
}
