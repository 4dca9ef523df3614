/*
 * The order of tasks. Run node by node, every tensor exists whole. So consecutive nodes form a
 * stage, through which the slices go one after another: a task's time is its stage plus how far
 * through its node it is, and never earlier than what it depends on. A stage ends where a node
 * needs nearly all of what came before (BatchNorm), or where the weights and sums that all its
 * slices share would crowd the memory. The order changes no result: accumulations are chains.
 */
#include "base/ceiling.h"
#include "base/sizes.h"
#include "graph/slicing/tasks.h"

#include <math.h>

#define STAGE_SHARED_TILES 2
#define DEFERRED_FRACTION 32
#define CONTRACTION 4

struct timed_task {
    double time;
    struct task task;
};

struct tile_times {
    double written, last_read;     /* going forwards */
    double first_use, overwritten; /* going backwards */
};

struct ordering {
    const struct tasks *tasks;
    struct timed_task *timed;
    struct tile_times *tiles;
    double stage;
    uint64_t shared_bytes;
    double next_exchange; /* going backwards: when another board is next dealt with */
};

static double earliest_time(const struct ordering *ordering, const struct task_tiles *tiles)
{
    double time = 0;
    for (size_t i = 0; i < tiles->read_count; i++)
        time = fmax(time, ordering->tiles[tiles->reads[i]].written);
    for (size_t i = 0; i < tiles->write_count; i++) {
        uint32_t previous = ordering->tasks->tiles.items[tiles->writes[i]].previous;
        if (previous != NO_TILE)
            time = fmax(time, ordering->tiles[previous].last_read);
    }
    return time;
}

static void start_stage(struct ordering *ordering)
{
    ordering->stage++;
    ordering->shared_bytes = 0;
}

/* Whether the node's first slice must wait for most of the stage. */
static bool starts_late(const struct ordering *ordering, const struct task *task,
                        const struct task *end)
{
    for (uint32_t position = task->position; task < end && task->position == position; task++) {
        struct task_tiles tiles;
        task_tiles(ordering->tasks, task, &tiles);
        if (earliest_time(ordering, &tiles) >= ordering->stage + 0.5)
            return true;
    }
    return false;
}

static void time_node(struct ordering *ordering, const struct task *first, const struct task *end)
{
    const struct tasks *tasks = ordering->tasks;
    const struct node *node = task_node(tasks, first);
    const struct cut *cut = &tasks->cuts[first->node];
    struct loop_nest nest;
    node_loops(node, &nest);
    double positions = (double)cut_position_count(cut, &nest);
    uint64_t shared_bytes = cut_revisited_bytes(cut, node, &nest);
    const struct slicing *slicing = &tasks->slicing;
    uint64_t limit_bytes = shifted(STAGE_SHARED_TILES * slicing->tile_bytes,
                                   slicing->choices ? slicing->choices->stage_shift : 0);
    bool crowded = shared_bytes > 0 && ordering->shared_bytes > 0 &&
                   ordering->shared_bytes + shared_bytes > limit_bytes;
    if (node->chunk || (!node->op->is_update && (crowded || starts_late(ordering, first, end))))
        start_stage(ordering);
    ordering->shared_bytes += shared_bytes;

    for (const struct task *task = first; task < end; task++) {
        struct task_tiles tiles;
        task_tiles(tasks, task, &tiles);
        /* Exchanges keep the order of their nodes, which other boards count on. */
        double progress = node->chunk ? 0 : task->position / positions;
        double time = fmax(ordering->stage + progress, earliest_time(ordering, &tiles));
        ordering->timed[task - tasks->list.items] = (struct timed_task){time, *task};
        for (size_t i = 0; i < tiles.read_count; i++) {
            double *last_read = &ordering->tiles[tiles.reads[i]].last_read;
            *last_read = fmax(*last_read, time);
        }
        for (size_t i = 0; i < tiles.write_count; i++)
            ordering->tiles[tiles.writes[i]].written = time;
    }
    /* Nothing that follows an effect may pass it: updates wait for the loss to be checked. */
    if (node->op->has_effect)
        start_stage(ordering);
}

/* Whether the task's results are larger than the temporary tiles that it reads. */
static bool expands(const struct ordering *ordering, const struct task_tiles *tiles)
{
    const struct tile *all = ordering->tasks->tiles.items;
    uint64_t read_bytes = 0, written_bytes = 0;
    for (size_t i = 0; i < tiles->read_count; i++)
        read_bytes += all[tiles->reads[i]].state ? 0 : all[tiles->reads[i]].bytes;
    for (size_t i = 0; i < tiles->write_count; i++) {
        const struct tile *tile = &all[tiles->writes[i]];
        if (isfinite(ordering->tiles[tiles->writes[i]].first_use))
            written_bytes += tile->previous == NO_TILE ? tile->bytes : 2 * tile->bytes;
    }
    return written_bytes > read_bytes;
}

/* Whether the node's results are small beside what it computes them from, as a convolution's weight
 * gradient may be. */
static bool contracts(const struct node *node)
{
    uint64_t read_bytes = 0, written_bytes = 0;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->kind == VALUE_COMPUTED)
            read_bytes += value_bytes(node->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        written_bytes += value_bytes(node->outputs[i]);
    return CONTRACTION * written_bytes < read_bytes;
}

