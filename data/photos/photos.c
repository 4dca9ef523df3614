#include "data/photos/photos.h"

#include "base/sizes.h"
#include "data/boxes/scene.h"
#include "data/photos/enclosing.h"
#include "data/photos/part.h"
#include "data/photos/view.h"
#include "model/detection/detector.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

/* A mask may be a scaled copy of its photo, and no more. */
#define ASPECT_TOLERANCE 0.05

static const char *const split_prefixes[] = {[SPLIT_NONE] = "",
                                             [SPLIT_TRAIN] = "train_",
                                             [SPLIT_TEST] = "test_",
                                             [SPLIT_VALIDATION] = "val_"};

struct album {
    const struct source_request *request;
    struct catalog *catalog;
    struct photo_folder folder;
    struct annotations annotations; /* if the photos have boxes */
    struct preprocessing recipe;
    bool has_photos[COUNT_OF(split_prefixes)], has_labels[COUNT_OF(split_prefixes)];
    bool is_labelled;                    /* labels are wanted, and the chosen split has them */
    VECTOR(const struct photo *) chosen; /* of the requested split and part */
    const char **names;                  /* these three have an item for each of them */
    uint32_t *slots, *mask_slots;
    struct pack pack, mask_pack;
};

static bool claims_photos(const struct source_request *request)
{
    struct stat about;
    if (stat(request->path, &about))
        return false;
    if (S_ISDIR(about.st_mode))
        return !source_finds_arrays(request) && folder_holds_photos(request->path);
    return image_kind_of_name(request->path) != IMAGE_NONE || image_is_readable(request->path) ||
           annotations_claim_file(request->path);
}

/* ---- Which photos ---- */

static ebb_status list_photos(struct album *album, ebb_error *error)
{
    TRY(annotations_find(album->request, &album->folder, &album->annotations, error));
    return album->annotations.format ? annotations_read(&album->annotations, error)
                                     : folder_interpret(&album->folder, error);
}

static void close_list(struct album *album)
{
    annotations_close(&album->annotations);
    folder_close(&album->folder);
}

static bool has_label(const struct photo *photo)
{
    return photo->class_name || photo->mask || photo->is_annotated;
}

static ebb_status offer(struct album *album, enum split split, const char *role,
                        struct array *array, ebb_error *error)
{
    char name[32];
    snprintf(name, sizeof name, "%s%s", split_prefixes[split], role);
    return catalog_offer(album->catalog, name, array, error);
}

/* The catalog chooses among arrays that are not yet there. The chosen ones are filled in later. */
static ebb_status choose_split(struct album *album, ebb_error *error)
{
    FOR_EACH (photo, &album->folder.photos) {
        album->has_photos[photo->split] |= !photo->is_mask;
        album->has_labels[photo->split] |=
            has_label(photo) && !album->request->options->targets_input;
    }
    bool has_splits = false;
    for (enum split split = SPLIT_TRAIN; split <= SPLIT_VALIDATION; split++)
        has_splits |= album->has_photos[split];
    for (enum split split = has_splits ? SPLIT_TRAIN : SPLIT_NONE; split <= SPLIT_VALIDATION;
         split++) {
        if (album->has_photos[split])
            TRY(offer(album, split, "x", &(struct array){0}, error));
        if (album->has_labels[split])
            TRY(offer(album, split, "labels", &(struct array){0}, error));
    }
    source_choose_split(album->request, album->catalog);
    album->is_labelled =
        album->has_labels[album->catalog->split] && !album->request->options->unlabelled;
    return EBB_OK;
}

static void tell_of_strays(const struct album *album, const struct strays *strays, const char *why)
{
    const struct ebb_data_options *options = album->request->options;
    bool is_told_already = album->request->model && album->recipe.is_inherited &&
                           (options->part_from > 0 || options->validation);
    if (strays->count && album->request->model && !is_told_already)
        source_notify(album->request, "skipping %zu file%s %s, such as %s", strays->count,
                      strays->count == 1 ? "" : "s", why,
                      folder_path(&album->folder, strays->example).text);
}

