/*
 * How rows become a model's samples. It travels in the model's metadata as JSON, so that scoring
 * needs no flags and standardizes as training did.
 */
#ifndef DATA_TABLE_RECIPE_H
#define DATA_TABLE_RECIPE_H

#include "model/model.h"

struct feature {
    const char *name;
    double mean, scale; /* the model sees (value - mean) / scale */
};

/* All zeros is none. */
struct table_recipe {
    struct region region;
    VECTOR(struct feature) features;
    uint64_t window;
    const char *label; /* a column's name, or NULL */
    bool targets_input;
    bool is_channels_first; /* a sample is [features, window], and not [window, features] */
};

/* Leaves it empty if `model` is NULL or has none. The caller frees it whatever happens. */
ebb_status table_recipe_read(const struct model *model, struct table_recipe *recipe,
                             ebb_error *error);
void table_recipe_free(struct table_recipe *recipe);

/* For the caller to free. NULL if memory ran out. */
char *table_recipe_text(const struct table_recipe *recipe);

static inline float feature_standardized(const struct feature *feature, float value)
{
    return (float)((value - feature->mean) / feature->scale);
}

#endif
