/*
 * One task of each signature runs on made-up data. Successive runs move through an arena larger
 * than the caches, since in a step most tiles come from memory. The runs of one signature are
 * spread over several passes, so that a burst of other work on the board spoils none of the
 * medians.
 */
#include "base/clock.h"
#include "base/random.h"
#include "base/sizes.h"
#include "base/vector_math.h"
#include "model/step/step.h"
#include "runtime/engine/board/arena.h"
#include "runtime/engine/profile/measure.h"

#include <string.h>

#define ARENA_BYTES (96 * MIB)
#define PATTERN_FLOATS 1021
#define PASSES 5
#define ENOUGH_SECONDS 0.06 /* for one signature, once it has had three runs */
#define SLOW_SECONDS 0.25   /* once the runs total this, fewer than three will do */

/* A stretch of a sample spans many of a scheduler's slices, and a few of a CPU quota's periods. */
#define STRETCHES 12
#define STRETCH_SECONDS 0.25
#define MOST_SAMPLED_STEPS 3
#define LEAST_SAMPLE_SECONDS 0.1

/* A signature that the profile lacks. */
struct subject {
    const struct task *task;
    uint64_t signature;
    int runs;
    double total_seconds, sorted_seconds[PASSES];
};

struct bench {
    const struct board *board;
    const struct tasks *tasks;
    struct arena arena;
    uint64_t next_bytes;
    char **addresses;
    VECTOR(struct subject) subjects;
    uint32_t pattern[PATTERN_FLOATS];
};

static ebb_status transfer_zeros(void *context, int port, uint64_t first, size_t count,
                                 void *elements, ebb_error *error)
{
    (void)first, (void)error;
    const struct node *node = context;
    if (node_receives(node, port))
        memset(elements, 0, count * dtype_bytes(node->outputs[0]->dtype));
    return EBB_OK;
}

/* The time of the storage is priced apart, and the rows keep what the arena held. */
static ebb_status read_no_rows(void *reader, uint32_t tensor, const int64_t *numbers, size_t count,
                               void *rows, ebb_error *error)
{
    (void)reader, (void)tensor, (void)numbers, (void)count, (void)rows, (void)error;
    return EBB_OK;
}

static void fill(struct bench *bench, uint64_t from_bytes, uint64_t bytes)
{
    for (uint64_t done = 0; done < bytes; done += sizeof bench->pattern)
        memcpy(bench->arena.memory + from_bytes + done, bench->pattern,
               MIN(sizeof bench->pattern, bytes - done));
}

/* Lays the task's tiles out from `base`, which may be NULL to learn only their size. */
static uint64_t lay_out(const struct tasks *tasks, const struct task *task, char *base,
                        char **addresses)
{
    struct task_tiles tiles;
    task_tiles(tasks, task, &tiles);
    uint64_t bytes = 0;
    for (size_t i = 0; i < tiles.read_count + tiles.write_count; i++) {
        bool is_write = i >= tiles.read_count;
        uint32_t number = is_write ? tiles.writes[i - tiles.read_count] : tiles.reads[i];
        const struct tile *tile = &tasks->tiles.items[number];
        bool in_place = is_write && tile->previous != NO_TILE;
        if (base)
            addresses[number] = in_place ? addresses[tile->previous] : base + bytes;
        bytes += in_place ? 0 : round_up(tile->bytes, 64);
    }
    return bytes;
}

/* Zero is a valid label, index and mask. */
static void zero_integers(const struct bench *bench, const struct task *task)
{
    const struct tasks *tasks = bench->tasks;
    const struct node *node = task_node(tasks, task);
    for (int i = 0; i < node->input_count && task->gathered_input == NOT_A_GATHER; i++) {
        uint32_t tile = tasks->operands.items[task->first_operand + (uint32_t)i].tile;
        if (tile != NO_TILE && !dtype_is_float(node->inputs[i]->dtype))
            memset(bench->addresses[tile], 0, tasks->tiles.items[tile].bytes);
    }
}

