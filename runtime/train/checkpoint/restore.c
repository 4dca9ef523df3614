/* Opening a checkpoint, or the one before it, and putting a trainer back as it was. */
#include "base/sizes.h"
#include "model/handle.h"
#include "runtime/train/checkpoint/checkpoint.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

struct previous_path {
    char text[PATH_MAX + sizeof EBB_PREVIOUS_SUFFIX];
};

static struct previous_path previous_of(const char *path)
{
    struct previous_path previous;
    snprintf(previous.text, sizeof previous.text, "%s" EBB_PREVIOUS_SUFFIX, path);
    return previous;
}

/* A file that cannot be looked at is not taken for absent, or a run would start over. */
static bool is_absent(const char *path)
{
    return access(path, F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR);
}

bool ebb_checkpoint_exists(const char *path)
{
    return path && !(is_absent(path) && is_absent(previous_of(path).text));
}

bool ebb_checkpoint_is_too_new(const char *path)
{
    return path &&
           archive_version(is_absent(path) ? previous_of(path).text : path) > ARCHIVE_VERSION;
}

static ebb_status open_file(ebb_checkpoint *checkpoint, const char *path, ebb_error *error)
{
    const void *record;
    size_t bytes;
    archive_close(&checkpoint->archive);
    TRY(archive_open(path, &checkpoint->archive, error));
    TRY(archive_load(&checkpoint->archive, KIND_TRAINER, "progress", &record, &bytes, error));
    if (bytes < sizeof checkpoint->progress)
        return fail(error, EBB_INVALID, "%s is damaged: its progress is cut short", path);
    memcpy(&checkpoint->progress, record, sizeof checkpoint->progress);
    return EBB_OK;
}

static ebb_status open_newest_whole(ebb_checkpoint *checkpoint, const char *path, ebb_error *error)
{
    struct previous_path previous = previous_of(path);
    /* A save that was cut off between its two renamings leaves only the one before. */
    if (is_absent(path) && !is_absent(previous.text))
        return open_file(checkpoint, previous.text, error);
    ebb_error damage;
    ebb_status status = open_file(checkpoint, path, &damage);
    if (status == EBB_OK)
        return EBB_OK;
    if (status == EBB_NO_MEMORY || checkpoint->archive.version > ARCHIVE_VERSION ||
        is_absent(previous.text))
        return fail(error, status, "%s", damage.message);

    status = open_file(checkpoint, previous.text, error);
    if (status != EBB_OK) {
        error_append(error, ", and %s", damage.message);
        return status;
    }
    checkpoint->damaged_key = fingerprint_text(path, 0);
    checkpoint->damage = region_string(&checkpoint->archive.region, damage.message);
    return checkpoint->damage ? EBB_OK : fail_memory(error);
}

ebb_status ebb_checkpoint_open(const char *path, ebb_checkpoint **checkpoint, ebb_error *error)
{
    if (!path || !checkpoint)
        return fail_null(error);
    if (!(*checkpoint = calloc(1, sizeof **checkpoint)))
        return fail_memory(error);
    ebb_status status = open_newest_whole(*checkpoint, path, error);
    if (status != EBB_OK) {
        ebb_checkpoint_close(*checkpoint);
        *checkpoint = NULL;
    }
    return status;
}

void ebb_checkpoint_close(ebb_checkpoint *checkpoint)
{
    if (checkpoint)
        archive_close(&checkpoint->archive);
    free(checkpoint);
}

void ebb_checkpoint_describe(const ebb_checkpoint *checkpoint, struct ebb_checkpoint_info *result)
{
    struct ebb_checkpoint_info info = {.path = checkpoint->archive.file.name,
                                       .damage = checkpoint->damage,
                                       .batches = checkpoint->progress.batches_done};
    sized_struct_write(result, &info, sizeof info);
}

ebb_status ebb_checkpoint_section(ebb_checkpoint *checkpoint, const char *name,
                                  const void **contents, size_t *bytes, ebb_error *error)
{
    if (!checkpoint || !name || !contents)
        return fail_null(error);
    return archive_load(&checkpoint->archive, KIND_USER, name, contents, bytes, error);
}

ebb_status ebb_checkpoint_matches(ebb_checkpoint *checkpoint, const ebb_model *model, bool *matches,
                                  ebb_error *error)
{
    if (!checkpoint || !model || !matches)
        return fail_null(error);
    uint64_t key;
    TRY(model_key(&model->model, &key, error));
    *matches = key == checkpoint->progress.model_key;
    checkpoint->matched_model = *matches ? &model->model : NULL;
    return EBB_OK;
}

static ebb_status check_model(struct ebb_trainer *trainer, const ebb_checkpoint *checkpoint,
                              ebb_error *error)
{
    uint64_t *key = &trainer->engine.identity.key;
    if (!*key && checkpoint->matched_model == trainer->engine.model)
        *key = checkpoint->progress.model_key;
    TRY(model_identify(&trainer->engine.identity, trainer->engine.model, error));
    if (*key == checkpoint->progress.model_key)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s was saved from another model than %s: the nodes, the first weights, the head "
                "or the adapters differ",
                checkpoint->archive.file.name, trainer->engine.model->source);
}

/* Nothing that a failure may have touched is kept: the page file, the plans or the homes. */
static ebb_status revive(struct ebb_trainer *trainer, ebb_error *error)
{
    pager_close(trainer->engine.board.pager);
    trainer->engine.board.pager = NULL;
    trainer->engine.active = NULL;
    trainer->engine.awaited_samples = 0;
    trainer->engine.failure = (ebb_error){0};
    engine_drop_programs(&trainer->engine);
    state_free(&trainer->engine.state);
    return trainer->engine.stepper->plan(&trainer->engine, error);
}

static ebb_status replace_state(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                enum restored what, ebb_error *error)
{
    if (engine_deactivate(&trainer->engine, NULL) != EBB_OK ||
        (trainer->engine.board.pager && pager_drain(trainer->engine.board.pager, NULL) != EBB_OK))
        TRY(revive(trainer, error));
    trainer->engine.progress.batches_done = 0;
    trainer->engine.progress.accumulation = (struct accumulation){0};
    if (what == RESTORES_ALL)
        TRY(parts_restore(trainer, checkpoint, error));
    TRY(tensors_restore(trainer, &checkpoint->archive, what, error));
    return model_check_unchanged(&trainer->engine.identity, trainer->engine.model, error);
}

static ebb_status restore(ebb_trainer *trainer, ebb_checkpoint *checkpoint, enum restored what,
                          ebb_error *error)
{
    if (!trainer || !checkpoint)
        return fail_null(error);
    TRY(check_model(trainer, checkpoint, error));
    if (what == RESTORES_ALL)
        TRY(parts_check(trainer, checkpoint, error));
    TRY(tensors_check(trainer, checkpoint, what, error));
    trainer->front.has_key = false;
    ebb_error cause;
    if (replace_state(trainer, checkpoint, what, &cause) != EBB_OK)
        return engine_break(&trainer->engine, &cause, error);
    if (checkpoint->damage)
        trainer->checkpoints.damaged_key = checkpoint->damaged_key;
    return EBB_OK;
}

ebb_status ebb_checkpoint_restore(ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                  ebb_error *error)
{
    return restore(trainer, checkpoint, RESTORES_ALL, error);
}

ebb_status ebb_checkpoint_restore_weights(ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                          ebb_error *error)
{
    if (trainer && trainer->engine.board.options->cluster)
        return fail(error, EBB_INVALID,
                    "restoring the weights alone is for one board, not a cluster");
    return restore(trainer, checkpoint, RESTORES_WEIGHTS, error);
}
