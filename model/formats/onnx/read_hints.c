/*
 * Reads what PyTorch's exporters say of the original model. The newer one writes Python values into
 * metadata, with every name between single quotes. The older one has only the names of its nodes.
 * A model that ebbtrain saved lists its training nodes in the same way.
 */
#include "model/formats/onnx/reader.h"

#include "base/sizes.h"
#include "model/formats/tokenizer_files.h"

#include <stdio.h>
#include <string.h>

#define WORD_BYTES 512 /* longer names are cut, and then match nothing */

/* A place in a text, which alternates between what is outside quotes and what is inside. */
struct quotes {
    uint64_t offset, end;
    char before[WORD_BYTES], name[WORD_BYTES];
};

static bool read_to_quote(struct wire *wire, struct quotes *quotes, char *text)
{
    size_t length = 0;
    char next = 0;
    while (quotes->offset < quotes->end && wire_bytes(wire, quotes->offset++, &next, 1) &&
           next != '\'')
        if (length + 1 < WORD_BYTES)
            text[length++] = next;
    text[length] = '\0';
    return next == '\'';
}

static bool next_quoted(struct wire *wire, struct quotes *quotes)
{
    return read_to_quote(wire, quotes, quotes->before) && read_to_quote(wire, quotes, quotes->name);
}

/* The entry's value, which is empty if it has another key. */
static struct field value_of(struct reader *reader, const struct field *entry, const char *key)
{
    struct field name = reader_find(reader, entry, ENTRY_KEY);
    bool matches = name.type == PB_WT_STRING && name.end - name.offset == strlen(key) &&
                   strcmp(wire_text(&reader->wire, &name), key) == 0;
    return matches ? reader_find(reader, entry, ENTRY_VALUE) : (struct field){0};
}

/* False for one that is past the limits, repeats a key or is no text, and so is kept as it is. */
static bool read_plain_entry(struct reader *reader, const struct field *entry)
{
    struct field name = reader_find(reader, entry, ENTRY_KEY);
    struct field value = reader_find(reader, entry, ENTRY_VALUE);
    if (name.type != PB_WT_STRING || value.type != PB_WT_STRING ||
        name.end - name.offset >= WORD_BYTES)
        return false;
    char key[WORD_BYTES] = "";
    uint64_t bytes = value.end - value.offset;
    if (!wire_bytes(&reader->wire, name.offset, key, name.end - name.offset) ||
        model_metadata(reader->model, key))
        return false;
    /* A file of the tokenizer stays where it is, and saving finds it there again. */
    if (strncmp(key, CARRIED_FILE_PREFIX, strlen(CARRIED_FILE_PREFIX)) == 0)
        return wire_has_memory(
            &reader->wire,
            model_set_tokenizer(reader->model, reader->model->files.items[0].path, NULL) == EBB_OK);
    if (!model_metadata_fits(reader->model, key, bytes))
        return false;
    char *text = calloc(1, bytes + 1);
    bool is_read = wire_has_memory(&reader->wire, text) &&
                   wire_bytes(&reader->wire, value.offset, text, bytes) && strlen(text) == bytes &&
                   wire_has_memory(&reader->wire, model_set_metadata(reader->model, key, text));
    free(text);
    return is_read;
}

bool read_model_metadata(struct reader *reader, const struct field *entry)
{
    struct table *nodes = &reader->hints->training_nodes;
    struct field value = value_of(reader, entry, TRAINING_NODES_KEY);
    for (struct quotes quotes = {value.offset, value.end};
         nodes->count < MAX_MODEL_NODES && next_quoted(&reader->wire, &quotes);)
        wire_has_memory(&reader->wire, table_put(nodes, fingerprint_text(quotes.name, 0), 1));
    return value.number != 0 || read_plain_entry(reader, entry);
}

static void declare(struct reader *reader, const struct quotes *line, enum declared_kind kind)
{
    struct export_hints *hints = reader->hints;
    const char *newline = strrchr(line->before, '\n');
    const char *placeholder = newline ? newline + 1 : line->before;
    const char *name = region_string(&hints->region, line->name);
    wire_has_memory(&reader->wire,
                    name && table_put(&hints->declared, fingerprint_text(name, 0), kind) &&
                        table_put(&hints->by_placeholder,
                                  fingerprint(placeholder, strcspn(placeholder, ":"), 0),
                                  hints->names.count) &&
                        vector_push(&hints->names, name));
}

