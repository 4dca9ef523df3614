/* Saving a checkpoint, and how often that can be afforded. */
#include "base/clock.h"
#include "base/sizes.h"
#include "io/wear.h"
#include "model/handle.h"
#include "runtime/train/checkpoint/checkpoint.h"
#include "runtime/train/writes.h"

#include <math.h>
#include <stdio.h>

/* Below 2%, which leaves a margin for fetching the resident tiles again. */
#define TIME_SHARE 0.015
#define LEAST_INTERVAL_SECONDS 10.0
#define LEAST_INTERVAL_ON_FLASH_SECONDS 120.0
#define SECONDS_PER_DAY 86400.0

/* Until a save has been timed. */
#define CARD_BYTES_PER_SECOND 15e6
#define DISK_BYTES_PER_SECOND 100e6

static ebb_status check_sections(const struct ebb_checkpoint_options *options, ebb_error *error)
{
    for (size_t i = 0; i < options->section_count; i++) {
        const struct ebb_section *section = options->sections ? &options->sections[i] : NULL;
        if (!section || !section->name || (section->bytes && !section->contents))
            return fail(error, EBB_INVALID, "section %zu lacks its name or its contents", i);
        if (section->bytes > EBB_MAX_SECTION_BYTES)
            return fail(error, EBB_INVALID, "the section %s takes %s, and the limit is %s",
                        section->name, format_bytes(section->bytes).text,
                        format_bytes(EBB_MAX_SECTION_BYTES).text);
    }
    return EBB_OK;
}

static ebb_status write_sections(struct ebb_trainer *trainer, struct archive_writer *writer,
                                 const struct ebb_checkpoint_options *options, ebb_error *error)
{
    TRY(parts_save(trainer, writer, error));
    for (size_t i = 0; i < options->section_count; i++) {
        const struct ebb_section *section = &options->sections[i];
        TRY(archive_add(writer, KIND_USER, section->name, section->contents, section->bytes,
                        error));
    }
    return tensors_save(trainer, writer, error);
}

static ebb_status write_file(struct ebb_trainer *trainer, const char *path,
                             const struct ebb_checkpoint_options *options, ebb_error *error)
{
    char *previous_path = NULL;
    if (options->keeps_previous && asprintf(&previous_path, "%s" EBB_PREVIOUS_SUFFIX, path) < 0)
        return fail_memory(error);
    struct archive_writer *writer;
    uint64_t earlier_bytes = tally_kept_bytes();
    struct file *in_ram = trainer->checkpoints.file_in_ram;
    ebb_status status = in_ram ? archive_create_in(in_ram, &writer, error)
                               : archive_create(path, tensors_saved_bytes(trainer), &writer, error);
    if (status == EBB_OK)
        status = write_sections(trainer, writer, options, error);
    if (status == EBB_OK)
        status = archive_commit(writer, previous_path, error);
    archive_writer_close(writer);
    trainer->engine.ledger.written_bytes += tally_kept_bytes() - earlier_bytes;
    free(previous_path);
    return status;
}

ebb_status ebb_checkpoint_save(ebb_trainer *trainer, const char *path,
                               const struct ebb_checkpoint_options *given, ebb_error *error)
{
    if (!trainer || !path)
        return fail_null(error);
    struct checkpoint_history *history = &trainer->checkpoints;
    struct ebb_checkpoint_options options;
    sized_struct_read(&options, sizeof options, given);
    TRY(check_sections(&options, error));
    TRY(ebb_trainer_load(trainer, error));
    if (!trainer->engine.identity.key)
        TRY(model_identify(&trainer->engine.identity, trainer->engine.model, error));
    if (history->file_in_ram)
        return write_file(trainer, path, &options, error);

    bool replaces_damaged = history->damaged_key == fingerprint_text(path, 0);
    options.keeps_previous &= !replaces_damaged;
    double start_seconds = clock_seconds();
    TRY(write_file(trainer, path, &options, error));
    history->save_seconds = clock_seconds() - start_seconds;
    if (replaces_damaged)
        history->damaged_key = 0;
    /* The checkpoint needs nothing from the model's files, but a saved model would. */
    ebb_status status =
        model_check_unchanged(&trainer->engine.identity, trainer->engine.model, error);
    if (status != EBB_OK)
        error_prefix(error, "%s is saved", path);
    return status;
}

