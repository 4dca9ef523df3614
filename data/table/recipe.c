#include "data/table/recipe.h"

#include <ebbtrain/data.h>
#include <jansson.h>

static ebb_status fail_damaged(const struct model *model, ebb_error *error)
{
    return fail(error, EBB_INVALID, "%s: its metadata %s is damaged", model->source, EBB_TABLE_KEY);
}

static ebb_status unpack(const struct model *model, json_t *object, struct table_recipe *recipe,
                         ebb_error *error)
{
    json_t *names, *means, *scales, *label;
    json_int_t window;
    int targets_input, is_channels_first;
    if (json_unpack(object, "{s:o,s:o,s:o,s:I,s:o,s:b,s:b}", "columns", &names, "mean", &means,
                    "scale", &scales, "window", &window, "label", &label, "targets_input",
                    &targets_input, "channels_first", &is_channels_first) ||
        window < 1 || !json_array_size(names))
        return fail_damaged(model, error);
    recipe->window = (uint64_t)window;
    recipe->targets_input = targets_input;
    recipe->is_channels_first = is_channels_first;
    if (json_is_string(label) &&
        !(recipe->label = region_string(&recipe->region, json_string_value(label))))
        return fail_memory(error);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const json_t *mean = json_array_get(means, i);
        double scale = json_number_value(json_array_get(scales, i));
        if (!name || !json_is_number(mean) || scale <= 0)
            return fail_damaged(model, error);
        struct feature feature = {region_string(&recipe->region, name), json_number_value(mean),
                                  scale};
        if (!feature.name || !vector_push(&recipe->features, feature))
            return fail_memory(error);
    }
    return EBB_OK;
}

ebb_status table_recipe_read(const struct model *model, struct table_recipe *recipe,
                             ebb_error *error)
{
    *recipe = (struct table_recipe){0};
    const char *text = model ? model_metadata(model, EBB_TABLE_KEY) : NULL;
    if (!text)
        return EBB_OK;
    json_t *object = json_loads(text, 0, NULL);
    ebb_status status = unpack(model, object, recipe, error);
    json_decref(object);
    return status;
}

void table_recipe_free(struct table_recipe *recipe)
{
    vector_free(&recipe->features);
    region_free(&recipe->region);
}

char *table_recipe_text(const struct table_recipe *recipe)
{
    json_t *names = json_array(), *means = json_array(), *scales = json_array();
    int failed = 0;
    FOR_EACH (feature, &recipe->features)
        failed |= json_array_append_new(names, json_string(feature->name)) |
                  json_array_append_new(means, json_real(feature->mean)) |
                  json_array_append_new(scales, json_real(feature->scale));
    json_t *object = json_pack("{s:o,s:o,s:o,s:I,s:s?,s:b,s:b}", "columns", names, "mean", means,
                               "scale", scales, "window", (json_int_t)recipe->window, "label",
                               recipe->label, "targets_input", recipe->targets_input,
                               "channels_first", recipe->is_channels_first);
    char *text = failed ? NULL : json_dumps(object, JSON_COMPACT);
    json_decref(object);
    return text;
}
