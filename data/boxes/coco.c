/*
 * COCO: a JSON file for each split, with its images, annotations and categories in any order. It is
 * read as a stream, since the polygons and masks that it also holds may be far larger than the RAM.
 */
#include "data/boxes/readers.h"

#include "base/sizes.h"
#include "data/table/cells.h"
#include "data/text/json_walk.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>

#define HEAD_BYTES (32 * KIB)
#define MAX_FILES 256
#define NO_LABEL UINT16_MAX

enum field { ID, IMAGE_ID, CATEGORY_ID, FILE_NAME, NAME, WIDTH, HEIGHT, BBOX, ISCROWD, FIELDS };

static const char *const field_names[FIELDS] = {
    "id", "image_id", "category_id", "file_name", "name", "width", "height", "bbox", "iscrowd"};

/* Annotations may name it before the categories do. */
struct category {
    uint16_t label;
    uint32_t line; /* that first named it */
    char id[24];
};

struct coco {
    struct annotations *annotations;
    uint32_t file;
    enum split split;
    struct text_reader reader;
    struct table images, category_numbers; /* by id */
    VECTOR(struct category) categories;
    bool has_images;

    /* The list that is being read, and its present member. */
    ebb_status (*take)(struct coco *coco, ebb_error *error);
    json_t *fields[FIELDS];
    uint32_t line;
    uint64_t counted_offset; /* where the reader was at that line */
    size_t counted_taken;
    bool is_placed; /* the failure's message has its line */
};

static bool has_list(const char *head, const char *key)
{
    for (const char *at = head; (at = strstr(at, key));) {
        at += strlen(key);
        at += strspn(at, " \t\r\n:");
        if (*at == '[')
            return true;
    }
    return false;
}

bool coco_is_file(const char *path, bool is_given)
{
    char head[HEAD_BYTES];
    if (!path_has_suffix(path, ".json"))
        return false;
    if (strcasestr(path_leaf(path), ".coco.") || !strncmp(path_leaf(path), "instances_", 10))
        return true;
    document_head(path, head, sizeof head);
    return head[strspn(head, "\xef\xbb\xbf\xff\xfe \t\r\n")] != '[' &&
           ((has_list(head, "\"images\"") && (is_given || strstr(head, "\"file_name\""))) ||
            (has_list(head, "\"annotations\"") &&
             (is_given || strstr(head, "\"image_id\"") || strstr(head, "\"segmentation\""))) ||
            (has_list(head, "\"categories\"") && (is_given || strstr(head, "\"supercategory\""))));
}

/* ---- Members ---- */

/* Some programs write numbers as strings. */
static bool number_of(const json_t *value, double *number)
{
    *number = json_number_value(value);
    return json_is_string(value) ? cell_number(json_string_value(value), '.', number)
                                 : json_is_number(value) && fabs(*number) < 0x1p100;
}

/* An id is a number or a string, and 7, 7.0 and "7" are one. */
struct id {
    char text[128];
};

static ebb_status read_id(const struct coco *coco, enum field field, struct id *id, uint64_t *key,
                          ebb_error *error)
{
    const json_t *value = coco->fields[field];
    const char *text = json_string_value(value);
    if (!text && (!json_is_number(value) || fabs(json_number_value(value)) > 0x1p63))
        return fail(error, EBB_INVALID, "\"%s\" is missing, or is no id", field_names[field]);
    if (text)
        snprintf(id->text, sizeof id->text, "%s", text);
    else if (json_is_integer(value))
        snprintf(id->text, sizeof id->text, "%lld", (long long)json_integer_value(value));
    else
        snprintf(id->text, sizeof id->text, "%.17g", json_number_value(value));
    *key = fingerprint_text(text ? text : id->text, 0);
    return EBB_OK;
}

/* A record's score is 0 until the images have described it. */
static ebb_status find_record(struct coco *coco, enum field field, uint64_t *index,
                              ebb_error *error)
{
    struct annotations *annotations = coco->annotations;
    uint64_t key;
    TRY(read_id(coco, field, &(struct id){0}, &key, error));
    *index = annotations->records.count;
    struct record record = {NO_PHOTO, coco->file, coco->line, .split = (uint8_t)coco->split};
    return table_get(&coco->images, key, index) || (vector_push(&annotations->records, record) &&
                                                    table_put(&coco->images, key, *index))
               ? EBB_OK
               : fail_memory(error);
}

