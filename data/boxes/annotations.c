/* Reading a folder's annotations, or what the cache has of them, and giving each photo its own. */
#include "data/boxes/readers.h"

#include "base/sizes.h"
#include "data/sources/cache.h"

#include <strings.h>
#include <sys/stat.h>

/* A command opens its data many times. Past either of these, it parses the files only once. */
#define MOST_QUICK_DOCUMENTS 500
#define MOST_QUICK_BYTES (2 * MIB)

enum section { OF_BOXES, OF_RECORDS, OF_CLASSES, OF_FINDINGS /* and then the classes' numbers */ };

struct findings {
    struct incidents orphans;
    uint32_t counts_from_one;
};

static ebb_status check_room(const struct annotations *annotations, ebb_error *error)
{
    if (annotations->boxes.count + annotations->unkept_boxes <= FEW_BOXES)
        return EBB_OK;
    uint64_t bytes = annotations_bytes(annotations) + 2 * folder_bytes(annotations->folder);
    return source_check_room(annotations->request, bytes, "holding the boxes", error);
}

static ebb_status parse(struct annotations *annotations, ebb_error *error)
{
    enum box_format format = annotations->format;
    TRY((format == BOXES_VOC    ? voc_read
         : format == BOXES_YOLO ? yolo_read
                                : coco_read)(annotations, error));
    return check_room(annotations, error);
}

/* ---- The cache ---- */

struct caching {
    struct annotations *annotations;
    bool has_parsed;
};

static ebb_status parse_and_store(void *context, struct cache_writer *writer, ebb_error *error)
{
    struct caching *caching = context;
    struct annotations *annotations = caching->annotations;
    caching->has_parsed = true;
    TRY(parse(annotations, error));
    if (annotations->boxes.count)
        TRY(cache_append(writer, OF_BOXES, annotations->boxes.items,
                         annotations->boxes.count * sizeof(struct stated_box), error));
    if (annotations->records.count)
        TRY(cache_append(writer, OF_RECORDS, annotations->records.items,
                         annotations->records.count * sizeof(struct record), error));
    FOR_EACH (name, &annotations->classes)
        TRY(cache_append(writer, OF_CLASSES, *name, strlen(*name) + 1, error));
    struct findings findings = {annotations->orphans, annotations->counts_from_one};
    TRY(cache_append(writer, OF_FINDINGS, &findings, sizeof findings, error));
    FOR_EACH (number, &annotations->numbers)
        TRY(cache_append(writer, OF_FINDINGS, number, sizeof *number, error));
    return EBB_OK;
}

static ebb_status load(struct annotations *annotations, const struct cache *cache, ebb_error *error)
{
    const struct cache_section *sections = cache->sections;
    size_t boxes = sections[OF_BOXES].bytes / sizeof(struct stated_box);
    size_t records = sections[OF_RECORDS].bytes / sizeof(struct record);
    size_t name_bytes = sections[OF_CLASSES].bytes;
    char *names = region_alloc(&annotations->folder->region, name_bytes + 1, 1);
    if (!names || !vector_reserve(&annotations->records, records + 1))
        return fail_memory(error);
    annotations->records.count = records;
    annotations->unkept_boxes = boxes;
    TRY(check_room(annotations, error));
    annotations->unkept_boxes = 0;
    if (!vector_reserve(&annotations->boxes, boxes + 1))
        return fail_memory(error);
    annotations->boxes.count = boxes;
    struct findings findings;
    TRY(cache_read(cache, OF_BOXES, 0, annotations->boxes.items, boxes * sizeof(struct stated_box),
                   error));
    TRY(cache_read(cache, OF_RECORDS, 0, annotations->records.items,
                   records * sizeof(struct record), error));
    TRY(cache_read(cache, OF_CLASSES, 0, names, name_bytes, error));
    TRY(cache_read(cache, OF_FINDINGS, 0, &findings, sizeof findings, error));
    annotations->orphans = findings.orphans;
    annotations->counts_from_one = findings.counts_from_one;
    for (const char *name = names; *name; name += strlen(name) + 1)
        if (!vector_push(&annotations->classes, name) || !vector_push(&annotations->numbers, 0))
            return fail_memory(error);
    return annotations->numbers.count
               ? cache_read(cache, OF_FINDINGS, sizeof findings, annotations->numbers.items,
                            annotations->numbers.count * sizeof(int64_t), error)
               : EBB_OK;
}

