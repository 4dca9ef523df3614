/* `ebbtrain inspect`: what is in a model, what would be trained and why, and the least budget. */
#include "runtime/fit/setup/forecast.h"
#include "tools/chat_view.h"
#include "tools/commands/commands.h"

#include <inttypes.h>
#include <string.h>

#define WIDEST_NAME 64

typedef bool tensor_lister(const ebb_model *model, size_t index, struct ebb_tensor_info *info);

static const char *const type_names[] = {
    [EBB_FLOAT] = "float", [EBB_INTEGER] = "integer", [EBB_BOOL] = "bool"};

static const char *const role_names[] = {
    [EBB_ROLE_INPUT] = "input",         [EBB_ROLE_OUTPUT] = "output",
    [EBB_ROLE_TRAINED] = "trained",     [EBB_ROLE_FROZEN] = "frozen",
    [EBB_ROLE_STATISTIC] = "statistic", [EBB_ROLE_CONSTANT] = "constant",
};

/* A model that cannot be trained as it stands is still worth a look, so `why_not` is no failure. */
struct least_budget {
    uint64_t bytes; /* 0 if there is none */
    ebb_error why_not;
};

/* Fixes the model's open dimensions, so it comes after they are listed. */
static ebb_status find_least_budget(struct setup *setup, struct least_budget *least,
                                    ebb_error *error)
{
    *least = (struct least_budget){0};
    if (setup->arguments->data)
        TRY(setup_open_data(setup, DATA_TO_PLAN, error));
    else if (setup_open_data(setup, DATA_TO_PLAN, &least->why_not) != EBB_OK)
        return EBB_OK;
    if (ebb_least_budget(setup->model, &setup->options, &least->bytes, &least->why_not) != EBB_OK)
        least->bytes = 0;
    return EBB_OK;
}

/* ---- As text ---- */

static void print_tensors(const ebb_model *model, const char *title, tensor_lister *list)
{
    struct ebb_tensor_info tensor = {.size = sizeof tensor};
    size_t name_width = 0;
    for (size_t i = 0; list(model, i, &tensor); i++)
        name_width = MAX(name_width, MIN(strlen(tensor.name), WIDEST_NAME));

    print_line(stdout, "%s", title);
    for (size_t i = 0; list(model, i, &tensor); i++) {
        char shape[EBB_MAX_RANK * 24] = "scalar", *end = shape;
        for (int axis = 0; axis < tensor.rank; axis++) {
            end = stpcpy(end, axis ? " x " : "");
            end += tensor.dims[axis] < 0 ? sprintf(end, "?")
                                         : sprintf(end, "%" PRId64, tensor.dims[axis]);
        }
        bool is_renamed = tensor.torch_name && strcmp(tensor.torch_name, tensor.name) != 0;
        if (list == ebb_model_weight)
            print_line(stdout, "  %-*s  %-20s %-9s  %s%s%s", (int)name_width, tensor.name, shape,
                       role_names[tensor.role], tensor.reason ? tensor.reason : "",
                       is_renamed ? "; PyTorch's " : "", is_renamed ? tensor.torch_name : "");
        else
            print_line(stdout, "  %-*s  %s, %s", (int)name_width, tensor.name, shape,
                       type_names[tensor.type]);
    }
}

static void print_nodes(const ebb_model *model)
{
    struct ebb_node_info node = {.size = sizeof node};
    size_t count = 0, unsupported = 0;
    for (; ebb_model_node(model, count, &node); count++) {
        if (node.supported)
            continue;
        if (unsupported++ == 0)
            print_line(stdout, "Unsupported nodes");
        print_line(stdout, "  %-24s %s", node.op_type, node.name ? node.name : "");
    }
    print_line(stdout, "Nodes: %zu, of which %zu unsupported", count, unsupported);
}

