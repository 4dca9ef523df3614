/* Gathers a problem's tasks into nodes, and cuts its step into passes. */
#include "planner/solvers/passes/outline.h"

/* Reads overlap with computing, so a replay is charged only this part of their time. */
#define READ_PRICE 0.3

/* A node whose results are this many times smaller than its inputs makes summaries. */
#define SUMMARY_RATIO 16

uint64_t resident_state_bytes(const ebb_problem *problem, bool paging)
{
    uint64_t bytes = 0;
    for (uint32_t id = 0; id < problem->tensors.count; id++)
        if (problem->tensors.items[id].home == id && !is_rereadable(problem, paging, id))
            bytes += bytes_of(problem, id);
    return bytes;
}

/* ---- Groups and passes ---- */

struct member {
    uint32_t group, task;
};

static int compare_members(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    return a->task < b->task ? -1 : 1;
}

/* The first and the last task of a group. */
struct group_span {
    uint32_t first, last;
};

/* By task, or NULL if memory ran out. */
static struct group_span *find_groups(const ebb_problem *problem)
{
    uint32_t count = (uint32_t)problem->tasks.count;
    struct member *members = NEW_ARRAY(struct member, count);
    struct group_span *groups = members ? NEW_ARRAY(struct group_span, count) : NULL;
    for (uint32_t task = 0; groups && task < count; task++)
        members[task] = (struct member){problem->tasks.items[task].group, task};
    if (groups)
        qsort(members, count, sizeof *members, compare_members);
    for (uint32_t first = 0, end; groups && first < count; first = end) {
        end = first + 1;
        while (end < count && members[first].group && members[end].group == members[first].group)
            end++;
        for (uint32_t i = first; i < end; i++)
            groups[members[i].task] =
                (struct group_span){members[first].task, members[end - 1].task};
    }
    free(members);
    return groups;
}

/* Returns the count of passes, and fills `starts` unless it is NULL. */
static uint32_t cut_passes(const ebb_problem *problem, const struct group_span *groups,
                           uint64_t least_bytes, uint32_t *starts)
{
    uint32_t count = 0;
    uint64_t joined_bytes = 0;
    for (uint32_t first = 0, end; first < problem->tasks.count; first = end) {
        uint64_t bytes = 0;
        end = first + 1;
        for (uint32_t task = first; task < end; task++) {
            end = MAX(end, groups[task].last + 1);
            bytes = MIN(bytes + task_bytes(problem, task), least_bytes);
        }
        joined_bytes += bytes;
        if (count > 0 && bytes < least_bytes && joined_bytes < 4 * least_bytes)
            continue;
        if (starts)
            starts[count] = first;
        count++;
        joined_bytes = 0;
    }
    return count;
}

static bool find_passes(struct outline *outline, const struct group_span *groups,
                        const struct outline_options *options)
{
    const ebb_problem *problem = outline->problem;
    uint64_t bytes = MAX(options->least_pass_bytes, 1);
    while ((outline->pass_count = cut_passes(problem, groups, bytes, NULL)) >
               options->most_passes &&
           bytes < problem->total_bytes)
        bytes += bytes / 2 + 1;
    outline->pass_starts = NEW_ARRAY(uint32_t, outline->pass_count);
    if (!outline->pass_starts)
        return false;
    cut_passes(problem, groups, bytes, outline->pass_starts);
    outline->pass_starts[outline->pass_count] = (uint32_t)problem->tasks.count;
    return true;
}

