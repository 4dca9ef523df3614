/* How a trainer joins its cluster: it agrees, is given its part, and plans that. */
#include "base/clock.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/split/mesh.h"
#include "runtime/cluster/team.h"

#include <stdlib.h>

static ebb_status call_followers(const struct ebb_trainer *trainer, ebb_error *error)
{
    const struct ebb_options *options = &trainer->board.options;
    struct ebb_cluster *cluster = options->cluster;
    struct command command = {
        COMMAND_CREATE,
        .settings = {(uint64_t)trainer->main_request.batch, options->seed, options->planned_batches,
                     options->planned_samples, options->epoch_samples, options->momentum,
                     options->weight_decay, options->clip_norm, options->loss, options->optimizer,
                     options->accumulate, options->no_buckets}};
    return links_send(cluster->links, cluster_others(cluster), &command, sizeof command, error);
}

static ebb_status map_ring(struct ebb_trainer *trainer, uint64_t bytes, ebb_error *error)
{
    struct partition *partition = &trainer->team->partition;
    struct arena *ring = &trainer->team->cluster->ring;
    arena_unmap(ring);
    trainer->board.fixed_bytes += bytes - partition->ring_bytes;
    partition->ring_bytes = bytes;
    TRY(arena_map(ring, bytes, &trainer->board.topology, error));
    partition->ring = ring->memory;
    return EBB_OK;
}

static ebb_status hold_state(struct ebb_trainer *trainer, ebb_error *error)
{
    struct team *team = trainer->team;
    const struct mapping_layout *layout = &team->partition.layout;
    for (uint32_t i = 0; i < layout->member_count; i++)
        team->followers |= rank_bit((int)layout->members[i].board) & ~rank_bit(0);
    struct graph graph = {0};
    ebb_status status = step_build(&trainer->main_request, &graph, error);
    if (status == EBB_OK)
        status = partition_hold(&team->partition, &graph, trainer->main_request.batch,
                                trainer->model->tensors.count, error);
    graph_free(&graph);
    trainer->main_request.partition = &team->partition;
    return status;
}

static ebb_status partition(struct ebb_trainer *trainer, ebb_error *error)
{
    struct team *team = trainer->team;
    struct board *board = &trainer->board;
    board->fixed_bytes += links_working_bytes(team->cluster->links) +
                          (board->options.budget_includes_host ? 0 : team->cluster->opened_bytes);
    struct survey survey;
    ebb_status status = survey_make(&survey, &trainer->main_request, board, &trainer->profile,
                                    &(struct second_opinion){like_boards_differ, trainer}, error);
    if (status == EBB_OK) {
        team->partition.chunk_bytes = survey_chunk_bytes(&survey);
        status = map_ring(trainer, survey_ring_bytes(&survey, board_room_bytes(board)), error);
    }
    if (status == EBB_OK)
        status = choose_layout(trainer, &survey, error);
    team->partition.holdings = survey.holdings;
    survey.holdings = NULL;
    survey_free(&survey);
    return status == EBB_OK ? hold_state(trainer, error) : status;
}

/* A refusal comes from the smallest ring, so that the budget which it names is enough. */
static ebb_status plan_part(struct ebb_trainer *trainer, ebb_error *error)
{
    const struct partition *partition = &trainer->team->partition;
    uint64_t least_bytes = LEAST_RING_CHUNKS * partition->chunk_bytes;
    ebb_status status = trainer_plan_main(trainer, error);
    if (status != EBB_NO_PLAN || partition->ring_bytes == least_bytes)
        return status;
    trainer_drop_programs(trainer);
    state_free(&trainer->state);
    TRY(map_ring(trainer, least_bytes, error));
    return trainer_plan_main(trainer, error);
}

static ebb_status join(struct ebb_trainer *trainer, ebb_error *error)
{
    struct team *team = trainer->team;
    struct ebb_cluster *cluster = team->cluster;
    if (cluster->rank == 0)
        TRY(call_followers(trainer, error));
    TRY(agree_on_job(trainer, error));
    TRY(partition(trainer, error));
    if (cluster->rank > 0 && !(team->followers & rank_bit(cluster->rank)))
        return EBB_OK;
    if (cluster->rank == 0)
        TRY(relay_start(trainer, error));
    double start_seconds = clock_seconds();
    TRY(plan_part(trainer, error));
    TRY(predict_step(trainer, error));
    team->balance =
        (struct balance){.planning_seconds = clock_seconds() - start_seconds, .patience = 1};
    return EBB_OK;
}

ebb_status team_plan(struct ebb_trainer *trainer, ebb_error *error)
{
    const struct ebb_options *options = &trainer->board.options;
    struct ebb_cluster *cluster = options->cluster;
    if (!cluster)
        return trainer_plan_main(trainer, error);
    if (cluster->has_trainer || cluster->set_count == 0)
        return fail(error, EBB_INVALID,
                    "a cluster has one trainer at a time, and needs its data sets before that");
    if (options->inference_only || options->plan_path)
        return fail(error, EBB_INVALID, "%s is for one board, not a cluster",
                    options->plan_path ? "a saved plan" : "a trainer for inference");
    TRY(links_status(cluster->links, error));
    if (!(trainer->team = calloc(1, sizeof *trainer->team)))
        return fail_memory(error);
    cluster->has_trainer = true;
    trainer->team->cluster = cluster;
    trainer->team->partition.rank = cluster->rank;
    return cluster_check(cluster, join(trainer, error), error);
}

void team_free(struct ebb_trainer *trainer)
{
    struct team *team = trainer->team;
    if (!team)
        return;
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
    vector_free(&team->script.cues);
    free(team);
}

/* ---- What it tells ---- */

const char *team_explanation(const struct ebb_trainer *trainer, size_t *index)
{
    const struct mapping *mapping = trainer->team ? trainer->team->mapping : NULL;
    if (mapping && *index < mapping->sentence_count)
        return mapping->sentences[*index];
    if (mapping && !mesh_seat_of(&mapping->layout, 0, &(struct seat){0}))
        *index = SIZE_MAX; /* a board that is left out has nothing to say of its own plan */
    else if (mapping)
        *index -= mapping->sentence_count;
    return NULL;
}

const char *ebb_trainer_layout(const ebb_trainer *trainer, size_t index)
{
    const struct team *team = trainer->team;
    return team && team->lines && index < (size_t)team->cluster->count ? team->lines[index] : NULL;
}
