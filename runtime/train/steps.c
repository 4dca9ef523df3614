/* The calls that run the model on a batch. */
#include "base/random.h"
#include "base/sizes.h"
#include "model/handle.h"
#include "model/layers.h"
#include "ops/training/loss.h"
#include "runtime/train/packed_room.h"
#include "runtime/train/ports.h"

#include <math.h>
#include <string.h>

static ebb_status write_to_array(void *context, uint64_t first, size_t count, const float *elements,
                                 ebb_error *error)
{
    (void)error;
    memcpy((float *)context + first, elements, count * sizeof *elements);
    return EBB_OK;
}

static ebb_status describe_targets(struct ebb_trainer *trainer, ebb_error *error)
{
    const struct engine *engine = &trainer->engine;
    const struct targets *targets = &trainer->targets;
    struct targets now = model_targets(engine->model, engine->main_request.loss);
    if (memcmp(&now, targets, sizeof now) != 0)
        return fail(error, EBB_INVALID,
                    "the targets of %s have changed since this trainer was made. Add them, and "
                    "open the data, first",
                    engine->model->source);
    for (size_t i = 0; !trainer->is_described && i < targets->count; i++) {
        struct step_interface interface = {0};
        if (output_is_loss(engine->model, targets->outputs[i]))
            trainer->own_labels = model_own_labels(engine->model, targets->outputs[i]);
        else
            TRY(step_describe_output(engine->model, targets->outputs[i], targets->losses[i],
                                     &interface, error));
        if (!engine->board.options->no_buckets && engine->stepper->takes_short_sequences)
            TRY(buckets_find(&engine->main_request, &interface, &trainer->buckets, error));
        trainer->ports[i] = (struct target_ports){interface.label_dtype,
                                                  (uint64_t)shape_elements(&interface.labels)};
    }
    trainer->is_described = true;
    return EBB_OK;
}

/* Runs the step to its end, or to its pause. A failure before any update leaves the state whole. */
static ebb_status run_segment(struct ports *ports, bool pauses, ebb_error *error)
{
    struct ebb_trainer *trainer = ports->trainer;
    const struct ebb_options *options = trainer->engine.board.options;
    struct step_context *step = &ports->step;
    step->random_key =
        random_bits(trainer->engine.progress.seed, trainer->engine.progress.batches_done);
    step->update = trainer->engine.progress.batches_done / options->accumulate + 1;
    step->learning_rate = trainer->engine.progress.learning_rate;
    bool is_filled = trainer->engine.batch_is_pinned &&
                     (int64_t)ports->samples < trainer->engine.main_request.batch;
    step->real_samples = is_filled ? (int64_t)ports->samples : 0;
    step->transfer = ports_transfer;
    step->context = ports;
    /* A caller's reader or writer may fail without a word. */
    ebb_error cause = {.message = "the batch's reader or the output's writer failed"};
    cause.status = trainer->engine.stepper->run(&trainer->engine, step, pauses, &cause);
    if (cause.status == EBB_OK)
        return engine_check_extents(&trainer->engine, error);
    if (trainer->engine.execution.has_updated)
        return engine_break(&trainer->engine, &cause, error);
    engine_deactivate(&trainer->engine, NULL);
    return fail(error, cause.status, "%s", cause.message);
}

/* Where the weights of the labels add up to nothing, so does the loss. */
static double mean_loss(const double *metrics)
{
    double divisor = metrics[metrics[SUMMARY_WEIGHT] > 0 ? SUMMARY_WEIGHT : SUMMARY_LABELS];
    return divisor > 0 ? metrics[SUMMARY_LOSS] / divisor : 0;
}

/* What the targets after the first add to the loss. */
static double further_losses(const struct ports *ports)
{
    double sum = 0;
    for (size_t i = 1; i < ports->trainer->targets.count; i++)
        sum += mean_loss(ports->metrics[i]);
    return sum;
}

static void report_to_caller(const struct ports *ports, struct ebb_report measured,
                             struct ebb_report *report)
{
    report_add(&measured, &ports->front_cost);
    measured.labels = (uint64_t)ports->metrics[0][SUMMARY_LABELS];
    measured.correct = (uint64_t)ports->metrics[0][SUMMARY_CORRECT];
    measured.loss = mean_loss(ports->metrics[0]) + further_losses(ports);
    sized_struct_write(report, &measured, sizeof measured);
    for (size_t i = 0; !ports->write && i < ports->trainer->targets.count; i++)
        memcpy(ports->trainer->ports[i].metrics, ports->metrics[i], sizeof ports->metrics[i]);
}

