/* The public calls on a model's metadata. */
#include "model/classes.h"
#include "model/handle.h"

const char *ebb_model_metadata(const ebb_model *model, const char *key)
{
    return model && key ? model_metadata(&model->model, key) : NULL;
}

ebb_status ebb_model_set_metadata(ebb_model *model, const char *key, const char *value,
                                  ebb_error *error)
{
    if (!model || !key)
        return fail_null(error);
    if (value && !model_metadata_fits(&model->model, key, strlen(value)))
        return fail(error, EBB_INVALID,
                    "'%s' does not fit the metadata of %s, whose limits are %d keys and 1 MiB", key,
                    model->model.source, MAX_METADATA_KEYS);
    bool names_classes = value && strcmp(key, EBB_CLASSES_KEY) == 0;
    bool is_set = model_set_metadata(&model->model, key, value) &&
                  (!names_classes || model_rename_classes(&model->model, value));
    return is_set ? EBB_OK : fail_memory(error);
}
