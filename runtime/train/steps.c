/* The calls that run the model: they connect the caller's memory to a program's ports. */
#include "base/random.h"
#include "base/sizes.h"
#include "model/layers.h"
#include "ops/training/loss.h"
#include "runtime/train/trainer.h"

#include <math.h>
#include <string.h>

enum { LOSS_SUM, LOSS_LABELS, LOSS_CORRECT, LOSS_FIELDS };

struct ports {
    struct ebb_trainer *trainer;
    struct ebb_batch batch;
    /* The part of the batch that is running. A program that takes more sees it over and over,
     * and takes the loss of the first time alone. */
    uint64_t first_sample, samples;
    struct sequence_cut cut;
    ebb_output_writer write;
    void *write_context;
    const float *output_gradient;
    double loss[LOSS_FIELDS];
    struct step_context step;
    struct accumulation accumulation; /* the trainer's once this batch has been trained on */
};

static uint64_t sample_elements(const struct model_tensor *input)
{
    uint64_t elements = input->shape.rank > 0;
    for (int axis = 1; axis < input->shape.rank; axis++)
        elements *= (uint64_t)model_dim_or_default(input, axis);
    return elements;
}

static ebb_status read_elements(const struct ports *ports, int slot, uint64_t first, size_t count,
                                size_t element_bytes, void *elements, ebb_error *error)
{
    const struct ebb_batch *batch = &ports->batch;
    if (batch->read)
        return batch->read(batch->context, slot, first, count, elements, error);
    const char *array = slot == EBB_LABELS ? batch->labels
                        : batch->inputs    ? batch->inputs[slot]
                                           : NULL;
    if (!array)
        return fail(error, EBB_INVALID, "the batch has no array for %s",
                    slot == EBB_LABELS ? "the labels"
                                       : ports->trainer->engine.model->inputs.items[slot]->name);
    memcpy(elements, array + first * element_bytes, count * element_bytes);
    return EBB_OK;
}

static bool is_cut(const struct ports *ports, const struct model_tensor *input)
{
    return input ? sequence_cut_applies(ports->cut, input)
                 : ports->cut.length > 0 && ports->trainer->buckets.cuts_labels;
}

/* Reads the running part as the program sees it: repeated to fill it, and cut to its length. */
static ebb_status read_batch(void *context, int slot, uint64_t first, size_t count, void *elements,
                             ebb_error *error)
{
    const struct ports *ports = context;
    const struct ebb_trainer *trainer = ports->trainer;
    const struct model_tensor *input =
        slot == EBB_LABELS ? NULL : trainer->engine.model->inputs.items[slot];
    size_t element_bytes = dtype_bytes(input ? dtype_computed(input->dtype) : trainer->label_dtype);
    uint64_t per_sample = input ? sample_elements(input) : trainer->label_elements;
    /* What the program sees lies in `runs` pieces. A scalar input has no elements by sample. */
    uint64_t runs = 1, run = MAX(ports->samples * per_sample, 1);
    if (is_cut(ports, input)) {
        runs = ports->samples;
        run = per_sample / (uint64_t)ports->cut.padded * (uint64_t)ports->cut.length;
    }
    for (size_t done = 0, length; done < count; done += length) {
        uint64_t sample = ports->first_sample + (first + done) / run % runs;
        uint64_t within = (first + done) % run;
        length = MIN(count - done, run - within);
        void *piece = (char *)elements + done * element_bytes;
        if (!input && trainer->label_dtype == DTYPE_I64 && first + done >= runs * run)
            for (size_t i = 0; i < length; i++)
                ((int64_t *)piece)[i] = IGNORED_LABEL;
        else
            TRY(read_elements(ports, slot, sample * per_sample + within, length, element_bytes,
                              piece, error));
    }
    return EBB_OK;
}

/* How many of these elements of the output belong to samples that are not repeats. */
static size_t real_outputs(const struct ports *ports, uint64_t first, size_t count)
{
    uint64_t end = ports->samples * ports->trainer->engine.forecast.output_elements;
    return first < end ? MIN(count, end - first) : 0;
}

