/* A board that follows in a cluster: it makes the calls that rank 0 commands, on a trainer of its
 * own. */
#include "base/sizes.h"
#include "model/handle.h"
#include "runtime/cluster/cluster.h"
#include "runtime/train/trainer.h"

static ebb_status create(ebb_cluster *cluster, const ebb_model *model,
                         const struct ebb_options *given, const struct settings *settings,
                         ebb_trainer **trainer, ebb_error *error)
{
    struct ebb_options options;
    sized_struct_read(&options, sizeof options, given);
    options.size = sizeof options;
    options.cluster = cluster;
    options.batch = settings->batch;
    options.seed = settings->seed;
    options.planned_batches = settings->planned_batches;
    options.planned_samples = settings->planned_samples;
    options.epoch_samples = settings->epoch_samples;
    options.momentum = settings->momentum;
    options.weight_decay = settings->weight_decay;
    options.clip_norm = settings->clip_norm;
    options.loss = (enum ebb_loss)settings->loss;
    options.optimizer = (enum ebb_optimizer)settings->optimizer;
    options.accumulate = settings->accumulate;
    options.no_buckets = settings->no_buckets;
    options.precision = (enum ebb_precision)settings->precision;
    options.step_deadline_seconds = 0;
    options.records_timeline = false;
    TRY(ebb_trainer_create(model, &options, trainer, error));
    bool is_left_out = !(team_of(&(*trainer)->engine)->followers & rank_bit(cluster->rank));
    return is_left_out ? EBB_OK : ebb_trainer_load(*trainer, error);
}

static ebb_status run_batch(ebb_trainer *trainer, const struct command *command, ebb_error *error)
{
    const struct batch_command *given = &command->batch;
    struct ebb_batch batch = {.size = sizeof batch};
    TRY(ebb_data_batch(team_of(&trainer->engine)->cluster->sets[given->set], given->epoch,
                       given->position, given->samples, &batch, error));
    trainer->engine.progress.batches_done = given->batches_done;
    trainer->engine.progress.accumulation = given->accumulation;
    trainer->engine.progress.seed = given->seed;
    trainer->engine.progress.learning_rate = given->learning_rate;
    team_of(&trainer->engine)->staged = NULL;
    if (given->step_kind == STEP_PREDICT) /* the output goes to rank 0 */
        return ebb_predict_pieces(trainer, &batch, NULL, NULL, error);
    return (given->step_kind == STEP_TRAIN ? ebb_step : ebb_evaluate)(trainer, &batch, NULL, error);
}

static ebb_status obey(ebb_cluster *cluster, const ebb_model *model,
                       const struct ebb_options *options, ebb_trainer **trainer, ebb_error *error)
{
    for (;;) {
        struct command command;
        TRY(cluster_receive_command(cluster, &command, error));
        if (cluster->is_dismissed)
            return EBB_OK;
        if (command.kind == COMMAND_CREATE) {
            TRY(create(cluster, model, options, &command.settings, trainer, error));
        } else if (!*trainer) {
            return fail(error, EBB_FAILED, "rank 0 gave a command before it made a trainer");
        } else if (command.kind == COMMAND_DESTROY) {
            ebb_trainer_destroy(*trainer);
            *trainer = NULL;
        } else if (command.kind == COMMAND_SHARE) {
            TRY(balance_share(&(*trainer)->engine, &command, &(bool){false}, error));
        } else if (command.kind == COMMAND_RUN) {
            TRY(run_batch(*trainer, &command, error));
        } else {
            TRY(relay_serve(&(*trainer)->engine, &command, error));
        }
    }
}

ebb_status ebb_cluster_follow(ebb_cluster *cluster, const ebb_model *model,
                              const struct ebb_options *options, ebb_error *error)
{
    if (!cluster || !model || !options)
        return fail_null(error);
    if (cluster->rank == 0)
        return fail(error, EBB_INVALID, "rank 0 leads, and cannot follow");
    ebb_trainer *trainer = NULL;
    ebb_error cause;
    ebb_status status =
        cluster_check(cluster, obey(cluster, model, options, &trainer, &cause), &cause);
    ebb_trainer_destroy(trainer);
    return status == EBB_OK ? EBB_OK : fail(error, status, "%s", cause.message);
}

const char *ebb_trainer_layout(const ebb_trainer *trainer, size_t index)
{
    const struct team *team =
        trainer->engine.board.options->cluster ? team_of(&trainer->engine) : NULL;
    return team && team->lines && index < (size_t)team->cluster->count ? team->lines[index] : NULL;
}