static ebb_status choose_photos(struct album *album, ebb_error *error)
{
    const struct source_request *request = album->request;
    const struct photo_folder *folder = &album->folder;
    struct strays loose = {0};
    FOR_EACH (photo, &folder->photos) {
        bool is_in_split = photo->split == album->catalog->split;
        if (photo->is_mask || (!is_in_split && photo->split))
            continue;
        if (is_in_split && album->is_labelled && folder->has_masks && !photo->mask)
            return fail(error, EBB_INVALID,
                        "%s has no mask. Its mask is a PNG of the same name, in the masks folder",
                        folder_path(folder, photo->name).text);
        if (!is_in_split || (album->is_labelled && !has_label(photo))) {
            loose.count++;
            loose.example = photo->name;
            continue;
        }
        if (!vector_push(&album->chosen, photo))
            return fail_memory(error);
    }
    tell_of_strays(album, &folder->foreign, "to be converted to JPEG or PNG first");
    tell_of_strays(album, &folder->others, "of other kinds");
    tell_of_strays(album, &loose,
                   album->annotations.format ? "without labels, or in no split"
                                             : "outside the folders of the splits and classes");
    album->catalog->is_parted = true;
    return photos_keep_part(request, folder, album->chosen.items, &album->chosen.count, error);
}

static ebb_status visit_chosen(struct album *album, const struct file_visitor *visitor,
                               ebb_error *error)
{
    const struct catalog *catalog = album->catalog;
    TRY(list_photos(album, error));
    TRY(choose_split(album, error));
    FOR_EACH (photo, &album->folder.photos)
        if (photo->split == catalog->split && !photo->is_mask &&
            (!album->is_labelled || has_label(photo)))
            TRY(visitor->visit(visitor->context, folder_path(&album->folder, photo->name).text, 0,
                               error));
    return EBB_OK;
}

static ebb_status visit_photos(const struct source_request *request, struct catalog *catalog,
                               const struct file_visitor *visitor, ebb_error *error)
{
    struct album album = {request, catalog};
    catalog->is_photos = true;
    ebb_status status = visit_chosen(&album, visitor, error);
    close_list(&album);
    return status;
}

static void deliver(struct album *album, struct member *member, struct array *array)
{
    array->name = album->catalog->path;
    *member->offered = *array;
}

/* ---- Classes ---- */

static ebb_status read_labels(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error)
{
    (void)error;
    dtype_convert(dtype, elements, DTYPE_I32, (const int32_t *)array->context + first, count);
    return EBB_OK;
}

static int compare_to_class(const void *name, const void *item)
{
    return strcmp(name, *(const char *const *)item);
}

static void label_photos(const struct album *album, const int64_t *numbers, bool *is_seen,
                         int32_t *labels)
{
    const char **classes = album->folder.classes.items;
    size_t count = album->folder.classes.count;
    for (size_t i = 0; i < album->chosen.count; i++) {
        const char **found = bsearch(album->chosen.items[i]->class_name, classes, count,
                                     sizeof *classes, compare_to_class);
        labels[i] = (int32_t)numbers[found - classes];
        is_seen[found - classes] = true;
    }
    const struct ebb_data_options *options = album->request->options;
    bool is_for_training = album->request->model && !options->held_out && !options->part_from;
    for (size_t i = 0; i < count && is_for_training; i++)
        if (!is_seen[i])
            source_notify(album->request, "the class '%s' has no photo to train on", classes[i]);
}

static ebb_status deliver_classes(struct album *album, ebb_error *error)
{
    struct photo_folder *folder = &album->folder;
    size_t count = folder->classes.count, photos = album->chosen.count;
    int64_t *numbers = region_alloc(&folder->region, count, sizeof *numbers);
    bool *is_seen = region_alloc(&folder->region, count, sizeof *is_seen);
    int32_t *labels = region_alloc(&album->catalog->region, photos, sizeof *labels);
    if (!numbers || !is_seen || !labels)
        return fail_memory(error);
    TRY(source_number_classes(album->request, folder->classes.items, count, album->catalog, numbers,
                              error));
    label_photos(album, numbers, is_seen, labels);
    deliver(album, catalog_find_labels(album->catalog, NULL),
            &(struct array){.dtype = DTYPE_I32,
                            .shape = SHAPE((int64_t)photos),
                            .read = read_labels,
                            .context = labels,
                            .fingerprint = fingerprint(labels, photos * sizeof *labels, 0)});
    return EBB_OK;
}

/* ---- Pictures ---- */