static ebb_status take_loss(struct ports *ports, uint64_t first, size_t count, const double *fields,
                            ebb_error *error)
{
    for (size_t i = 0; i < count; i++)
        ports->loss[first + i] += fields[i];
    if (isfinite(ports->loss[LOSS_SUM]) ||
        ports->trainer->engine.active->request.kind != STEP_TRAIN)
        return EBB_OK;
    return fail(error, EBB_FAILED,
                "the loss is not finite: lower the learning rate, or look for NaN in the data");
}

static ebb_status transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                           ebb_error *error)
{
    _Static_assert(PORT_LABELS == EBB_LABELS, "the batch's slots are ports");
    struct ports *ports = context;
    switch (port) {
    case PORT_LOSS:
        return take_loss(ports, first, count, elements, error);
    case PORT_OUTPUT:
        count = real_outputs(ports, first, count);
        first += ports->first_sample * ports->trainer->engine.forecast.output_elements;
        return count ? ports->write(ports->write_context, first, count, elements, error) : EBB_OK;
    case PORT_OUTPUT_GRADIENT:
        memset(elements, 0, count * sizeof(float));
        if (real_outputs(ports, first, count))
            memcpy(elements, ports->output_gradient + first,
                   real_outputs(ports, first, count) * sizeof(float));
        return EBB_OK;
    default:
        return read_batch(ports, port, first, count, elements, error);
    }
}

static ebb_status write_to_array(void *context, uint64_t first, size_t count, const float *elements,
                                 ebb_error *error)
{
    (void)error;
    memcpy((float *)context + first, elements, count * sizeof *elements);
    return EBB_OK;
}

static ebb_status describe_labels(struct ebb_trainer *trainer, ebb_error *error)
{
    if (trainer->label_dtype != DTYPE_NONE)
        return EBB_OK;
    struct step_interface interface;
    TRY(step_describe(trainer->engine.model, trainer->engine.main_request.loss, &interface, error));
    if (!trainer->engine.board.options->no_buckets &&
        trainer->engine.stepper->takes_short_sequences)
        TRY(buckets_find(&trainer->engine.main_request, &interface, &trainer->buckets, error));
    trainer->label_dtype = interface.label_dtype;
    trainer->label_elements = (uint64_t)shape_elements(&interface.labels);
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
    step->transfer = transfer;
    step->context = ports;
    /* A caller's reader or writer may fail without a word. */
    ebb_error cause = {.message = "the batch's reader or the output's writer failed"};
    cause.status = trainer->engine.stepper->run(&trainer->engine, step, pauses, &cause);
    if (cause.status == EBB_OK)
        return EBB_OK;
    if (trainer->engine.execution.has_updated)
        return engine_break(&trainer->engine, &cause, error);
    engine_deactivate(&trainer->engine, NULL);
    return fail(error, cause.status, "%s", cause.message);
}

static void report_to_caller(const struct ports *ports, struct ebb_report measured,
                             struct ebb_report *report)
{
    measured.labels = (uint64_t)ports->loss[LOSS_LABELS];
    measured.correct = (uint64_t)ports->loss[LOSS_CORRECT];
    measured.loss = measured.labels ? ports->loss[LOSS_SUM] / ports->loss[LOSS_LABELS] : 0;
    sized_struct_write(report, &measured, sizeof measured);
}

static bool has_batch_statistics(const struct model *model)
{
    FOR_EACH (node, &model->nodes)
        if (model_node_is(*node, "BatchNormalization") && is_in_training_mode(model, *node))
            return !model->norms_frozen;
    return false;
}

/* A model that lowers only at its exported batch size runs a shorter batch filled with repeats. */
static void fill_batch(const struct ebb_trainer *trainer, struct step_request *request)
{
    int64_t full = trainer->engine.main_request.batch;
    if (request->batch < full && step_trains(request) &&
        has_batch_statistics(trainer->engine.model))
        request->real_samples = request->batch;
    request->batch = full;
}

