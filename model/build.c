#include "model/build.h"

#include "base/sizes.h"

#include <errno.h>
#include <locale.h>
#include <string.h>

#define BLANKS " \t\n"

static ebb_status define(struct model *model, const char *name, struct model_tensor **tensor,
                         ebb_error *error)
{
    if (!*name || strlen(name) > MAX_NAME_BYTES)
        return fail(error, EBB_INVALID, "a tensor's name takes 1 to %d bytes", MAX_NAME_BYTES);
    if (model_find(model, name))
        return fail(error, EBB_INVALID, "the model already has a tensor named '%s'", name);
    *tensor = model_tensor_named(model, name);
    return *tensor ? EBB_OK : fail_memory(error);
}

static ebb_status fail_shape(const char *name, const struct shape *shape, ebb_error *error)
{
    return fail(error, EBB_INVALID,
                "'%s' cannot have shape %s: a dimension is out of range, or there are more than "
                "2^40 elements",
                name, format_shape(shape).text);
}

ebb_status model_add_input(struct model *model, const char *name, enum dtype dtype,
                           const struct shape *shape, const struct open_dims *open_dims,
                           ebb_error *error)
{
    if (!model_shape_is_valid(shape))
        return fail_shape(name, shape, error);
    struct model_tensor *input;
    TRY(define(model, name, &input, error));
    input->role = ROLE_INPUT;
    input->dtype = dtype;
    input->shape = *shape;
    input->open_dims = region_copy(&model->region, open_dims, sizeof *open_dims);
    return input->open_dims && vector_push(&model->inputs, input) ? EBB_OK : fail_memory(error);
}

ebb_status model_add_weight(struct model *model, const char *name, const struct shape *shape,
                            struct payload payload, ebb_error *error)
{
    if (!shape_is_valid(shape) || shape_elements(shape) == 0)
        return fail_shape(name, shape, error);
    struct model_tensor *weight;
    TRY(define(model, name, &weight, error));
    weight->reason = "added as a weight";
    bool stored = model_store(model, weight, ROLE_PARAMETER, DTYPE_F32, shape, payload);
    return stored ? EBB_OK : fail_memory(error);
}

ebb_status model_add_constant(struct model *model, const char *name, enum dtype dtype,
                              const struct shape *shape, const void *values, ebb_error *error)
{
    if (!shape_is_valid(shape))
        return fail_shape(name, shape, error);
    const void *bytes =
        region_copy(&model->region, values, (size_t)shape_elements(shape) * dtype_bytes(dtype));
    if (!bytes)
        return fail_memory(error);
    struct model_tensor *constant;
    TRY(define(model, name, &constant, error));
    constant->reason = "added as a constant";
    constant->from_node = true;
    struct payload payload = {.kind = PAYLOAD_MEMORY, .bytes = bytes};
    bool stored = model_store(model, constant, ROLE_CONSTANT, dtype, shape, payload);
    return stored ? EBB_OK : fail_memory(error);
}

/* ---- Attributes from text ---- */

static size_t occurrences(const char *text, char wanted)
{
    size_t count = 0;
    for (; *text; text++)
        count += *text == wanted;
    return count;
}

/* The point is '.' whatever the host's locale. Asking for "C" allocates nothing. */
static double parse_real(const char *text, char **end)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    double value = strtod_l(text, end, plain);
    freelocale(plain);
    return value;
}

/* Reads `attribute->count` numbers separated by commas. False if the text is anything else. */
static bool parse_numbers(const char *text, struct attribute *attribute, int64_t *ints,
                          float *floats)
{
    for (size_t i = 0; i < attribute->count; i++) {
        char *end;
        errno = 0;
        if (floats)
            floats[i] = (float)parse_real(text, &end);
        else
            ints[i] = strtoll(text, &end, 10);
        if (end == text || errno)
            return false;
        text = end + strspn(end, BLANKS);
        if (*text++ != (i + 1 < attribute->count ? ',' : '\0'))
            return false;
    }
    attribute->ints = ints;
    attribute->floats = floats;
    return true;
}

static ebb_status parse_value(struct model *model, const char *text, bool is_list,
                              struct attribute *attribute, ebb_error *error)
{
    if (!is_list && !strchr("+-.0123456789", *text)) {
        attribute->type = ATTRIBUTE_STRING;
        attribute->text = text;
        return EBB_OK;
    }
    bool is_float = strpbrk(text, ".eE") != NULL;
    attribute->type = is_list ? (is_float ? ATTRIBUTE_FLOATS : ATTRIBUTE_INTS)
                              : (is_float ? ATTRIBUTE_FLOAT : ATTRIBUTE_INT);
    attribute->count = is_list ? (*text ? occurrences(text, ',') + 1 : 0) : 1;
    void *numbers = region_alloc(&model->region, attribute->count, sizeof(int64_t));
    if (!numbers)
        return fail_memory(error);
    if (!parse_numbers(text, attribute, is_float ? NULL : numbers, is_float ? numbers : NULL))
        return fail(error, EBB_INVALID, "attribute '%s' has '%s' where %s", attribute->name, text,
                    is_list ? "numbers separated by commas belong" : "a number belongs");
    return EBB_OK;
}

