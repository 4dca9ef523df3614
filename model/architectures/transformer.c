/* The nodes are those that the rewrite rules turn into one norm and one attention. */
#include "model/architectures/transformer.h"

#include "base/sizes.h"
#include "model/decoding/marks.h"

#include <float.h>
#include <math.h>

/* Where a table has fewer positions than this, a sequence of no stated length takes them all. */
#define USUAL_LENGTH 128

#define OUTPUT_MATRIX "lm_head.weight"

static const struct open_dims open_sequence = {.names = {"batch", "sequence"}};

/* ---- Sequences ---- */

const char *net_token_input(struct net *net, const char *name)
{
    struct open_dims open = open_sequence;
    int64_t most = net->model->most_positions;
    open.defaults[1] = net->options.length || most >= USUAL_LENGTH ? net->options.length : most;
    return net_input(net, name, DTYPE_I64, SHAPE(OPEN_DIM, OPEN_DIM), &open);
}

struct tokens net_tokens(struct net *net, int64_t most_positions)
{
    if (most_positions && net->options.length > most_positions)
        net_fail(net, "length= must be at most %lld", (long long)most_positions);
    net->model->most_positions = most_positions;
    const char *ids = net_token_input(net, "input_ids");
    const char *zero = net_int(net, 0), *one = net_int(net, 1);
    const char *length = NODE(net, "Gather", NULL, NODE(net, "Shape", NULL, ids), one);
    return (struct tokens){ids, NODE(net, "Range", NULL, zero, length, one)};
}

/* ---- Layers ---- */

struct flow net_embedding(struct net *net, const char *module, const char *indices,
                          struct shape table, int64_t padding_row)
{
    const char *weight = net_weight(net, module, "weight", table, NORMAL(TRANSFORMER_DEVIATION));
    const char *rows = NODE(net, "Gather", NULL, weight, indices);
    if (net_is_good(net))
        model_find(net->model, rows)->producer->padding_row_plus_one = (int32_t)padding_row + 1;
    return (struct flow){rows, table.dims[1]};
}

static struct flow times_transposed(struct net *net, struct flow x, const char *weight,
                                    int64_t width)
{
    const char *transposed = NODE(net, "Transpose", "perm=[1,0]", weight);
    return (struct flow){NODE(net, "MatMul", NULL, x.name, transposed), width};
}

struct flow net_add_bias(struct net *net, const char *module, struct flow x)
{
    const char *bias = net_weight(net, module, "bias", SHAPE(x.width), FILLED(0));
    return net_add(net, x, (struct flow){bias});
}

struct flow net_project(struct net *net, const char *module, struct flow x, int64_t width,
                        bool has_bias)
{
    const char *weight =
        net_weight(net, module, "weight", SHAPE(width, x.width), NORMAL(TRANSFORMER_DEVIATION));
    x = times_transposed(net, x, weight, width);
    return has_bias ? net_add_bias(net, module, x) : x;
}

struct flow net_scale(struct net *net, struct flow x, double factor)
{
    return net_multiply(net, x, (struct flow){net_float(net, (float)factor)});
}

struct flow net_layer_norm(struct net *net, const char *module, struct flow x, double epsilon)
{
    const char *scale = net_weight(net, module, "weight", SHAPE(x.width), FILLED(1));
    const char *shift = net_weight(net, module, "bias", SHAPE(x.width), FILLED(0));
    /* Written without a decimal point, which the host's locale might change. */
    const char *attributes = net_text(net, "epsilon=%.0fe-40", epsilon * 1e40);
    return (struct flow){NODE(net, "LayerNormalization", attributes, x.name, scale, shift),
                         x.width};
}

const char *net_reshape(struct net *net, const char *x, struct shape shape)
{
    return NODE(net, "Reshape", NULL, x, net_ints(net, shape));
}

/* ---- Attention ---- */

struct attention_settings net_even_heads(struct net *net, int64_t width, int64_t heads,
                                         float dropout)
{
    if (width % heads != 0)
        net_fail(net, "its width of %lld is no multiple of its %lld heads", (long long)width,
                 (long long)heads);
    int64_t head_width = MAX(width / heads, 1);
    return (struct attention_settings){heads, head_width, .scale = 1 / sqrtf((float)head_width),
                                       .dropout = dropout};
}

