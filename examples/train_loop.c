/* Builds a network, teaches it in 24 MiB whether a point lies inside a circle, and saves it. */
#include <ebbtrain/ebbtrain.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 64, HIDDEN = 32, STEPS = 300 };
static ebb_error error;

static void check(ebb_status status)
{
    if (status != EBB_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

int main(int argc, char **argv)
{
    ebb_model *model; /* ebb_model_open() takes an ONNX file instead */
    check(ebb_model_create(&model, &error));
    check(ebb_model_add_input(model, "point", EBB_FLOAT, 1, (int64_t[]){2}, &error));
    check(ebb_model_add_weight(model, "w1", 2, (int64_t[]){2, HIDDEN}, 0, 1, &error));
    check(ebb_model_add_weight(model, "b1", 1, (int64_t[]){HIDDEN}, 0, 1, &error));
    check(ebb_model_add_weight(model, "w2", 2, (int64_t[]){HIDDEN, 2}, 0, 0.2f, &error));
    check(ebb_model_add_node(model, "Gemm", "point,w1,b1", "sums", NULL, &error));
    check(ebb_model_add_node(model, "Relu", "sums", "hidden", NULL, &error));
    check(ebb_model_add_node(model, "MatMul", "hidden,w2", "scores", NULL, &error));
    check(ebb_model_add_output(model, "scores", &error));

    struct ebb_options options = ebb_default_options();
    options.budget_bytes = 24 << 20;
    options.threads = 1;
    options.batch = BATCH;
    options.optimizer = EBB_ADAM;
    options.learning_rate = 0.02;
    ebb_trainer *trainer;
    check(ebb_trainer_create(model, &options, &trainer, &error));

    float points[BATCH][2], scores[BATCH][2];
    int64_t inside[BATCH];
    struct ebb_batch batch = {sizeof batch, BATCH, (const void *[]){points}, inside};
    for (int step = 0; step <= STEPS; step++) { /* the last batch is only predicted */
        for (int i = 0; i < BATCH; i++) {
            float x = points[i][0] = 2 * drand48() - 1, y = points[i][1] = 2 * drand48() - 1;
            inside[i] = x * x + y * y < 0.6f;
        }
        check(step < STEPS ? ebb_step(trainer, &batch, NULL, &error)
                           : ebb_predict(trainer, &batch, scores[0], &error));
    }
    int right = 0;
    for (int i = 0; i < BATCH; i++)
        right += (scores[i][1] > scores[i][0]) == inside[i];
    printf("%d of %d new points are right\n", right, BATCH);

    check(ebb_save(trainer, argc > 1 ? argv[1] : "circle.onnx", &error));
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
    return 0;
}
