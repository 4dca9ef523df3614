/* A budget for a whole job, from what its data would need and what its trainer would. */
#include "base/ceiling.h"
#include "base/sizes.h"
#include "data/binding/data.h"
#include "data/sources/needs.h"
#include "model/formats/onnx/census.h"
#include "runtime/engine/compile/estimate.h"
#include "runtime/train/trainer.h"

#include <ebbtrain/budget.h>
#include <malloc.h>

/* The decoders' code stays in memory, and so does some of the heap that preparing has used. */
#define RESIDUE_BYTES (2 * MIB)

/* An open model takes no more than this for each node of its step. */
#define MODEL_NODE_BYTES 512

/* Nothing counts a built-in model without building it, so it is taken to be the largest allowed. */
static const struct census largest_model = {
    .step_nodes = 3.0 * MAX_MODEL_NODES,
    .weights = MAX_MODEL_NODES / 2.0,
    .weight_bytes = 0x1p32,
    .largest_weight_bytes = 0x1p20,
};

struct data_needs {
    uint64_t preparing_bytes; /* with what the process holds now */
    uint64_t kept_bytes;
};

/* A mask and positions, where there are any, have the shape of the tokens. */
static void fix_open_dims(struct model *model, const struct shape *given)
{
    FOR_EACH (input, &model->inputs) {
        struct shape sample = sample_shape(&(*input)->shape);
        if (given->rank == 0 || sample.rank != given->rank || !sample_fits(given, &sample))
            continue;
        for (int axis = 0; axis < sample.rank; axis++)
            (*input)->shape.dims[axis + 1] = sample.dims[axis];
    }
}

static ebb_status add_data(const struct ebb_job *job, const char *path, struct data_needs *total,
                           ebb_error *error)
{
    struct model *model = job->model ? &job->model->model : NULL;
    struct ebb_data_options options;
    struct source_request request;
    struct source_needs needs;
    TRY(data_make_request(path, model, job->data_options, &options, &request, error));
    TRY(source_find_needs(&request, &needs, error));
    total->preparing_bytes =
        MAX(total->preparing_bytes, request.held_bytes + needs.preparing_bytes);
    total->kept_bytes += needs.kept_bytes;
    if (model)
        fix_open_dims(model, &needs.sample);
    return EBB_OK;
}

/* Synthetic data stands in for the job's, to fix the other dimensions and to choose a loss. */
static void stand_in(ebb_model *model, struct ebb_options *options)
{
    struct ebb_data_options made_up = {sizeof made_up, options->loss,
                                       .unlabelled = options->inference_only,
                                       .budget_bytes = options->budget_bytes,
                                       .budget_includes_host = options->budget_includes_host};
    struct ebb_data_info info = {sizeof info};
    ebb_data *data;
    if (ebb_data_open(model, SYNTHETIC_PATH, &made_up, &data, NULL) != EBB_OK)
        return;
    ebb_data_describe(data, &info);
    ebb_data_close(data);
    options->loss = info.loss;
}

static ebb_status take_census(const char *source, uint64_t budget_bytes, struct census *census,
                              ebb_error *error)
{
    if (model_origin_of(source) == ORIGIN_ONNX)
        return onnx_take_census(source, census, error);
    ebb_model *model;
    ceiling_set(budget_bytes);
    ebb_status status = ceiling_end(ebb_model_open(source, &model, error), "", "", error);
    *census = status == EBB_OK ? census_of_model(&model->model) : largest_model;
    if (status == EBB_OK)
        ebb_model_close(model);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

static ebb_status estimate_unopened(const struct census *census, const struct ebb_options *options,
                                    uint64_t *bytes, ebb_error *error)
{
    struct board board;
    ebb_status status = board_open(&board, options, 0, error);
    if (status == EBB_OK) {
        struct step_request request = engine_main_request(NULL, board.options);
        *bytes =
            board_least_budget(&board, estimate_room_by_census(census, &request, board.options));
    }
    board_close(&board);
    return status;
}

ebb_status ebb_sufficient_budget(const struct ebb_job *given, uint64_t *bytes, ebb_error *error)
{
    struct ebb_job job;
    sized_struct_read(&job, sizeof job, given);
    if (!job.source || !job.options || !bytes || (job.data_count && !job.data_paths))
        return fail_null(error);
    struct ebb_options options = ebb_default_options();
    sized_struct_read(&options, sizeof options, job.options);
    malloc_trim(0);
    struct data_needs data = {0};
    for (size_t i = 0; i < job.data_count; i++)
        TRY(add_data(&job, job.data_paths[i], &data, error));

    uint64_t running_bytes;
    if (job.model) {
        stand_in(job.model, &options);
        TRY(trainer_sufficient_budget(job.model, &options, &running_bytes, error));
    } else {
        struct census census;
        TRY(take_census(job.source, options.budget_includes_host ? options.budget_bytes : 0,
                        &census, error));
        if (job.adds_adapters) {
            census_add_adapters(&census, census.weights);
            census.weights *= 2; /* A and B train, and the matrix is frozen */
        }
        TRY(estimate_unopened(&census, &options, &running_bytes, error));
        data.preparing_bytes += (uint64_t)MIN(census.step_nodes * MODEL_NODE_BYTES, 0x1p60);
    }
    /* The real data may bring another loss, and a short last batch. */
    running_bytes += running_bytes / 16;
    *bytes =
        round_up(MAX(data.preparing_bytes, running_bytes) + data.kept_bytes + RESIDUE_BYTES, MIB);
    return EBB_OK;
}