/* A task that expands, such as a weight's gradient, waits until just before its result is used. */
static void delay_expanding(struct ordering *ordering, struct timed_task *timed)
{
    struct task_tiles tiles;
    task_tiles(ordering->tasks, &timed->task, &tiles);
    const struct node *node = task_node(ordering->tasks, &timed->task);
    if (node->chunk) {
        ordering->next_exchange = timed->time;
    } else if (expands(ordering, &tiles) &&
               (timed->task.gathered_input != NOT_A_GATHER || !contracts(node))) {
        double latest = ordering->next_exchange;
        for (size_t i = 0; i < tiles.write_count; i++)
            latest = fmin(latest, ordering->tiles[tiles.writes[i]].first_use);
        for (size_t i = 0; i < tiles.read_count; i++)
            latest = fmin(latest, ordering->tiles[tiles.reads[i]].overwritten);
        timed->time = latest;
    }
    for (size_t i = 0; i < tiles.read_count; i++) {
        double *first_use = &ordering->tiles[tiles.reads[i]].first_use;
        *first_use = fmin(*first_use, timed->time);
    }
    for (size_t i = 0; i < tiles.write_count; i++) {
        uint32_t previous = ordering->tasks->tiles.items[tiles.writes[i]].previous;
        if (previous != NO_TILE)
            ordering->tiles[previous].overwritten = timed->time;
    }
}

/* The bytes of the temporary tiles that an update reads, which stay in memory while it waits. */
static uint64_t gradient_bytes(const struct tasks *tasks, const struct task *task)
{
    struct task_tiles tiles;
    task_tiles(tasks, task, &tiles);
    uint64_t bytes = 0;
    for (size_t i = 0; i < tiles.read_count; i++) {
        const struct tile *tile = &tasks->tiles.items[tiles.reads[i]];
        bytes += tile->state ? 0 : tile->bytes;
    }
    return bytes;
}

/* Whether a task that does not wait needs what this one writes. */
static bool is_awaited(const struct ordering *ordering, const struct task *task)
{
    struct task_tiles tiles;
    task_tiles(ordering->tasks, task, &tiles);
    bool awaited = false;
    for (size_t i = 0; i < tiles.write_count; i++)
        awaited |= ordering->tiles[tiles.writes[i]].first_use <= ordering->stage + 1;
    for (size_t i = 0; i < tiles.read_count; i++) {
        double overwritten = ordering->tiles[tiles.reads[i]].overwritten;
        bool is_own = false;
        for (size_t j = 0; j < tiles.write_count; j++)
            is_own |= ordering->tasks->tiles.items[tiles.writes[j]].previous == tiles.reads[i];
        awaited |= isfinite(overwritten) && !is_own;
    }
    return awaited;
}

/*
 * A layer's backward tasks can be replayed only until its weights are updated. That is worth much
 * near the input of a network whose activations are far larger than its weights, and there it
 * costs little to keep the gradients. So the last updates wait for the end of the step, for as long
 * as their gradients together are small beside the largest value that their layers make.
 */
static void defer_updates(struct ordering *ordering)
{
    const struct tasks *tasks = ordering->tasks;
    size_t count = tasks->list.count, first = count;
    uint64_t waiting_bytes = 0, largest_bytes = 0;
    for (size_t i = count; i-- > 0;) {
        const struct task *task = &ordering->timed[i].task;
        const struct node *node = task_node(tasks, task);
        if (node->chunk || node->op->has_effect)
            break;
        if (node->op->is_update)
            waiting_bytes += gradient_bytes(tasks, task);
        else if (node->output_count > 0)
            largest_bytes = MAX(largest_bytes, value_bytes(node->outputs[0]));
        if (waiting_bytes <= largest_bytes / DEFERRED_FRACTION)
            first = i;
    }
    for (size_t i = first; i < count; i++) {
        struct timed_task *timed = &ordering->timed[i];
        if (task_node(tasks, &timed->task)->op->is_update && !is_awaited(ordering, &timed->task))
            timed->time = ordering->stage + 1;
    }
}

/* Among equal times the original order holds, and operands were listed in that order. */
static int compare_timed(const void *left, const void *right)
{
    const struct timed_task *a = left, *b = right;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return a->task.first_operand < b->task.first_operand ? -1 : 1;
}

ebb_status tasks_interleave(struct tasks *tasks, ebb_error *error)
{
    size_t count = tasks->list.count;
    struct ordering ordering = {.tasks = tasks, .next_exchange = INFINITY};
    /* qsort() may take a copy of what it sorts. */
    if (!ceiling_allows(2 * count * sizeof *ordering.timed +
                        tasks->tiles.count * sizeof *ordering.tiles))
        return fail_memory(error);
    ordering.timed = calloc(count + 1, sizeof *ordering.timed);
    ordering.tiles = calloc(tasks->tiles.count + 1, sizeof *ordering.tiles);
    bool allocated = ordering.timed && ordering.tiles;
    if (allocated) {
        const struct task *list = tasks->list.items;
        for (size_t first = 0, end = 0; first < count; first = end) {
            while (end < count && list[end].node == list[first].node)
                end++;
            time_node(&ordering, list + first, list + end);
        }
        for (size_t i = 0; i < tasks->tiles.count; i++)
            ordering.tiles[i].first_use = ordering.tiles[i].overwritten = INFINITY;
        for (size_t i = count; i-- > 0;)
            delay_expanding(&ordering, &ordering.timed[i]);
        defer_updates(&ordering);
        qsort(ordering.timed, count, sizeof *ordering.timed, compare_timed);
        for (size_t i = 0; i < count; i++) {
            tasks->list.items[i] = ordering.timed[i].task;
            tasks->list.items[i].starts_stage =
                i > 0 && floor(ordering.timed[i].time) > floor(ordering.timed[i - 1].time);
        }
    }
    free(ordering.timed);
    free(ordering.tiles);
    return allocated ? EBB_OK : fail_memory(error);
}