bool ebb_trainer_metrics(const ebb_trainer *trainer, size_t index, struct ebb_metrics *metrics)
{
    if (!trainer || index >= trainer->targets.count)
        return false;
    const double *sums = trainer->ports[index].metrics;
    struct ebb_metrics ours = {sizeof ours, trainer->targets.outputs[index]->name, mean_loss(sums),
                               (uint64_t)sums[SUMMARY_LABELS], (uint64_t)sums[SUMMARY_CORRECT]};
    sized_struct_write(metrics, &ours, sizeof ours);
    return true;
}

bool ebb_trainer_class_metrics(const ebb_trainer *trainer, size_t label,
                               struct ebb_class_metrics *metrics)
{
    if (!trainer || label >= trainer->class_sums.count / CLASS_SUMS_LENGTH)
        return false;
    const double *sums = trainer->class_sums.items + label * CLASS_SUMS_LENGTH;
    struct ebb_class_metrics ours = {sizeof ours, (uint64_t)sums[CLASS_LABELS],
                                     (uint64_t)sums[CLASS_CORRECT],
                                     sums[CLASS_PROBABILITY] / fmax(sums[CLASS_LABELS], 1)};
    sized_struct_write(metrics, &ours, sizeof ours);
    return true;
}

static bool has_batch_statistics(const struct model *model)
{
    FOR_EACH (node, &model->nodes)
        if (model_node_is(*node, "BatchNormalization") && is_in_training_mode(model, *node) &&
            norm_follows_batch(model, *node))
            return true;
    return false;
}

/* A model that lowers only at its exported batch size runs a shorter batch filled with repeats. */
static ebb_status fill_batch(const struct ebb_trainer *trainer, struct step_request *request,
                             ebb_error *error)
{
    int64_t full = trainer->engine.main_request.batch;
    bool has_loss = request->kind == STEP_TRAIN || request->kind == STEP_EVALUATE;
    /* Repeats are kept out of a model's own loss by labels that it ignores. */
    if (request->batch < full && has_loss && !trainer->own_labels.is_whole_loss &&
        output_is_loss(request->model, trainer->targets.outputs[0]))
        return fail(error, EBB_INVALID,
                    "%s computes its own loss, and runs only on batches of %lld samples, so it "
                    "cannot take one of %lld. Export it with a dynamic batch axis",
                    request->model->source, (long long)full, (long long)request->batch);
    if (request->batch < full && step_trains(request) &&
        has_batch_statistics(trainer->engine.model))
        request->real_samples = request->batch;
    request->batch = full;
    return EBB_OK;
}

/* A prediction is cut only where the length leaves the shape of its output alone. */
static bool may_be_cut(const struct ports *ports, enum step_kind kind)
{
    const struct ebb_trainer *trainer = ports->trainer;
    if (kind == STEP_PREDICT)
        return !ports->output && !trainer->buckets.cuts_labels &&
               !trainer->engine.board.options->cluster;
    return kind == STEP_TRAIN || kind == STEP_EVALUATE;
}

/* The layout decides the rounding and dropout's masks, so the budget has no say in it. */
static ebb_status pack(struct ports *ports, enum step_kind kind, ebb_error *error)
{
    struct ebb_trainer *trainer = ports->trainer;
    ports->cut = trainer->packing.cut = (struct sequence_cut){0};
    struct padded_batch batch = ports_padded_batch(ports);
    struct packing_options options = {trainer->engine.configuration.tile_bytes,
                                      kind == STEP_TRAIN && trainer->buckets.has_dropout,
                                      trainer->buckets.has_frozen_head};
    if (may_be_cut(ports, kind) && trainer->buckets.is_packable)
        TRY(packing_choose(&trainer->packing, &batch, options, error));
    ports->is_packed = false;
    if (trainer->packing.cut.rows)
        TRY(packed_room_suffices(trainer, trainer->packing.cut, &ports->is_packed, error));
    if (!ports->is_packed)
        trainer->packing.cut = (struct sequence_cut){0};
    return EBB_OK;
}

ebb_status trainer_choose_cut(ebb_trainer *trainer, const struct ebb_batch *batch,
                              struct sequence_cut *cut, ebb_error *error)
{
    struct ports ports = {trainer, *batch, .samples = batch->samples};
    TRY(describe_targets(trainer, error));
    TRY(pack(&ports, STEP_TRAIN, error));
    *cut = trainer->packing.cut;
    if (trainer->buckets.is_packable)
        return EBB_OK;
    return buckets_choose(&trainer->buckets, ports.samples, ports_read, &ports, cut, error);
}