static bool is_slow(const struct photo_folder *folder)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < folder->documents.count && i <= MOST_QUICK_DOCUMENTS; i++) {
        struct stat about;
        if (!stat(folder_path(folder, folder->documents.items[i]).text, &about))
            bytes += (uint64_t)about.st_size;
    }
    return folder->documents.count > MOST_QUICK_DOCUMENTS || bytes > MOST_QUICK_BYTES;
}

/* Records number the photos and the documents, so the stamp has the names of both. */
static uint64_t stamp_of(const struct annotations *annotations)
{
    const struct photo_folder *folder = annotations->folder;
    uint64_t stamp = annotations->format;
    FOR_EACH (photo, &folder->photos)
        stamp = fingerprint_text(photo->name, stamp);
    FOR_EACH (name, &folder->documents) {
        stamp = fingerprint_text(*name, stamp);
        cache_stamp(folder_path(folder, *name).text, &stamp, NULL); /* or reading says why not */
    }
    if (annotations->config.name)
        cache_stamp(folder_path(folder, annotations->config.name).text, &stamp, NULL);
    return stamp;
}

static ebb_status parse_or_load(struct annotations *annotations, ebb_error *error)
{
    if (annotations->request->options->unlabelled || !is_slow(annotations->folder))
        return parse(annotations, error);
    struct caching caching = {annotations};
    struct cache_key key = {"boxes2", 0, stamp_of(annotations)};
    struct cache cache;
    ebb_status status =
        cache_open(annotations->request, &key, parse_and_store, &caching, &cache, error);
    if (status == EBB_OK && !caching.has_parsed)
        status = load(annotations, &cache, error);
    cache_close(&cache);
    return status;
}

/* ---- Each photo's record ---- */

/* Of the records that fit a photo equally well, several splits' may repeat each other. */
static ebb_status choose_records(struct annotations *annotations, ebb_error *error)
{
    struct photo_folder *folder = annotations->folder;
    struct record *records = annotations->records.items;
    FOR_EACH (record, &annotations->records) {
        struct photo *photo =
            record->photo == NO_PHOTO ? NULL : &folder->photos.items[record->photo];
        if (photo && (!photo->record || record->score > records[photo->record - 1].score))
            photo->record = (uint32_t)(record - records) + 1;
    }
    FOR_EACH (record, &annotations->records) {
        const struct photo *photo =
            record->photo == NO_PHOTO ? NULL : &folder->photos.items[record->photo];
        const struct record *chosen = photo ? &records[photo->record - 1] : NULL;
        if (!chosen || record->score < chosen->score) {
            incident_add(&annotations->orphans, record->file, record->line);
            record->photo = NO_PHOTO;
        } else if (record != chosen && record->split == chosen->split) {
            return fail(error, EBB_INVALID, "%s is annotated twice, in %s and in %s. Remove one",
                        folder_path(folder, photo->name).text,
                        annotations_place(annotations, chosen->file, chosen->line).text,
                        annotations_place(annotations, record->file, record->line).text);
        }
    }
    return EBB_OK;
}

/* Notes the folders that have labels, and the photos that labelImg has saved as XML instead. */
static bool find_labelled_places(const struct annotations *annotations, struct table *places)
{
    const struct photo_folder *folder = annotations->folder;
    FOR_EACH (photo, &folder->photos)
        if (photo->record && !table_put(places, path_folder_key(photo->name), 0))
            return false;
    for (uint32_t file = 0; file < folder->documents.count; file++)
        if (path_has_suffix(document_name(annotations, file), ".xml") &&
            !table_put(places, document_photo(annotations, file, NULL).photo, 0))
            return false;
    return true;
}

/*
 * In YOLO a photo without labels has no objects, unless it lies apart from the others, as a preview
 * does. A split without any box is taken for one whose labels are withheld.
 */
