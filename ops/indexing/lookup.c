/*
 * A Gather of a few rows from a large frozen table, as of tokens' embeddings. A plan is fixed, and
 * would bring in every tile of an operand, so the table is none: the task asks for the rows that it
 * picks, each of them once.
 */
#include "base/random.h"
#include "ops/gemm/gemm.h"
#include "ops/indexing/indexing.h"
#include "ops/rows.h"

#include <string.h>

struct lookup_attributes {
    int64_t tensor, dtype, rows, width;
};

static void lookup_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *picks = &node->inputs[0]->shape;
    nest_add_axes(nest, picks, 0, picks->rank);
    axes_follow(nest->inputs[0], picks->rank, 0);
    axes_follow(nest->outputs[0], picks->rank, 0);
}

/* The scratch has these arrays, in this order. */
struct lookup_job {
    const struct kernel_call *call;
    const struct lookup_attributes *table;
    size_t picks, slot_count, row_bytes;
    int64_t *distinct; /* the rows to read */
    uint32_t *places;  /* by pick: its row's among those */
    uint32_t *slots;   /* a hash table of one more than such places */
    char *rows;
    struct blocks blocks;
};

static struct lookup_job job_of(const struct kernel_call *call)
{
    struct lookup_job job = {call, call->node->attributes,
                             (size_t)shape_elements(&call->inputs[0].shape)};
    job.slot_count = 2 * job.picks;
    job.row_bytes = dtype_span_bytes((enum dtype)job.table->dtype, (uint64_t)job.table->width);
    return job;
}

static size_t lookup_scratch_bytes(const struct kernel_call *call)
{
    struct lookup_job job = job_of(call);
    return job.picks * (sizeof *job.distinct + sizeof *job.places + job.row_bytes) +
           job.slot_count * sizeof *job.slots;
}

/* Returns their count. */
static size_t find_distinct_rows(const struct lookup_job *job)
{
    const int64_t *indices = job->call->inputs[0].data;
    uint32_t count = 0;
    memset(job->slots, 0, job->slot_count * sizeof *job->slots);
    for (size_t pick = 0; pick < job->picks; pick++) {
        int64_t row = index_from_start(indices[pick], job->table->rows);
        size_t slot = random_mix((uint64_t)row) % job->slot_count;
        while (job->slots[slot] && job->distinct[job->slots[slot] - 1] != row)
            slot = (slot + 1) % job->slot_count;
        if (!job->slots[slot]) {
            job->distinct[count] = row;
            job->slots[slot] = ++count;
        }
        job->places[pick] = job->slots[slot] - 1;
    }
    return count;
}

static void decode_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct lookup_job *job = context;
    int64_t width = job->table->width;
    for (int64_t i = block_first(&job->blocks, item); i < block_end(&job->blocks, item); i++)
        stored_decode(job->call->isa, (enum dtype)job->table->dtype, job->rows,
                      job->places[i] * width, width,
                      (float *)job->call->outputs[0].data + i * width);
}

static ebb_status lookup_run(const struct kernel_call *call, ebb_error *error)
{
    struct lookup_job job = job_of(call);
    TRY(check_indices(&call->inputs[0], job.table->rows, error));
    job.distinct = call->scratch;
    job.places = (uint32_t *)(job.distinct + job.picks);
    job.slots = job.places + job.picks;
    job.rows = (char *)(job.slots + job.slot_count);
    TRY(call->step->read_rows(call->step->reader, (uint32_t)job.table->tensor, job.distinct,
                              find_distinct_rows(&job), job.rows, error));
    job.blocks = fixed_blocks_of_rows((int64_t)job.picks, job.table->width);
    pool_run(call->pool, (size_t)job.blocks.count, decode_job, &job);
    return EBB_OK;
}

/* It takes over a node that has been inferred and differentiated. */
static const struct op_def op_lookup = {
    .name = "Lookup",
    .attribute_bytes = sizeof(struct lookup_attributes),
    .loops = lookup_loops,
    .scratch_bytes = lookup_scratch_bytes,
    .run = lookup_run,
    .reads_step = true,
};

void gather_by_lookup(struct graph *graph, struct node *node)
{
    const struct value *table = node->inputs[0];
    struct lookup_attributes attributes = {table->key.tensor, table->dtype, table->shape.dims[0],
                                           table->shape.dims[1]};
    void *copy = region_copy(&graph->region, &attributes, sizeof attributes);
    if (!copy) {
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
        return;
    }
    node->op = &op_lookup;
    node->attributes = copy;
    node->inputs[0] = node->inputs[1];
    node->inputs[1] = NULL;
    node->input_count = 1;
}

bool is_lookup(const struct node *node)
{
    return node->op == &op_lookup;
}

struct lookup_reads lookup_reads_of(const struct kernel_call *call)
{
    struct lookup_job job = job_of(call);
    return (struct lookup_reads){(uint32_t)job.table->tensor, job.picks, job.row_bytes};
}