static ebb_status activate(struct ports *ports, struct step_request request, ebb_error *error)
{
    struct ebb_trainer *trainer = ports->trainer;
    TRY(pack(ports, request.kind, error));
    TRY(front_fill(ports, error));
    if (ports->is_packed) {
        request.cut = trainer->packing.cut;
        request.batch = 1;
        return trainer->engine.stepper->prepare(&trainer->engine, &request, error);
    }
    if (may_be_cut(ports, request.kind) && !trainer->buckets.is_packable)
        TRY(buckets_choose(&trainer->buckets, ports->samples, ports_read, ports, &request.cut,
                           error));
    ports->cut = request.cut;
    int64_t full = trainer->engine.main_request.batch;
    request.batch = (int64_t)ports->samples;
    if (trainer->engine.batch_is_pinned)
        TRY(fill_batch(trainer, &request, error));
    ebb_error cause;
    ebb_status status = trainer->engine.stepper->prepare(&trainer->engine, &request, &cause);
    if (status == EBB_INVALID && request.batch != full &&
        model_exported_batch(trainer->engine.model) == full) {
        TRY(fill_batch(trainer, &request, error));
        TRY(trainer->engine.stepper->prepare(&trainer->engine, &request, error));
        trainer->engine.batch_is_pinned = true;
        board_notify(&trainer->engine.board,
                     "%s runs only at the batch size that it was exported with, so a shorter batch "
                     "is filled up with repeats of its samples, which do not count",
                     trainer->engine.model->source);
        return EBB_OK;
    }
    return status == EBB_OK ? EBB_OK : fail(error, status, "%s", cause.message);
}

/* The count is needed before the step runs, and on every board, so the step's own will not do. */
static ebb_status weigh_batch(struct ports *ports, bool has_labels, ebb_error *error)
{
    unsigned batches = ports->trainer->engine.board.options->accumulate;
    ports->accumulation = ports->trainer->engine.progress.accumulation;
    if (batches == 1 || !has_labels) {
        accumulation_add_uncounted(&ports->accumulation, batches, &ports->step);
        return EBB_OK;
    }
    double labels = 0;
    ebb_error cause = {.message = "the batch's reader failed"};
    ebb_status status = ports_count_labels(ports, &labels, &cause);
    if (status != EBB_OK)
        return fail(error, status, "%s", cause.message);
    accumulation_add(&ports->accumulation, labels, batches, &ports->step);
    return EBB_OK;
}

static ebb_status begin_training(struct ports *ports, enum step_kind kind,
                                 const struct ebb_batch *batch, ebb_error *error)
{
    struct ebb_trainer *trainer = ports->trainer;
    struct step_request request = trainer->engine.main_request;
    sized_struct_read(&ports->batch, sizeof ports->batch, batch);
    if (request.kind != STEP_TRAIN)
        return fail(error, EBB_INVALID, "this trainer was made for inference only");
    if (ports->batch.samples == 0 || ports->batch.samples > (size_t)request.batch)
        return fail(error, EBB_INVALID,
                    "the batch has %zu samples, and this trainer takes 1 to %zu",
                    ports->batch.samples, (size_t)request.batch);
    request.kind = kind;
    ports->samples = ports->batch.samples;
    request.only_accumulates =
        (trainer->engine.progress.batches_done + 1) % request.optimizer.accumulate != 0;
    TRY(weigh_batch(ports, kind == STEP_TRAIN, error));
    return activate(ports, request, error);
}

static ebb_status finish_training(struct ports *ports, struct ebb_report *report, ebb_error *error)
{
    struct ebb_trainer *trainer = ports->trainer;
    struct accumulation *sum = &ports->accumulation;
    TRY(run_segment(ports, false, error));
    const double *first = ports->metrics[0];
    bool is_weighted =
        trainer->engine.main_request.class_weight_count && trainer->ports[0].dtype == DTYPE_I64;
    double labels = first[is_weighted ? SUMMARY_WEIGHT : SUMMARY_LABELS];
    sum->labels += labels;
    sum->loss_sum += first[SUMMARY_LOSS] + further_losses(ports) * labels;
    bool has_updated =
        ++trainer->engine.progress.batches_done % trainer->engine.board.options->accumulate == 0;
    trainer->engine.progress.accumulation = has_updated ? (struct accumulation){0} : *sum;
    struct ebb_report measured = trainer->engine.execution.report;
    measured.update_loss = sum->labels > 0 ? sum->loss_sum / sum->labels : further_losses(ports);
    report_to_caller(ports, measured, report);
    return EBB_OK;
}

