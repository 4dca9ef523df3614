/* What data has told the model: its metadata, and the sizes of its inputs. */
#include "model/handle.h"
#include "runtime/train/checkpoint/checkpoint.h"

#define KIND_METADATA "metadata"
#define KIND_INPUT "input"

ebb_status metadata_save(struct ebb_trainer *trainer, struct archive_writer *writer,
                         ebb_error *error)
{
    FOR_EACH (entry, &trainer->engine.model->metadata)
        TRY(archive_add(writer, KIND_METADATA, entry->key, entry->value, strlen(entry->value),
                        error));
    FOR_EACH (input, &trainer->engine.model->inputs) {
        const struct shape *shape = &(*input)->shape;
        TRY(archive_add(writer, KIND_INPUT, (*input)->name, shape->dims,
                        (size_t)shape->rank * sizeof *shape->dims, error));
    }
    return EBB_OK;
}

static ebb_status apply_input(struct archive *archive, ebb_model *model, const char *name,
                              ebb_error *error)
{
    const void *contents;
    size_t bytes;
    TRY(archive_load(archive, KIND_INPUT, name, &contents, &bytes, error));
    const int64_t *dims = contents;
    int rank = (int)(bytes / sizeof *dims);
    bool is_fixed = rank > 1;
    for (int axis = 1; axis < rank; axis++)
        is_fixed &= dims[axis] != OPEN_DIM;
    return is_fixed ? ebb_model_set_input_shape(model, name, rank - 1, dims + 1, error) : EBB_OK;
}

ebb_status ebb_checkpoint_apply_metadata(ebb_checkpoint *checkpoint, ebb_model *model,
                                         ebb_error *error)
{
    if (!checkpoint || !model)
        return fail_null(error);
    struct archive *archive = &checkpoint->archive;
    for (size_t i = model->model.metadata.count; i-- > 0;) {
        const char *key = model->model.metadata.items[i].key;
        if (!archive_find(archive, KIND_METADATA, key))
            TRY(ebb_model_set_metadata(model, key, NULL, error));
    }
    FOR_EACH (section, &archive->sections) {
        if (strncmp(section->name, KIND_METADATA "/", sizeof KIND_METADATA) != 0)
            continue;
        const char *key = section->name + sizeof KIND_METADATA;
        const void *value;
        TRY(archive_load(archive, KIND_METADATA, key, &value, NULL, error));
        TRY(ebb_model_set_metadata(model, key, value, error));
    }
    FOR_EACH (input, &model->model.inputs)
        TRY(apply_input(archive, model, (*input)->name, error));
    return EBB_OK;
}
