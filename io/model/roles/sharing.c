/*
 * Exporters merge weights that happen to be equal, and copy one that is really tied. Training would
 * then move separate weights as one, and a tied one apart. These steps put the sharing back.
 */
#include "io/model/roles/survey.h"

#include "base/random.h"
#include "base/sizes.h"
#include "io/model/layers.h"
#include "io/model/payload.h"

#include <string.h>

#define TIE_SAMPLES 16

static bool is_float_initializer(const struct model_tensor *tensor)
{
    return tensor && model_tensor_is_stored(tensor) && !tensor->from_node &&
           dtype_is_float(tensor->dtype) && tensor->shape.rank > 0 &&
           shape_elements(&tensor->shape) > 0;
}

static bool store_copy(struct model *model, struct model_tensor *copy,
                       const struct model_tensor *original)
{
    copy->producer = NULL;
    return model_store(model, copy, ROLE_CONSTANT, original->dtype, &original->shape,
                       original->payload);
}

/* ---- The older exporter: each duplicate is an Identity of the first ---- */

static bool is_merged_duplicate(const struct survey *survey, const struct model_node *node)
{
    const struct model_tensor *source = model_node_input(node, 0);
    bool is_named_scalar = source && model_tensor_is_stored(source) && !source->from_node &&
                           source->shape.rank == 0 && !name_is_generated(source->name);
    if (!model_node_is(node, "Identity") || node->body ||
        !(is_float_initializer(source) || is_named_scalar) || node->output_count != 1 ||
        !node->outputs[0] || node->outputs[0]->dtype != DTYPE_NONE)
        return false;
    const struct use *all = &survey->uses[source->index];
    bool is_tied_head = (all->kinds & USE_TABLE) && (all->kinds & USE_MATRIX);
    return all->reader_count > 1 && !is_tied_head;
}

ebb_status split_behind_identity(struct survey *survey)
{
    struct model *model = survey->model;
    size_t kept = 0;
    FOR_EACH (node, &model->nodes) {
        if (!is_merged_duplicate(survey, *node))
            model->nodes.items[kept++] = *node;
        else if (!store_copy(model, (*node)->outputs[0], (*node)->inputs[0]))
            return fail_memory(survey->error);
    }
    model->nodes.count = kept;
    return EBB_OK;
}

/* ---- The newer exporter: the layers of a fresh model share one tensor of ones, one of zeros ----
 */

enum sharing { UNEXAMINED, LEFT_ALONE, FILLED, FILLED_AND_TAKEN };

static ebb_status is_filled(const struct survey *survey, const struct model_tensor *tensor,
                            bool *filled)
{
    float values[1024], first = 0;
    uint64_t elements = (uint64_t)shape_elements(&tensor->shape);
    *filled = true;
    for (uint64_t done = 0; done < elements && *filled; done += COUNT_OF(values)) {
        size_t count = MIN(elements - done, COUNT_OF(values));
        TRY(payload_read(survey->model, tensor, 0, done, count, DTYPE_F32, values, survey->error));
        first = done ? first : values[0];
        for (size_t i = 0; i < count; i++)
            *filled &= values[i] == first;
    }
    return EBB_OK;
}

/* Whether `name` differs from `own` only as the older exporter numbers a module's later calls. */
static bool is_later_call(const char *own, const char *name)
{
    const char *leaf = strrchr(own, '.');
    size_t length = leaf ? (size_t)(leaf - own) : 0;
    if (!leaf || strncmp(own, name, length) != 0 || name[length] != '_')
        return false;
    return strcmp(name + length + 1 + strspn(name + length + 1, "0123456789"), leaf) == 0;
}

/* The name that this reader's weight had in PyTorch, or NULL. The list of parameters must agree. */
static ebb_status own_name(struct survey *survey, const struct model_tensor *shared,
                           const struct use *use, const char **name)
{
    const struct export_hints *hints = survey->hints;
    TRY(name_for_use(survey, use, name));
    if (!hints->declared.count) {
        if (*name && is_later_call(shared->name, *name))
            *name = shared->name;
        return EBB_OK;
    }
    if (*name && hints_declared(hints, *name))
        return EBB_OK;
    const struct origin *origin = hints_origin(hints, shared);
    const char *leaf = strrchr(origin && origin->parameter ? origin->parameter : shared->name, '.');
    *name = NULL;
    if (!leaf || !use->first->module)
        return EBB_OK;
    const char *sibling = region_format(&survey->scratch, "%s%s", use->first->module, leaf);
    if (!sibling)
        return fail_memory(survey->error);
    *name = hints_declared(hints, sibling) ? sibling : NULL;
    return EBB_OK;
}

