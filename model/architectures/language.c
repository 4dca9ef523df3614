/*
 * The zoo's transformers, with Hugging Face's names, ties and first weights. Activations are
 * [batch, length, width], and [batch, heads, length, head width] inside attention.
 */
#include "model/architectures/net.h"

#include "base/sizes.h"

#include <float.h>
#include <math.h>

#define DEVIATION 0.02f
#define DROPOUT_RATIO 0.1f

static const struct open_dims open_sequence = {.names = {"batch", "sequence"}};

/* What the layers of one model share. */
struct transformer {
    struct net *net;
    int64_t heads, head_width;
    const char *ids;
    const char *positions; /* [length]: 0, 1, 2 and so on */
    const char *mask;      /* added to the attention scores */
    const char *cosines, *sines;
};

static const char *token_input(struct net *net, const char *name)
{
    struct open_dims open = open_sequence;
    open.defaults[1] = net->options.length;
    return net_input(net, name, DTYPE_I64, SHAPE(OPEN_DIM, OPEN_DIM), &open);
}

static bool begin(struct transformer *model, struct net *net)
{
    int64_t width = net->options.width;
    int64_t heads = net->options.heads > 0 ? net->options.heads : MAX(width / 64, 1);
    *model = (struct transformer){net, heads, width / heads, token_input(net, "input_ids")};
    const char *zero = net_int(net, 0), *one = net_int(net, 1);
    const char *length = NODE(net, "Gather", NULL, NODE(net, "Shape", NULL, model->ids), one);
    model->positions = NODE(net, "Range", NULL, zero, length, one);
    return net_require(net, width % heads == 0, "width= must be a multiple of heads=");
}

/* `blocked` is boolean. */
static const char *additive_mask(struct net *net, const char *blocked)
{
    const char *lowest = net_float(net, -FLT_MAX), *zero = net_float(net, 0);
    return NODE(net, "Where", NULL, blocked, lowest, zero);
}

static const char *as_column(struct net *net, const char *vector)
{
    return NODE(net, "Unsqueeze", NULL, vector, net_ints(net, SHAPE(1)));
}

static const char *causal_mask(const struct transformer *model)
{
    struct net *net = model->net;
    const char *queries = as_column(net, model->positions);
    return additive_mask(net, NODE(net, "Greater", NULL, model->positions, queries));
}

/* ---- Layers ---- */

static const char *embedding_table(struct net *net, const char *module, int64_t rows)
{
    return net_weight(net, module, "weight", SHAPE(rows, net->options.width), NORMAL(DEVIATION));
}

static struct flow embed(struct net *net, const char *table, const char *indices)
{
    return (struct flow){NODE(net, "Gather", NULL, table, indices), net->options.width};
}

static struct flow times_transposed(struct net *net, struct flow x, const char *weight,
                                    int64_t width)
{
    const char *transposed = NODE(net, "Transpose", "perm=[1,0]", weight);
    return (struct flow){NODE(net, "MatMul", NULL, x.name, transposed), width};
}

static struct flow project(struct net *net, const char *module, struct flow x, int64_t width)
{
    const char *weight =
        net_weight(net, module, "weight", SHAPE(width, x.width), NORMAL(DEVIATION));
    return times_transposed(net, x, weight, width);
}

static struct flow add_bias(struct net *net, const char *module, struct flow x)
{
    const char *bias = net_weight(net, module, "bias", SHAPE(x.width), FILLED(0));
    return net_add(net, x, (struct flow){bias});
}

static struct flow dense(struct net *net, const char *module, struct flow x, int64_t width)
{
    return add_bias(net, module, project(net, module, x, width));
}

static struct flow layer_norm(struct net *net, const char *module, struct flow x,
                              const char *epsilon)
{
    const char *scale = net_weight(net, module, "weight", SHAPE(x.width), FILLED(1));
    const char *shift = net_weight(net, module, "bias", SHAPE(x.width), FILLED(0));
    return (struct flow){NODE(net, "LayerNormalization", epsilon, x.name, scale, shift), x.width};
}

