#include "tests/runtime/pair.h"

#include "base/random.h"
#include "base/sizes.h"

#include <math.h>

float images[2 * BATCH * PIXELS], targets[2 * BATCH * OUTPUTS];
static const void *const inputs[] = {images};

struct ebb_batch batch_of(size_t samples)
{
    for (size_t i = 0; i < COUNT_OF(images); i++)
        images[i] = random_normal(1, i);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        targets[i] = random_normal(2, i);
    return (struct ebb_batch){sizeof(struct ebb_batch), samples, inputs, targets};
}

void add_weight(ebb_model *model, const char *name, int rank, const int64_t *dims, float mean,
                float spread)
{
    REQUIRE_OK(ebb_model_add_weight(model, name, rank, dims, mean, spread, &test_error));
}

ebb_model *build_model(void)
{
    static const char *const nodes[][4] = {
        {"Conv", "x,first", "a", "pads=[1,1,1,1]"},
        {"BatchNormalization", "a,scale,shift,mean,variance", "b,m,v", "training_mode=1"},
        {"Relu", "b", "c"},
        {"Conv", "c,second", "d", "pads=[1,1,1,1] strides=[2,2]"},
        {"Relu", "d", "e"},
        {"Flatten", "e", "f"},
        {"Dropout", "f,ratio,on", "g"},
        {"Gemm", "g,head", "y", "transB=1"},
    };
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 3, (int64_t[]){3, 32, 32}, &test_error));
    add_weight(model, "first", 4, (int64_t[]){16, 3, 3, 3}, 0, 0.2f);
    add_weight(model, "second", 4, (int64_t[]){32, 16, 3, 3}, 0, 0.1f);
    add_weight(model, "head", 2, (int64_t[]){OUTPUTS, FEATURES}, 0, 0.01f);
    static const char *const norm[] = {"shift", "scale", "mean", "variance"};
    for (size_t i = 0; i < COUNT_OF(norm); i++)
        add_weight(model, norm[i], 1, (int64_t[]){16}, (float)(i % 2), 0);
    REQUIRE_OK(
        ebb_model_add_constant(model, "ratio", EBB_FLOAT, 0, NULL, &(float){0.2f}, &test_error));
    REQUIRE_OK(ebb_model_add_constant(model, "on", EBB_BOOL, 0, NULL, &(uint8_t){1}, &test_error));
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        REQUIRE_OK(ebb_model_add_node(model, nodes[i][0], nodes[i][1], nodes[i][2], nodes[i][3],
                                      &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    return model;
}

struct ebb_options usual_options(void)
{
    struct ebb_options options = ebb_default_options();
    options.batch = BATCH;
    options.loss = EBB_LOSS_MSE;
    options.momentum = 0.9;
    options.threads = 2;
    options.search = EBB_SEARCH_OFF;
    options.tile_bytes = 64 * KIB;
    return options;
}

struct pair open_least_pair(struct ebb_options options)
{
    struct pair pair = {build_model()};
    REQUIRE_OK(ebb_trainer_create(pair.model, &options, &pair.roomy, &test_error));
    REQUIRE_OK(ebb_least_budget(pair.model, &options, &options.budget_bytes, &test_error));
    REQUIRE_OK(ebb_trainer_create(pair.model, &options, &pair.tight, &test_error));
    struct ebb_forecast forecast = {sizeof forecast};
    ebb_trainer_forecast(pair.tight, &forecast);
    CU_ASSERT(forecast.ram_bytes <= options.budget_bytes);
    return pair;
}

struct pair open_pair(struct ebb_options options)
{
    struct pair pair = open_least_pair(options);
    struct ebb_forecast forecast = {sizeof forecast};
    ebb_trainer_forecast(pair.tight, &forecast);
    CU_ASSERT(forecast.paged_in_bytes > 0);
    return pair;
}

void close_pair(struct pair *pair)
{
    ebb_trainer_destroy(pair->roomy);
    ebb_trainer_destroy(pair->tight);
    ebb_model_close(pair->model);
}

double weight_difference(const struct pair *pair)
{
    static float roomy[HEAD_ELEMENTS], tight[HEAD_ELEMENTS];
    double largest = 0;
    struct ebb_tensor_info info = {sizeof info};
    for (size_t i = 0; ebb_model_weight(pair->model, i, &info); i++) {
        if (info.role == EBB_ROLE_CONSTANT)
            continue;
        size_t count = 1;
        for (int axis = 0; axis < info.rank; axis++)
            count *= (size_t)info.dims[axis];
        REQUIRE_OK(ebb_get_weight(pair->roomy, info.name, 0, count, roomy, &test_error));
        REQUIRE_OK(ebb_get_weight(pair->tight, info.name, 0, count, tight, &test_error));
        largest = fmax(largest, relative_difference(tight, roomy, count));
    }
    return largest;
}

void step_both(const struct pair *pair, size_t samples)
{
    struct ebb_batch batch = batch_of(samples);
    struct ebb_report roomy = {sizeof roomy}, tight = {sizeof tight};
    REQUIRE_OK(ebb_step(pair->roomy, &batch, &roomy, &test_error));
    REQUIRE_OK(ebb_step(pair->tight, &batch, &tight, &test_error));
    CU_ASSERT(roomy.loss == tight.loss && roomy.loss > 0);
}
