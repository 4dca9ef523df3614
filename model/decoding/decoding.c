/*
 * Copies a model node by node under the same names, and replaces the marked ones on the way. A
 * weight is copied when a node first reads it, so a table that only embeds stays behind.
 */
#include "model/decoding/decoding.h"

#include "base/sizes.h"
#include "model/build.h"
#include "model/lower/lowering.h"

#include <inttypes.h>

#define EMBEDDINGS "decoding.embeddings"
#define POSITIONS "decoding.positions"
#define SCORED "decoding.scored"
#define ALL_HIDDEN "decoding.hidden"
#define FLAT "decoding.flat"

struct copying {
    const struct model *source;
    struct model *model;
    int64_t capacity;
    struct region scratch;
    /* By the source's tensor. */
    const struct attention_mark **attentions;
    bool *is_needed;
};

static bool embeds_tokens(const struct model *source, const struct model_node *node)
{
    return model_node_is(node, "Gather") && node->inputs[1] == source->inputs.items[0];
}

ebb_status decoding_find_table(const struct model *source, const struct model_tensor **table,
                               ebb_error *error)
{
    if (source->origin == ORIGIN_ONNX)
        return fail(error, EBB_INVALID,
                    "%s is an ONNX file, which does not say where keys and values could be kept. "
                    "Generate from the model's Hugging Face folder or GGUF file. An adapter that "
                    "was trained on this file fits those too",
                    source->source);
    if (source->decoder && source->decoder->hidden)
        FOR_EACH (node, &source->nodes) {
            if (embeds_tokens(source, *node)) {
                *table = (*node)->inputs[0];
                return EBB_OK;
            }
        }
    return fail(error, EBB_INVALID,
                "%s does not predict the next token, so it cannot generate. That takes a language "
                "model such as Llama, Qwen, Gemma or GPT-2, without a classifier",
                source->source);
}

uint64_t decoding_token_bytes(const struct model *source)
{
    uint64_t bytes = 0;
    for (const struct attention_mark *mark = source->decoder->last_attention; mark;
         mark = mark->earlier)
        bytes += 2 * (uint64_t)(mark->key_heads * mark->head_width) * sizeof(float);
    return bytes;
}

/* ---- What stays ---- */

static void mark_needed_tensors(struct copying *copying)
{
    const struct model *source = copying->source;
    const struct decoder_marks *marks = source->decoder;
    bool *is_needed = copying->is_needed;
    for (const struct attention_mark *mark = marks->last_attention; mark; mark = mark->earlier)
        copying->attentions[mark->result->index] = mark;
    is_needed[source->outputs.items[0]->index] = is_needed[marks->positions->index] = true;
    for (size_t n = source->nodes.count; n-- > 0;) {
        const struct model_node *node = source->nodes.items[n];
        const struct model_tensor *output = node->outputs[0];
        const struct attention_mark *mark = copying->attentions[output->index];
        if (!is_needed[output->index] || output == marks->positions || embeds_tokens(source, node))
            continue;
        if (mark)
            is_needed[mark->queries->index] = is_needed[mark->keys->index] =
                is_needed[mark->values->index] = true;
        for (size_t i = 0; !mark && i < node->input_count; i++)
            if (node->inputs[i])
                is_needed[node->inputs[i]->index] = true;
    }
}

/*
 * The copy of a tensor, or NULL if memory ran out. A frozen weight keeps its stored type. An
 * adapter's factors are too thin for the kernels that read such types.
 */
static struct model_tensor *copy_of(struct model *model, const struct model_tensor *tensor)
{
    struct model_tensor *copy = model_find(model, tensor->name);
    if (copy || !(copy = model_tensor_named(model, tensor->name)))
        return copy;
    uint32_t index = copy->index;
    *copy = *tensor;
    copy->index = index;
    copy->frozen = !tensor->is_adapter;
    if (tensor->lora_a && (!(copy->lora_a = copy_of(model, tensor->lora_a)) ||
                           !(copy->lora_b = copy_of(model, tensor->lora_b))))
        return NULL;
    return vector_push(&model->stored, copy) ? copy : NULL;
}

static ebb_status copy_node(struct model *model, const struct model_node *node,
                            const char *output_name, ebb_error *error)
{
    struct model_node *copy = region_copy(&model->region, node, sizeof *node);
    struct model_tensor **operands =
        region_alloc(&model->region, node->input_count + 1, sizeof *operands);
    struct model_tensor *output = model_tensor_named(model, output_name);
    if (!copy || !operands || !output || !vector_push(&model->nodes, copy))
        return fail_memory(error);
    copy->inputs = operands;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !(copy->inputs[i] = copy_of(model, node->inputs[i])))
            return fail_memory(error);
    copy->outputs = operands + node->input_count;
    copy->output_count = 1;
    copy->outputs[0] = output;
    output->producer = copy;
    return EBB_OK;
}

/* ---- What is new ---- */