/* Whether a reader with no name to go by still seems to hold the tensor as a weight of its own. */
static bool is_weight_use(const struct survey *survey, const struct model_tensor *shared,
                          const struct use *use)
{
    if (use->kinds & (USE_LAYER | USE_LAYER_BIAS | USE_STATISTIC))
        return true;
    if (use->kinds & USE_NORM)
        return !survey->hints->declared.count && !name_is_generated(shared->name);
    return !survey->hints->declared.count && !name_is_generated(shared->name) &&
           shared->shape.rank == 1 && shared->shape.dims[0] > 1 &&
           (use->kinds & (USE_ADDED | USE_MULTIPLIED));
}

static bool is_same_payload(const struct model_tensor *a, const struct model_tensor *b)
{
    return a->payload.kind == b->payload.kind && a->payload.bytes == b->payload.bytes &&
           a->payload.file == b->payload.file && a->payload.offset == b->payload.offset;
}

/* Points the input at the copy of that name, or at one under a new name made from `stem`. */
static ebb_status use_copy(struct survey *survey, struct model_tensor **input, const char *name,
                           const char *stem)
{
    struct model *model = survey->model;
    struct model_tensor *copy = name ? model_find(model, name) : NULL;
    if (!copy || !is_same_payload(copy, *input)) {
        for (size_t number = model->tensors.count; !name || model_find(model, name); number++)
            if (!(name = region_format(&survey->scratch, "%s_%zu", stem, number)))
                return fail_memory(survey->error);
        copy = model_tensor_named(model, name);
        if (!copy || !store_copy(model, copy, *input))
            return fail_memory(survey->error);
        copy->flattened = (*input)->shape.rank > 1 && hints_origin(survey->hints, *input);
    }
    *input = copy;
    return EBB_OK;
}

static ebb_status split_input(struct survey *survey, struct model_node *node, size_t slot,
                              bool owners_only, uint8_t *sharing)
{
    struct model_tensor *shared = node->inputs[slot];
    struct use use = use_through(survey->uses, node, slot);
    if (!use.first)
        return EBB_OK;
    const char *name;
    TRY(own_name(survey, shared, &use, &name));
    bool has_list = survey->hints->declared.count > 0;
    bool is_weight = (name && has_list) || is_weight_use(survey, shared, &use);
    bool is_owner = name && strcmp(name, shared->name) == 0;
    if (owners_only && !is_owner)
        return EBB_OK;
    /* A norm without parameters must not follow the parameter that its ones were merged with. */
    if (!is_weight && (use.kinds & USE_NORM) && hints_declared(survey->hints, shared->name))
        return use_copy(survey, &node->inputs[slot], NULL, "val");
    if (!is_weight)
        return EBB_OK;
    if (is_owner || (*sharing == FILLED && !(name && has_list))) {
        *sharing = FILLED_AND_TAKEN;
        return EBB_OK;
    }
    return use_copy(survey, &node->inputs[slot], name, shared->name);
}

static ebb_status examine(struct survey *survey, const struct model_tensor *tensor,
                          uint8_t *sharing)
{
    const struct use *use = &survey->uses[tensor->index];
    bool filled = false;
    if (is_float_initializer(tensor) && use->reader_count > 1 && !(use->kinds & USE_TABLE))
        TRY(is_filled(survey, tensor, &filled));
    *sharing = filled ? FILLED : LEFT_ALONE;
    return EBB_OK;
}

static ebb_status split_inputs(struct survey *survey, bool owners_only, uint8_t *sharing)
{
    FOR_EACH (node, &survey->model->nodes) {
        for (size_t slot = 0; slot < (*node)->input_count; slot++) {
            const struct model_tensor *input = (*node)->inputs[slot];
            if (input && sharing[input->index] == UNEXAMINED)
                TRY(examine(survey, input, &sharing[input->index]));
            if (input && sharing[input->index] != LEFT_ALONE)
                TRY(split_input(survey, *node, slot, owners_only, &sharing[input->index]));
        }
    }
    return EBB_OK;
}