/* Elements [first, end) of the last axis. */
static const char *slice(struct net *net, const char *x, int64_t first, int64_t end)
{
    const char *starts = net_ints(net, SHAPE(first)), *ends = net_ints(net, SHAPE(end));
    return NODE(net, "Slice", NULL, x, starts, ends, net_ints(net, SHAPE(-1)));
}

static const char *reshape(struct net *net, const char *x, struct shape shape)
{
    return NODE(net, "Reshape", NULL, x, net_ints(net, shape));
}

static const char *split_heads(const struct transformer *model, struct flow x)
{
    struct shape split = SHAPE(0, 0, x.width / model->head_width, model->head_width);
    return NODE(model->net, "Transpose", "perm=[0,2,1,3]", reshape(model->net, x.name, split));
}

static struct flow attend(const struct transformer *model, const char *queries, const char *keys,
                          const char *values)
{
    struct net *net = model->net;
    int64_t width = net->options.width;
    const char *x =
        NODE(net, "MatMul", NULL, queries, NODE(net, "Transpose", "perm=[0,1,3,2]", keys));
    x = NODE(net, "Mul", NULL, x, net_float(net, 1 / sqrtf((float)model->head_width)));
    x = NODE(net, "Softmax", "axis=-1", NODE(net, "Add", NULL, x, model->mask));
    x = net_dropout(net, (struct flow){x}, DROPOUT_RATIO).name;
    x = NODE(net, "Transpose", "perm=[0,2,1,3]", NODE(net, "MatMul", NULL, x, values));
    return (struct flow){reshape(net, x, SHAPE(0, 0, width)), width};
}

static struct flow add_dropped(struct net *net, struct flow x, struct flow branch)
{
    return net_add(net, x, net_dropout(net, branch, DROPOUT_RATIO));
}

static void tied_head(struct net *net, struct flow x, const char *table)
{
    net->scope = "lm_head.";
    x = times_transposed(net, x, table, net->options.vocabulary);
    net_output(net, x, SHAPE(OPEN_DIM, OPEN_DIM, x.width), &open_sequence);
}

/* ---- BertForSequenceClassification ---- */

#define BERT_EPSILON "epsilon=1e-12"
#define BERT_POSITIONS 512

static struct flow bert_layer(const struct transformer *model, struct flow x)
{
    struct net *net = model->net;
    const char *queries = split_heads(model, dense(net, "attention.self.query", x, x.width));
    const char *keys = split_heads(model, dense(net, "attention.self.key", x, x.width));
    const char *values = split_heads(model, dense(net, "attention.self.value", x, x.width));
    struct flow y = attend(model, queries, keys, values);
    x = add_dropped(net, x, dense(net, "attention.output.dense", y, x.width));
    x = layer_norm(net, "attention.output.LayerNorm", x, BERT_EPSILON);
    y = net_apply(net, "Gelu", NULL, dense(net, "intermediate.dense", x, 4 * x.width));
    x = add_dropped(net, x, dense(net, "output.dense", y, x.width));
    return layer_norm(net, "output.LayerNorm", x, BERT_EPSILON);
}

void net_bert(struct net *net)
{
    struct transformer model;
    if (!begin(&model, net) ||
        !net_require(net, net->options.length <= BERT_POSITIONS, "length= must be at most 512"))
        return;
    const char *attended = token_input(net, "attention_mask");
    const char *types = token_input(net, "token_type_ids");
    attended = NODE(net, "Unsqueeze", NULL, attended, net_ints(net, SHAPE(1, 2)));
    model.mask = additive_mask(net, NODE(net, "Equal", NULL, attended, net_int(net, 0)));

    net->scope = "bert.embeddings.";
    const char *table = embedding_table(net, "word_embeddings", net->options.vocabulary);
    struct flow x = embed(net, table, model.ids);
    x = net_add(net, x, embed(net, embedding_table(net, "token_type_embeddings", 2), types));
    table = embedding_table(net, "position_embeddings", BERT_POSITIONS);
    x = net_add(net, x, embed(net, table, model.positions));
    x = net_dropout(net, layer_norm(net, "LayerNorm", x, BERT_EPSILON), DROPOUT_RATIO);
    for (int layer = 0; layer < net->options.layers; layer++) {
        net->scope = net_text(net, "bert.encoder.layer.%d.", layer);
        x = bert_layer(&model, x);
    }

    net->scope = "";
    x.name = NODE(net, "Gather", "axis=1", x.name, net_int(net, 0));
    x = net_linear(net, "bert.pooler.dense", x, x.width, NORMAL(DEVIATION), FILLED(0));
    x = net_dropout(net, net_apply(net, "Tanh", NULL, x), DROPOUT_RATIO);
    x = net_linear(net, "classifier", x, net->options.classes, NORMAL(DEVIATION), FILLED(0));
    net_output(net, x, SHAPE(OPEN_DIM, x.width), &(struct open_dims){.names = {"batch"}});
}