/* Lines like "p_fc_weight: PARAMETER target='fc.weight'". */
void read_graph_metadata(struct reader *reader, const struct field *entry)
{
    struct export_hints *hints = reader->hints;
    struct field value =
        value_of(reader, entry, "pkg.torch.export.ExportedProgram.graph_signature");
    for (struct quotes quotes = {value.offset, value.end}; next_quoted(&reader->wire, &quotes);) {
        bool is_parameter = strstr(quotes.before, ": PARAMETER ") != NULL;
        if (!is_parameter && !strstr(quotes.before, ": BUFFER ") &&
            !strstr(quotes.before, ": CONSTANT_TENSOR "))
            continue;
        hints->batch_norm_count += strstr(quotes.name, "running_mean") != NULL;
        if (hints->names.count < MAX_MODEL_TENSORS)
            declare(reader, &quotes, is_parameter ? DECLARED_PARAMETER : DECLARED_BUFFER);
    }
}

/* Neighbouring nodes mostly share a module, and then share the string. */
static void set_module(struct reader *reader, struct model_node *node, const char *module)
{
    struct model *model = reader->model;
    const char *last =
        model->nodes.count ? model->nodes.items[model->nodes.count - 1]->module : NULL;
    if (!*module)
        return;
    node->module = last && strcmp(last, module) == 0 ? last : region_string(&model->region, module);
    wire_has_memory(&reader->wire, node->module);
}

static bool calls_batch_norm(const char *line)
{
    const char *target = strstr(line, "[target="),
               *word = target ? strstr(target, "batch_norm") : NULL;
    return word && word < target + strcspn(target, "]");
}

/* A line like "%y : ... [target=torch.ops.aten.embedding.default](args = (%p_weight, %x, 0), ...".
 */
static void read_call(struct reader *reader, const struct field *value,
                      const struct model_node *node)
{
    static const char embedding[] = "aten.embedding.default](args = (";
    struct export_hints *hints = reader->hints;
    char text[4 * WORD_BYTES] = "";
    if (!node->output_count || !node->outputs[0] || hints->calls.count >= MAX_MODEL_NODES ||
        !wire_bytes(&reader->wire, value->offset, text,
                    MIN(value->end - value->offset, sizeof text - 1)))
        return;
    /* A layer that a BatchNorm was folded into may have the norm's call, and not its own. */
    if (calls_batch_norm(text) && model_node_is_among(node, "Conv ConvTranspose Gemm"))
        return;
    struct call call = {.padding_row = -1};
    for (const char *at = strstr(text, "(args = "); at && (at = strchr(at, '%'));) {
        at++;
        if (call.argument_count < MAX_CALL_ARGUMENTS && *at && strchr("pbc", *at) && at[1] == '_')
            call.arguments[call.argument_count++] = fingerprint(at, strcspn(at, ",)]}"), 0);
    }
    const char *argument = strstr(text, embedding);
    for (int skipped = 0; argument && skipped < 2; skipped++) {
        argument += strcspn(argument, ",)");
        argument = *argument == ',' ? argument + 1 : NULL;
    }
    if (argument)
        call.padding_row = strtoll(argument, NULL, 10);
    wire_has_memory(&reader->wire, vector_push(&hints->calls, call) &&
                                       table_put(&hints->call_by_output,
                                                 fingerprint_text(node->outputs[0]->name, 0),
                                                 hints->calls.count - 1));
}

