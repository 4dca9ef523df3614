#include "data/photos/part.h"

#include "data/boxes/paths.h"
#include "data/sources/cache.h"
#include "data/split.h"

#define MAX_QUICK_PHOTOS 1000

/* Roboflow names its augmented variants of a photo alike up to here, and they share a side. */
#define VARIANT_MARK ".rf."

struct listing {
    const struct photo_folder *folder;
    const struct photo **photos;
};

static ebb_status hash_photos(const void *context, uint64_t first, size_t count, uint64_t *keys,
                              ebb_error *error)
{
    const struct listing *listing = context;
    for (size_t i = 0; i < count; i++) {
        const struct photo *photo = listing->photos[first + i];
        const char *leaf = path_leaf(photo->name), *mark = strstr(leaf, VARIANT_MARK);
        if (mark && photo->is_annotated)
            keys[i] = fingerprint(leaf, (size_t)(mark - leaf), 0);
        else
            TRY(split_hash_file(folder_path(listing->folder, photo->name).text, &keys[i], error));
    }
    return EBB_OK;
}

static int compare_to_class(const void *name, const void *item)
{
    return strcmp(name, *(const char *const *)item);
}

/* Each photo's class, by its place among the folder's; or -1. */
static ebb_status read_classes(const struct array *array, uint64_t first, size_t count,
                               enum dtype dtype, void *elements, ebb_error *error)
{
    (void)error;
    const struct listing *listing = array->context;
    const char **classes = listing->folder->classes.items;
    for (size_t i = 0; i < count; i++) {
        const char *name = listing->photos[first + i]->class_name;
        const char **found = name ? bsearch(name, classes, listing->folder->classes.count,
                                            sizeof *classes, compare_to_class)
                                  : NULL;
        int64_t label = found ? found - classes : -1;
        dtype_convert(dtype, (char *)elements + i * dtype_bytes(dtype), DTYPE_I64, &label, 1);
    }
    return EBB_OK;
}

static ebb_status choose_by_contents(const struct source_request *request,
                                     const struct listing *listing, size_t count,
                                     struct subset *part, ebb_error *error)
{
    struct split_samples samples = {count, hash_photos, listing, count > MAX_QUICK_PHOTOS};
    const struct array labels = {.dtype = DTYPE_I64,
                                 .shape = SHAPE((int64_t)count),
                                 .read = read_classes,
                                 .context = (void *)listing};
    if (request->options->stratifies && listing->folder->classes.count)
        samples.labels = &labels; /* the stamp has the names, and so the classes */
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