/* The layer that the tensor is named after keeps it. If there is none, the first reader does. */
ebb_status split_filled(struct survey *survey)
{
    uint8_t *sharing = region_alloc(&survey->scratch, survey->model->tensors.count, 1);
    if (!sharing)
        return fail_memory(survey->error);
    TRY(split_inputs(survey, true, sharing));
    return split_inputs(survey, false, sharing);
}

/* ---- The newer exporter again: a bias of zeros, as a fresh layer has, is left out ---- */

/* The length of a bias for the node, or 0 if it has one or takes none. */
static int64_t missing_bias_length(const struct survey *survey, struct model_node *node)
{
    struct layer layer;
    const struct attribute *beta = model_attribute(node, "beta");
    if (model_node_is(node, "MatMul") || model_node_input(node, 2) ||
        (beta && !(beta->floats && beta->count && *beta->floats == 1)) ||
        !(layer_is_linear(node, &layer) || layer_is_convolution(node, &layer)) ||
        layer.weight != node->inputs[1] || !node->output_count || !node->outputs[0])
        return 0;
    const struct use *after = &survey->uses[node->outputs[0]->index];
    const struct model_tensor *added = model_node_is(after->first, "Add")
                                           ? model_node_input(after->first, !after->first_slot)
                                           : NULL;
    if (added && model_tensor_is_stored(added) && is_vector_like(&added->shape))
        return 0;
    int64_t groups = layer.out_axis == 1 ? model_node_integer(node, "group", 1) : 1;
    return groups == 1 ? layer.weight->shape.dims[layer.out_axis] : 0;
}

ebb_status restore_zero_biases(struct survey *survey)
{
    struct model *model = survey->model;
    FOR_EACH (item, &model->nodes) {
        struct model_node *node = *item;
        int64_t length = missing_bias_length(survey, node);
        if (!length || !model_name_ends_with(node->inputs[1]->name, ".weight"))
            continue;
        struct model_tensor *weight = node->inputs[1];
        int stem_length = (int)(strlen(weight->name) - strlen("weight"));
        const char *name = region_format(&survey->scratch, "%.*sbias", stem_length, weight->name);
        if (name &&
            (hints_declared(survey->hints, name) != DECLARED_PARAMETER || model_find(model, name)))
            continue;
        struct model_tensor *bias = name ? model_tensor_named(model, name) : NULL;
        struct model_tensor *inputs[] = {node->inputs[0], weight, bias};
        node->inputs = region_copy(&model->region, inputs, sizeof inputs);
        node->input_count = COUNT_OF(inputs);
        if (!bias || !node->inputs ||
            !model_store(model, bias, ROLE_CONSTANT, weight->dtype, &SHAPE(length),
                         (struct payload){PAYLOAD_UNIFORM}))
            return fail_memory(survey->error);
    }
    return EBB_OK;
}

/* ---- And the bias that it makes in folding BatchNorm is named after the layer's input ---- */

static bool has_bias_named_after_input(const struct model_node *node)
{
    const struct model_tensor *input = model_node_input(node, 0), *bias = model_node_input(node, 2);
    if (!model_node_is_among(node, "Conv ConvTranspose Gemm") || !input ||
        !is_float_initializer(bias))
        return false;
    size_t length = strlen(input->name);
    return strncmp(bias->name, input->name, length) == 0 &&
           strcmp(bias->name + length, "_bias") == 0;
}

/* Of two such layers on one input, only one's bias reaches the file. */
ebb_status note_lost_bias(struct survey *survey)
{
    struct model *model = survey->model;
    const struct model_node **owners =
        region_alloc(&survey->scratch, model->tensors.count, sizeof *owners);
    if (!owners)
        return fail_memory(survey->error);
    FOR_EACH (node, &model->nodes) {
        if (!has_bias_named_after_input(*node))
            continue;
        const struct model_tensor *bias = (*node)->inputs[2];
        const struct model_node *owner = owners[bias->index];
        owners[bias->index] = *node;
        if (!owner)
            continue;
        bool noted = model_note(
            model,
            "The exporter gave '%s' and '%s' the one bias '%s' when it folded BatchNorm, so this "
            "file does not compute what the PyTorch model does. Export with optimize=False.",
            owner->name, (*node)->name, bias->name);
        return noted ? EBB_OK : fail_memory(survey->error);
    }
    return EBB_OK;
}

