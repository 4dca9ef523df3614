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
#define DEFERRED_FRACTION 56
#define SLIGHT_FRACTION 32
#define TINY_FRACTION 512
#define NEARBY_NODES 4
#define BLOCK_STAGES 5 /* about as many as a residual block has, backwards */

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
    size_t first_deferred; /* the node from which updates wait for the end */
    double next_exchange;  /* going backwards: when another board is next dealt with */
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

struct node_bytes {
    uint64_t read, written; /* what is read leaves out state and constants */
    bool reads_state;
};

static struct node_bytes bytes_of_node(const struct node *node)
{
    struct node_bytes bytes = {0};
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        bytes.read += input && input->kind == VALUE_COMPUTED ? value_bytes(input) : 0;
        bytes.reads_state |= input && input->kind == VALUE_STATE;
    }
    for (int i = 0; i < node->output_count; i++)
        bytes.written += value_bytes(node->outputs[i]);
    return bytes;
}

/*
 * Whether the node multiplies by the weight, and expands by far more than the weight's size. What
 * its epilogue reads does not count, since that can wait or be replayed just as well.
 */
static bool expands_with(const struct node *node, const struct value *weight)
{
    if (!node->op->is_heavy || node->input_count < 2 ||
        (node->inputs[0] != weight && node->inputs[1] != weight))
        return false;
    const struct value *other = node->inputs[node->inputs[0] == weight];
    uint64_t read_bytes = other && other->kind == VALUE_COMPUTED ? value_bytes(other) : 0;
    return value_bytes(node->outputs[0]) > read_bytes + 2 * value_bytes(weight);
}

/*
 * For a heavy node the whole decides, where the case is clear. The terms of a weight's gradient
 * look alike, whether it takes less to hold all of the gradient or all of its inputs.
 */
static bool should_wait(const struct ordering *ordering, const struct task *task,
                        const struct task_tiles *tiles)
{
    const struct node *node = task_node(ordering->tasks, task);
    if (task->gathered_input != NOT_A_GATHER || !node->op->is_heavy)
        return expands(ordering, tiles);
    struct node_bytes bytes = bytes_of_node(node);
    const struct value *weight = node->forward && node->input_count > 1 ? node->inputs[1] : NULL;
    if (bytes.written > bytes.read ||
        (weight && weight->kind == VALUE_STATE && expands_with(node, weight)))
        return true;
    return !bytes.reads_state && 3 * bytes.written >= 2 * bytes.read && expands(ordering, tiles);
}

/*
 * An update should not hurry such a node, as the input's gradient on a shortcut with a stride is.
 * Returns when that node's result is wanted, or 0 if there is none.
 */
static double expansion_time(const struct ordering *ordering, const struct timed_task *update)
{
    const struct tasks *tasks = ordering->tasks;
    const struct value *weight = task_node(tasks, &update->task)->inputs[0];
    for (uint32_t back = 1; back <= MIN(update->task.node, NEARBY_NODES); back++) {
        uint32_t node = update->task.node - back;
        if (!expands_with(tasks->graph->nodes.items[node], weight))
            continue;
        const struct timed_task *last = update;
        while (last > ordering->timed && last->task.node > node)
            last--;
        struct task_tiles tiles;
        task_tiles(tasks, &last->task, &tiles);
        double time = tiles.write_count ? ordering->tiles[tiles.writes[0]].first_use : INFINITY;
        return isfinite(time) ? time : 0;
    }
    return 0;
}

/* The gradient that an update keeps in memory while it waits. New versions of state take none. */
static uint64_t waiting_bytes_of(const struct node *update)
{
    uint64_t bytes = 0;
    for (int i = 0; i < update->input_count; i++) {
        const struct value *input = update->inputs[i];
        if (input && input->kind == VALUE_COMPUTED && !input->producer->op->is_update)
            bytes += value_bytes(input);
    }
    return bytes;
}

/* No layer reads the optimizer's own state, so nothing is gained if an update of that waits. */
static bool changes_weight(const struct node *update)
{
    return update->inputs[0]->key.slot == SLOT_WEIGHT;
}

/*
 * A layer's backward tasks can be replayed only until its weights are updated. That is worth much
 * near the input of a network whose activations are far larger than its weights, and there it
 * costs little to keep the gradients. So the last updates wait for the end of the step, as many as
 * have gradients that together are small beside the largest value that their layers make. Returns
 * the first node whose updates do.
 */
static size_t first_deferred_node(const struct graph *graph)
{
    size_t first = graph->nodes.count;
    uint64_t waiting_bytes = 0, largest_bytes = 0;
    for (size_t i = first; i-- > 0;) {
        const struct node *node = graph->nodes.items[i];
        if (node->chunk || node->op->has_effect)
            break;
        if (node->op->is_update)
            waiting_bytes += changes_weight(node) ? waiting_bytes_of(node) : 0;
        else if (node->output_count > 0)
            largest_bytes = MAX(largest_bytes, value_bytes(node->outputs[0]));
        if (waiting_bytes <= largest_bytes / DEFERRED_FRACTION)
            first = i;
    }
    return first;
}

/*
 * Small layers stay replayable through their block, for next to no memory. Returns the stages for
 * which an update waits, by its weight's size beside the values from which the gradient comes.
 */
static int stages_to_wait(const struct graph *graph, uint32_t update)
{
    uint64_t bytes = value_bytes(graph->nodes.items[update]->inputs[0]), read_bytes = 0;
    for (uint32_t back = 1; back <= MIN(update, NEARBY_NODES); back++)
        read_bytes = MAX(read_bytes, bytes_of_node(graph->nodes.items[update - back]).read);
    if (bytes <= read_bytes / TINY_FRACTION)
        return 3 * BLOCK_STAGES;
    return bytes <= read_bytes / SLIGHT_FRACTION ? BLOCK_STAGES : 0;
}

/* How late the task would best run, if nothing needed it sooner. */
static double wished_time(const struct ordering *ordering, const struct timed_task *timed,
                          const struct task_tiles *tiles)
{
    const struct task *task = &timed->task;
    if (!task_node(ordering->tasks, task)->op->is_update || task->gathered_input != NOT_A_GATHER)
        return should_wait(ordering, task, tiles) ? INFINITY : timed->time;
    if (!changes_weight(task_node(ordering->tasks, task)))
        return timed->time;
    if (task->node >= ordering->first_deferred)
        return ordering->stage + 1;
    int stages = stages_to_wait(ordering->tasks->graph, task->node);
    double time = stages ? floor(timed->time) + stages : timed->time;
    return fmax(time, expansion_time(ordering, timed));
}

/* A task that expands, such as a weight's gradient, waits until just before its result is used. */
static void delay(struct ordering *ordering, struct timed_task *timed)
{
    struct task_tiles tiles;
    task_tiles(ordering->tasks, &timed->task, &tiles);
    if (task_node(ordering->tasks, &timed->task)->chunk) {
        ordering->next_exchange = timed->time;
    } else {
        double latest = fmin(ordering->next_exchange, wished_time(ordering, timed, &tiles));
        for (size_t i = 0; i < tiles.write_count; i++)
            latest = fmin(latest, ordering->tiles[tiles.writes[i]].first_use);
        for (size_t i = 0; i < tiles.read_count; i++)
            latest = fmin(latest, ordering->tiles[tiles.reads[i]].overwritten);
        timed->time = isfinite(latest) ? latest : timed->time;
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
    struct ordering ordering = {.tasks = tasks,
                                .first_deferred = first_deferred_node(tasks->graph),
                                .next_exchange = INFINITY};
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
            delay(&ordering, &ordering.timed[i]);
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