static ebb_status mark_annotated(struct annotations *annotations, ebb_error *error)
{
    struct photo_folder *folder = annotations->folder;
    bool has_boxes[SPLIT_VALIDATION + 1] = {0}, has_any = false;
    FOR_EACH (box, &annotations->boxes) {
        uint32_t photo = annotations->records.items[box->record].photo;
        if (photo != NO_PHOTO)
            has_any = has_boxes[folder->photos.items[photo].split] = true;
    }
    if (!has_any) {
        error_set(error, EBB_INVALID, "%s has no box on any of its photos",
                  annotations->request->path);
        if (annotations->orphans.count)
            error_append(
                error, ". The photo of %s is missing",
                annotations_place(annotations, annotations->orphans.file, annotations->orphans.line)
                    .text);
        return EBB_INVALID;
    }
    struct table places = {0};
    bool is_yolo = annotations->format == BOXES_YOLO;
    bool has_memory = !is_yolo || find_labelled_places(annotations, &places);
    FOR_EACH (photo, &folder->photos) {
        bool is_background = is_yolo && !photo->record && has_boxes[photo->split] &&
                             !table_get(&places, (uint64_t)(photo - folder->photos.items), NULL) &&
                             (photo->split || strcasestr(photo->name, "images/") ||
                              table_get(&places, path_folder_key(photo->name), NULL));
        photo->is_annotated = has_boxes[photo->split] && (photo->record || is_background);
        if (is_background)
            stray_add(&annotations->backgrounds, photo->name);
    }
    table_free(&places);
    return has_memory ? EBB_OK : fail_memory(error);
}

/* Predicting needs only the splits, which of the three formats COCO alone keeps in its records. */
ebb_status annotations_read(struct annotations *annotations, ebb_error *error)
{
    bool is_unlabelled = annotations->request->options->unlabelled;
    TRY(photo_index_open(annotations->folder, &annotations->index, error));
    if (!is_unlabelled || annotations->format == BOXES_COCO)
        TRY(parse_or_load(annotations, error));
    TRY(choose_records(annotations, error));
    TRY(splits_assign(annotations, error));
    annotations->folder->others.count = 0;
    if (!is_unlabelled)
        TRY(mark_annotated(annotations, error));
    photo_index_close(&annotations->index);
    return EBB_OK;
}

static void tell_of_photos(const struct annotations *annotations, const struct strays *strays,
                           const char *what)
{
    if (strays->count)
        source_notify(annotations->request, "%zu photo%s %s, such as %s", strays->count,
                      strays->count == 1 ? "" : "s", what,
                      folder_path(annotations->folder, strays->example).text);
}

void annotations_tell(const struct annotations *annotations)
{
    const struct source_request *request = annotations->request;
    const struct incidents *orphans = &annotations->orphans;
    FOR_EACH (entry, &annotations->config.entries)
        if (!entry->is_found)
            source_notify(request, "%s, line %u: %s is not found, and is passed over",
                          folder_path(annotations->folder, annotations->config.name).text,
                          entry->line, entry->name);
    if (orphans->count)
        source_notify(request, "skipping the labels of %u missing photo%s, such as %s",
                      orphans->count, orphans->count == 1 ? "" : "s",
                      annotations_place(annotations, orphans->file, orphans->line).text);
    tell_of_photos(annotations, &annotations->backgrounds,
                   "without a file of labels will count as having no objects");
    tell_of_photos(annotations, &annotations->shared,
                   "listed both for training and as held out will not be trained on");
    if (annotations->repeats_training)
        source_notify(request,
                      "a held-out split of %s repeats the training photos, which are "
                      "used for training alone",
                      request->path);
}

void annotations_close(struct annotations *annotations)
{
    photo_index_close(&annotations->index);
    vector_free(&annotations->config.entries);
    vector_free(&annotations->config.names);
    vector_free(&annotations->records);
    vector_free(&annotations->boxes);
    vector_free(&annotations->classes);
    vector_free(&annotations->numbers);
    table_free(&annotations->labels);
}