/* The batches that are skipped weigh nothing, and the update corrects for that. */
void ebb_end_update(ebb_trainer *trainer)
{
    trainer->engine.progress.batches_done = round_up(trainer->engine.progress.batches_done + 1,
                                                     trainer->engine.board.options->accumulate) -
                                            1;
}

static ebb_status announce(ebb_trainer *trainer, enum step_kind kind, const struct ebb_batch *batch,
                           ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    return engine->stepper->announce_batch
               ? engine->stepper->announce_batch(engine, kind, batch, error)
               : EBB_OK;
}

static ebb_status settle(ebb_trainer *trainer, ebb_status status, ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    return engine->stepper->settle_batch ? engine->stepper->settle_batch(engine, status, error)
                                         : status;
}

/* For the calls that cannot be announced to other boards. */
static ebb_status check_alone(const ebb_trainer *trainer, const char *what, ebb_error *error)
{
    if (trainer->engine.stepper->announce_batch)
        return fail(error, EBB_INVALID, "%s is for one board, not a cluster", what);
    return EBB_OK;
}

ebb_status ebb_step(ebb_trainer *trainer, const struct ebb_batch *batch, struct ebb_report *report,
                    ebb_error *error)
{
    struct ports ports = {trainer};
    TRY(describe_targets(trainer, error));
    TRY(announce(trainer, STEP_TRAIN, batch, error));
    ebb_status status = begin_training(&ports, STEP_TRAIN, batch, error);
    if (status == EBB_OK)
        status = finish_training(&ports, report, error);
    return settle(trainer, status, error);
}

ebb_status ebb_forward(ebb_trainer *trainer, const struct ebb_batch *batch, float *output,
                       ebb_error *error)
{
    struct ports ports = {trainer, .write = write_to_array, .write_context = output};
    TRY(check_alone(trainer, "a caller's own loss", error));
    TRY(begin_training(&ports, STEP_OWN_LOSS, batch, error));
    TRY(run_segment(&ports, true, error));
    trainer->engine.awaited_samples = ports.samples;
    return EBB_OK;
}

ebb_status ebb_backward(ebb_trainer *trainer, const float *output_gradient,
                        struct ebb_report *report, ebb_error *error)
{
    TRY(engine_check(&trainer->engine, error));
    struct ports ports = {trainer, .samples = trainer->engine.awaited_samples,
                          .output_gradient = output_gradient};
    if (ports.samples == 0)
        return fail(error, EBB_INVALID, "ebb_backward() must directly follow an ebb_forward()");
    for (size_t i = 0; i < ports.samples * trainer->engine.forecast.output_elements; i++)
        if (!isfinite(output_gradient[i]))
            return fail(error, EBB_INVALID, "element %zu of the output's gradient is not finite",
                        i);
    trainer->engine.awaited_samples = 0;
    TRY(weigh_batch(&ports, false, error));
    return finish_training(&ports, report, error);
}

/* Samples are independent here, so a large batch runs as several of the trainer's size. */
static ebb_status infer(struct ports *ports, enum step_kind kind, const struct ebb_batch *batch,
                        struct ebb_report *report, ebb_error *error)
{
    struct ebb_trainer *trainer = ports->trainer;
    struct step_request request = trainer->engine.main_request;
    struct ebb_report total = {0};
    sized_struct_read(&ports->batch, sizeof ports->batch, batch);
    request.kind = kind;
    request.output = ports->output;
    request.finds_boxes = kind == STEP_PREDICT && ports->boxes;
    request.suppression = ports->suppression;
    for (size_t i = 0; ports->boxes && i < ports->batch.samples; i++)
        ports->boxes[i].count = 0;
    if (kind == STEP_EVALUATE)
        trainer->class_sums.count = 0;
    for (; ports->first_sample < ports->batch.samples; ports->first_sample += ports->samples) {
        ports->samples = MIN((uint64_t)request.batch, ports->batch.samples - ports->first_sample);
        TRY(activate(ports, request, error));
        TRY(run_segment(ports, false, error));
        report_add(&total, &trainer->engine.execution.report);
    }
    if (!request.finds_boxes)
        report_to_caller(ports, total, report);
    return EBB_OK;
}

ebb_status trainer_evaluate(ebb_trainer *trainer, const struct ebb_batch *batch,
                            struct ebb_report *report, struct ebb_boxes *boxes, ebb_error *error)
{
    struct ports ports = {trainer, .boxes = boxes};
    TRY(describe_targets(trainer, error));
    TRY(announce(trainer, STEP_EVALUATE, batch, error));
    return settle(trainer, infer(&ports, STEP_EVALUATE, batch, report, error), error);
}

