/* A trainer's steps in a cluster: rank 0 calls each, and hears afterwards how it went. */
#include "runtime/cluster/team.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "runtime/cluster/cluster.h"
#include "runtime/data/data.h"

#include <math.h>
#include <unistd.h>

#define NAP_SECONDS 0.05 /* between two looks at the cancel flag */

/* ---- Between steps ---- */

double team_wait_seconds(const struct ebb_trainer *trainer)
{
    return trainer->team ? fmax(trainer->team->ready_seconds - clock_seconds(), 0) : 0;
}

/* Rank 0 waits in their place, since a step that has begun cannot be cancelled. */
static void await_allowances(struct ebb_trainer *trainer)
{
    struct team *team = trainer->team;
    for (double start = clock_seconds(), seconds;
         (seconds = team_wait_seconds(trainer)) > 0 && !trainer->cancelled &&
         links_status(team->cluster->links, NULL) == EBB_OK;
         team->paced_seconds = clock_seconds() - start)
        usleep((useconds_t)ceil(1e6 * fmin(seconds, NAP_SECONDS)));
}

/* What a board tells rank 0 after a training batch. */
struct news {
    double wait_seconds; /* for its write allowance */
    double busy_seconds;
};

static ebb_status gather_news(struct ebb_trainer *trainer, ebb_error *error)
{
    struct team *team = trainer->team;
    const struct ebb_cluster *cluster = team->cluster;
    if (cluster->rank > 0) {
        struct ebb_writes writes = {sizeof writes};
        TRY(ebb_trainer_writes(trainer, &writes, error));
        struct news news = {writes.wait_seconds, team->busy_seconds};
        return links_send(cluster->links, rank_bit(0), &news, sizeof news, error);
    }
    struct window *window = &team->balance.window;
    const struct ebb_report *report = &trainer->execution.report;
    window->batches++;
    window->seconds += report->seconds;
    window->busy_seconds[0] += team->busy_seconds;
    for (int rank = 1; rank < cluster->count; rank++) {
        struct news news;
        if (!(team->followers & rank_bit(rank)))
            continue;
        TRY(links_receive(cluster->links, rank, &news, sizeof news, error));
        team->ready_seconds = fmax(team->ready_seconds, clock_seconds() + news.wait_seconds);
        window->busy_seconds[rank] += news.busy_seconds;
    }
    /* While an allowance sets the pace, the boards' speeds do not matter. */
    if (report->paced_seconds > 0)
        *window = (struct window){0};
    return EBB_OK;
}

/* ---- Steps ---- */

ebb_status team_begin(struct ebb_trainer *trainer, enum step_kind kind,
                      const struct ebb_batch *given, ebb_error *error)
{
    struct team *team = trainer->team;
    if (team)
        team->is_training = kind == STEP_TRAIN;
    if (!team || team->cluster->rank > 0)
        return EBB_OK;
    const struct ebb_cluster *cluster = team->cluster;
    struct ebb_batch batch;
    sized_struct_read(&batch, sizeof batch, given);
    size_t set = 0;
    while (set < cluster->set_count && !(batch.read && batch.context == cluster->sets[set]))
        set++;
    if (set == cluster->set_count || batch.samples != cluster->sets[set]->batch.samples)
        return fail(error, EBB_INVALID,
                    "a cluster takes only the latest batch of a data set that was added to it");
    team->paced_seconds = 0;
    if (team->is_training && !trainer->cancelled) {
        TRY(cluster_check(team->cluster, balance_keep(trainer, error), error));
        await_allowances(trainer);
    }
    if (atomic_exchange(&trainer->cancelled, false))
        return fail(error, EBB_CANCELLED, "cancelled");
    const ebb_data *data = cluster->sets[set];
    const struct ebb_options *options = &trainer->board.options;
    struct command command = {COMMAND_RUN,
                              .batch = {kind, set, data->epoch, data->batch.first, batch.samples,
                                        trainer->batches_done, options->seed,
                                        options->learning_rate, trainer->accumulation}};
    return links_send(cluster->links, team->followers, &command, sizeof command, error);
}

ebb_status team_end(struct ebb_trainer *trainer, ebb_status status, ebb_error *error)
{
    if (!trainer->team)
        return status;
    if (status == EBB_OK && trainer->team->is_training)
        status = gather_news(trainer, error);
    return cluster_check(trainer->team->cluster, status, error);
}

ebb_status team_refuse(const struct ebb_trainer *trainer, const char *what, ebb_error *error)
{
    return trainer->team ? fail(error, EBB_INVALID, "%s is for one board, not a cluster", what)
                         : EBB_OK;
}

ebb_status team_run(struct ebb_trainer *trainer, bool pauses, ebb_error *error)
{
    struct execution *execution = &trainer->execution;
    if (!trainer->team)
        return executor_run(execution, pauses, error);
    struct links *links = execution->step.links = trainer->team->cluster->links;
    execution->cancelled = &trainer->team->is_never_cancelled;
    double start_seconds = clock_seconds(), earlier_seconds = links_waited_seconds(links);
    ebb_status status = executor_run(execution, pauses, error);
    double waited_seconds = links_waited_seconds(links) - earlier_seconds;
    trainer->team->busy_seconds = clock_seconds() - start_seconds - waited_seconds;
    execution->report.stall_seconds += waited_seconds;
    execution->report.paced_seconds += trainer->team->paced_seconds;
    execution->report.seconds += trainer->team->paced_seconds;
    /* At once, since the links point into the program until they have failed. */
    return cluster_check(trainer->team->cluster, status, error);
}
