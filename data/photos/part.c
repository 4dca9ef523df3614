#include "data/photos/part.h"

#include "data/sources/cache.h"
#include "data/split.h"

#define MAX_QUICK_PHOTOS 1000

struct listing {
    const struct photo_folder *folder;
    const struct photo **photos;
};

static ebb_status hash_photos(const void *context, uint64_t first, size_t count, uint64_t *keys,
                              ebb_error *error)
{
    const struct listing *listing = context;
    for (size_t i = 0; i < count; i++)
        TRY(split_hash_file(folder_path(listing->folder, listing->photos[first + i]->name).text,
                            &keys[i], error));
    return EBB_OK;
}

static ebb_status choose_by_contents(const struct source_request *request,
                                     const struct listing *listing, size_t count,
                                     struct subset *part, ebb_error *error)
{
    struct split_samples samples = {count, hash_photos, listing, count > MAX_QUICK_PHOTOS};
    for (size_t i = 0; samples.is_slow && i < count; i++) {
        const char *name = listing->photos[i]->name;
        samples.stamp = fingerprint_text(name, samples.stamp);
        TRY(cache_stamp(folder_path(listing->folder, name).text, &samples.stamp, error));
    }
    return split_choose(request, &samples, part, error);
}

ebb_status photos_keep_part(const struct source_request *request, const struct photo_folder *folder,
                            const struct photo **photos, size_t *count, ebb_error *error)
{
    const struct ebb_data_options *options = request->options;
    struct subset part = {0};
    ebb_status status = EBB_OK;
    if (split_is_by_contents(options))
        status =
            choose_by_contents(request, &(struct listing){folder, photos}, *count, &part, error);
    size_t kept = 0;
    for (size_t i = 0; status == EBB_OK && i < *count; i++)
        if (part.words ? subset_has(&part, i)
                       : split_holds(options, split_place(fingerprint_text(photos[i]->name, 0))))
            photos[kept++] = photos[i];
    subset_free(&part);
    if (status == EBB_OK && !kept)
        return fail(error, EBB_INVALID,
                    "%s has %zu photos, and none falls in the part from %g to %g. Add photos, or "
                    "change the share",
                    request->path, *count, options->part_from, options->part_to);
    *count = kept;
    return status;
}