/* ---- GPT2LMHeadModel ---- */

#define GPT2_EPSILON "epsilon=1e-5"
#define GPT2_POSITIONS 1024

/* GPT-2 keeps its matrices as [in, out]. */
static struct flow gpt2_dense(struct net *net, const char *module, struct flow x, int64_t width,
                              float deviation)
{
    const char *weight =
        net_weight(net, module, "weight", SHAPE(x.width, width), NORMAL(deviation));
    return add_bias(net, module, (struct flow){NODE(net, "MatMul", NULL, x.name, weight), width});
}

static struct flow gpt2_layer(const struct transformer *model, struct flow x)
{
    struct net *net = model->net;
    int64_t width = x.width;
    float residual_deviation = DEVIATION / sqrtf(2 * (float)net->options.layers);
    struct flow y = layer_norm(net, "ln_1", x, GPT2_EPSILON);
    y = gpt2_dense(net, "attn.c_attn", y, 3 * width, DEVIATION);
    const char *parts[3];
    for (int i = 0; i < 3; i++) {
        struct flow part = {slice(net, y.name, i * width, (i + 1) * width), width};
        parts[i] = split_heads(model, part);
    }
    y = attend(model, parts[0], parts[1], parts[2]);
    x = add_dropped(net, x, gpt2_dense(net, "attn.c_proj", y, width, residual_deviation));
    y = gpt2_dense(net, "mlp.c_fc", layer_norm(net, "ln_2", x, GPT2_EPSILON), 4 * width, DEVIATION);
    y = net_apply(net, "Gelu", "approximate=tanh", y);
    return add_dropped(net, x, gpt2_dense(net, "mlp.c_proj", y, width, residual_deviation));
}

void net_gpt2(struct net *net)
{
    struct transformer model;
    if (!begin(&model, net) ||
        !net_require(net, net->options.length <= GPT2_POSITIONS, "length= must be at most 1024"))
        return;
    model.mask = causal_mask(&model);
    net->scope = "transformer.";
    const char *table = embedding_table(net, "wte", net->options.vocabulary);
    struct flow x = embed(net, table, model.ids);
    x = net_add(net, x, embed(net, embedding_table(net, "wpe", GPT2_POSITIONS), model.positions));
    x = net_dropout(net, x, DROPOUT_RATIO);
    for (int layer = 0; layer < net->options.layers; layer++) {
        net->scope = net_text(net, "transformer.h.%d.", layer);
        x = gpt2_layer(&model, x);
    }
    net->scope = "transformer.";
    tied_head(net, layer_norm(net, "ln_f", x, GPT2_EPSILON), table);
}

/* ---- LlamaForCausalLM, as Llama 3.2 configures it ---- */

#define MAX_HEAD_WIDTH 256
#define QUERIES_PER_KEY 4

/* Radians a position. Waves that turn under 4 times in 8192 positions slow by up to 32 times. */
static float rotary_frequency(int64_t pair, int64_t head_width)
{
    double frequency = pow(500000, -2.0 * (double)pair / (double)head_width);
    double turns = 8192 * frequency / (2 * M_PI);
    double kept = fmin(fmax((turns - 1) / 3, 0), 1);
    return (float)(frequency * (kept + (1 - kept) / 32));
}

