/* Treats rows that come from no file as the model's training table was treated. */
#include "data/table/recipe.h"
#include "model/handle.h"

#include <ebbtrain/data.h>

static ebb_status apply(const struct model *model, struct table_recipe *recipe, float *values,
                        size_t rows, size_t columns, ebb_error *error)
{
    TRY(table_recipe_read(model, recipe, error));
    if (!recipe->features.count)
        return fail(error, EBB_INVALID, "%s was not trained on a table: it has no metadata %s",
                    model->source, EBB_TABLE_KEY);
    if (columns != recipe->features.count)
        return fail(error, EBB_INVALID, "%s was trained on %zu columns, and these rows have %zu",
                    model->source, recipe->features.count, columns);
    for (size_t i = 0; i < rows * columns; i++)
        values[i] = feature_standardized(&recipe->features.items[i % columns], values[i]);
    return EBB_OK;
}

ebb_status ebb_standardize(const ebb_model *model, float *values, size_t rows, size_t columns,
                           ebb_error *error)
{
    if (!model || !values)
        return fail(error, EBB_INVALID, "%s was given a NULL pointer", __func__);
    struct table_recipe recipe;
    ebb_status status = apply(&model->model, &recipe, values, rows, columns, error);
    table_recipe_free(&recipe);
    return status;
}
