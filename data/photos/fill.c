/* Decoding the photos that a pack lacks, and naming all that cannot be. */
#include "data/photos/pack.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "data/sources/cache.h"

#include <math.h>

#define MAX_NAMED_FAILURES 8
#define REPORT_SECONDS 10
#define MISSING UINT32_MAX

/* Of a pack's entry and its place in the table, while both grow. */
#define BYTES_PER_ENTRY 160

struct filling {
    const struct source_request *request;
    const struct photo_folder *folder;
    struct pack *pack;
    uint8_t *pixels;
    uint64_t held_bytes; /* of the room, by all but the decoder */
    size_t damaged, too_large;
    uint64_t most_bytes; /* that one of those too large takes */
    ebb_error failures;
};

/* A file that cannot be looked at gets a key all the same, and its message from the decoder. */
static uint64_t key_of(const struct photo_folder *folder, const char *name)
{
    uint64_t key = fingerprint_text(name, 0);
    cache_stamp(folder_path(folder, name).text, &key, NULL);
    return key | 1;
}

/* A photo that cannot be decoded is no failure yet. */
static ebb_status decode_one(struct filling *filling, const char *name, uint32_t *slot,
                             ebb_error *error)
{
    struct pack *pack = filling->pack;
    struct photo_path path = folder_path(filling->folder, name);
    struct pack_entry entry = {key_of(filling->folder, name)};
    struct image_facts facts;
    ebb_error cause;
    ebb_status status =
        image_decode(path.text, &pack->picture, filling->request->room_bytes - filling->held_bytes,
                     filling->pixels, &facts, &cause);
    if (status == EBB_OK) {
        entry.fingerprint = facts.fingerprint;
        entry.width = facts.width;
        entry.height = facts.height;
        entry.largest_value = facts.largest_value;
        entry.is_16_bit = facts.is_16_bit;
        entry.orientation = pack->picture.fit == FIT_LETTERBOX ? facts.orientation : 0;
        TRY(pack_add(pack, &entry, filling->pixels, error));
        *slot = (uint32_t)pack->entries.count - 1;
        return EBB_OK;
    }
    if (status == EBB_NO_PLAN) {
        filling->too_large++;
        filling->most_bytes = MAX(filling->most_bytes, facts.memory_bytes);
        error_set(&cause, status, "%s, of %u x %u pixels, takes %s to decode", path.text,
                  facts.width, facts.height, format_bytes(facts.memory_bytes).text);
    } else if (status == EBB_INVALID) {
        filling->damaged++;
    } else {
        return fail(error, status, "%s", cause.message);
    }
    size_t failures = filling->damaged + filling->too_large;
    if (failures <= MAX_NAMED_FAILURES)
        error_append(&filling->failures, "%s%s", failures > 1 ? "; " : "", cause.message);
    return EBB_OK;
}

static ebb_status fail_photos(const struct filling *filling, ebb_error *error)
{
    size_t failures = filling->damaged + filling->too_large;
    ebb_status status = filling->damaged ? EBB_INVALID : EBB_NO_PLAN;
    error_set(error, status, "%s", filling->failures.message);
    if (failures > MAX_NAMED_FAILURES)
        error_append(error, "; and %zu more", failures - MAX_NAMED_FAILURES);
    if (filling->damaged)
        error_append(error, ". Replace or remove %s",
                     filling->too_large ? "what is damaged"
                     : failures > 1     ? "them"
                                        : "it");
    if (filling->too_large)
        error_append(
            error,
            ". A baseline JPEG takes far less memory than a progressive one or a lossless WebP. "
            "Try --budget %lluM",
            source_least_budget_mib(filling->request, filling->held_bytes + filling->most_bytes));
    return status;
}

static ebb_status decode_missing(struct filling *filling, const char *const *names, size_t count,
                                 size_t missing, uint32_t *slots, ebb_error *error)
{
    double start = clock_seconds(), reported = start;
    for (size_t i = 0, done = 0; i < count; i++) {
        if (slots[i] != MISSING)
            continue;
        TRY(decode_one(filling, names[i], &slots[i], error));
        double now = clock_seconds();
        if (++done < missing && now - reported > REPORT_SECONDS) {
            reported = now;
            TRY(pack_commit(filling->pack, error));
            source_notify(
                filling->request, "decoded %zu of %zu; about %s to go", done, missing,
                format_seconds(ceil((now - start) / (double)done * (double)(missing - done))).text);
        }
    }
    TRY(pack_commit(filling->pack, error));
    return filling->damaged || filling->too_large ? fail_photos(filling, error) : EBB_OK;
}

ebb_status pack_fill(const struct source_request *request, const struct photo_folder *folder,
                     const char *const *names, size_t count, const struct picture *picture,
                     struct pack *pack, uint32_t *slots, ebb_error *error)
{
    size_t photos = folder->photos.count, missing = 0;
    struct filling filling = {request, folder, pack,
                              .held_bytes = folder_bytes(folder) + 2 * picture_bytes(picture) +
                                            photos * BYTES_PER_ENTRY};
    TRY(source_check_room(request, filling.held_bytes, "preparing the photos", error));
    bool is_kept = !request->options->unlabelled; /* predicting reads each photo once */
    TRY(pack_open(request, picture, photos, is_kept, pack, error));
    for (size_t i = 0; i < count; i++) {
        uint64_t slot = MISSING;
        missing += !table_get(&pack->slots, key_of(folder, names[i]), &slot);
        slots[i] = (uint32_t)slot;
    }
    if (missing && is_kept)
        source_notify(request, "decoding %zu of %zu %s, into %s of %s", missing, count,
                      picture->is_mask ? "masks" : "photos",
                      format_bytes(missing * picture_bytes(picture)).text, pack->file.name);
    filling.pixels = malloc(2 * picture_bytes(picture));
    ebb_status status = filling.pixels
                            ? decode_missing(&filling, names, count, missing, slots, error)
                            : fail_memory(error);
    free(filling.pixels);
    pack_unlock(pack);
    return status;
}
