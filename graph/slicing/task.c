/* One task: what it touches, and running it. */
#include "base/pool.h"
#include "base/sizes.h"
#include "base/table.h"
#include "graph/share.h"
#include "graph/slicing/tasks.h"

static const struct operand *operands_of(const struct tasks *tasks, const struct task *task)
{
    return &tasks->operands.items[task->first_operand];
}

static void add_read(struct task_tiles *tiles, uint32_t tile)
{
    for (size_t i = 0; i < tiles->read_count; i++)
        if (tiles->reads[i] == tile)
            return;
    if (tile != NO_TILE)
        tiles->reads[tiles->read_count++] = tile;
}

void task_tiles(const struct tasks *tasks, const struct task *task, struct task_tiles *tiles)
{
    const struct operand *operands = operands_of(tasks, task);
    tiles->read_count = tiles->write_count = 0;
    for (int i = 0; i < task->read_count; i++)
        add_read(tiles, operands[i].tile);
    for (int i = 0; i < task->write_count; i++) {
        uint32_t tile = operands[task->read_count + i].tile;
        if (tile == NO_TILE)
            continue;
        tiles->writes[tiles->write_count++] = tile;
        add_read(tiles, tasks->tiles.items[tile].previous);
    }
}

const char *task_name(const struct tasks *tasks, const struct task *task)
{
    return task->gathered_input == NOT_A_GATHER ? task_node(tasks, task)->op->name : "Retile";
}

bool task_runs_once(const struct tasks *tasks, const struct task *task)
{
    const struct op_def *op = task_node(tasks, task)->op;
    return task->gathered_input == NOT_A_GATHER &&
           (op->runs_once || op->is_update || op->has_effect);
}

void task_describe(const struct tasks *tasks, const struct task *task, struct kernel_call *call)
{
    const struct node *node = task_node(tasks, task);
    const struct slicing *slicing = &tasks->slicing;
    *call = (struct kernel_call){.threads = slicing->threads, .isa = slicing->isa};
    struct loop_nest nest;
    node_loops(node, &nest);
    cut_boxes(&tasks->cuts[task->node], node, &nest, task->position, call);
    if (task->gathered_input != NOT_A_GATHER || node->op->is_update)
        return;
    const struct operand *writes = operands_of(tasks, task) + task->read_count;
    for (int i = 0; i < node->output_count; i++)
        call->accumulate[i] =
            writes[i].tile != NO_TILE && tasks->tiles.items[writes[i].tile].previous != NO_TILE;
}

double task_flops(const struct tasks *tasks, const struct task *task)
{
    struct kernel_call call;
    task_describe(tasks, task, &call);
    share_widen_call(&call);
    const struct op_def *op = call.node->op;
    return op->flops && task->gathered_input == NOT_A_GATHER ? op->flops(&call) : 0;
}

static uint64_t fingerprint_box(const struct tensor *box, uint64_t seed)
{
    seed = fingerprint_text(dtype_name(box->dtype), seed);
    return fingerprint(box->shape.dims, (size_t)box->shape.rank * sizeof(int64_t), seed);
}

static struct tensor source_cell(const struct tasks *tasks, const struct value *value,
                                 const struct operand *source)
{
    return grid_cell(&tasks->grids[value->index], value->dtype, &value->shape, source->cell);
}

uint64_t task_signature(const struct tasks *tasks, const struct task *task)
{
    struct kernel_call call;
    task_describe(tasks, task, &call);
    const struct node *node = call.node;
    uint64_t signature = fingerprint_text(task_name(tasks, task), task->read_count);
    if (task->gathered_input != NOT_A_GATHER) {
        struct tensor cell =
            source_cell(tasks, node->inputs[task->gathered_input], operands_of(tasks, task));
        return fingerprint_box(&cell,
                               fingerprint_box(&call.inputs[task->gathered_input], signature));
    }
    signature = fingerprint(node->attributes, node->op->attribute_bytes, signature);
    for (int i = 0; i < node->input_count; i++)
        signature = fingerprint_box(&call.inputs[i], signature);
    for (int i = 0; i < node->output_count; i++)
        signature = fingerprint_box(&call.outputs[i], signature);
    /* A kernel with scratch may pick its method by the room that it has. */
    if (node->op->scratch_bytes)
        signature = fingerprint(&call.tile_bytes, sizeof call.tile_bytes, signature);
    return signature;
}

uint64_t tasks_fingerprint(const struct tasks *tasks)
{
    uint64_t result = 0;
    FOR_EACH (task, &tasks->list) {
        uint64_t signature = task_signature(tasks, task);
        result = fingerprint(&signature, sizeof signature, result);
    }
    return result;
}

static void *address_of(const struct operand *operand, const struct value *value,
                        char *const *addresses)
{
    if (operand->tile != NO_TILE)
        return addresses[operand->tile] + operand->offset_bytes;
    /* An empty box still gets a valid pointer, so that kernels may do arithmetic on it. */
    static const max_align_t nothing;
    if (value && value->kind == VALUE_CONSTANT)
        return (char *)value->data + operand->offset_bytes;
    return value ? (void *)&nothing : NULL;
}

struct gather_job {
    const struct tasks *tasks;
    const struct value *value;
    const struct operand *sources;
    char *const *addresses;
    struct tensor target;
};

static void copy_source(void *context, size_t item, int worker)
{
    (void)worker;
    const struct gather_job *job = context;
    struct tensor source = source_cell(job->tasks, job->value, &job->sources[item]);
    source.data = address_of(&job->sources[item], job->value, job->addresses);
    tensor_copy_overlap(&job->target, &source);
}

ebb_status task_run(const struct tasks *tasks, const struct task *task, char *const *addresses,
                    struct pool *pool, const struct step_context *step, ebb_error *error)
{
    struct kernel_call call;
    task_describe(tasks, task, &call);
    const struct node *node = call.node;
    const struct operand *reads = operands_of(tasks, task), *writes = reads + task->read_count;
    if (task->gathered_input != NOT_A_GATHER) {
        struct gather_job job = {tasks, node->inputs[task->gathered_input], reads, addresses,
                                 call.inputs[task->gathered_input]};
        job.target.data = addresses[writes->tile];
        pool_run(pool, task->read_count, copy_source, &job);
        return EBB_OK;
    }
    for (int i = 0; i < node->input_count; i++)
        call.inputs[i].data = address_of(&reads[i], node->inputs[i], addresses);
    for (int i = 0; i < node->output_count; i++)
        call.outputs[i].data = address_of(&writes[i], node->outputs[i], addresses);
    call.scratch = address_of(&writes[node->output_count], NULL, addresses);
    call.pool = pool;
    call.step = step;
    share_widen_call(&call);
    return node->op->run(&call, error);
}