static ebb_status inspect_as_text(struct setup *setup, ebb_error *error)
{
    const ebb_model *model = setup->model;
    print_tensors(model, "Inputs", ebb_model_input);
    print_tensors(model, "Outputs", ebb_model_output);
    print_tensors(model, "Stored tensors", ebb_model_weight);
    print_nodes(model);
    print_line(stdout, "Parameters: %" PRIu64 " trained, %" PRIu64 " frozen",
               count_elements(model, EBB_ROLE_TRAINED), count_elements(model, EBB_ROLE_FROZEN));
    tell_notes(&standard_output, model);

    struct least_budget least;
    TRY(find_least_budget(setup, &least, error));
    if (setup->recipe)
        choices_tell(&standard_output, setup);
    if (setup->data_info.kind == EBB_DATA_CHATS)
        TRY(chat_view_print(setup->data, error));
    if (!least.bytes) {
        print_line(stdout, "Least budget: none, because %s", least.why_not.message);
        return EBB_OK;
    }
    char batch[32] = "the default batch";
    if (setup->options.batch)
        snprintf(batch, sizeof batch, "batch %zu", setup->options.batch);
    print_line(stdout, "Least budget: --budget %" PRIu64 "M, to train with %s at %s",
               round_up(least.bytes, MIB) / MIB, optimizer_names[setup->options.optimizer], batch);
    return EBB_OK;
}

/* ---- As JSON ---- */

static json_t *tensors_json(const ebb_model *model, tensor_lister *list)
{
    json_t *tensors = json_array();
    struct ebb_tensor_info tensor = {.size = sizeof tensor};
    for (size_t i = 0; list(model, i, &tensor); i++) {
        json_t *shape = json_array();
        for (int axis = 0; axis < tensor.rank; axis++)
            shape = json_appended(shape, json_integer(tensor.dims[axis]));
        const struct json_member members[] = {
            {"name", json_text(tensor.name)},
            {"torch_name", json_text(tensor.torch_name)},
            {"type", json_text(type_names[tensor.type])},
            {"shape", shape},
            {"role", json_text(role_names[tensor.role])},
            {"reason", json_text(tensor.reason)},
        };
        tensors = json_appended(tensors, json_with(json_object(), members, COUNT_OF(members)));
    }
    return tensors;
}

static json_t *model_json(const ebb_model *model)
{
    json_t *unsupported = json_array(), *notes = json_array();
    struct ebb_node_info node = {.size = sizeof node};
    size_t nodes = 0;
    for (; ebb_model_node(model, nodes, &node); nodes++)
        if (!node.supported)
            unsupported =
                json_appended(unsupported, json_pack("{soso}", "name", json_text(node.name),
                                                     "op_type", json_text(node.op_type)));
    for (size_t i = 0; ebb_model_note(model, i); i++)
        notes = json_appended(notes, json_text(ebb_model_note(model, i)));

    const struct json_member members[] = {
        {"inputs", tensors_json(model, ebb_model_input)},
        {"outputs", tensors_json(model, ebb_model_output)},
        {"tensors", tensors_json(model, ebb_model_weight)},
        {"trained_parameters", json_count(count_elements(model, EBB_ROLE_TRAINED))},
        {"frozen_parameters", json_count(count_elements(model, EBB_ROLE_FROZEN))},
        {"nodes", json_count(nodes)},
        {"unsupported_nodes", unsupported},
        {"notes", notes},
    };
    return json_with(json_object(), members, COUNT_OF(members));
}

static ebb_status inspect_as_json(struct setup *setup, ebb_error *error)
{
    json_t *description = model_json(setup->model);
    struct least_budget least;
    ebb_status status = find_least_budget(setup, &least, error);
    json_t *sample = NULL;
    if (status == EBB_OK && setup->data_info.kind == EBB_DATA_CHATS)
        status = chat_view_json(setup->data, &sample, error);
    if (sample)
        description = json_with(description, &(struct json_member){"sample", sample}, 1);
    if (status != EBB_OK) {
        json_decref(description);
        return status;
    }
    const struct json_member members[] = {
        {"least_budget_bytes", least.bytes ? json_count(least.bytes) : json_null()},
        {"cannot_train", json_text(least.bytes ? NULL : least.why_not.message)},
    };
    if (setup->recipe)
        description = json_with_choices(description, setup);
    return print_json(json_with(description, members, COUNT_OF(members)), error);
}

ebb_status command_inspect(struct setup *setup, ebb_error *error)
{
    /* With data, it shows what `train` would make of the same flags. */
    setup->takes_recipe = setup->arguments->data != NULL;
    TRY(setup_open_model(setup, error));
    return setup->arguments->json ? inspect_as_json(setup, error) : inspect_as_text(setup, error);
}
