/*
 * Lowers a decoder for a packed batch. Its nodes see one long sequence, and three kinds of marked
 * tensor are replaced on the way: the positions, each attention's result, and what the head reads.
 * The nodes that made the old ones are then unread, and so are pruned.
 */
#include "model/decoding/marks.h"
#include "model/lower/driver/driver.h"
#include "ops/basic/basic.h"
#include "ops/indexing/indexing.h"
#include "ops/nn/attention.h"
#include "ops/port.h"

#include <float.h>

static struct value *receive(struct lowering *lowering, enum packed_port port, struct shape shape)
{
    return make_receive(lowering->graph, port, DTYPE_I64, &shape, false);
}

static struct value *plain_value(struct lowering *lowering, const struct model_tensor *tensor)
{
    struct lowered held = slot_computed(lowering, tensor);
    return lowered_in_order(lowering->graph, &held, NULL);
}

/* [rows, 1, queries, keys], and true where the query sees the key. Layers share it. */
static struct value *seen_keys(struct lowering *lowering, int64_t window)
{
    struct graph *graph = lowering->graph;
    struct lowering_tables *tables = lowering->tables;
    struct sequence_cut cut = tables->request->cut;
    struct shape by_key = SHAPE(cut.rows, 1, 1, cut.length);
    if (!tables->packed.seen) {
        struct value *key = make_indices(graph, 4, 3, cut.length);
        struct value *query = make_indices(graph, 4, 2, cut.length);
        struct value *end = receive(lowering, PACKED_SEEN_UNTIL, by_key);
        struct value *follows = make_binary(graph, FN_LESS_OR_EQUAL, key, query);
        tables->packed.seen =
            make_binary(graph, FN_AND, follows, make_binary(graph, FN_LESS, query, end));
    }
    if (window && window != tables->packed.window) {
        struct value *positions = plain_value(lowering, lowering->model->decoder->positions);
        struct value *too_old =
            make_subtract(graph, make_reshape(graph, positions, &SHAPE(cut.rows, 1, cut.length, 1)),
                          make_integer(graph, DTYPE_I64, window));
        struct value *is_near =
            make_binary(graph, FN_LESS, too_old, make_reshape(graph, positions, &by_key));
        tables->packed.seen_in_window = make_binary(graph, FN_AND, tables->packed.seen, is_near);
        tables->packed.window = window;
    }
    return window ? tables->packed.seen_in_window : tables->packed.seen;
}

static struct heads heads_by_row(struct lowering *lowering, const struct model_tensor *tensor)
{
    struct sequence_cut cut = lowering->tables->request->cut;
    struct value *x = plain_value(lowering, tensor);
    struct shape shape = SHAPE(cut.rows, cut.length, x->shape.dims[2], x->shape.dims[3]);
    return (struct heads){make_reshape(lowering->graph, x, &shape), POSITIONS_FIRST};
}

static struct value *attend_in_rows(struct lowering *lowering, const struct attention_mark *mark)
{
    struct attention attention = {
        .masking = {mark->scale, seen_keys(lowering, mark->window), .fill = -FLT_MAX}};
    attention.queries = heads_by_row(lowering, mark->queries);
    attention.keys = heads_by_row(lowering, mark->keys);
    attention.values = heads_by_row(lowering, mark->values);
    if (lowering->training && mark->dropout > 0)
        attention.dropout = dropout_of(mark->dropout, fingerprint_text(mark->result->name, 0));
    struct shape joined = lowered_shape(&lowering->tables->slots[mark->result->index].tensor);
    return make_reshape(lowering->graph,
                        make_attention(lowering->graph, &attention, POSITIONS_FIRST), &joined);
}

void lower_packed_output(struct lowering *lowering)
{
    const struct decoder_marks *marks = lowering->model->decoder;
    const struct model_tensor *output = lowering->node->outputs[0];
    struct sequence_cut cut = lowering->tables->request->cut;
    if (output == marks->positions)
        output_plain(lowering, 0,
                     receive(lowering, PACKED_POSITIONS, SHAPE(cut.rows * cut.length)));
    if (output == marks->hidden) {
        struct value *scored = receive(lowering, PACKED_SCORED, SHAPE(cut.labels));
        output_plain(lowering, 0,
                     make_gather(lowering->graph, plain_value(lowering, output), scored, 1));
    }
    for (const struct attention_mark *mark = marks->last_attention; mark; mark = mark->earlier)
        if (output == mark->result)
            output_plain(lowering, 0, attend_in_rows(lowering, mark));
}
