/* What preparing photos takes: their list, and the decoder of the most demanding one. */
#include "data/sources/needs.h"

#include "base/sizes.h"
#include "data/photos/view.h"

/* A photo's place in the list, in the chosen part and in a pack, while each of these grows. */
#define LISTED_PHOTO_BYTES 400
#define KEPT_PHOTO_BYTES 64

struct tally {
    struct picture picture;
    uint64_t photos, path_bytes, decoding_bytes;
};

/* With no room, a decoder stops after the header. A damaged file is for preparing to name. */
static void add_photo(void *context, const char *path)
{
    struct tally *tally = context;
    struct image_facts facts;
    ebb_error cause;
    if (image_decode(path, &tally->picture, 0, NULL, &facts, &cause) == EBB_NO_PLAN)
        tally->decoding_bytes = MAX(tally->decoding_bytes, facts.memory_bytes);
    tally->photos++;
    tally->path_bytes += strlen(path);
}

ebb_status photos_find_needs(const struct source_request *request, struct source_needs *needs,
                             ebb_error *error)
{
    struct preprocessing recipe;
    TRY(preprocessing_choose(request, false, &recipe, error));
    struct tally tally = {view_stored_picture(&recipe, request->options->augment, false)};
    TRY(folder_visit(request->path, add_photo, &tally, error));
    const struct picture *picture = &recipe.picture;
    needs->sample = recipe.is_channels_last
                        ? SHAPE(picture->height, picture->width, picture->channels)
                        : SHAPE(picture->channels, picture->height, picture->width);
    needs->kept_bytes = tally.photos * KEPT_PHOTO_BYTES + 2 * picture_bytes(&tally.picture) +
                        (request->options->unlabelled ? tally.path_bytes : 0);
    needs->preparing_bytes = tally.photos * LISTED_PHOTO_BYTES + 2 * tally.path_bytes +
                             picture_bytes(&tally.picture) + tally.decoding_bytes;
    return EBB_OK;
}