static ebb_status fill(struct album *album, bool is_mask, struct pack *pack, uint32_t *slots,
                       ebb_error *error)
{
    for (size_t i = 0; i < album->chosen.count; i++)
        album->names[i] = is_mask ? album->chosen.items[i]->mask : album->chosen.items[i]->name;
    struct picture stored =
        view_stored_picture(&album->recipe, album->request->options->augment, is_mask);
    struct source_request request = *album->request;
    uint64_t held_bytes = album->annotations.format ? annotations_bytes(&album->annotations) : 0;
    request.held_bytes += held_bytes;
    request.room_bytes -= MIN(held_bytes, request.room_bytes);
    return pack_fill(&request, &album->folder, album->names, album->chosen.count, &stored, pack,
                     slots, error);
}

static ebb_status deliver_view(struct album *album, const struct pack *pack, const uint32_t *slots,
                               struct member *member, ebb_error *error)
{
    struct array array;
    TRY(view_open(pack, slots, album->chosen.count, &album->recipe, album->request->options, &array,
                  error));
    deliver(album, member, &array);
    return EBB_OK;
}

/* A part that is held out follows the model, since its own masks may happen to be blank. */
static ebb_status deliver_masks(struct album *album, ebb_error *error)
{
    const struct ebb_data_options *options = album->request->options;
    TRY(fill(album, true, &album->mask_pack, album->mask_slots, error));
    table_free(&album->mask_pack.slots);
    uint32_t largest = 0;
    for (size_t i = 0; i < album->chosen.count; i++)
        largest = MAX(largest, album->mask_pack.entries.items[album->mask_slots[i]].largest_value);
    if (!album->recipe.is_inherited || (!options->held_out && !options->part_from)) {
        album->recipe.has_binary_masks = largest == 0;
        album->recipe.has_class_255 = largest > UINT8_MAX;
    }
    return deliver_view(album, &album->mask_pack, album->mask_slots,
                        catalog_find_labels(album->catalog, NULL), error);
}

static ebb_status check_pairs(const struct album *album, ebb_error *error)
{
    for (size_t i = 0; i < album->chosen.count; i++) {
        const struct pack_entry *photo = &album->pack.entries.items[album->slots[i]];
        const struct pack_entry *mask = &album->mask_pack.entries.items[album->mask_slots[i]];
        double ratio = (double)photo->width * mask->height / ((double)photo->height * mask->width);
        if (fabs(log(ratio)) > ASPECT_TOLERANCE)
            return fail(error, EBB_INVALID,
                        "%s is %u x %u once it is the right way up, and its mask is %u x %u",
                        folder_path(&album->folder, album->chosen.items[i]->name).text,
                        photo->width, photo->height, mask->width, mask->height);
    }
    return EBB_OK;
}

/* Photos for a detector, with their boxes if they are labelled. */
static ebb_status deliver_boxes(struct album *album, ebb_error *error)
{
    struct catalog *catalog = album->catalog;
    bool is_decoded = album->request->model;
    struct box_choice choice = {album->chosen.items, album->chosen.count,
                                is_decoded ? &album->pack : NULL, album->slots};
    TRY(box_set_make(album->request, album->is_labelled ? &album->annotations : NULL, &choice,
                     catalog, error));
    struct array array = scene_labels(catalog->boxes);
    if (album->is_labelled)
        deliver(album, catalog_find_labels(catalog, NULL), &array);
    if (!is_decoded)
        return EBB_OK;
    if (!catalog->boxes->is_augmented)
        return deliver_view(album, &album->pack, album->slots, catalog_find_samples(catalog),
                            error);
    float white = (float)(1 / album->recipe.deviation[0]);
    TRY(scene_view_open(catalog->boxes, &album->pack, album->slots, white, &array, error));
    deliver(album, catalog_find_samples(catalog), &array);
    return EBB_OK;
}

static ebb_status check_model_fits(const struct album *album, ebb_error *error)
{
    const struct source_request *request = album->request;
    bool has_boxes = album->annotations.format;
    if (request->options->mosaic && !has_boxes)
        return fail(error, EBB_INVALID, "--mosaic is for photos with boxes, and %s has none",
                    request->path);
    if (!request->model || request->options->unlabelled ||
        has_boxes == model_is_detector(request->model))
        return EBB_OK;
    if (has_boxes)
        return fail(error, EBB_INVALID,
                    "%s has boxes, and %s is no detector. Train with --new-head, which makes it "
                    "one. To learn the photos' folders as classes, give --loss cross-entropy",
                    request->path, request->model->source);
    TRY(refuse_half_of_photo_set(request->path, error));
    return fail(error, EBB_INVALID,
                "%s is a detector, and %s has no boxes. Those are Pascal VOC's XML, YOLO's text "
                "files or COCO's JSON, in that folder or below it",
                request->model->source, request->path);
}