static ebb_status add_cache(const struct copying *copying, const struct attention_mark *mark,
                            const char *name, ebb_error *error)
{
    TRY(model_add_weight(copying->model, name,
                         &SHAPE(mark->key_heads, copying->capacity, mark->head_width),
                         (struct payload){.kind = PAYLOAD_UNIFORM}, error));
    struct model_tensor *cache = model_find(copying->model, name);
    cache->role = ROLE_STATISTIC;
    cache->is_cache = true;
    return EBB_OK;
}

static ebb_status add_attention(struct copying *copying, const struct attention_mark *mark,
                                ebb_error *error)
{
    struct region *scratch = &copying->scratch;
    const char *name = mark->result->name;
    const char *keys = region_format(scratch, "%s.keys", name);
    const char *values = region_format(scratch, "%s.values", name);
    const char *scale = region_format(scratch, "%s.scale", name);
    const char *window = region_format(scratch, "window=%" PRId64, mark->window);
    if (!keys || !values || !scale || !window)
        return fail_memory(error);
    const char *inputs = region_format(
        scratch, "%s,%s,%s,%s,%s,%s,%s", mark->queries->name, mark->keys->name, mark->values->name,
        copying->source->decoder->positions->name, keys, values, scale);
    if (!inputs)
        return fail_memory(error);
    TRY(add_cache(copying, mark, keys, error));
    TRY(add_cache(copying, mark, values, error));
    TRY(model_add_constant(copying->model, scale, DTYPE_F32, &SHAPE(1), &mark->scale, error));
    return model_add_node(copying->model, cached_attention_op.op_type, inputs, name, window, error);
}

/* In the order of enum decoding_input. */
static ebb_status add_inputs(struct model *model, int64_t chunk_tokens, int64_t width,
                             ebb_error *error)
{
    const struct open_dims open = {{"batch", "sequence"}, {0, chunk_tokens}};
    TRY(model_add_input(model, EMBEDDINGS, DTYPE_F32, &SHAPE(OPEN_DIM, OPEN_DIM, width), &open,
                        error));
    TRY(model_add_input(model, POSITIONS, DTYPE_I64, &SHAPE(OPEN_DIM, OPEN_DIM), &open, error));
    TRY(model_add_input(model, SCORED, DTYPE_I64, &SHAPE(OPEN_DIM), &open, error));
    return model_add_constant(model, FLAT, DTYPE_I64, &SHAPE(1), &(int64_t){-1}, error);
}

static ebb_status carry_over(struct copying *copying, const struct model_node *node,
                             ebb_error *error)
{
    struct model *model = copying->model;
    const struct decoder_marks *marks = copying->source->decoder;
    const struct model_tensor *output = node->outputs[0];
    if (output == marks->positions)
        return model_add_node(model, "Reshape", POSITIONS "," FLAT, output->name, NULL, error);
    if (embeds_tokens(copying->source, node))
        return model_add_node(model, "Identity", EMBEDDINGS, output->name, NULL, error);
    if (copying->attentions[output->index])
        return add_attention(copying, copying->attentions[output->index], error);
    if (output != marks->hidden)
        return copy_node(model, node, output->name, error);
    TRY(copy_node(model, node, ALL_HIDDEN, error));
    return model_add_node(model, "Gather", ALL_HIDDEN "," SCORED, output->name, "axis=1", error);
}

static ebb_status copy_model(struct copying *copying, int64_t chunk_tokens, ebb_error *error)
{
    const struct model *source = copying->source;
    struct model *model = copying->model;
    const struct model_tensor *table;
    TRY(decoding_find_table(source, &table, error));
    size_t count = source->tensors.count;
    copying->attentions = region_alloc(&copying->scratch, count, sizeof *copying->attentions);
    copying->is_needed = region_alloc(&copying->scratch, count, sizeof *copying->is_needed);
    if (!copying->attentions || !copying->is_needed)
        return fail_memory(error);
    FOR_EACH (file, &source->files)
        if (!vector_push(&model->files, *file))
            return fail_memory(error);
    mark_needed_tensors(copying);
    TRY(add_inputs(model, chunk_tokens, table->shape.dims[1], error));
    FOR_EACH (node, &source->nodes)
        if (copying->is_needed[(*node)->outputs[0]->index])
            TRY(carry_over(copying, *node, error));
    return model_add_output(model, source->outputs.items[0]->name, error);
}

ebb_status decoding_model_make(const struct model *source, int64_t chunk_tokens, int64_t capacity,
                               struct model *model, ebb_error *error)
{
    *model = (struct model){
        .source = source->source, .opset = source->opset, .lora_scale = source->lora_scale};
    struct copying copying = {source, model, capacity};
    ebb_status status = copy_model(&copying, chunk_tokens, error);
    region_free(&copying.scratch);
    return status;
}

void decoding_model_free(struct model *model)
{
    vector_free(&model->files); /* which the source closes */
    model_free(model);
    *model = (struct model){0};
}