static ebb_status parse_attributes(struct model *model, const char *given, struct model_node *node,
                                   ebb_error *error)
{
    char *text = region_string(&model->region, given);
    node->attributes =
        region_alloc(&model->region, occurrences(given, '='), sizeof *node->attributes);
    if (!text || !node->attributes)
        return fail_memory(error);
    while (*(text += strspn(text, BLANKS))) {
        char *equals = text + strcspn(text, "=" BLANKS);
        bool has_value = equals > text && *equals == '=' && !strchr(BLANKS, equals[1]);
        bool is_list = has_value && equals[1] == '[';
        char *value = equals + has_value + is_list;
        char *end = value + strcspn(value, is_list ? "]" : BLANKS);
        if (!has_value || (is_list && !*end))
            return fail(error, EBB_INVALID,
                        "'%s' is not an attribute: write them like \"strides=[2,2] group=4\"",
                        text);
        struct attribute *attribute = &node->attributes[node->attribute_count++];
        attribute->name = text;
        text = *end ? end + 1 : end;
        *equals = *end = '\0';
        TRY(parse_value(model, value, is_list, attribute, error));
    }
    return EBB_OK;
}

/* ---- Nodes ---- */

struct name_list {
    size_t count;
    const char **names;
};

/* Splits at commas and trims blanks. */
static ebb_status split_names(struct region *scratch, const char *given, struct name_list *list,
                              ebb_error *error)
{
    char *text = region_string(scratch, given);
    list->count = *given ? occurrences(given, ',') + 1 : 0;
    list->names = region_alloc(scratch, list->count, sizeof *list->names);
    if (!text || !list->names)
        return fail_memory(error);
    for (size_t i = 0; i < list->count; i++) {
        char *name = strsep(&text, ",");
        name += strspn(name, BLANKS);
        for (size_t length = strlen(name); length && strchr(BLANKS, name[length - 1]);)
            name[--length] = '\0';
        list->names[i] = name;
    }
    return EBB_OK;
}

static bool is_visible(const struct model *model, const struct model_tensor *tensor)
{
    const struct model_body *body = model->open_body;
    while (body && body != tensor->body)
        body = body->parent;
    return body == tensor->body;
}

static ebb_status find_visible(struct model *model, const char *name, struct model_tensor **tensor,
                               ebb_error *error)
{
    *tensor = model_find(model, name);
    if (!*tensor)
        return fail(error, EBB_INVALID, "nothing is named '%s' yet: add it before this node", name);
    if (!is_visible(model, *tensor))
        return fail(error, EBB_INVALID, "'%s' belongs to the subgraph '%s'", name,
                    (*tensor)->body->name);
    return EBB_OK;
}

/* An attribute that takes a subgraph names one that has been closed here, and is still free. */
static ebb_status connect_bodies(const struct model *model, struct model_node *node,
                                 ebb_error *error)
{
    for (size_t i = 0; i < node->attribute_count && model_node_is_among(node, "If Loop Scan");
         i++) {
        struct attribute *attribute = &node->attributes[i];
        if (attribute->type != ATTRIBUTE_STRING)
            continue;
        FOR_EACH (body, &model->bodies)
            if ((*body)->name && strcmp((*body)->name, attribute->text) == 0 &&
                (*body)->parent == model->open_body && !(*body)->is_owned &&
                (i == 0 || attribute[-1].body != *body))
                attribute->body = *body;
        if (!attribute->body)
            return fail(error, EBB_INVALID, "no unused subgraph here is named '%s'",
                        attribute->text);
        attribute->type = ATTRIBUTE_GRAPH;
        attribute->text = NULL;
    }
    return EBB_OK;
}

static ebb_status connect_inputs(struct model *model, const struct name_list *inputs,
                                 struct model_node *node, ebb_error *error)
{
    node->input_count = inputs->count;
    node->inputs = region_alloc(&model->region, inputs->count, sizeof *node->inputs);
    if (!node->inputs)
        return fail_memory(error);
    for (size_t i = 0; i < inputs->count; i++)
        if (*inputs->names[i])
            TRY(find_visible(model, inputs->names[i], &node->inputs[i], error));
    return EBB_OK;
}

/* Checks every name before it defines one, so that a refused node leaves the model as it was. */
static ebb_status connect_outputs(struct model *model, const struct name_list *outputs,
                                  struct model_node *node, ebb_error *error)
{
    if (outputs->count == 0 || outputs->count > MAX_NODE_OPERANDS || !*outputs->names[0])
        return fail(error, EBB_INVALID, "a node takes 1 to %d outputs", MAX_NODE_OPERANDS);
    for (size_t i = 0; i < outputs->count; i++) {
        const char *name = outputs->names[i];
        bool taken = model_find(model, name) != NULL;
        for (size_t earlier = 0; *name && earlier < i; earlier++)
            taken |= strcmp(name, outputs->names[earlier]) == 0;
        if (taken)
            return fail(error, EBB_INVALID, "the model already has a tensor named '%s'", name);
    }
    node->output_count = outputs->count;
    node->outputs = region_alloc(&model->region, outputs->count, sizeof *node->outputs);
    if (!node->outputs)
        return fail_memory(error);
    for (size_t i = 0; i < outputs->count; i++) {
        if (i > 0 && !*outputs->names[i])
            continue;
        TRY(define(model, outputs->names[i], &node->outputs[i], error));
        node->outputs[i]->producer = node;
        node->outputs[i]->body = model->open_body;
    }
    node->name = node->outputs[0]->name;
    return EBB_OK;
}

