#include "runtime/dynamic/blocks.h"

#include "base/sizes.h"

static enum idiom idiom_of(const struct model_node *node)
{
    static const char *const types[IDIOM_COUNT] = {
        [IDIOM_TRANSPOSE] = "Transpose DepthToSpace SpaceToDepth",
        [IDIOM_GATHER] = "Gather GatherElements GatherND Compress NonZero Slice TopK",
        [IDIOM_SCATTER] = "Scatter ScatterElements ScatterND OneHot Pad",
        [IDIOM_REDUCTION] = ("Gemm MatMul Einsum Attention Softmax LogSoftmax ArgMax ArgMin "
                             "ReduceSum ReduceMean ReduceMax ReduceMin GlobalAveragePool "
                             "BatchNormalization LayerNormalization GroupNormalization LSTM GRU"),
        [IDIOM_STENCIL] = "Conv ConvTranspose MaxPool AveragePool Resize LRN",
    };
    for (enum idiom idiom = 0; idiom < IDIOM_COUNT; idiom++)
        if (types[idiom] && model_node_is_among(node, types[idiom]))
            return idiom;
    return IDIOM_STREAM;
}

struct finder {
    struct blocks_of_model *blocks;
    struct block open;
    uint32_t position;
    bool is_routed; /* between a NonZero and the scatter that puts its rows back */
    bool has_failed;
};

static void close_block(struct finder *finder)
{
    if (finder->open.weight_count > 0)
        finder->has_failed |= !vector_push(&finder->blocks->list, finder->open);
    finder->open = (struct block){.first_weight = (uint32_t)finder->blocks->weights.count};
}

static void note_read(struct finder *finder, const struct model_tensor *tensor)
{
    if (!tensor || !model_tensor_is_state(tensor))
        return;
    struct blocks_of_model *blocks = finder->blocks;
    const struct instruction *at = &blocks->listing.code.items[finder->position];
    bool is_reread = blocks->block_of[tensor->index] != NO_BLOCK;
    blocks->is_summed[tensor->index] |= is_reread || at->loop != NO_POSITION;
    if (is_reread)
        return;
    struct block *block = &finder->open;
    if (block->weight_count++ == 0) {
        block->position = finder->position;
        block->is_certain = !at->node->body && !at->body && !finder->is_routed;
    }
    blocks->block_of[tensor->index] = (uint32_t)blocks->list.count;
    finder->has_failed |= !vector_push(&blocks->weights, tensor->index);
    const struct shape *shape = &tensor->shape;
    for (int term = 0; term < 3 && term < shape->rank; term++)
        block->idioms[TERM_ROWS + term] +=
            (float)(term < 2 ? shape->dims[term] : shape_product(shape, 2, shape->rank));
}

static void note_operand(struct finder *finder, const struct model_tensor *tensor)
{
    note_read(finder, tensor);
    note_read(finder, tensor ? tensor->lora_a : NULL);
    note_read(finder, tensor ? tensor->lora_b : NULL);
}

static void note_instruction(struct finder *finder, const struct instruction *at)
{
    const struct model_node *node = at->node;
    if (at->kind == DO_NODE || at->kind == DO_TEST || (at->kind == DO_BRANCH && !at->body))
        for (size_t i = 0; i < node->input_count; i++)
            note_operand(finder, node->inputs[i]);
    if (at->kind == DO_YIELD || at->kind == DO_NEXT)
        for (size_t i = 0; i < at->body->output_count; i++)
            note_operand(finder, at->body->outputs[i].tensor);
    if (at->kind == DO_NODE)
        finder->open.idioms[idiom_of(node)]++;
    bool ends_route = finder->is_routed && idiom_of(node) == IDIOM_SCATTER;
    if (at->kind != DO_NODE || ends_route)
        close_block(finder);
    finder->is_routed = at->kind == DO_COUNT || (finder->is_routed && !ends_route);
}

ebb_status blocks_find(const struct model *model, bool sums_all, struct blocks_of_model *blocks,
                       ebb_error *error)
{
    TRY(listing_build(model, model->outputs.items, MIN(model->outputs.count, 1), &blocks->listing,
                      error));
    if (!blocks->listing.has_decisions)
        return EBB_OK;
    size_t count = model->tensors.count;
    blocks->block_of = malloc(count * sizeof *blocks->block_of);
    blocks->is_summed = malloc(count * sizeof *blocks->is_summed);
    if (!blocks->block_of || !blocks->is_summed)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        blocks->block_of[i] = NO_BLOCK;
        blocks->is_summed[i] = sums_all;
    }
    struct finder finder = {blocks};
    for (; finder.position < blocks->listing.code.count; finder.position++)
        note_instruction(&finder, &blocks->listing.code.items[finder.position]);
    close_block(&finder);
    return finder.has_failed ? fail_memory(error) : EBB_OK;
}

void blocks_free(struct blocks_of_model *blocks)
{
    listing_free(&blocks->listing);
    vector_free(&blocks->list);
    vector_free(&blocks->weights);
    free(blocks->block_of);
    free(blocks->is_summed);
}

uint64_t blocks_bytes(const struct blocks_of_model *blocks)
{
    const struct listing *listing = &blocks->listing;
    return vector_bytes(&listing->code) + vector_bytes(&listing->registers) +
           vector_bytes(&blocks->list) + vector_bytes(&blocks->weights) +
           listing->registers.count * (sizeof(uint32_t) + 2 * sizeof(bool));
}