/* ---- Both: a tied head becomes a transposed copy of the embedding ---- */

/* Judges by a few elements, which must not all be alike. */
static ebb_status is_transposed_copy(const struct survey *survey, const struct model_tensor *head,
                                     const struct model_tensor *table, bool *is_copy)
{
    uint64_t rows = (uint64_t)table->shape.dims[0], columns = (uint64_t)table->shape.dims[1];
    bool varies = false;
    float ours = 0, theirs = 0;
    *is_copy = true;
    for (uint64_t i = 0; i < TIE_SAMPLES && *is_copy; i++) {
        uint64_t row = random_bits(1, i) % rows, column = random_bits(2, i) % columns;
        float previous = ours;
        TRY(payload_read(survey->model, table, 0, row * columns + column, 1, DTYPE_F32, &ours,
                         survey->error));
        TRY(payload_read(survey->model, head, 0, column * rows + row, 1, DTYPE_F32, &theirs,
                         survey->error));
        *is_copy = ours == theirs;
        varies |= i > 0 && ours != previous;
    }
    *is_copy &= varies;
    return EBB_OK;
}

/* Makes `head` the result of a Transpose of `table`, at the front of the graph. */
static bool compute_by_transpose(struct model *model, struct model_tensor *head,
                                 struct model_tensor *table)
{
    struct model_tensor **operands =
        region_copy(&model->region, (struct model_tensor *[]){table, head}, 2 * sizeof head);
    struct model_node *node = region_alloc(&model->region, 1, sizeof *node);
    if (!operands || !node || !vector_push(&model->nodes, node))
        return false;
    *node = (struct model_node){head->name, "Transpose", 1, 1, 0, operands, operands + 1};
    memmove(model->nodes.items + 1, model->nodes.items, (model->nodes.count - 1) * sizeof node);
    model->nodes.items[0] = node;
    model_unstore(model, head);
    head->producer = node;
    return true;
}

static bool is_matrix_used_as(const struct survey *survey, const struct model_tensor *tensor,
                              enum use_kind kind)
{
    return is_float_initializer(tensor) && tensor->shape.rank == 2 &&
           (survey->uses[tensor->index].kinds & kind);
}

ebb_status tie_copied_head(struct survey *survey)
{
    struct model *model = survey->model;
    struct model_tensor *head = NULL, *table = NULL;
    FOR_EACH (node, &model->nodes) {
        struct model_tensor *factor = model_node_input(*node, 1);
        if (model_node_is(*node, "MatMul") && is_matrix_used_as(survey, factor, USE_MATRIX))
            head = factor;
    }
    for (size_t i = 0; head && !table && i < model->stored.count; i++) {
        struct model_tensor *other = model->stored.items[i];
        bool is_copy = false;
        if (other != head && is_matrix_used_as(survey, other, USE_TABLE) &&
            other->dtype == head->dtype &&
            shape_equal(&head->shape, &SHAPE(other->shape.dims[1], other->shape.dims[0])))
            TRY(is_transposed_copy(survey, head, other, &is_copy));
        table = is_copy ? other : NULL;
    }
    if (!table)
        return EBB_OK;
    const struct origin *origin = hints_origin(survey->hints, head);
    bool was_tied = origin && origin->parameter && strcmp(origin->parameter, table->name) == 0;
    bool done =
        (!was_tied || compute_by_transpose(model, head, table)) &&
        model_note(model, "The head '%s' equals the transposed embedding '%s'. %s", head->name,
                   table->name,
                   was_tied ? "The exporter copied it from there, so the two are tied again."
                            : "If PyTorch ties them, they now train apart: export with "
                              "optimize=False, or do_constant_folding=False, to keep the tie.");
    return done ? EBB_OK : fail_memory(survey->error);
}
