/*
 * Reads what PyTorch's exporters say of the original model. The newer one writes Python values into
 * metadata, with every name between single quotes. The older one has only the names of its nodes.
 * A model that ebbtrain saved lists its training nodes in the same way.
 */
#include "io/model/onnx/reader.h"

#include <fnmatch.h>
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
        model_metadata(reader->model, key) || !model_metadata_fits(reader->model, key, bytes))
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

static void remember_if_norm_weight(struct reader *reader, const char *name)
{
    struct export_hints *hints = reader->hints;
    if (hints->norm_weights.count >= MAX_MODEL_TENSORS ||
        (fnmatch("*norm*.weight", name, FNM_CASEFOLD) != 0 &&
         fnmatch("*ln_*.weight", name, 0) != 0))
        return;
    const char *copy = region_string(&reader->model->region, name);
    wire_has_memory(&reader->wire, copy && vector_push(&hints->norm_weights, copy));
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
        if (is_parameter)
            remember_if_norm_weight(reader, quotes.name);
        hints->batch_norm_count += strstr(quotes.name, "running_mean") != NULL;
        if (hints->declared.count < MAX_MODEL_TENSORS)
            wire_has_memory(&reader->wire,
                            table_put(&hints->declared, fingerprint_text(quotes.name, 0),
                                      is_parameter ? DECLARED_PARAMETER : DECLARED_BUFFER));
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

/* A list like ['', 'layer1', 'layer1.0', 'conv2d'], which ends with the call itself. */
void read_node_metadata(struct reader *reader, const struct field *entry, struct model_node *node)
{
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

/* A list of the names that went into a tensor. It means nothing without the list of parameters. */
void read_value_metadata(struct reader *reader, const struct field *entry,
                         struct model_tensor *tensor)
{
    struct export_hints *hints = reader->hints;
    struct wire *wire = &reader->wire;
    struct field value = value_of(reader, entry, "pkg.onnxscript.optimizer.folded_from");
    uint64_t key = fingerprint_text(tensor->name, 0);
    if (!value.number || !hints->declared.count || !model_tensor_is_stored(tensor) ||
        !dtype_is_float(tensor->dtype) || table_get(&hints->origin_by_tensor, key, NULL))
        return;
    struct origin origin = {0};
    for (struct quotes quotes = {value.offset, value.end}; next_quoted(wire, &quotes);
         origin.source_count++) {
        if (hints_declared(hints, quotes.name) != DECLARED_PARAMETER || origin.parameter_count++)
            continue;
        origin.parameter = region_string(&reader->model->region, quotes.name);
        wire_has_memory(wire, origin.parameter);
    }
    wire_has_memory(wire, vector_push(&hints->origins, origin) &&
                              table_put(&hints->origin_by_tensor, key, hints->origins.count - 1));
}
