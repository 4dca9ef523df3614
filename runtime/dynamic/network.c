#include "runtime/dynamic/network.h"

#include "base/sizes.h"
#include "model/build.h"
#include "model/formats/formats.h"
#include "runtime/engine/compile/planning.h"
#include "runtime/engine/stored.h"

#include <math.h>

#define HIDDEN 64
#define LEARNING_RATE 3e-3
#define WHOLE_TILE_BYTES GIB

static ebb_status add_layer(struct model *model, const char *weight, const char *bias,
                            int64_t inputs, int64_t outputs, float first_bias, ebb_error *error)
{
    struct payload start = {PAYLOAD_UNIFORM, .spread = 1 / sqrtf((float)inputs)};
    TRY(model_add_weight(model, weight, &SHAPE(inputs, outputs), start, error));
    return model_add_weight(model, bias, &SHAPE(outputs),
                            (struct payload){PAYLOAD_UNIFORM, .mean = first_bias}, error);
}

static ebb_status build_model(struct model *model, int64_t inputs, int64_t outputs,
                              ebb_error *error)
{
    model->source = "the pilot";
    model->opset = BUILD_OPSET;
    TRY(model_add_input(model, "features", DTYPE_F32, &SHAPE(OPEN_DIM, inputs),
                        &(struct open_dims){0}, error));
    TRY(add_layer(model, "w1", "b1", inputs, HIDDEN, 0, error));
    TRY(add_layer(model, "w2", "b2", HIDDEN, outputs, -2, error));
    TRY(model_add_node(model, "Gemm", "features,w1,b1", "sums", NULL, error));
    TRY(model_add_node(model, "Relu", "sums", "hidden", NULL, error));
    TRY(model_add_node(model, "Gemm", "hidden,w2,b2", "scores", NULL, error));
    TRY(model_add_node(model, "Sigmoid", "scores", "chances", NULL, error));
    return model_add_output(model, "chances", error);
}

static ebb_status draw_weights(struct network *network, ebb_error *error)
{
    struct state *state = &network->state;
    TRY(arena_map(&state->home, state->home_bytes, &network->board.topology, error));
    FOR_EACH (tensor, &state->tensors) {
        struct tensor cell = stored_cell(&(struct stored_access){state}, tensor, SLOT_WEIGHT, 0);
        TRY(payload_read(&network->model, tensor->source, 0, 0, (size_t)shape_elements(&cell.shape),
                         DTYPE_F32, cell.data, error));
    }
    return EBB_OK;
}

static ebb_status compile(struct network *network, const struct step_request *request,
                          struct program **program, ebb_error *error)
{
    TRY(program_create(request, program, error));
    TRY(program_configure(*program, &network->board, &(struct configuration){WHOLE_TILE_BYTES},
                          UINT64_MAX, error));
    struct planning planning = planning_start(&network->board, NULL, &network->state, GIB);
    return planning_fits_plainly(&planning, *program) ? EBB_OK : fail_memory(error);
}

static struct execution execution_of(struct network *network, struct program *program)
{
    /* It is never cancelled, as if it had begun to update. */
    return (struct execution){program, &network->board, &network->state, network->arena.memory,
                              .has_updated = true};
}

ebb_status network_open(struct network *network, const struct board *board, size_t inputs,
                        size_t outputs, ebb_error *error)
{
    static const struct ebb_options no_options;
    *network = (struct network){.board = {.options = &no_options, .threads = 1, .isa = board->isa},
                                .inputs = inputs,
                                .outputs = outputs};
    TRY(build_model(&network->model, (int64_t)inputs, (int64_t)outputs, error));
    struct step_request request = {
        &network->model, STEP_TRAIN, NETWORK_BATCH, EBB_LOSS_BCE, {EBB_ADAM, .accumulate = 1}};
    TRY(state_lay_out(&network->state, &network->model, NULL, &request.optimizer, WHOLE_TILE_BYTES,
                      PLACE_IN_RAM, error));
    TRY(draw_weights(network, error));
    TRY(compile(network, &request, &network->training, error));
    request.kind = STEP_PREDICT;
    request.batch = 1;
    TRY(compile(network, &request, &network->predicting, error));
    TRY(arena_map(
        &network->arena,
        MAX(network->training->summary.peak_bytes, network->predicting->summary.peak_bytes),
        &network->board.topology, error));
    struct execution training = execution_of(network, network->training);
    struct execution predicting = execution_of(network, network->predicting);
    TRY(executor_enter(&training, error));
    return executor_enter(&predicting, error);
}

void network_close(struct network *network)
{
    program_destroy(network->training);
    program_destroy(network->predicting);
    arena_unmap(&network->arena);
    state_free(&network->state);
    model_free(&network->model);
}

uint64_t network_bytes(const struct network *network)
{
    return model_bytes(&network->model) + state_ram_bytes(&network->state) + network->arena.bytes +
           program_kept_bytes(network->training) + program_kept_bytes(network->predicting);
}

struct exchange {
    const struct network *network;
    float *const *rows;
    float *outputs;
};

/* Nothing is sliced, so each port moves whole. */
static ebb_status transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                           ebb_error *error)
{
    (void)first, (void)error;
    const struct exchange *exchange = context;
    const struct network *network = exchange->network;
    if (port == PORT_OUTPUT)
        memcpy(exchange->outputs, elements, count * sizeof(float));
    if (port != 0 && port != PORT_TARGET)
        return EBB_OK;
    size_t width = port == 0 ? network->inputs : network->outputs;
    for (size_t row = 0; row < count / width; row++)
        memcpy((float *)elements + row * width,
               exchange->rows[row] + (port == 0 ? 0 : network->inputs), width * sizeof(float));
    return EBB_OK;
}

static ebb_status run(struct network *network, struct program *program, struct exchange exchange,
                      uint64_t update, ebb_error *error)
{
    struct execution execution = execution_of(network, program);
    execution.step = (struct step_context){.update = update,
                                           .learning_rate = LEARNING_RATE,
                                           .transfer = transfer,
                                           .context = &exchange};
    return executor_run(&execution, false, error);
}

ebb_status network_predict(struct network *network, const float *inputs, float *outputs,
                           ebb_error *error)
{
    return run(network, network->predicting,
               (struct exchange){network, &(float *){(float *)inputs}, outputs}, 0, error);
}

ebb_status network_train(struct network *network, float *const *rows, uint64_t update,
                         ebb_error *error)
{
    return run(network, network->training, (struct exchange){network, rows}, update, error);
}
