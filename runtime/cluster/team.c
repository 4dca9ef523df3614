/* The stepper of a cluster. Rank 0 starts each step, and the others report to it afterwards. */

#include "base/clock.h"
#include "base/sizes.h"
#include "data/binding/data.h"
#include "runtime/cluster/cluster.h"

#include <math.h>
#include <unistd.h>

#define NAP_SECONDS 0.05 /* between two looks at the cancel flag */

/* ---- Between steps ---- */

static double team_wait_seconds(const struct engine *engine)
{
    return fmax(team_of(engine)->ready_seconds - clock_seconds(), 0);
}

/* Rank 0 waits for the others' write allowances now, while the step can still be cancelled. */
static void await_allowances(struct engine *engine)
{
    struct team *team = team_of(engine);
    for (double start = clock_seconds(), seconds;
         (seconds = team_wait_seconds(engine)) > 0 && !engine->cancelled &&
         links_status(team->cluster->links, NULL) == EBB_OK;
         team->paced_seconds = clock_seconds() - start)
        usleep((useconds_t)ceil(1e6 * fmin(seconds, NAP_SECONDS)));
}

/* What a board tells rank 0 after a training batch. */
struct board_report {
    double wait_seconds; /* for its write allowance */
    double busy_seconds;
};

static ebb_status gather_reports(struct engine *engine, ebb_error *error)
{
    struct team *team = team_of(engine);
    const struct ebb_cluster *cluster = team->cluster;
    if (cluster->rank > 0) {
        struct ebb_writes writes;
        TRY(ledger_describe(&engine->ledger, &engine->board, &writes, error));
        struct board_report told = {writes.wait_seconds, team->busy_seconds};
        return links_send(cluster->links, rank_bit(0), &told, sizeof told, error);
    }
    struct window *window = &team->balance.window;
    const struct ebb_report *report = &engine->execution.report;
    window->batches++;
    window->seconds += report->seconds;
    window->busy_seconds[0] += team->busy_seconds;
    for (int rank = 1; rank < cluster->count; rank++) {
        struct board_report told;
        if (!(team->followers & rank_bit(rank)))
            continue;
        TRY(links_receive(cluster->links, rank, &told, sizeof told, error));
        team->ready_seconds = fmax(team->ready_seconds, clock_seconds() + told.wait_seconds);
        window->busy_seconds[rank] += told.busy_seconds;
    }
    /* While an allowance sets the pace, the boards' speeds do not matter. */
    if (report->paced_seconds > 0)
        *window = (struct window){0};
    return EBB_OK;
}

/* ---- Steps ---- */

/* Has the others run this batch too. A cancellation counts here, and never once they have begun. */
static ebb_status team_begin(struct engine *engine, enum step_kind kind,
                             const struct ebb_batch *given, ebb_error *error)
{
    struct team *team = team_of(engine);
    team->is_training = kind == STEP_TRAIN;
    if (team->cluster->rank > 0)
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
    if (team->is_training && !engine->cancelled) {
        TRY(cluster_check(team->cluster, balance_keep(engine, error), error));
        await_allowances(engine);
    }
    if (atomic_exchange(&engine->cancelled, false))
        return fail(error, EBB_CANCELLED, "cancelled");
    const ebb_data *data = cluster->sets[set];
    struct command command = {
        COMMAND_RUN, .batch = {kind, set, data->epoch, data->batch.first, batch.samples,
                               engine->progress.batches_done, engine->progress.seed,
                               engine->progress.learning_rate, engine->progress.accumulation}};
    return links_send(cluster->links, team->followers, &command, sizeof command, error);
}

/* One board cannot give up a step alone, so a failure ends the work of all. */
static ebb_status team_end(struct engine *engine, ebb_status status, ebb_error *error)
{
    if (status == EBB_OK && team_of(engine)->is_training)
        status = gather_reports(engine, error);
    return cluster_check(team_of(engine)->cluster, status, error);
}

/* Counts waits for other boards as stalls. */
static ebb_status execute(struct engine *engine, bool pauses, ebb_error *error)
{
    struct execution *execution = &engine->execution;
    struct links *links = execution->step.links = team_of(engine)->cluster->links;
    execution->cancelled = &team_of(engine)->is_never_cancelled;
    double start_seconds = clock_seconds(), earlier_seconds = links_waited_seconds(links);
    ebb_status status = executor_run(execution, pauses, error);
    double waited_seconds = links_waited_seconds(links) - earlier_seconds;
    team_of(engine)->busy_seconds = clock_seconds() - start_seconds - waited_seconds;
    execution->report.stall_seconds += waited_seconds;
    execution->report.paced_seconds += team_of(engine)->paced_seconds;
    execution->report.seconds += team_of(engine)->paced_seconds;
    /* Reports a failure at once, since the links point into the program until they know of it. */
    return cluster_check(team_of(engine)->cluster, status, error);
}

static ebb_status run(struct engine *engine, const struct step_context *step, bool pauses,
                      ebb_error *error)
{
    return static_run_with(engine, step, pauses, execute, error);
}

const struct stepper cluster_stepper = {
    STATIC_PLANNING,
    .run = run,
    .open_weights = team_open_stored,
    .note_plan = team_note_plan,
    .announce_batch = team_begin,
    .settle_batch = team_end,
    .whole_state = team_whole_state,
    .wait_seconds = team_wait_seconds,
    .add_waits = team_add_waits,
    .explanation = team_explanation,
    .close = team_free,
};