/* What the run has had to spend, counting what it has spent, unless the account has filled. */
static double available_bytes(const struct engine *engine, uint64_t disk, double bytes,
                              double day_bytes, double seconds)
{
    double left_bytes = ledger_left_bytes(&engine->ledger, disk);
    if (left_bytes > bytes)
        left_bytes += (double)(engine->ledger.written_bytes + engine->board.paging.written_bytes);
    return fmin(day_bytes, fmax(left_bytes, 0) + day_bytes * seconds / SECONDS_PER_DAY);
}

/*
 * Checkpoints may take half of what paging and the planned ones leave of the allowance. Where they
 * leave little, each makes the steps wait for its bytes to be earned, and that wait is its cost.
 */
static double interval_for_wear(const struct ebb_trainer *trainer, uint64_t disk, double bytes,
                                double day_bytes)
{
    const struct ebb_forecast *step = &trainer->engine.forecast;
    double steps = (double)board_planned_batches(&trainer->engine.board, step->batch) /
                   trainer->engine.board.options->accumulate;
    double seconds = steps ? fmin(steps * step->step_seconds, SECONDS_PER_DAY) : SECONDS_PER_DAY;
    double paged_bytes = (double)step->paged_out_bytes * seconds / fmax(step->step_seconds, 1e-9);
    double saves = (double)trainer->engine.board.options->planned_checkpoints;
    if (trainer->checkpoints.held_room_bytes)
        saves = fmin(saves, 2); /* the best ones wait in RAM */
    double day_share = steps ? seconds / fmax(steps * step->step_seconds, 1e-9) : 0;
    double spare_bytes = available_bytes(&trainer->engine, disk, bytes, day_bytes, seconds) -
                         paged_bytes - (double)trainer->engine.state.file_bytes -
                         saves * day_share * bytes;
    double when_paced = bytes / day_bytes * SECONDS_PER_DAY / TIME_SHARE;
    return spare_bytes > 0 ? fmin(seconds * bytes / (spare_bytes / 2), when_paced) : when_paced;
}

void ebb_checkpoint_forecast(const ebb_trainer *trainer, const char *folder,
                             struct ebb_checkpoint_cost *result)
{
    struct wear wear = wear_of_folder(folder);
    struct ebb_checkpoint_cost cost = {.bytes = tensors_saved_bytes(trainer),
                                       .seconds = trainer->checkpoints.save_seconds};
    double rate = wear.is_card ? CARD_BYTES_PER_SECOND : DISK_BYTES_PER_SECOND;
    if (cost.seconds == 0)
        cost.seconds = (double)cost.bytes / rate;
    else
        rate = fmax(rate, (double)cost.bytes / cost.seconds);
    cost.model_seconds = (double)trainer_file_sizes(trainer).model_bytes / rate;
    cost.interval_seconds = fmax(cost.seconds / TIME_SHARE, LEAST_INTERVAL_SECONDS);

    uint64_t day_bytes = trainer->engine.board.options->max_writes_bytes;
    day_bytes = day_bytes ? day_bytes : wear.bytes_per_day;
    if (day_bytes && day_bytes != EBB_UNLIMITED)
        cost.interval_seconds =
            fmax(fmax(cost.interval_seconds, LEAST_INTERVAL_ON_FLASH_SECONDS),
                 interval_for_wear(trainer, wear.key, (double)cost.bytes, (double)day_bytes));
    sized_struct_write(result, &cost, sizeof cost);
}
