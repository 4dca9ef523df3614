/* Setting a model's metadata, for a caller or from a file. */
#include "model/metadata.h"

#include "model/classes.h"
#include "model/formats/gguf/layout.h"
#include "model/handle.h"

#define OWN_PREFIX "ebbtrain."

bool is_own_metadata_key(const char *key)
{
    return strncmp(key, OWN_PREFIX, strlen(OWN_PREFIX)) == 0 && strcmp(key, GGUF_LAYOUT_KEY) != 0;
}

ebb_status model_take_metadata(struct model *model, const char *key, const char *value,
                               ebb_error *error)
{
    if (value && !model_metadata_fits(model, key, strlen(value)))
        return fail(error, EBB_INVALID,
                    "'%s' does not fit the metadata of %s, whose limits are %d keys and 1 MiB", key,
                    model->source, MAX_METADATA_KEYS);
    bool names_classes = value && strcmp(key, EBB_CLASSES_KEY) == 0;
    bool is_set = model_set_metadata(model, key, value) &&
                  (!names_classes || model_rename_classes(model, value));
    return is_set ? EBB_OK : fail_memory(error);
}

const char *ebb_model_metadata(const ebb_model *model, const char *key)
{
    return model && key ? model_metadata(&model->model, key) : NULL;
}

ebb_status ebb_model_set_metadata(ebb_model *model, const char *key, const char *value,
                                  ebb_error *error)
{
    return model && key ? model_take_metadata(&model->model, key, value, error) : fail_null(error);
}
