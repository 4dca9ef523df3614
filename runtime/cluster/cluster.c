/* Opening and closing a cluster. */
#include "runtime/cluster/cluster.h"

#include "base/sizes.h"
#include "base/system.h"
#include "model/handle.h"
#include "runtime/cluster/forced.h"

#include <string.h>
#include <unistd.h>

uint64_t cluster_others(const struct ebb_cluster *cluster)
{
    return (UINT64_MAX >> (MAX_RANKS - cluster->count)) & ~rank_bit(cluster->rank);
}

ebb_status cluster_check(struct ebb_cluster *cluster, ebb_status status, ebb_error *error)
{
    if (status == EBB_OK)
        return EBB_OK;
    ebb_error failure = {status, "the work failed"};
    if (error)
        memcpy(failure.message, error->message, sizeof failure.message);
    if (cluster->rank > 0)
        error_prefix(&failure, "board %d (%s)", cluster->rank, cluster->hosts[cluster->rank]);
    links_fail(cluster->links, &failure);
    return links_status(cluster->links, error);
}

static ebb_status join(ebb_cluster *cluster, const struct ebb_cluster_options *options,
                       ebb_error *error)
{
    gethostname(cluster->hosts[cluster->rank], NAME_BYTES - 1);
    TRY(agree_on_release(cluster, error));
    if (cluster->rank > 0)
        return EBB_OK;
    cluster->is_forced = options->layout != NULL;
    cluster->follows_speeds = !cluster->is_forced || forced_shares_are_auto(options);
    if (cluster->is_forced)
        return forced_parse(options, cluster->count, &cluster->forced, cluster->forced_shares,
                            error);
    if (options->shares || options->micro_batches)
        return fail(error, EBB_INVALID, "shares and micro-batches are for a layout that is named");
    return EBB_OK;
}

ebb_status ebb_cluster_open(const struct ebb_cluster_options *given, ebb_cluster **result,
                            ebb_error *error)
{
    if (!result)
        return fail_null(error);
    *result = NULL;
    struct ebb_cluster_options options;
    sized_struct_read(&options, sizeof options, given);
    TRY(check_amount("the cluster's timeout", options.timeout_seconds, error));
    ebb_cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster)
        return fail_memory(error);
    uint64_t before_bytes = process_held_bytes();
    ebb_status status = links_open(options.timeout_seconds > 0 ? options.timeout_seconds
                                                               : EBB_CLUSTER_TIMEOUT_SECONDS,
                                   &cluster->links, error);
    if (!cluster->links) {
        free(cluster);
        return status;
    }
    *result = cluster;
    cluster->rank = links_rank(cluster->links);
    cluster->count = links_count(cluster->links);
    if (status == EBB_OK)
        status = join(cluster, &options, error);
    uint64_t after_bytes = process_held_bytes();
    cluster->opened_bytes = after_bytes - MIN(before_bytes, after_bytes);
    return status;
}

int ebb_cluster_rank(const ebb_cluster *cluster)
{
    return cluster->rank;
}

ebb_status ebb_cluster_add_data(ebb_cluster *cluster, ebb_data *data, ebb_error *error)
{
    if (!cluster || !data)
        return fail_null(error);
    if (cluster->set_count == MAX_DATA_SETS || cluster->has_trainer)
        return fail(error, EBB_INVALID, "a cluster takes up to %d data sets, before its trainer",
                    MAX_DATA_SETS);
    cluster->sets[cluster->set_count++] = data;
    return EBB_OK;
}

ebb_status cluster_receive_command(ebb_cluster *cluster, struct command *command, ebb_error *error)
{
    if (!cluster->is_dismissed)
        TRY(links_receive(cluster->links, 0, command, sizeof *command, error));
    cluster->is_dismissed = cluster->is_dismissed || command->kind == COMMAND_END;
    return EBB_OK;
}

/* ---- The end ---- */

/*
 * Rank 0 waits until each of its commands is received, so even a board that never called
 * ebb_cluster_follow() must take the last one.
 */
static void await_dismissal(ebb_cluster *cluster)
{
    struct command command;
    if (cluster->rank == 0 || links_status(cluster->links, NULL) != EBB_OK ||
        cluster_receive_command(cluster, &command, NULL) != EBB_OK || cluster->is_dismissed)
        return;
    ebb_error error;
    error_set(&error, EBB_INVALID, "it was given work, and did not call ebb_cluster_follow()");
    cluster_check(cluster, EBB_INVALID, &error);
}

ebb_status ebb_cluster_settle(ebb_cluster *cluster, ebb_status status, bool *reports,
                              ebb_error *error)
{
    /* Rank 0's own message may say more than the cluster's, such as at which step. */
    ebb_error failure = error ? *error : (ebb_error){0};
    cluster_check(cluster, status, &failure);
    await_dismissal(cluster);
    links_await_reporter(cluster->links);
    *reports = links_reports(cluster->links);
    return cluster->rank == 0 && status != EBB_OK ? status : links_status(cluster->links, error);
}

void ebb_cluster_close(ebb_cluster *cluster)
{
    if (!cluster)
        return;
    struct command end = {COMMAND_END};
    if (cluster->rank == 0 && links_status(cluster->links, NULL) == EBB_OK)
        links_send(cluster->links, cluster_others(cluster), &end, sizeof end, NULL);
    await_dismissal(cluster);
    if (links_close(cluster->links))
        arena_unmap(&cluster->ring);
    free(cluster);
}
