/*
 * Trains model.onnx at batch 1 on the stream in `images` and `labels`, which bench/pilot_model.py
 * leaves in the current folder. Every policy starts from one checkpoint, and sees the same samples
 * for the first time. Exits with 1 if the pilot misses a target.
 *
 * Usage: bench_pilot WARM_UP STEPS SPARE_MIB IO_LIMIT_MIB
 */
#include <ebbtrain/ebbtrain.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIXELS = 28 * 28, MOST_BLOCKS = 256, SHIFTED_WINDOWS = 6 };
enum policy { DEMAND, LAST, FREQUENT, EVERYTHING, PILOT, ORACLE, POLICY_COUNT };

#define MIB 1048576.0
#define CHECKPOINT "warm.checkpoint"

static const struct {
    const char *name;
    enum ebb_prefetch prefetch;
} policies[POLICY_COUNT] = {
    {"demand paging", EBB_PREFETCH_NONE},
    {"last path", EBB_PREFETCH_LAST},
    {"most frequent path", EBB_PREFETCH_FREQUENT},
    {"fetch everything", EBB_PREFETCH_ALL},
    {"pilot", EBB_PREFETCH_PILOT},
    {"oracle", EBB_PREFETCH_NONE},
};

struct bench {
    ebb_model *model;
    struct ebb_options options;
    size_t warm_up, steps, samples;
    float (*images)[PIXELS];
    int64_t *labels;
    uint8_t (*paths)[MOST_BLOCKS]; /* by sample, as the latest run took them */
    size_t blocks;
};

/* Means over a stretch of steps. */
struct means {
    double loss, correct, seconds, stall, pilot, read, wasted, trusted;
};

static ebb_error error;

static void check(ebb_status status)
{
    if (status != EBB_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(2);
    }
}

static void *load(const char *path, size_t count, size_t item_bytes)
{
    FILE *file = fopen(path, "rb");
    void *items = calloc(count, item_bytes);
    if (!file || !items || fread(items, item_bytes, count, file) != count) {
        fprintf(stderr, "cannot read %zu samples from %s\n", count, path);
        exit(2);
    }
    fclose(file);
    return items;
}

static struct means run(struct bench *bench, ebb_trainer *trainer, enum policy policy, size_t first,
                        size_t count)
{
    struct means means = {0};
    double share = 1 / (double)count;
    for (size_t i = first; i < first + count; i++) {
        struct ebb_batch batch = {sizeof batch, 1, (const void *[]){bench->images[i]},
                                  &bench->labels[i]};
        struct ebb_report report = {sizeof report};
        if (policy == ORACLE)
            ebb_trainer_foretell(trainer, bench->paths[i], MOST_BLOCKS);
        check(ebb_step(trainer, &batch, &report, &error));
        bench->blocks = ebb_trainer_path(trainer, bench->paths[i], MOST_BLOCKS);
        means.loss += share * report.loss;
        means.correct += share * (double)report.correct;
        means.seconds += share * report.seconds;
        means.stall += share * report.stall_seconds;
        means.pilot += share * report.pilot_seconds;
        means.read += share * (double)report.paged_in_bytes;
        means.wasted += share * (double)report.wasted_read_bytes;
        means.trusted += share * report.pilot_is_trusted;
    }
    return means;
}

/* The storage is not limited yet, which changes nothing but the time that this takes. */
static void warm_up(struct bench *bench)
{
    struct ebb_options options = bench->options;
    ebb_trainer *trainer;
    options.io_limit_bytes_per_second = 0;
    check(ebb_trainer_create(bench->model, &options, &trainer, &error));
    struct ebb_forecast forecast = {sizeof forecast};
    ebb_trainer_forecast(trainer, &forecast);
    printf("Budget %.0f MiB, page file %.1f MiB, storage limited to %.0f MiB/s.\n%s\n",
           (double)options.budget_bytes / MIB, (double)forecast.page_file_bytes / MIB,
           bench->options.io_limit_bytes_per_second / MIB, ebb_trainer_explanation(trainer, 2));
    run(bench, trainer, PILOT, 0, bench->warm_up);
    check(ebb_checkpoint_save(trainer, CHECKPOINT, NULL, &error));
    ebb_trainer_destroy(trainer);
}

static ebb_trainer *resume(const struct bench *bench, enum policy policy)
{
    struct ebb_options options = bench->options;
    ebb_trainer *trainer;
    ebb_checkpoint *checkpoint;
    options.prefetch = policies[policy].prefetch;
    check(ebb_trainer_create(bench->model, &options, &trainer, &error));
    check(ebb_checkpoint_open(CHECKPOINT, &checkpoint, &error));
    check(ebb_checkpoint_restore(trainer, checkpoint, &error));
    ebb_checkpoint_close(checkpoint);
    return trainer;
}

static double closed_share(const struct means means[POLICY_COUNT], enum policy policy)
{
    return (means[DEMAND].stall - means[policy].stall) /
           (means[DEMAND].stall - means[ORACLE].stall);
}

