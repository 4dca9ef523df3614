/* YOLO: a text file for each photo, with a row for each box, and the classes' names apart. */
#include "data/boxes/readers.h"

#include "base/sizes.h"
#include "data/table/cells.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>

#define SPACES " \t"
#define ROW_FIELDS 5
#define FRACTION_SLACK 0.01
#define NO_LABEL UINT16_MAX

static const char *const class_lists[] = {"classes.txt", "labels.txt", "predefined_classes.txt"};

/* What is no photo's labels, wherever it lies. */
static const char *const other_texts[] = {"train.txt", "val.txt", "valid.txt", "test.txt"};

struct yolo {
    struct annotations *annotations;
    VECTOR(const char *) lists; /* of classes, among the documents */
    const char *list;           /* the one that `labels` is from, or data.yaml, or NULL */
    VECTOR(uint16_t) labels;    /* by the class's number there */
};

static bool is_named_among(const char *name, const char *const *leaves, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!strcasecmp(path_leaf(name), leaves[i]))
            return true;
    return false;
}

bool yolo_is_class_list(const char *name)
{
    return path_has_suffix(name, ".names .labels") ||
           is_named_among(name, class_lists, COUNT_OF(class_lists));
}

enum yolo_evidence yolo_evidence(const char *path)
{
    char head[512], *rest = head;
    document_head(path, head, sizeof head);
    rest += strspn(rest, "\xef\xbb\xbf\xff\xfe \t\r\n");
    if (!*rest)
        return YOLO_EMPTY;
    rest[strcspn(rest, "\r\n")] = '\0';
    int fields = 0;
    for (const char *field; fields < ROW_FIELDS && (field = strtok_r(rest, SPACES, &rest));
         fields++)
        if (!cell_number(field, '.', &(double){0}))
            return YOLO_NOT;
    return fields == ROW_FIELDS ? YOLO_ROWS : YOLO_NOT;
}

/* ---- Classes ---- */

/* A class keeps the first number that it gets. A number that is passed over is its own name. */
static ebb_status add_class(struct annotations *annotations, size_t number, const char *name,
                            uint16_t *label, ebb_error *error)
{
    for (size_t i = MIN(annotations->classes.count, number); i <= number; i++) {
        char digits[24];
        snprintf(digits, sizeof digits, "%zu", i);
        TRY(annotations_label(annotations, name && i == number ? name : digits, label, error));
        if (annotations->numbers.items[*label] == NO_NUMBER)
            annotations->numbers.items[*label] = (int64_t)i;
    }
    return EBB_OK;
}

static ebb_status name_class(struct yolo *yolo, size_t number, const char *name, ebb_error *error)
{
    if (number >= MAX_BOX_CLASSES)
        return fail(error, EBB_INVALID, "it is past the limit of %d classes", MAX_BOX_CLASSES);
    while (yolo->labels.count <= number)
        if (!vector_push(&yolo->labels, NO_LABEL))
            return fail_memory(error);
    return add_class(yolo->annotations, number, name, &yolo->labels.items[number], error);
}

static ebb_status list_class(void *yolo, char *line, unsigned number, ebb_error *error)
{
    return name_class(yolo, number - 1, line, error);
}

static ebb_status follow_config(struct yolo *yolo, ebb_error *error)
{
    const struct yolo_config *config = &yolo->annotations->config;
    yolo->list = config->name;
    for (size_t i = 0; i < config->names.count; i++) {
        ebb_status status =
            config->names.items[i] ? name_class(yolo, i, config->names.items[i], error) : EBB_OK;
        if (status == EBB_INVALID)
            error_prefix(error, "%s, class %zu", config->name, i);
        TRY(status);
    }
    return EBB_OK;
}

/* How far a list lies from a file: by the folders that they share, and then by its own. */
static long remoteness(const char *list, const char *name)
{
    long distance = 0;
    bool is_shared = true;
    for (size_t i = 0; list[i]; i++) {
        is_shared = is_shared && list[i] == name[i];
        if (list[i] == '/')
            distance += is_shared ? -PATH_MAX : 1;
    }
    return distance;
}

/* labelImg leaves a list in each folder, and their orders may differ. */
static ebb_status follow_nearest_list(struct yolo *yolo, const char *name, ebb_error *error)
{
    const char *nearest = NULL;
    FOR_EACH (list, &yolo->lists)
        if (!nearest || remoteness(*list, name) < remoteness(nearest, name))
            nearest = *list;
    if (!nearest || nearest == yolo->list)
        return EBB_OK;
    yolo->labels.count = 0;
    yolo->list = NULL;
    TRY(document_visit_lines(folder_path(yolo->annotations->folder, nearest).text, list_class, yolo,
                             error));
    yolo->list = nearest;
    return EBB_OK;
}

/* Without a list, a class is called by its number. */
static ebb_status find_label(struct yolo *yolo, double number, uint16_t *label, ebb_error *error)
{
    const struct yolo_config *config = &yolo->annotations->config;
    if (number < 0 || number != floor(number) || number >= MAX_BOX_CLASSES)
        return fail(error, EBB_INVALID, "the class is %g, and must be a whole number from 0 to %d",
                    number, MAX_BOX_CLASSES - 1);
    size_t index = (size_t)number;
    if (!yolo->list && config->class_count && index >= config->class_count)
        return fail(error, EBB_INVALID, "the class is %zu, and %s has %zu, which count from 0",
                    index, config->name, config->class_count);
    if (!yolo->list)
        return add_class(yolo->annotations, index, NULL, label, error);
    *label = index < yolo->labels.count ? yolo->labels.items[index] : NO_LABEL;
    if (*label == NO_LABEL)
        return fail(error, EBB_INVALID,
                    "the class %zu has no name in %s, whose %zu classes count from 0", index,
                    yolo->list, yolo->labels.count);
    return EBB_OK;
}