static ebb_status run_once(struct bench *bench, const struct task *task, double *seconds,
                           ebb_error *error)
{
    const struct tasks *tasks = bench->tasks;
    uint64_t bytes = lay_out(tasks, task, NULL, NULL);
    if (bench->next_bytes + bytes > bench->arena.bytes)
        bench->next_bytes = 0;
    lay_out(tasks, task, bench->arena.memory + bench->next_bytes, bench->addresses);
    zero_integers(bench, task);
    struct step_context step = {
        .update = 1, .learning_rate = 1e-3, .transfer = transfer_zeros, .read_rows = read_no_rows};
    step.context = (void *)task_node(tasks, task);
    double start = clock_seconds();
    TRY(task_run(tasks, task, bench->addresses, bench->board->pool, &step, error));
    *seconds = clock_seconds() - start;
    /* What a kernel leaves behind may read as subnormal floats, which would slow the next. */
    fill(bench, bench->next_bytes, bytes);
    bench->next_bytes += bytes;
    return EBB_OK;
}

static void insert_sorted(double *sorted, int count, double number)
{
    for (; count > 0 && sorted[count - 1] > number; count--)
        sorted[count] = sorted[count - 1];
    sorted[count] = number;
}

static ebb_status run_again(struct bench *bench, struct subject *subject, ebb_error *error)
{
    if (subject->total_seconds >= (subject->runs < 3 ? SLOW_SECONDS : ENOUGH_SECONDS))
        return EBB_OK;
    double seconds;
    TRY(run_once(bench, subject->task, &seconds, error));
    subject->total_seconds += seconds;
    insert_sorted(subject->sorted_seconds, subject->runs++, seconds);
    return EBB_OK;
}

uint64_t measure_tasks_least_room(const struct tasks *tasks)
{
    uint64_t largest_bytes = 0;
    FOR_EACH (task, &tasks->list) {
        uint64_t bytes = lay_out(tasks, task, NULL, NULL);
        largest_bytes = MAX(largest_bytes, bytes);
    }
    return largest_bytes;
}

/*
 * The upper half of a float near 1. Two of them are an ordinary number as float32, as either 16-bit
 * type and as a block's scale, where random bits could be subnormal, and many times slower.
 */
static uint32_t ordinary_half(uint64_t index)
{
    return float_bits(0.1f + random_uniform(0, index)) >> 16;
}

static ebb_status open_bench(struct bench *bench, uint64_t room_bytes, ebb_error *error)
{
    const struct tasks *tasks = bench->tasks;
    uint64_t largest_bytes = measure_tasks_least_room(tasks), total_bytes = 0;
    FOR_EACH (tile, &tasks->tiles)
        total_bytes += tile->previous == NO_TILE ? tile->bytes : 0;
    bench->addresses = calloc(tasks->tiles.count + 1, sizeof *bench->addresses);
    if (!bench->addresses)
        return fail_memory(error);
    /* A step that touches little memory finds it in the caches, and so should its measurement. */
    uint64_t wanted_bytes = MIN(MIN(ARENA_BYTES, total_bytes / 2), room_bytes);
    TRY(arena_map(&bench->arena, MAX(wanted_bytes, largest_bytes), &bench->board->topology, error));
    for (size_t i = 0; i < PATTERN_FLOATS; i++)
        bench->pattern[i] = ordinary_half(2 * i) << 16 | ordinary_half(2 * i + 1);
    fill(bench, 0, bench->arena.bytes);
    return EBB_OK;
}

static ebb_status list_subjects(struct profile *profile, struct bench *bench, struct table *listed,
                                ebb_error *error)
{
    FOR_EACH (task, &bench->tasks->list) {
        uint64_t signature = task_signature(bench->tasks, task);
        const struct task_time *known = profile_find_task(profile, signature);
        if ((known && (known->is_used || !bench->board->options->remeasure)) ||
            table_get(listed, signature, NULL))
            continue;
        TRY(profile_may_measure(profile, "this model's tasks", error));
        if (!table_put(listed, signature, 0) ||
            !vector_push(&bench->subjects, (struct subject){task, signature}))
            return fail_memory(error);
    }
    return EBB_OK;
}