static void mark_statistics(const struct model_node *node)
{
    for (size_t i = 3; model_node_is(node, "BatchNormalization") && i < 5; i++) {
        struct model_tensor *statistic = model_node_input(node, i);
        if (statistic && model_tensor_is_stored(statistic) && dtype_is_float(statistic->dtype)) {
            statistic->role = ROLE_STATISTIC;
            statistic->reason = "a running statistic of BatchNorm";
        }
    }
}

static ebb_status add_node(struct model *model, struct region *scratch, const char *op_type,
                           const char *inputs, const char *outputs, const char *attributes,
                           ebb_error *error)
{
    if (model->nodes.count >= MAX_MODEL_NODES)
        return fail(error, EBB_INVALID, "a model has at most %d nodes", MAX_MODEL_NODES);
    struct model_node *node = region_alloc(&model->region, 1, sizeof *node);
    if (!node || !(node->op_type = region_string(&model->region, op_type)) ||
        !vector_reserve(&model->nodes, model->nodes.count + 1))
        return fail_memory(error);
    struct name_list input_names, output_names;
    TRY(split_names(scratch, inputs, &input_names, error));
    TRY(split_names(scratch, outputs, &output_names, error));
    if (attributes)
        TRY(parse_attributes(model, attributes, node, error));
    TRY(connect_inputs(model, &input_names, node, error));
    TRY(connect_bodies(model, node, error));
    TRY(connect_outputs(model, &output_names, node, error));
    node->body = model->open_body;
    for (size_t i = 0; i < node->attribute_count; i++)
        if (node->attributes[i].body)
            node->attributes[i].body->is_owned = true;
    model->nodes.items[model->nodes.count++] = node;
    mark_statistics(node);
    return EBB_OK;
}

ebb_status model_add_node(struct model *model, const char *op_type, const char *inputs,
                          const char *outputs, const char *attributes, ebb_error *error)
{
    struct region scratch = {0};
    ebb_status status = add_node(model, &scratch, op_type, inputs, outputs, attributes, error);
    region_free(&scratch);
    if (status != EBB_OK)
        error_prefix(error, "node '%s' (%s)", outputs, op_type);
    return status;
}

ebb_status model_add_output(struct model *model, const char *name, ebb_error *error)
{
    struct model_tensor *output = model_find(model, name);
    if (model->open_body || (output && output->body))
        return fail(error, EBB_INVALID, "output '%s' must be added outside every subgraph", name);
    if (!output)
        return fail(error, EBB_INVALID, "output '%s' is no tensor of the model: add its node first",
                    name);
    FOR_EACH (other, &model->outputs)
        if (*other == output)
            return fail(error, EBB_INVALID, "'%s' is an output already", name);
    return vector_push(&model->outputs, output) ? EBB_OK : fail_memory(error);
}

/* ---- Subgraphs ---- */

/* With `defines` the names are new ones, and else they are those of tensors in sight. */
static ebb_status list_body_values(struct model *model, const char *names, bool defines,
                                   struct body_value **values, size_t *count, ebb_error *error)
{
    struct name_list list;
    TRY(split_names(&model->region, names, &list, error));
    if (!(*values = region_alloc(&model->region, list.count, sizeof **values)))
        return fail_memory(error);
    for (size_t i = 0; i < list.count; i++)
        TRY((defines ? define : find_visible)(model, list.names[i], &(*values)[i].tensor, error));
    *count = list.count;
    return EBB_OK;
}

ebb_status model_open_body(struct model *model, const char *name, const char *inputs,
                           ebb_error *error)
{
    struct model_body *body;
    TRY(model_new_body(model, model->open_body, &body, error));
    TRY(list_body_values(model, inputs, true, &body->inputs, &body->input_count, error));
    if (!(body->name = region_string(&model->region, name)))
        return fail_memory(error);
    for (size_t i = 0; i < body->input_count; i++) {
        body->inputs[i].tensor->body = body;
        body->inputs[i].tensor->is_body_input = true;
    }
    model->open_body = body;
    return EBB_OK;
}

ebb_status model_close_body(struct model *model, const char *outputs, ebb_error *error)
{
    struct model_body *body = model->open_body;
    if (!body)
        return fail(error, EBB_INVALID, "no subgraph is open");
    TRY(list_body_values(model, outputs, false, &body->outputs, &body->output_count, error));
    model->open_body = body->parent ? model->bodies.items[body->parent->index] : NULL;
    return EBB_OK;
}