/* ---- Rows ---- */

struct row {
    size_t fields;
    double first[ROW_FIELDS];
    double least[2], most[2]; /* of x and y, if it is a polygon */
};

static ebb_status parse_row(char *line, size_t most_fields, struct row *row, ebb_error *error)
{
    *row = (struct row){.least = {INFINITY, INFINITY}, .most = {-INFINITY, -INFINITY}};
    for (const char *field; row->fields < most_fields && (field = strtok_r(line, SPACES, &line));
         row->fields++) {
        double number;
        if (strchr(field, ',') || !cell_number(field, '.', &number))
            return fail(error, EBB_INVALID, "'%.40s' is no number", field);
        if (row->fields < ROW_FIELDS)
            row->first[row->fields] = number;
        if (!row->fields)
            continue;
        if (number < -FRACTION_SLACK || number > 1 + FRACTION_SLACK)
            return fail(error, EBB_INVALID, "%g is no fraction of the photo's size, from 0 to 1",
                        number);
        size_t axis = (row->fields - 1) % 2;
        row->least[axis] = fmin(row->least[axis], number);
        row->most[axis] = fmax(row->most[axis], number);
    }
    if (row->fields < ROW_FIELDS || row->fields % 2 == 0)
        return fail(error, EBB_INVALID,
                    "the row has %zu number%s. It needs a class, and then the centre's x and y, "
                    "the width and the height, or a polygon's points",
                    row->fields, row->fields == 1 ? "" : "s");
    return EBB_OK;
}

static ebb_status read_row(void *context, char *line, unsigned number, ebb_error *error)
{
    struct yolo *yolo = context;
    struct annotations *annotations = yolo->annotations;
    struct row row;
    TRY(parse_row(line, annotations->config.has_keypoints ? ROW_FIELDS : SIZE_MAX, &row, error));
    for (int axis = 0; axis < 2 && row.fields == ROW_FIELDS; axis++) {
        row.least[axis] = row.first[1 + axis] - row.first[3 + axis] / 2;
        row.most[axis] = row.first[1 + axis] + row.first[3 + axis] / 2;
    }
    struct stated_box box = {(float)row.least[0],
                             (float)row.least[1],
                             (float)row.most[0],
                             (float)row.most[1],
                             (uint32_t)annotations->records.count,
                             number};
    TRY(find_label(yolo, row.first[0], &box.label, error));
    return annotations_add_box(annotations, &box, error);
}

static ebb_status read_file(void *context, uint32_t file, bool must_match, ebb_error *error)
{
    struct yolo *yolo = context;
    struct annotations *annotations = yolo->annotations;
    const char *name = document_name(annotations, file);
    struct photo_path path = annotations_place(annotations, file, 0);
    struct photo_match match = document_photo(annotations, file, NULL);
    bool is_exact = match.score >= SCORE_OF_SAME_FOLDERS;
    bool may_be_other = yolo_is_class_list(name) ||
                        is_named_among(name, other_texts, COUNT_OF(other_texts)) ||
                        (!is_exact && !must_match);
    if (may_be_other && yolo_evidence(path.text) == YOLO_NOT)
        return EBB_OK;
    if (match.photo == NO_PHOTO || (must_match && !is_exact)) {
        if (yolo_evidence(path.text) == YOLO_ROWS)
            incident_add(&annotations->orphans, file, 0);
        return EBB_OK;
    }
    struct record record = {.file = file};
    TRY(record_set_photo(annotations, &record, match, error));
    TRY(follow_nearest_list(yolo, name, error));
    TRY(document_visit_lines(path.text, read_row, yolo, error));
    return vector_push(&annotations->records, record) ? EBB_OK : fail_memory(error);
}

/* A file that should name the classes and does not has been cut short, or saved too early. */
static ebb_status find_lists(struct yolo *yolo, ebb_error *error)
{
    const struct annotations *annotations = yolo->annotations;
    const char *nameless = annotations->config.name;
    for (uint32_t file = 0; file < annotations->folder->documents.count; file++) {
        const char *name = document_name(annotations, file);
        if (!yolo_is_class_list(name))
            continue;
        enum yolo_evidence rows = yolo_evidence(annotations_place(annotations, file, 0).text);
        if (rows == YOLO_EMPTY && document_photo(annotations, file, NULL).photo == NO_PHOTO)
            nameless = name;
        if (rows == YOLO_NOT && !vector_push(&yolo->lists, name))
            return fail_memory(error);
    }
    if (!nameless || yolo->lists.count || annotations->config.class_count)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s names no classes. Add their names, or remove it to call them by their numbers",
                folder_path(annotations->folder, nameless).text);
}

ebb_status yolo_read(struct annotations *annotations, ebb_error *error)
{
    struct yolo yolo = {annotations};
    ebb_status status =
        annotations->config.names.count ? follow_config(&yolo, error) : find_lists(&yolo, error);
    if (status == EBB_OK)
        status = documents_read(annotations, ".txt", read_file, &yolo, error);
    vector_free(&yolo.lists);
    vector_free(&yolo.labels);
    return status;
}
