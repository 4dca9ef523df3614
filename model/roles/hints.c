#include "model/roles/hints.h"

enum declared_kind hints_declared(const struct export_hints *hints, const char *name)
{
    uint64_t kind;
    return table_get(&hints->declared, fingerprint_text(name, 0), &kind) ? (enum declared_kind)kind
                                                                         : UNDECLARED;
}

const struct origin *hints_origin(const struct export_hints *hints,
                                  const struct model_tensor *tensor)
{
    uint64_t index;
    return table_get(&hints->origin_by_tensor, fingerprint_text(tensor->name, 0), &index)
               ? &hints->origins.items[index]
               : NULL;
}

bool hints_add_origin(struct export_hints *hints, const struct model_tensor *tensor,
                      struct origin origin)
{
    return vector_push(&hints->origins, origin) &&
           table_put(&hints->origin_by_tensor, fingerprint_text(tensor->name, 0),
                     hints->origins.count - 1);
}

const char *hints_source(const struct export_hints *hints, const struct model_tensor *tensor)
{
    const struct origin *origin = hints_origin(hints, tensor);
    return origin && origin->parameter ? origin->parameter : tensor->name;
}

const struct call *hints_call(const struct export_hints *hints, const struct model_node *node)
{
    uint64_t index;
    return node->output_count && node->outputs[0] &&
                   table_get(&hints->call_by_output, fingerprint_text(node->outputs[0]->name, 0),
                             &index)
               ? &hints->calls.items[index]
               : NULL;
}

const char *hints_argument(const struct export_hints *hints, const struct call *call,
                           size_t argument)
{
    uint64_t index;
    return table_get(&hints->by_placeholder, call->arguments[argument], &index)
               ? hints->names.items[index]
               : NULL;
}

void hints_free(struct export_hints *hints)
{
    region_free(&hints->region);
    table_free(&hints->declared);
    vector_free(&hints->names);
    table_free(&hints->by_placeholder);
    table_free(&hints->origin_by_tensor);
    table_free(&hints->call_by_output);
    vector_free(&hints->origins);
    vector_free(&hints->calls);
    table_free(&hints->training_nodes);
}