static uint32_t pass_of_task(const struct outline *outline, uint32_t task)
{
    uint32_t low = 0, high = outline->pass_count - 1;
    while (low < high) {
        uint32_t middle = (low + high + 1) / 2;
        if (outline->pass_starts[middle] <= task)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* ---- Nodes ---- */

static bool number_nodes(struct outline *outline, const struct group_span *groups)
{
    size_t count = outline->problem->tasks.count;
    outline->node_of = NEW_ARRAY(uint32_t, count);
    for (uint32_t task = 0; outline->node_of && task < count; task++) {
        uint32_t first = groups[task].first;
        outline->node_of[task] = first == task ? outline->node_count++ : outline->node_of[first];
    }
    return outline->node_of;
}

static bool list_tasks(struct outline *outline)
{
    const ebb_problem *problem = outline->problem;
    struct outline_node *nodes = NEW_ARRAY(struct outline_node, outline->node_count);
    outline->nodes = nodes;
    outline->tasks = NEW_ARRAY(uint32_t, problem->tasks.count);
    if (!nodes || !outline->tasks)
        return false;
    for (uint32_t task = 0; task < problem->tasks.count; task++) {
        struct outline_node *node = &nodes[outline->node_of[task]];
        node->first_task++;
        node->first_output = MAX(node->first_output, problem->tasks.items[task].write_count);
    }
    for (uint32_t node = 0, tasks = 0; node <= outline->node_count; node++) {
        uint32_t outputs = nodes[node].first_output;
        nodes[node].first_task = tasks += nodes[node].first_task;
        nodes[node].first_output = outline->value_count;
        outline->value_count += outputs;
    }
    for (uint32_t task = (uint32_t)problem->tasks.count; task-- > 0;)
        outline->tasks[--nodes[outline->node_of[task]].first_task] = task;
    return true;
}

/* ---- Values and edges ---- */

struct linker {
    struct outline *outline;
    VECTOR(struct outline_edge) edges;
    uint32_t *value_of;    /* by temporary tensor */
    uint32_t *tensor_seen; /* one more than the last node that read it */
    uint32_t *value_seen;
};

static bool link_read(struct linker *linker, uint32_t number, uint32_t task, uint32_t id)
{
    struct outline *outline = linker->outline;
    const ebb_problem *problem = outline->problem;
    const struct problem_tensor *tensor = &problem->tensors.items[id];
    struct outline_node *node = &outline->nodes[number];
    if (tensor->writer != NONE && outline->node_of[tensor->writer] == number)
        return true;
    if (tensor->overwriter != NONE)
        node->last_pass = tensor->overwriter == task
                              ? node->pass
                              : MIN(node->last_pass, pass_of_task(outline, tensor->overwriter));
    uint32_t seen = linker->tensor_seen[id];
    linker->tensor_seen[id] = number + 1;
    if (seen != number + 1 && is_rereadable(problem, outline->paging, id))
        node->seconds += READ_PRICE * read_seconds(problem, tensor->bytes);
    if (tensor->home != NONE)
        return true;
    uint32_t value = linker->value_of[id];
    outline->values[value].bytes += seen ? 0 : tensor->bytes;
    if (linker->value_seen[value] == number + 1)
        return true;
    linker->value_seen[value] = number + 1;
    outline->values[value].first_reader++;
    return vector_push(&linker->edges, (struct outline_edge){number, value});
}

static bool link_node(struct linker *linker, uint32_t number)
{
    struct outline *outline = linker->outline;
    const ebb_problem *problem = outline->problem;
    struct outline_node *node = &outline->nodes[number];
    node->pass = pass_of_task(outline, outline->tasks[node->first_task]);
    node->last_pass = outline->pass_count - 1;
    for (uint32_t value = node->first_output; value < node[1].first_output; value++)
        outline->values[value].writer = number;
    for (uint32_t i = node->first_task; i < node[1].first_task; i++) {
        uint32_t id = outline->tasks[i];
        const struct problem_task *task = &problem->tasks.items[id];
        node->seconds += task->seconds;
        node->last_pass = task->once ? node->pass : node->last_pass;
        for (uint32_t read = 0; read < task->read_count; read++)
            if (!link_read(linker, number, id, task_read(problem, id, read)))
                return false;
    }
    node[1].first_input = (uint32_t)linker->edges.count;
    return true;
}

static bool link_nodes(struct outline *outline)
{
    const ebb_problem *problem = outline->problem;
    outline->values = NEW_ARRAY(struct outline_value, outline->value_count);
    struct linker linker = {
        .outline = outline,
        .value_of = NEW_ARRAY(uint32_t, problem->tensors.count),
        .tensor_seen = NEW_ARRAY(uint32_t, problem->tensors.count),
        .value_seen = NEW_ARRAY(uint32_t, outline->value_count),
    };
    bool linked = outline->values && linker.value_of && linker.tensor_seen && linker.value_seen;
    for (uint32_t task = 0; linked && task < problem->tasks.count; task++)
        for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++)
            linker.value_of[task_write(problem, task, i)] =
                outline->nodes[outline->node_of[task]].first_output + i;
    for (uint32_t node = 0; linked && node < outline->node_count; node++)
        linked = link_node(&linker, node);
    outline->edges = linker.edges.items;
    outline->edge_count = (uint32_t)linker.edges.count;
    free(linker.value_of);
    free(linker.tensor_seen);
    free(linker.value_seen);
    return linked;
}

static void find_summaries(struct outline *outline)
{
    for (const struct outline_node *node = outline->nodes;
         node < outline->nodes + outline->node_count; node++) {
        uint64_t read_bytes = 0, written_bytes = 0;
        for (uint32_t edge = node->first_input; edge < node[1].first_input; edge++)
            read_bytes += outline->values[outline->edges[edge].value].bytes;
        for (uint32_t value = node->first_output; value < node[1].first_output; value++)
            written_bytes += outline->values[value].bytes;
        for (uint32_t value = node->first_output; value < node[1].first_output; value++)
            outline->values[value].is_summary = written_bytes < read_bytes / SUMMARY_RATIO;
    }
}

/* Each value's `first_reader` arrives as the count of its readers. */
static bool list_readers(struct outline *outline)
{
    outline->readers = NEW_ARRAY(uint32_t, outline->edge_count);
    if (!outline->readers)
        return false;
    for (uint32_t value = 1; value <= outline->value_count; value++)
        outline->values[value].first_reader += outline->values[value - 1].first_reader;
    for (uint32_t edge = outline->edge_count; edge-- > 0;)
        outline->readers[--outline->values[outline->edges[edge].value].first_reader] = edge;
    return true;
}

bool outline_make(const ebb_problem *problem, const struct outline_options *options,
                  struct outline *outline)
{
    *outline = (struct outline){problem, options->paging};
    struct group_span *groups = find_groups(problem);
    bool numbered =
        groups && find_passes(outline, groups, options) && number_nodes(outline, groups);
    free(groups);
    if (!numbered || !list_tasks(outline) || !link_nodes(outline))
        return false;
    find_summaries(outline);
    return list_readers(outline);
}

void outline_free(struct outline *outline)
{
    free(outline->pass_starts);
    free(outline->nodes);
    free(outline->values);
    free(outline->edges);
    free(outline->readers);
    free(outline->tasks);
    free(outline->node_of);
    *outline = (struct outline){0};
}

size_t outline_bytes(const struct outline *outline)
{
    return (outline->pass_count + 2 * outline->problem->tasks.count) * sizeof(uint32_t) +
           outline->node_count * sizeof *outline->nodes +
           outline->value_count * sizeof *outline->values +
           outline->edge_count * (2 * sizeof *outline->edges + sizeof *outline->readers);
}
