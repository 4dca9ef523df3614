/*
 * Scores a live signal and keeps learning from it. Start from an autoencoder of the signal's log:
 *
 *     ebbtrain train zoo:autoencoder --data log.csv --target input --window 32 --out model.onnx
 *     read-the-sensor | live_signal model.onnx 0.2 [updated.onnx]
 *
 * Each line of input is one reading: the model's columns, as numbers between commas or spaces. A
 * window whose loss is above the threshold is printed, and the others are trained on. So the model
 * follows a slow drift, and does not learn a fault.
 */
#include <ebbtrain/ebbtrain.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HISTORY_ROWS = 4096, MAX_COLUMNS = 64, BATCH = 16, ROWS_A_STEP = 8, ROWS_A_SAVE = 100000 };

/* The latest rows, standardized, in a ring. No window or batch is ever copied out of it whole. */
struct history {
    size_t window, columns, count;
    float rows[HISTORY_ROWS][MAX_COLUMNS];
    size_t normal_rows; /* how many windows in a row, up to the latest, have passed */
    size_t ends[BATCH]; /* the batch: the row after each of its windows */
};

static ebb_error error;

static void check(ebb_status status)
{
    if (status != EBB_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

/* The data callback. An autoencoder's input and labels are the same, so the slot does not matter.
 */
static ebb_status read_windows(void *context, int slot, uint64_t first, size_t count,
                               void *elements, ebb_error *failure)
{
    (void)slot, (void)failure;
    const struct history *history = context;
    for (uint64_t i = first; i < first + count; i++) {
        size_t row = i / history->columns;
        size_t start = history->ends[row / history->window] - history->window;
        ((float *)elements)[i - first] =
            history->rows[(start + row % history->window) % HISTORY_ROWS][i % history->columns];
    }
    return EBB_OK;
}

static bool parse_row(const char *line, size_t columns, float *row)
{
    for (size_t i = 0; i < columns; i++) {
        char *end;
        row[i] = strtof(line, &end);
        if (end == line || !isfinite(row[i]))
            return false;
        line = end + strspn(end, ", \t\r\n");
    }
    return !*line;
}

/* Scores the latest window. Now and then it trains on some of those since the last alarm. */
static void take_window(ebb_trainer *trainer, struct history *history, double threshold,
                        size_t line_number)
{
    struct ebb_batch batch = {sizeof batch, 1, .read = read_windows, .context = history};
    double loss;
    history->ends[0] = history->count;
    check(ebb_evaluate_samples(trainer, &batch, &loss, &error));
    history->normal_rows = loss <= threshold ? history->normal_rows + 1 : 0;
    if (!history->normal_rows)
        printf("line %zu: anomaly, loss %.4g\n", line_number, loss);
    if (history->normal_rows < BATCH || history->count % ROWS_A_STEP)
        return;

    size_t kept = HISTORY_ROWS - history->window;
    size_t choices = history->normal_rows < kept ? history->normal_rows : kept;
    for (batch.samples = 0; batch.samples < BATCH; batch.samples++)
        history->ends[batch.samples] = history->count - (size_t)(drand48() * (double)choices);
    check(ebb_step(trainer, &batch, NULL, &error));
}

static ebb_trainer *create_trainer(const ebb_model *model)
{
    struct ebb_options options = ebb_default_options();
    options.budget_bytes = 24 << 20;
    options.threads = 1;
    options.batch = BATCH;
    options.loss = EBB_LOSS_MSE;
    options.optimizer = EBB_ADAM;
    options.learning_rate = 3e-4;
    ebb_trainer *trainer;
    check(ebb_trainer_create(model, &options, &trainer, &error));
    return trainer;
}

int main(int argc, char **argv)
{
    double threshold = argc == 3 || argc == 4 ? strtod(argv[2], NULL) : 0;
    if (!(threshold > 0)) {
        fprintf(stderr, "usage: live_signal MODEL THRESHOLD [UPDATED_MODEL] <readings\n");
        return 2;
    }
    ebb_model *model;
    check(ebb_model_open(argv[1], &model, &error));
    const char *updated = argv[3];
    if (updated)
        check(ebb_check_output(model, updated, &error));
    struct ebb_tensor_info input = {.size = sizeof input};
    ebb_model_input(model, 0, &input);
    static struct history history;
    history.window = input.rank == 3 ? (size_t)input.dims[1] : 1;
    history.columns = input.rank > 1 ? (size_t)input.dims[input.rank - 1] : SIZE_MAX;
    if (history.window > HISTORY_ROWS / 2 || history.columns > MAX_COLUMNS) {
        fprintf(stderr, "%s must take windows of up to %d rows and %d columns\n", argv[1],
                HISTORY_ROWS / 2, MAX_COLUMNS);
        return 2;
    }
    ebb_trainer *trainer = create_trainer(model);

    setvbuf(stdout, NULL, _IOLBF, 0);
    char line[4096];
    for (size_t number = 1; fgets(line, sizeof line, stdin); number++) {
        float *row = history.rows[history.count % HISTORY_ROWS];
        if (!parse_row(line, history.columns, row)) {
            fprintf(stderr, "line %zu is not %zu numbers: left out\n", number, history.columns);
            continue;
        }
        check(ebb_standardize(model, row, 1, history.columns, &error));
        if (++history.count >= history.window)
            take_window(trainer, &history, threshold, number);
        if (updated && history.count % ROWS_A_SAVE == 0)
            check(ebb_save(trainer, updated, &error));
    }
    if (updated)
        check(ebb_save(trainer, updated, &error));
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
    return 0;
}