static ebb_status name_samples(struct album *album, ebb_error *error)
{
    struct catalog *catalog = album->catalog;
    FOR_EACH (photo, &album->chosen) {
        const char *path =
            region_string(&catalog->region, folder_path(&album->folder, (*photo)->name).text);
        if (!path || !vector_push(&catalog->sample_names, path))
            return fail_memory(error);
    }
    return EBB_OK;
}

static ebb_status prepare(struct album *album, ebb_error *error)
{
    const struct source_request *request = album->request;
    struct photo_folder *folder = &album->folder;
    TRY(list_photos(album, error));
    TRY(check_model_fits(album, error));
    TRY(preprocessing_choose(request, folder->has_masks, &album->recipe, error));
    TRY(choose_split(album, error));
    if (!album->is_labelled && !request->options->unlabelled && !request->options->targets_input) {
        TRY(refuse_half_of_photo_set(request->path, error));
        return fail(error, EBB_INVALID,
                    "%s has no labels. Put the photos in a subfolder for each class, or in images/ "
                    "with their masks in masks/, or add their boxes as Pascal VOC, YOLO or COCO. "
                    "For an autoencoder, give --target input",
                    request->path);
    }
    TRY(choose_photos(album, error));
    album->names = region_alloc(&folder->region, album->chosen.count, sizeof *album->names);
    album->slots = region_alloc(&folder->region, album->chosen.count, 2 * sizeof *album->slots);
    if (!album->names || !album->slots)
        return fail_memory(error);
    album->mask_slots = album->slots + album->chosen.count;

    bool has_boxes = album->is_labelled && album->annotations.format;
    if (album->is_labelled && !has_boxes)
        TRY(folder->has_masks ? deliver_masks(album, error) : deliver_classes(album, error));
    if (!request->model) { /* nothing will be read, but a model may be sized to fit */
        struct shape shape =
            SHAPE((int64_t)album->chosen.count, (int64_t)picture_bytes(&album->recipe.picture));
        deliver(album, catalog_find_samples(album->catalog), &(struct array){.shape = shape});
        return has_boxes ? deliver_boxes(album, error) : EBB_OK;
    }
    TRY(fill(album, false, &album->pack, album->slots, error));
    if (album->is_labelled && folder->has_masks)
        TRY(check_pairs(album, error));
    TRY(model_is_detector(request->model)
            ? deliver_boxes(album, error)
            : deliver_view(album, &album->pack, album->slots, catalog_find_samples(album->catalog),
                           error));
    if (request->options->unlabelled || request->options->no_shuffle)
        TRY(name_samples(album, error));
    return preprocessing_remember(request, &album->recipe, album->catalog, error);
}

static ebb_status open_photos(const struct source_request *request, struct catalog *catalog,
                              ebb_error *error)
{
    struct album album = {request, catalog};
    catalog->is_photos = true;
    ebb_status status = prepare(&album, error);
    pack_close(&album.pack);
    pack_close(&album.mask_pack);
    vector_free(&album.chosen);
    close_list(&album);
    malloc_trim(0); /* or the trainer would be charged for the list */
    return status;
}

static ebb_status refuse_options(const struct source_request *request, ebb_error *error)
{
    const struct ebb_data_options *options = request->options;
    const char *flag = options->augment ? "--augment" : options->image_size ? "--image-size" : NULL;
    if (!flag)
        return EBB_OK;
    return fail(error, EBB_INVALID, "%s is for photos, and %s holds none", SPELLED(flag),
                request->path);
}

static enum ebb_data_kind kind_of_photos(const struct source_request *request)
{
    struct album album = {request};
    ebb_status status =
        annotations_find(request, &album.folder, &album.annotations, &(ebb_error){0});
    enum ebb_data_kind kind = album.annotations.format ? EBB_DATA_BOXES
                              : status == EBB_OK && folder_has_masks(&album.folder)
                                  ? EBB_DATA_MASKS
                                  : EBB_DATA_PHOTOS;
    close_list(&album);
    return kind;
}

const struct source photos_source = {claims_photos, open_photos, refuse_options, visit_photos,
                                     .kind_of = kind_of_photos};