static void print_routing(const struct bench *bench, const struct means *means)
{
    printf("The model gets %.0f%% of the measured samples right. Each block runs for (%%):",
           100 * means->correct);
    for (size_t block = 0; block < bench->blocks && block < MOST_BLOCKS; block++) {
        size_t runs = 0;
        for (size_t i = bench->warm_up; i < bench->warm_up + bench->steps; i++)
            runs += bench->paths[i][block];
        printf(" %zu", 100 * runs / bench->steps);
    }
    printf("\n");
}

static void print_tables(struct means means[][POLICY_COUNT], size_t window)
{
    printf("\n| Policy | Step (ms) | Stall (ms) | Gap closed | Read (KiB) | Wasted (KiB) |\n"
           "|---|---|---|---|---|---|\n");
    for (enum policy policy = 0; policy < POLICY_COUNT; policy++) {
        const struct means *own = &means[0][policy];
        printf("| %s | %.2f | %.2f | %.0f%% | %.0f | %.0f |\n", policies[policy].name,
               1e3 * own->seconds, 1e3 * own->stall, 100 * closed_share(means[0], policy),
               own->read / 1024, own->wasted / 1024);
    }
    printf(
        "\n| Steps after the shift | Gap closed by the pilot | By the table | Pilot's waste (KiB) "
        "| Pilot trusted |\n|---|---|---|---|---|\n");
    for (size_t i = 1; i <= SHIFTED_WINDOWS; i++)
        printf("| %zu to %zu | %.0f%% | %.0f%% | %.0f | %.0f%% |\n", (i - 1) * window + 1,
               i * window, 100 * closed_share(means[i], PILOT),
               100 * closed_share(means[i], FREQUENT), means[i][PILOT].wasted / 1024,
               100 * means[i][PILOT].trusted);
}

static bool judge(const struct means means[POLICY_COUNT])
{
    double closed = closed_share(means, PILOT), cost = means[PILOT].pilot / means[PILOT].seconds;
    bool is_same = true, beats_table = means[PILOT].stall < means[FREQUENT].stall;
    for (enum policy policy = 0; policy < POLICY_COUNT; policy++)
        is_same &= means[policy].loss == means[DEMAND].loss;
    printf(
        "\nThe pilot closes %.0f%% of the gap (target 70%%), %s the table, and costs %.2f%% of a "
        "step (target 1%%). The policies' losses %s.\n",
        100 * closed, beats_table ? "beats" : "does not beat", 100 * cost,
        is_same ? "are identical" : "DIFFER");
    /* On a busy machine the oracle may stall the longer, and a share of that gap means nothing. */
    bool has_gap = means[ORACLE].stall < means[DEMAND].stall;
    if (!has_gap)
        printf("The oracle stalls no less than demand paging, so nothing was measured.\n");
    return has_gap && closed >= 0.7 && beats_table && cost < 0.01 && is_same;
}

static void set_up(struct bench *bench, char **argv)
{
    *bench = (struct bench){.options = ebb_default_options(),
                            .warm_up = strtoul(argv[1], NULL, 10),
                            .steps = strtoul(argv[2], NULL, 10)};
    bench->samples = bench->warm_up + 4 * bench->steps;
    bench->images = load("images", bench->samples, sizeof *bench->images);
    bench->labels = load("labels", bench->samples, sizeof *bench->labels);
    bench->paths = calloc(bench->samples, sizeof *bench->paths);
    check(ebb_model_open("model.onnx", &bench->model, &error));
    struct ebb_options *options = &bench->options;
    options->threads = 1;
    options->batch = 1;
    options->learning_rate = 2e-5;
    options->max_writes_bytes = EBB_UNLIMITED;
    options->io_limit_bytes_per_second = strtod(argv[4], NULL) * MIB;
    check(ebb_least_budget(bench->model, options, &options->budget_bytes, &error));
    options->budget_bytes += (uint64_t)(strtod(argv[3], NULL) * MIB);
}

int main(int argc, char **argv)
{
    if (argc != 5 || strtoul(argv[1], NULL, 10) < 1 || strtoul(argv[2], NULL, 10) < 2) {
        fprintf(stderr, "usage: bench_pilot WARM_UP STEPS SPARE_MIB IO_LIMIT_MIB\n");
        return 2;
    }
    static struct bench bench;
    static struct means means[1 + SHIFTED_WINDOWS][POLICY_COUNT];
    set_up(&bench, argv);
    warm_up(&bench);
    size_t window = 3 * bench.steps / SHIFTED_WINDOWS, shift = bench.warm_up + bench.steps;
    for (enum policy policy = 0; policy < POLICY_COUNT; policy++) {
        ebb_trainer *trainer = resume(&bench, policy);
        means[0][policy] = run(&bench, trainer, policy, bench.warm_up, bench.steps);
        for (size_t i = 0; i < SHIFTED_WINDOWS && policy != LAST && policy != EVERYTHING; i++)
            means[1 + i][policy] = run(&bench, trainer, policy, shift + i * window, window);
        ebb_trainer_destroy(trainer);
    }
    remove(CHECKPOINT);
    print_routing(&bench, &means[0][DEMAND]);
    print_tables(means, window);
    return !judge(means[0]);
}