/* A step computes it, at a byte for each pair of positions, and all layers read the one. */
const char *net_causal_mask(struct net *net, const char *positions, int64_t window)
{
    const char *queries = NODE(net, "Unsqueeze", NULL, positions, net_ints(net, SHAPE(1)));
    const char *seen = NODE(net, "LessOrEqual", NULL, positions, queries);
    if (window) {
        const char *too_old = NODE(net, "Sub", NULL, queries, net_int(net, window));
        seen = NODE(net, "And", NULL, seen, NODE(net, "Greater", NULL, positions, too_old));
    }
    return NODE(net, "Not", NULL, seen);
}

const char *net_padding_mask(struct net *net, const char *attended)
{
    attended = NODE(net, "Unsqueeze", NULL, attended, net_ints(net, SHAPE(1, 2)));
    const char *blocked = NODE(net, "Equal", NULL, attended, net_int(net, 0));
    const char *lowest = net_float(net, -FLT_MAX), *zero = net_float(net, 0);
    return NODE(net, "Where", NULL, blocked, lowest, zero);
}

struct flow net_split_heads(struct net *net, struct flow x, int64_t head_width)
{
    struct shape split = SHAPE(0, 0, x.width / head_width, head_width);
    return (struct flow){net_reshape(net, x.name, split), head_width};
}

static const char *swap_heads_and_positions(struct net *net, const char *x)
{
    return NODE(net, "Transpose", "perm=[0,2,1,3]", x);
}

/* Keys or values, with the heads first and one for each head of queries. */
static const char *for_every_head(struct net *net, const struct attention_settings *settings,
                                  struct flow shared)
{
    const char *x = swap_heads_and_positions(net, shared.name);
    int64_t group = settings->key_heads ? settings->heads / settings->key_heads : 1;
    if (group == 1)
        return x;
    x = NODE(net, "Unsqueeze", NULL, x, net_ints(net, SHAPE(2)));
    x = NODE(net, "Expand", NULL, x, net_ints(net, SHAPE(1, 1, group, 1, 1)));
    return net_reshape(net, x, SHAPE(0, settings->heads, -1, settings->head_width));
}

/* NULL once the net has failed. */
static struct decoder_marks *marks_of(struct net *net)
{
    struct model *model = net->model;
    if (net_is_good(net) && !model->decoder &&
        !(model->decoder = region_alloc(&model->region, 1, sizeof *model->decoder)))
        net->status = fail_memory(net->error);
    return net_is_good(net) ? model->decoder : NULL;
}

static void mark_attention(struct net *net, const struct attention_settings *settings,
                           const char *const names[4])
{
    struct model *model = net->model;
    struct decoder_marks *marks = marks_of(net);
    if (!marks)
        return;
    struct attention_mark mark = {model_find(model, names[0]),
                                  model_find(model, names[1]),
                                  model_find(model, names[2]),
                                  model_find(model, names[3]),
                                  settings->key_heads ? settings->key_heads : settings->heads,
                                  settings->head_width,
                                  settings->window,
                                  (float)settings->scale,
                                  settings->dropout,
                                  marks->last_attention};
    if (!(marks->last_attention = region_copy(&model->region, &mark, sizeof mark)))
        net->status = fail_memory(net->error);
}

struct flow net_attend(struct net *net, const struct attention_settings *settings,
                       struct flow queries, struct flow keys, struct flow values)
{
    const char *x = swap_heads_and_positions(net, queries.name);
    const char *all_keys = for_every_head(net, settings, keys);
    const char *all_values = for_every_head(net, settings, values);
    x = NODE(net, "MatMul", NULL, x, NODE(net, "Transpose", "perm=[0,1,3,2]", all_keys));
    x = net_scale(net, (struct flow){x}, settings->scale).name;
    if (settings->blocked)
        x = NODE(net, "Where", NULL, settings->blocked, net_float(net, -FLT_MAX), x);
    if (settings->added)
        x = NODE(net, "Add", NULL, x, settings->added);
    x = net_dropout(net, (struct flow){NODE(net, "Softmax", "axis=-1", x)}, settings->dropout).name;
    x = swap_heads_and_positions(net, NODE(net, "MatMul", NULL, x, all_values));
    int64_t width = settings->heads * settings->head_width;
    x = net_reshape(net, x, SHAPE(0, 0, width));
    if (settings->blocked)
        mark_attention(net, settings, (const char *[]){queries.name, keys.name, values.name, x});
    return (struct flow){x, width};
}