static ebb_status find_category(struct coco *coco, enum field field, uint64_t *index,
                                ebb_error *error)
{
    struct id id;
    uint64_t key;
    TRY(read_id(coco, field, &id, &key, error));
    *index = coco->categories.count;
    if (table_get(&coco->category_numbers, key, index))
        return EBB_OK;
    if (*index == MAX_BOX_CLASSES)
        return fail(error, EBB_INVALID, "it is past the limit of %d classes", MAX_BOX_CLASSES);
    struct category category = {NO_LABEL, coco->line};
    snprintf(category.id, sizeof category.id, "%.20s", id.text);
    return vector_push(&coco->categories, category) &&
                   table_put(&coco->category_numbers, key, *index)
               ? EBB_OK
               : fail_memory(error);
}

static uint32_t side_of(const json_t *value)
{
    double side;
    return number_of(value, &side) && side >= 1 && side < 0x1p30 ? (uint32_t)lround(side) : 0;
}

static ebb_status take_image(struct coco *coco, ebb_error *error)
{
    struct annotations *annotations = coco->annotations;
    const char *name = json_string_value(coco->fields[FILE_NAME]);
    if (!name)
        return fail(error, EBB_INVALID, "an image needs a \"file_name\"");
    uint64_t index;
    TRY(find_record(coco, ID, &index, error));
    struct record *record = &annotations->records.items[index];
    if (record->score)
        return fail(error, EBB_INVALID, "the image %s has the id of an earlier one", name);
    record->line = coco->line;
    record->width = side_of(coco->fields[WIDTH]);
    record->height = side_of(coco->fields[HEIGHT]);
    struct photo_path path = path_beside(document_name(annotations, coco->file), name);
    struct photo_query query = photo_query_of(path.text);
    query.whereabouts.split = query.whereabouts.split ? query.whereabouts.split : coco->split;
    coco->is_placed = true;
    TRY(record_set_photo(annotations, record, photo_index_find(&annotations->index, &query),
                         error));
    coco->is_placed = false;
    record->score = MAX(record->score, 1);
    return EBB_OK;
}

static ebb_status take_annotation(struct coco *coco, ebb_error *error)
{
    const json_t *list = coco->fields[BBOX], *crowd = coco->fields[ISCROWD];
    double numbers[4] = {0}, is_crowd;
    bool is_box = json_is_array(list) && (json_array_size(list) == 4 || !json_array_size(list));
    for (size_t i = 0; is_box && i < json_array_size(list); i++)
        is_box = number_of(json_array_get(list, i), &numbers[i]);
    if (!is_box)
        return fail(error, EBB_INVALID,
                    "an annotation needs a \"bbox\" of four numbers: left, top, width and height");
    uint64_t record, category;
    TRY(find_record(coco, IMAGE_ID, &record, error));
    TRY(find_category(coco, CATEGORY_ID, &category, error));
    struct stated_box box = {(float)numbers[0],
                             (float)numbers[1],
                             (float)(numbers[0] + numbers[2]),
                             (float)(numbers[1] + numbers[3]),
                             (uint32_t)record,
                             coco->line,
                             (uint16_t)category,
                             json_is_true(crowd) || (number_of(crowd, &is_crowd) && is_crowd)};
    return annotations_add_box(coco->annotations, &box, error);
}

static ebb_status take_category(struct coco *coco, ebb_error *error)
{
    uint64_t index;
    TRY(find_category(coco, ID, &index, error));
    struct category *category = &coco->categories.items[index];
    const json_t *name = coco->fields[NAME];
    struct id text = {""};
    if (json_is_integer(name))
        TRY(read_id(coco, NAME, &text, &(uint64_t){0}, error));
    uint16_t label;
    TRY(annotations_label(coco->annotations,
                          json_is_string(name) ? json_string_value(name) : text.text, &label,
                          error));
    if (category->label != NO_LABEL && category->label != label)
        return fail(error, EBB_INVALID, "two categories have the id %s", category->id);
    category->label = label;
    /* The last id counts, since Roboflow's first category may have the name of a real one. */
    double id;
    if (number_of(coco->fields[ID], &id) && fabs(id) < 0x1p62)
        coco->annotations->numbers.items[label] = (int64_t)id;
    return EBB_OK;
}

/* ---- The file ---- */

/* The reader's own count scans its window, which only the first member of each window pays for. */
static void count_lines(struct coco *coco)
{
    const struct text_reader *reader = &coco->reader;
    if (coco->counted_offset != reader->offset)
        coco->line = (uint32_t)text_reader_line_number(reader);
    else
        for (size_t i = coco->counted_taken; i < reader->taken; i++)
            coco->line += reader->window.items[i] == '\n';
    coco->counted_offset = reader->offset;
    coco->counted_taken = reader->taken;
}

static ebb_status read_field(void *context, const json_t *key, ebb_error *error)
{
    struct coco *coco = context;
    for (enum field field = ID; field < FIELDS; field++)
        if (!strcmp(json_string_value(key), field_names[field]) && !coco->fields[field])
            return json_walk_value(&coco->reader, &coco->fields[field], error);
    return json_walk_skip(&coco->reader, error);
}