/* A list like ['', 'layer1', 'layer1.0', 'conv2d'], which ends with the call itself. */
void read_node_metadata(struct reader *reader, const struct field *entry, struct model_node *node)
{
    struct field call = value_of(reader, entry, "pkg.torch.onnx.fx_node");
    if (call.type == PB_WT_STRING)
        read_call(reader, &call, node);
    struct field value = value_of(reader, entry, "pkg.torch.onnx.name_scopes");
    char module[WORD_BYTES] = "", last[WORD_BYTES] = "";
    for (struct quotes quotes = {value.offset, value.end}; next_quoted(&reader->wire, &quotes);) {
        memcpy(module, last, WORD_BYTES);
        memcpy(last, quotes.name, WORD_BYTES);
    }
    set_module(reader, node, module);
}

/* In "/layer1/layer1.0/conv1/Conv", a numbered child repeats the name of its parent. */
void read_module_from_name(struct reader *reader, struct model_node *node)
{
    if (node->name[0] != '/' || strlen(node->name) >= WORD_BYTES)
        return;
    char module[WORD_BYTES];
    size_t length = 0, parent_length = 0;
    const char *parent = "";
    for (const char *part = node->name + 1, *end; (end = strchr(part, '/')); part = end + 1) {
        size_t part_length = (size_t)(end - part);
        if (parent_length && parent_length < part_length && part[parent_length] == '.' &&
            memcmp(part, parent, parent_length) == 0)
            length -= parent_length;
        else if (length)
            module[length++] = '.';
        memcpy(module + length, part, part_length);
        length += part_length;
        parent = part;
        parent_length = part_length;
    }
    module[length] = '\0';
    set_module(reader, node, module);
}

/* A value in PyTorch's graph is named after the function that made it, and then numbered. */
static uint32_t foldings_of(const char *name)
{
    static const struct {
        const char *functions;
        uint32_t foldings;
    } rows[] = {
        {" slice select narrow ", FOLDING_PICKS},
        {" expand expand_as repeat tile ", FOLDING_REPEATS},
        {" embedding index_select ", FOLDING_PICKS | FOLDING_REPEATS},
        {" add sub rsub mul div neg reciprocal exp log pow sqrt rsqrt abs clamp clamp_min "
         "clamp_max "
         "sin cos tanh sigmoid softplus softmax relu gelu silu sum mean cumsum norm layer_norm "
         "linalg_vector_norm _weight_norm linear matmul mm bmm addmm einsum where masked_fill tril "
         "triu pad index gather upsample_bilinear2d upsample_bicubic2d ",
         FOLDING_COMPUTES},
    };
    char word[WORD_BYTES + 2];
    const char *number = strrchr(name, '_');
    bool is_numbered = number && !number[1 + strspn(number + 1, "0123456789")];
    size_t length = MIN(is_numbered ? (size_t)(number - name) : strlen(name), WORD_BYTES - 1);
    snprintf(word, sizeof word, " %.*s ", (int)length, name);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (strstr(rows[i].functions, word))
            return rows[i].foldings;
    return 0;
}

/* A list of the names that went into a tensor. It means nothing without the list of parameters. */
void read_value_metadata(struct reader *reader, const struct field *entry,
                         struct model_tensor *tensor)
{
    struct export_hints *hints = reader->hints;
    struct wire *wire = &reader->wire;
    struct field value = value_of(reader, entry, "pkg.onnxscript.optimizer.folded_from");
    if (!value.number || !hints->declared.count || !model_tensor_is_stored(tensor) ||
        !dtype_is_float(tensor->dtype) || hints_origin(hints, tensor))
        return;
    struct origin origin = {.foldings = foldings_of(tensor->name)};
    for (struct quotes quotes = {value.offset, value.end}; next_quoted(wire, &quotes);
         origin.source_count++) {
        enum declared_kind kind = hints_declared(hints, quotes.name);
        origin.foldings |= kind ? 0 : foldings_of(quotes.name);
        if (kind != DECLARED_PARAMETER || origin.parameter_count++)
            continue;
        origin.parameter = region_string(&reader->model->region, quotes.name);
        wire_has_memory(wire, origin.parameter);
    }
    /* What comes before a lookup is arithmetic on its indices. */
    if (foldings_of(tensor->name) == (FOLDING_PICKS | FOLDING_REPEATS))
        origin.foldings = FOLDING_PICKS | FOLDING_REPEATS;
    wire_has_memory(wire, hints_add_origin(hints, tensor, origin));
}