static ebb_status activate(struct ports *ports, struct step_request request, ebb_error *error)
{
    struct ebb_trainer *trainer = ports->trainer;
    ports->cut = (struct sequence_cut){0};
    if (request.kind == STEP_TRAIN || request.kind == STEP_EVALUATE)
        TRY(buckets_choose(&trainer->buckets, ports->samples, read_batch, ports, &request.cut,
                           error));
    ports->cut = request.cut;
    int64_t full = trainer->engine.main_request.batch;
    request.batch = (int64_t)ports->samples;
    if (trainer->engine.batch_is_pinned)
        fill_batch(trainer, &request);
    ebb_error cause;
    ebb_status status = trainer->engine.stepper->prepare(&trainer->engine, &request, &cause);
    if (status == EBB_INVALID && request.batch != full &&
        model_exported_batch(trainer->engine.model) == full) {
        fill_batch(trainer, &request);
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

/* The labels of the batch that the loss does not ignore. */
static ebb_status count_labels(const struct ports *ports, uint64_t *count, ebb_error *error)
{
    const struct ebb_trainer *trainer = ports->trainer;
    uint64_t total = ports->samples * trainer->label_elements;
    bool skips_first = trainer->engine.main_request.loss == EBB_LOSS_CAUSAL_LM;
    int64_t labels[256];
    *count = total;
    for (uint64_t first = 0; trainer->label_dtype == DTYPE_I64 && first < total;
         first += COUNT_OF(labels)) {
        size_t length = MIN(COUNT_OF(labels), total - first);
        TRY(read_elements(ports, EBB_LABELS, first, length, sizeof *labels, labels, error));
        for (size_t i = 0; i < length; i++)
            *count -= labels[i] == IGNORED_LABEL ||
                      (skips_first && (first + i) % trainer->label_elements == 0);
    }
    return EBB_OK;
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
    uint64_t labels;
    ebb_error cause = {.message = "the batch's reader failed"};
    ebb_status status = count_labels(ports, &labels, &cause);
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
    sum->labels += ports->loss[LOSS_LABELS];
    sum->loss_sum += ports->loss[LOSS_SUM];
    bool has_updated =
        ++trainer->engine.progress.batches_done % trainer->engine.board.options->accumulate == 0;
    trainer->engine.progress.accumulation = has_updated ? (struct accumulation){0} : *sum;
    struct ebb_report measured = trainer->engine.execution.report;
    measured.update_loss = sum->labels > 0 ? sum->loss_sum / sum->labels : 0;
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
    TRY(describe_labels(trainer, error));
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
    for (; ports->first_sample < ports->batch.samples; ports->first_sample += ports->samples) {
        ports->samples = MIN((uint64_t)request.batch, ports->batch.samples - ports->first_sample);
        TRY(activate(ports, request, error));
        TRY(run_segment(ports, false, error));
        report_add(&total, &trainer->engine.execution.report);
    }
    report_to_caller(ports, total, report);
    return EBB_OK;
}

ebb_status ebb_evaluate(ebb_trainer *trainer, const struct ebb_batch *batch,
                        struct ebb_report *report, ebb_error *error)
{
    TRY(describe_labels(trainer, error));
    TRY(announce(trainer, STEP_EVALUATE, batch, error));
    return settle(trainer, infer(&(struct ports){trainer}, STEP_EVALUATE, batch, report, error),
                  error);
}

ebb_status ebb_evaluate_samples(ebb_trainer *trainer, const struct ebb_batch *batch, double *losses,
                                ebb_error *error)
{
    TRY(describe_labels(trainer, error));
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
    TRY(announce(trainer, STEP_PREDICT, batch, error));
    return settle(trainer, infer(&ports, STEP_PREDICT, batch, NULL, error), error);
}

ebb_status ebb_predict(ebb_trainer *trainer, const struct ebb_batch *batch, float *output,
                       ebb_error *error)
{
    return ebb_predict_pieces(trainer, batch, write_to_array, output, error);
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