static void add_rotary_tables(struct transformer *model)
{
    struct net *net = model->net;
    float frequencies[MAX_HEAD_WIDTH];
    for (int64_t i = 0; i < model->head_width; i++)
        frequencies[i] = rotary_frequency(i % (model->head_width / 2), model->head_width);
    const char *positions = as_column(net, NODE(net, "Cast", "to=1", model->positions));
    const char *angles = NODE(net, "Mul", NULL, positions,
                              net_constant(net, DTYPE_F32, SHAPE(model->head_width), frequencies));
    model->cosines = NODE(net, "Cos", NULL, angles);
    model->sines = NODE(net, "Sin", NULL, angles);
}

static const char *rotate(const struct transformer *model, const char *x)
{
    struct net *net = model->net;
    int64_t half = model->head_width / 2;
    const char *first = slice(net, x, 0, half);
    const char *second = NODE(net, "Neg", NULL, slice(net, x, half, 2 * half));
    const char *turned = NODE(net, "Concat", "axis=-1", second, first);
    turned = NODE(net, "Mul", NULL, turned, model->sines);
    return NODE(net, "Add", NULL, NODE(net, "Mul", NULL, x, model->cosines), turned);
}

static const char *repeat_heads(const struct transformer *model, const char *x, int64_t times)
{
    struct net *net = model->net;
    if (times == 1)
        return x;
    x = NODE(net, "Unsqueeze", NULL, x, net_ints(net, SHAPE(2)));
    x = NODE(net, "Expand", NULL, x, net_ints(net, SHAPE(1, 1, times, 1, 1)));
    return reshape(net, x, SHAPE(0, model->heads, -1, model->head_width));
}

static struct flow rms_norm(struct net *net, const char *module, struct flow x)
{
    const char *scale = net_weight(net, module, "weight", SHAPE(x.width), FILLED(1));
    const char *y = NODE(net, "Pow", NULL, x.name, net_float(net, 2));
    y = NODE(net, "ReduceMean", "keepdims=1", y, net_ints(net, SHAPE(-1)));
    y = NODE(net, "Sqrt", NULL, NODE(net, "Add", NULL, y, net_float(net, 1e-5f)));
    y = NODE(net, "Mul", NULL, x.name, NODE(net, "Reciprocal", NULL, y));
    return (struct flow){NODE(net, "Mul", NULL, scale, y), x.width};
}

static struct flow llama_layer(const struct transformer *model, struct flow x)
{
    struct net *net = model->net;
    int64_t width = x.width, group = model->heads % QUERIES_PER_KEY ? 1 : QUERIES_PER_KEY;
    struct flow y = rms_norm(net, "input_layernorm", x);
    const char *queries = split_heads(model, project(net, "self_attn.q_proj", y, width));
    const char *keys = split_heads(model, project(net, "self_attn.k_proj", y, width / group));
    const char *values = split_heads(model, project(net, "self_attn.v_proj", y, width / group));
    queries = rotate(model, queries);
    keys = repeat_heads(model, rotate(model, keys), group);
    y = attend(model, queries, keys, repeat_heads(model, values, group));
    x = net_add(net, x, project(net, "self_attn.o_proj", y, width));

    y = rms_norm(net, "post_attention_layernorm", x);
    const char *gate = project(net, "mlp.gate_proj", y, 4 * width).name;
    gate = NODE(net, "Mul", NULL, gate, NODE(net, "Sigmoid", NULL, gate));
    y = project(net, "mlp.up_proj", y, 4 * width);
    y.name = NODE(net, "Mul", NULL, gate, y.name);
    return net_add(net, x, project(net, "mlp.down_proj", y, width));
}

void net_llama(struct net *net)
{
    struct transformer model;
    if (!begin(&model, net) ||
        !net_require(net, model.head_width % 2 == 0 && model.head_width <= MAX_HEAD_WIDTH,
                     "width= divided by heads= must be even and at most 256"))
        return;
    model.mask = causal_mask(&model);
    add_rotary_tables(&model);
    net->scope = "model.";
    const char *table = embedding_table(net, "embed_tokens", net->options.vocabulary);
    struct flow x = embed(net, table, model.ids);
    for (int layer = 0; layer < net->options.layers; layer++) {
        net->scope = net_text(net, "model.layers.%d.", layer);
        x = llama_layer(&model, x);
    }
    net->scope = "model.";
    tied_head(net, rms_norm(net, "norm", x), table);
}
