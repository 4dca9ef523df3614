/* What preparing photos takes: their list, their boxes, and the decoder of the most demanding one.
 */
#include "data/sources/needs.h"

#include "base/sizes.h"
#include "data/boxes/set.h"
#include "data/photos/view.h"

/* A photo's place in the list, in the chosen part and in a pack, while each of these grows. */
#define LISTED_PHOTO_BYTES 400
#define KEPT_PHOTO_BYTES 64
#define BOXED_PHOTO_BYTES 200 /* more, for its record and for placing its boxes */

struct tally {
    struct picture picture;
    uint64_t photos, path_bytes, decoding_bytes, boxes;
};

/* From above: by a word that each box has, or by lines. */
static uint64_t count_boxes(const char *path)
{
    const char *word = path_has_suffix(path, ".json")  ? "\"bbox\""
                       : path_has_suffix(path, ".xml") ? "</bndbox>"
                                                       : "\n";
    size_t length = strlen(word);
    uint64_t count = 1;
    struct text_reader reader;
    struct text text;
    bool is_open = text_reader_open(&reader, path, NULL) == EBB_OK;
    while (is_open && text_reader_peek(&reader, length, &text, NULL) == EBB_OK &&
           text.length >= length) {
        const char *found = memmem(text.bytes, text.length, word, length);
        count += found != NULL;
        text_reader_take(&reader,
                         found ? (size_t)(found - text.bytes) + length : text.length - length + 1);
    }
    text_reader_close(&reader);
    return count;
}

/* With no room, a decoder stops after the header. A damaged file is for preparing to name. */
static void add_file(void *context, const char *path)
{
    struct tally *tally = context;
    struct image_facts facts;
    ebb_error cause;
    if (path_has_suffix(path, ".xml .txt .json"))
        tally->boxes += count_boxes(path);
    else if (image_decode(path, &tally->picture, 0, NULL, &facts, &cause) == EBB_NO_PLAN)
        tally->decoding_bytes = MAX(tally->decoding_bytes, facts.memory_bytes);
    tally->photos++;
    tally->path_bytes += strlen(path);
}

/* Only reading a data.yaml or a COCO file tells where its photos are. If their list is past the
 * room, the file's folder has to do. */
static ebb_status add_files_of(const struct source_request *request, struct tally *tally,
                               ebb_error *error)
{
    struct photo_folder folder;
    struct annotations annotations;
    ebb_status status = annotations_find(request, &folder, &annotations, error);
    for (size_t i = 0; status == EBB_OK && i < folder.photos.count; i++)
        add_file(tally, folder_path(&folder, folder.photos.items[i].name).text);
    for (size_t i = 0; status == EBB_OK && i < folder.documents.count; i++)
        add_file(tally, folder_path(&folder, folder.documents.items[i]).text);
    if (status == EBB_NO_PLAN)
        status = folder_visit(*folder.root ? folder.root : ".", add_file, tally, error);
    annotations_close(&annotations);
    folder_close(&folder);
    return status;
}

ebb_status photos_find_needs(const struct source_request *request, struct source_needs *needs,
                             ebb_error *error)
{
    struct preprocessing recipe;
    TRY(preprocessing_choose(request, false, &recipe, error));
    struct tally tally = {view_stored_picture(&recipe, request->options->augment, false)};
    TRY(annotations_claim_file(request->path)
            ? add_files_of(request, &tally, error)
            : folder_visit(request->path, add_file, &tally, error));
    const struct picture *picture = &recipe.picture;
    needs->sample = recipe.is_channels_last
                        ? SHAPE(picture->height, picture->width, picture->channels)
                        : SHAPE(picture->channels, picture->height, picture->width);
    needs->kept_bytes = tally.photos * KEPT_PHOTO_BYTES + 2 * picture_bytes(&tally.picture) +
                        tally.path_bytes + tally.boxes * sizeof(struct box);
    needs->preparing_bytes =
        tally.photos * (LISTED_PHOTO_BYTES + (tally.boxes ? BOXED_PHOTO_BYTES : 0)) +
        2 * tally.path_bytes + picture_bytes(&tally.picture) + tally.decoding_bytes +
        tally.boxes * BYTES_PER_BOX;
    return EBB_OK;
}