ebb_status ebb_evaluate(ebb_trainer *trainer, const struct ebb_batch *batch,
                        struct ebb_report *report, ebb_error *error)
{
    return trainer_evaluate(trainer, batch, report, NULL, error);
}

ebb_status ebb_evaluate_samples(ebb_trainer *trainer, const struct ebb_batch *batch, double *losses,
                                ebb_error *error)
{
    TRY(describe_targets(trainer, error));
    TRY(check_alone(trainer, "a loss for each sample", error));
    struct ebb_batch head;
    sized_struct_read(&head, sizeof head, batch);
    for (size_t i = 0, samples = head.samples; i < samples; i++) {
        struct ebb_report report = {.size = sizeof report};
        head.samples = i + 1;
        TRY(infer(&(struct ports){trainer, .first_sample = i}, STEP_EVALUATE, &head, &report,
                  error));
        losses[i] = report.loss;
    }
    return EBB_OK;
}

ebb_status ebb_predict_pieces(ebb_trainer *trainer, const struct ebb_batch *batch,
                              ebb_output_writer write, void *context, ebb_error *error)
{
    struct ports ports = {trainer, .write = write, .write_context = context};
    /* This finds the buckets. A model that takes no loss still predicts, at its full length. */
    ebb_error cause;
    ebb_status status =
        model_padding_mask(trainer->engine.model) >= 0 ? describe_targets(trainer, &cause) : EBB_OK;
    if (status != EBB_OK && status != EBB_INVALID)
        return fail(error, status, "%s", cause.message);
    TRY(announce(trainer, STEP_PREDICT, batch, error));
    return settle(trainer, infer(&ports, STEP_PREDICT, batch, NULL, error), error);
}

ebb_status ebb_predict(ebb_trainer *trainer, const struct ebb_batch *batch, float *output,
                       ebb_error *error)
{
    return ebb_predict_pieces(trainer, batch, write_to_array, output, error);
}

ebb_status trainer_predict_boxes(ebb_trainer *trainer, const struct ebb_batch *batch,
                                 struct suppression suppression, struct ebb_boxes *boxes,
                                 ebb_error *error)
{
    struct ports ports = {trainer, .boxes = boxes, .suppression = suppression};
    TRY(check_alone(trainer, "finding boxes", error));
    return infer(&ports, STEP_PREDICT, batch, NULL, error);
}

static ebb_status describe_named_output(ebb_trainer *trainer, struct model_tensor *output,
                                        ebb_error *error)
{
    if (trainer->named_output.tensor == output)
        return EBB_OK;
    TRY(check_alone(trainer, "predicting another output than the first", error));
    if (trainer->engine.forecast.is_worst_case)
        return fail(error, EBB_INVALID,
                    "%s decides by its data, and so predicts its first output alone",
                    trainer->engine.model->source);
    struct step_interface interface;
    TRY(step_describe_output(trainer->engine.model, output, EBB_LOSS_MSE, &interface, error));
    trainer->named_output.tensor = output;
    trainer->named_output.elements = (uint64_t)shape_elements(&interface.output);
    return EBB_OK;
}

ebb_status ebb_predict_output(ebb_trainer *trainer, const struct ebb_batch *batch, const char *name,
                              float *output, size_t capacity, ebb_error *error)
{
    if (!trainer || !batch || !name || !output)
        return fail_null(error);
    struct ports ports = {trainer, .write = write_to_array, .write_context = output};
    TRY(model_find_output(trainer->engine.model, name, &ports.output, error));
    if (ports.output == model_main_output(trainer->engine.model))
        ports.output = NULL;
    else
        TRY(describe_named_output(trainer, ports.output, error));
    uint64_t elements = batch->samples * ports_output_elements(&ports);
    if (elements > capacity)
        return fail(error, EBB_INVALID,
                    "the output '%s' has %llu elements, and there is room for %zu", name,
                    (unsigned long long)elements, capacity);
    return ports.output ? infer(&ports, STEP_PREDICT, batch, NULL, error)
                        : ebb_predict(trainer, batch, output, error);
}

ebb_status ebb_set_learning_rate(ebb_trainer *trainer, double rate, ebb_error *error)
{
    TRY(check_amount("the learning rate", rate, error));
    trainer->engine.progress.learning_rate = rate;
    return EBB_OK;
}

void ebb_cancel(ebb_trainer *trainer)
{
    trainer->engine.cancelled = true;
}
