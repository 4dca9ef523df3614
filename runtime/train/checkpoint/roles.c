/* Which of import's rules decided what the run trains, and so what its checkpoints hold. */
#include "model/roles/roles.h"
#include "model/handle.h"
#include "runtime/train/checkpoint/checkpoint.h"

/* A number of 32 bits. It is absent for ROLES_BY_USE. */
#define SECTION_ROLES "roles"

ebb_status roles_save(const struct model *model, struct archive_writer *writer, ebb_error *error)
{
    const uint32_t revision = ROLES_LATEST;
    return model->is_of_version_1 ? EBB_OK
                                  : archive_add(writer, KIND_TRAINER, SECTION_ROLES, &revision,
                                                sizeof revision, error);
}

bool ebb_checkpoint_has_earlier_roles(const ebb_checkpoint *checkpoint, const ebb_model *model)
{
    return checkpoint && model && !model->model.is_of_version_1 &&
           !archive_find(&checkpoint->archive, KIND_TRAINER, SECTION_ROLES);
}

/* A tensor that is only held back has its place in a trainer, and takes the checkpoint's values. */
ebb_status roles_check(const struct model *model, const ebb_checkpoint *checkpoint,
                       ebb_error *error)
{
    if (!model->is_regrouped || archive_find(&checkpoint->archive, KIND_TRAINER, SECTION_ROLES))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s was saved by a release that found other weights in %s. Call "
                "ebb_model_apply_earlier_roles() on the model when it has been opened",
                checkpoint->archive.file.name, model->source);
}

ebb_status ebb_model_apply_earlier_roles(ebb_model *model, ebb_error *error)
{
    if (!model)
        return fail_null(error);
    bool has_other_roles = model->model.roles_revision > ROLES_BY_USE;
    if (has_other_roles)
        TRY(model_reopen(&model->model, ROLES_BY_USE, error));
    model->model.is_of_version_1 = true;
    bool noted = !has_other_roles ||
                 model_note(&model->model,
                            "This run began with an earlier ebbtrain, and goes on with the weights "
                            "that that one chose to train. A new run would train other ones: "
                            "`ebbtrain inspect` shows which.");
    return noted ? EBB_OK : fail_memory(error);
}