static ebb_status measure_subjects(struct profile *profile, struct bench *bench,
                                   uint64_t room_bytes, ebb_error *error)
{
    TRY(open_bench(bench, room_bytes, error));
    for (int pass = 0; pass < PASSES; pass++)
        FOR_EACH (subject, &bench->subjects)
            TRY(run_again(bench, subject, error));
    profile->has_changed = true;
    FOR_EACH (subject, &bench->subjects) {
        struct task_time time = {subject->signature,
                                 subject->sorted_seconds[(subject->runs - 1) / 2]};
        if (!profile_add_task(profile, time))
            return fail_memory(error);
    }
    return EBB_OK;
}

ebb_status measure_tasks(struct profile *profile, const struct board *board,
                         const struct tasks *tasks, uint64_t room_bytes, double *seconds,
                         ebb_error *error)
{
    struct bench bench = {board, tasks};
    struct table listed = {0};
    ebb_status status = list_subjects(profile, &bench, &listed, error);
    table_free(&listed);
    if (status == EBB_OK && bench.subjects.count > 0) {
        cpu_set_t before;
        topology_enter(&board->topology, &before);
        status = measure_subjects(profile, &bench, room_bytes, error);
        topology_leave(&board->topology, &before);
    }
    profile->largest_arena_bytes = MAX(profile->largest_arena_bytes, bench.arena.bytes);
    arena_unmap(&bench.arena);
    free(bench.addresses);
    vector_free(&bench.subjects);
    for (size_t i = 0; i < tasks->list.count && status == EBB_OK; i++) {
        struct task_time *time =
            profile_find_task(profile, task_signature(tasks, &tasks->list.items[i]));
        time->is_used = true;
        seconds[i] = time->seconds;
    }
    return status;
}

/* Other work only ever slows a stretch, so the lower quartile leaves out what does not last. */
static ebb_status run_sample(struct bench *bench, const double *seconds, double *pace,
                             ebb_error *error)
{
    const struct tasks *tasks = bench->tasks;
    double taken_seconds = 0, priced_seconds = 0, paces[STRETCHES] = {1};
    int count = 0;
    size_t end = MOST_SAMPLED_STEPS * tasks->list.count;
    for (size_t i = 0; i < end && count < STRETCHES; i++) {
        uint64_t number = random_shuffle(0, i % tasks->list.count, tasks->list.count);
        double own_seconds;
        TRY(run_once(bench, &tasks->list.items[number], &own_seconds, error));
        taken_seconds += own_seconds;
        priced_seconds += seconds[number];
        bool ends_short_step = count == 0 && i + 1 == end;
        if (priced_seconds > 0 && (taken_seconds >= STRETCH_SECONDS || ends_short_step)) {
            insert_sorted(paces, count++, taken_seconds / priced_seconds);
            taken_seconds = priced_seconds = 0;
        }
    }
    *pace = paces[count / 4];
    return EBB_OK;
}

ebb_status measure_pace(const struct board *board, const struct tasks *tasks, uint64_t room_bytes,
                        const double *seconds, double *pace, ebb_error *error)
{
    double all_seconds = 0;
    for (size_t i = 0; i < tasks->list.count; i++)
        all_seconds += seconds[i];
    *pace = 1;
    if (all_seconds < LEAST_SAMPLE_SECONDS)
        return EBB_OK;
    struct bench bench = {board, tasks};
    cpu_set_t before;
    topology_enter(&board->topology, &before);
    ebb_status status = open_bench(&bench, room_bytes, error);
    if (status == EBB_OK)
        status = run_sample(&bench, seconds, pace, error);
    topology_leave(&board->topology, &before);
    arena_unmap(&bench.arena);
    free(bench.addresses);
    return status;
}
