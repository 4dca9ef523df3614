#include "runtime/train/checkpoint/held.h"

#include "base/clock.h"
#include "base/output.h"
#include "base/sizes.h"
#include "runtime/static/static.h"
#include "runtime/train/writes.h"

#include <stdio.h>
#include <sys/mman.h>

/* For the caller's sections, and for what the estimate of a file's size misses. */
#define SLACK_BYTES (64 * KIB)

bool held_has_room(const ebb_trainer *trainer)
{
    return trainer->checkpoints.held_room_bytes > 0;
}

/*
 * The room holds two, since a save that fails must leave the one before. Other steppers hand all
 * spare room to their caches.
 */
bool held_make_room(ebb_trainer *trainer)
{
    struct engine *engine = &trainer->engine;
    if (held_has_room(trainer) || engine->stepper != &static_stepper)
        return held_has_room(trainer);
    uint64_t bytes = 2 * (trainer_file_sizes(trainer).checkpoint_bytes + SLACK_BYTES);
    if (!engine_take_spare_ram(engine, bytes))
        return false;
    trainer->checkpoints.held_room_bytes = bytes;
    return true;
}

void held_give_up_room(ebb_trainer *trainer)
{
    engine_give_back_spare_ram(&trainer->engine, trainer->checkpoints.held_room_bytes);
    trainer->checkpoints.held_room_bytes = 0;
}

bool held_begin(ebb_trainer *trainer, struct held_checkpoint *next)
{
    *next = (struct held_checkpoint){0};
    int descriptor = held_has_room(trainer) ? memfd_create("checkpoint", MFD_CLOEXEC) : -1;
    if (descriptor < 0)
        return false;
    char *name;
    bool is_named = asprintf(&name, "/proc/self/fd/%d", descriptor) >= 0;
    if (file_adopt(&next->file, descriptor, is_named ? name : NULL, NULL) != EBB_OK)
        return false;
    trainer->checkpoints.file_in_ram = &next->file;
    return true;
}

bool held_end(ebb_trainer *trainer, struct held_checkpoint *next, bool is_saved,
              struct held_checkpoint *held)
{
    trainer->checkpoints.file_in_ram = NULL;
    void *contents = is_saved ? mmap(NULL, next->file.bytes, PROT_READ, MAP_SHARED | MAP_POPULATE,
                                     next->file.descriptor, 0)
                              : MAP_FAILED;
    if (contents == MAP_FAILED) {
        held_close(next);
        return false;
    }
    held_close(held);
    *held = (struct held_checkpoint){next->file, contents};
    return true;
}

ebb_status held_write(ebb_trainer *trainer, const struct held_checkpoint *held, const char *path,
                      ebb_error *error)
{
    struct output output;
    uint64_t earlier_bytes = tally_kept_bytes();
    double start_seconds = clock_seconds();
    TRY(output_open_private(path, held->file.bytes, &output, error));
    ebb_status status = file_write(&output.file, 0, held->contents, held->file.bytes, error);
    if (status == EBB_OK)
        status = output_commit(&output, error);
    output_close(&output);
    trainer->engine.ledger.written_bytes += tally_kept_bytes() - earlier_bytes;
    trainer->checkpoints.save_seconds = clock_seconds() - start_seconds;
    return status;
}

void held_close(struct held_checkpoint *held)
{
    if (held->contents)
        munmap(held->contents, held->file.bytes);
    file_close(&held->file);
    held->contents = NULL;
}