static ebb_status read_member(void *context, const json_t *key, ebb_error *error)
{
    (void)key;
    struct coco *coco = context;
    TRY(json_walk_peek(&coco->reader, &(char){0}, error));
    count_lines(coco);
    ebb_status status = json_walk(&coco->reader, '{', read_field, coco, error);
    if (status == EBB_OK) {
        status = coco->take(coco, error);
        if (status == EBB_INVALID && !coco->is_placed)
            error_prefix(error, "line %u", coco->line);
    }
    for (enum field field = ID; field < FIELDS; field++) {
        json_decref(coco->fields[field]);
        coco->fields[field] = NULL;
    }
    return status;
}

static ebb_status read_list(void *context, const json_t *key, ebb_error *error)
{
    struct coco *coco = context;
    const char *name = json_string_value(key);
    coco->take = !strcmp(name, "images")        ? take_image
                 : !strcmp(name, "annotations") ? take_annotation
                 : !strcmp(name, "categories")  ? take_category
                                                : NULL;
    coco->has_images |= coco->take == take_image;
    return coco->take ? json_walk(&coco->reader, '[', read_member, coco, error)
                      : json_walk_skip(&coco->reader, error);
}

static ebb_status read_document(struct coco *coco, ebb_error *error)
{
    char sign;
    TRY(json_walk(&coco->reader, '{', read_list, coco, error));
    TRY(json_walk_peek(&coco->reader, &sign, error));
    if (sign || !coco->has_images)
        return fail(error, EBB_INVALID, "line %llu: %s", text_reader_line_number(&coco->reader),
                    sign ? "there is more after the JSON's end" : "it has no list of \"images\"");
    FOR_EACH (category, &coco->categories)
        if (category->label == NO_LABEL)
            return fail(error, EBB_INVALID, "line %u: the category %s is not among its categories",
                        category->line, category->id);
    return EBB_OK;
}

static ebb_status read_file(struct annotations *annotations, uint32_t file, enum split split,
                            ebb_error *error)
{
    struct coco coco = {annotations, file, split};
    struct photo_path path = annotations_place(annotations, file, 0);
    size_t first = annotations->boxes.count;
    ebb_status status = text_reader_open(&coco.reader, path.text, error);
    if (status == EBB_OK)
        status = read_document(&coco, error);
    if (status == EBB_INVALID && error && !strncmp(error->message, "line ", strlen("line "))) {
        ebb_error cause = *error;
        error_set(error, status, "%s, %s", path.text, cause.message);
    }
    for (size_t i = first; status == EBB_OK && i < annotations->boxes.count; i++) {
        struct stated_box *box = &annotations->boxes.items[i];
        box->label = coco.categories.items[box->label].label;
    }
    text_reader_close(&coco.reader);
    table_free(&coco.images);
    table_free(&coco.category_numbers);
    vector_free(&coco.categories);
    return status;
}

static enum split split_of(const char *name)
{
    enum split split = path_split_of_leaf(name);
    return split ? split : path_whereabouts(name).split;
}

/* COCO has captions and keypoints beside its instances, and scripts leave what they have split. */
static int rank_of(const char *name)
{
    return 1 + (split_of(name) ? 2 : 0) + !strncasecmp(path_leaf(name), "instances", 9);
}

ebb_status coco_read(struct annotations *annotations, ebb_error *error)
{
    uint32_t files[MAX_FILES], count = 0;
    int best[SPLIT_VALIDATION + 1] = {0};
    for (uint32_t file = 0; file < annotations->folder->documents.count; file++) {
        const char *name = document_name(annotations, file);
        if (annotations->given && !strcmp(name, annotations->given))
            return read_file(annotations, file, SPLIT_NONE, error);
        if (annotations->given ||
            !coco_is_file(annotations_place(annotations, file, 0).text, false))
            continue;
        if (count == MAX_FILES)
            return fail(error, EBB_INVALID, "%s is past the limit of %d COCO files. Merge them",
                        annotations->request->path, MAX_FILES);
        files[count++] = file;
        best[split_of(name)] = MAX(best[split_of(name)], rank_of(name));
    }
    /* A file by itself is named after its project, which is often "test". */
    if (count == 1 && !best[SPLIT_TRAIN])
        return read_file(annotations, files[0], SPLIT_NONE, error);
    for (uint32_t i = 0; i < count; i++) {
        const char *name = document_name(annotations, files[i]);
        enum split split = split_of(name);
        if (rank_of(name) == best[split] && (split || !best[SPLIT_TRAIN]))
            TRY(read_file(annotations, files[i], split, error));
    }
    return EBB_OK;
}