struct flow net_self_attention(struct net *net, const struct attention_settings *settings,
                               const char *const modules[3], struct flow x, bool has_bias)
{
    struct flow parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = net_split_heads(net, net_project(net, modules[i], x, x.width, has_bias),
                                   settings->head_width);
    return net_attend(net, settings, parts[0], parts[1], parts[2]);
}

/* ---- Heads ---- */

struct flow net_first_token(struct net *net, struct flow x)
{
    return (struct flow){NODE(net, "Gather", "axis=1", x.name, net_int(net, 0)), x.width};
}

struct flow net_classifier(struct net *net, const char *module, struct flow x, int64_t width)
{
    return net_linear(net, module, x, width, NORMAL(TRANSFORMER_DEVIATION), FILLED(0));
}

void net_token_output(struct net *net, struct flow x)
{
    net_output(net, x, SHAPE(OPEN_DIM, OPEN_DIM, x.width), &open_sequence);
}

/* As in transformers, that is the last token that is not the padding token. */
static void classify_last_token(struct net *net, const struct tokens *tokens, struct flow x,
                                int64_t padding)
{
    const char *is_padding = NODE(net, "Equal", NULL, tokens->ids, net_int(net, padding));
    const char *places = NODE(net, "Where", NULL, is_padding, net_int(net, 0), tokens->positions);
    const char *last = NODE(net, "ArgMax", "axis=1 keepdims=1", places);
    x.name = NODE(net, "GatherND", "batch_dims=1", x.name, last);
    net_class_output(net, net_linear(net, "score", x, net_config_classes(net),
                                     NORMAL(TRANSFORMER_DEVIATION), ABSENT));
}

/*
 * A file may hold a tied matrix twice. If the two differ, someone has trained them apart and left
 * the key as it was, and transformers then keeps them apart too.
 */
static struct model_tensor *tied_table(struct net *net, const struct decoder_head *head)
{
    if (!net_config_flag(net, "tie_word_embeddings", head->is_tied_by_default) || !net_is_good(net))
        return NULL;
    const struct pretrained_tensor *table = net_find(net, head->table);
    const struct pretrained_tensor *copy = net_find(net, OUTPUT_MATRIX);
    if (table && copy && !net_look_alike(net, table, copy))
        return NULL;
    net_ignore(net, OUTPUT_MATRIX);
    return model_find(net->model, table ? table->name : head->table);
}

static void mark_head(struct net *net, const struct tokens *tokens, struct flow hidden)
{
    struct model *model = net->model;
    struct decoder_marks *marks = marks_of(net);
    if (!marks)
        return;
    marks->positions = model_find(model, tokens->positions);
    marks->hidden = model_find(model, hidden.name);
    marks->context_tokens = model->most_positions
                                ? model->most_positions
                                : json_integer_value(net_config(net, "max_position_embeddings"));
}

void net_decoder_head(struct net *net, const struct decoder_head *head, const struct tokens *tokens,
                      struct flow x)
{
    net->scope = "";
    if (net_config_saved_as(net, "ForSequenceClassification")) {
        classify_last_token(net, tokens, x, net_config_padding_row(net, NO_ROW, head->vocabulary));
        return;
    }
    if (json_array_size(net_config(net, "architectures")) &&
        !net_config_saved_as(net, "ForCausalLM") && !net_config_saved_as(net, "Model"))
        net_config_refuse(net, "architectures");
    mark_head(net, tokens, x);
    struct model_tensor *table = tied_table(net, head);
    if (table) {
        table->tied_name = OUTPUT_MATRIX;
        net->scope = "lm_head.";
    }
    x = table ? times_transposed(net, x, table->name, head->vocabulary)
              : net_project(net, "lm_head", x, head->vocabulary, false);
    if (head->logit_cap) {
        x = net_apply(net, "Tanh", NULL, net_scale(net, x, 1 / head->logit_cap));
        x = net_scale(net, x, head->logit_cap);
    }
    net_token_output(net, x);
}
