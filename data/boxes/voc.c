/* Pascal VOC: an XML file for each photo, with an <object> for each box. */
#include "data/boxes/readers.h"

#include "base/sizes.h"
#include "data/table/cells.h"

#include <math.h>
#include <strings.h>

#define MAX_XML_BYTES (2 * MIB)
#define MAX_TEXT_BYTES 1024
#define CLASS_LIST "labels.txt"

static const struct module_name xml_module = {"libebbxml.so", XML_SYMBOL, "XML", "libexpat1-dev"};

enum element {
    OTHER,
    DOCUMENT,
    ANNOTATION,
    FILENAME,
    SIZE,
    WIDTH,
    HEIGHT,
    OBJECT,
    NAME,
    DIFFICULT,
    BNDBOX,
    XMIN,
    YMIN,
    XMAX,
    YMAX,
    ELEMENTS,
};

/* An element counts only in its own parent, so the boxes of a person's <part>s do not. */
static const struct {
    const char *name;
    enum element parent;
} elements[ELEMENTS] = {
    [ANNOTATION] = {"annotation", DOCUMENT},
    [FILENAME] = {"filename", ANNOTATION},
    [SIZE] = {"size", ANNOTATION},
    [WIDTH] = {"width", SIZE},
    [HEIGHT] = {"height", SIZE},
    [OBJECT] = {"object", ANNOTATION},
    [NAME] = {"name", OBJECT},
    [DIFFICULT] = {"difficult", OBJECT},
    [BNDBOX] = {"bndbox", OBJECT},
    [XMIN] = {"xmin", BNDBOX},
    [YMIN] = {"ymin", BNDBOX},
    [XMAX] = {"xmax", BNDBOX},
    [YMAX] = {"ymax", BNDBOX},
};

struct voc {
    struct annotations *annotations;
    struct module module;
    const char *class_list; /* the name of labels.txt, or NULL */
    struct table listed;    /* the places of its classes, by name_key() */
    uint64_t places;
};

/* One file. */
struct parsing {
    struct voc *voc;
    struct record record;
    bool is_annotation;
    enum element open[MAX_MARKUP_DEPTH + 1]; /* by depth, after DOCUMENT */
    char text[MAX_TEXT_BYTES + 1], filename[MAX_TEXT_BYTES + 1];
    size_t length;
    struct stated_box box;
    bool has[ELEMENTS]; /* in the open object */
    ebb_status status;
    ebb_error *error;
};

bool voc_is_file(const char *path)
{
    char head[4096];
    document_head(path, head, sizeof head);
    const char *root = strstr(head, "<annotation");
    return root && root[strlen("<annotation")] != 's';
}

static enum element element_of(const struct markup_event *event, enum element parent)
{
    for (enum element element = ANNOTATION; element < ELEMENTS; element++)
        if (elements[element].parent == parent && strlen(elements[element].name) == event->length &&
            !strncasecmp(elements[element].name, event->text, event->length))
            return element;
    return OTHER;
}

static uint64_t class_key(const char *name)
{
    return fingerprint_text(name_key(name).text, 0);
}

static ebb_status take_name(struct parsing *parsing, const char *name, ebb_error *error)
{
    const struct voc *voc = parsing->voc;
    if (!text_is_utf8((struct text){name, strlen(name)})) /* it was cut inside a character */
        return fail(error, EBB_INVALID, "the <name> is too long");
    TRY(annotations_label(voc->annotations, name, &parsing->box.label, error));
    uint64_t place = NO_NUMBER;
    if (voc->class_list && !table_get(&voc->listed, class_key(name), &place))
        return fail(error, EBB_INVALID, "the class '%s' is not in %s. Correct it, or add it there",
                    name, voc->class_list);
    voc->annotations->numbers.items[parsing->box.label] = (int64_t)place;
    return EBB_OK;
}

static ebb_status take_object(struct parsing *parsing, ebb_error *error)
{
    static const enum element needed[] = {NAME, BNDBOX, XMIN, YMIN, XMAX, YMAX};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (!parsing->has[needed[i]])
            return fail(error, EBB_INVALID, "the <object> that ends here has no <%s>",
                        elements[needed[i]].name);
    return annotations_add_box(parsing->voc->annotations, &parsing->box, error);
}

static ebb_status take_element(struct parsing *parsing, enum element element, const char *text,
                               ebb_error *error)
{
    struct stated_box *box = &parsing->box;
    float *const corners[] = {&box->left, &box->top, &box->right, &box->bottom};
    double number = 0;
    parsing->has[element] = true;
    switch (element) {
    case FILENAME:
        memcpy(parsing->filename, text, strlen(text) + 1);
        return EBB_OK;
    case WIDTH:
    case HEIGHT: /* labelImg writes 0 for some photos, and scripts write worse */
        if (cell_number(text, '.', &number) && number >= 1 && number < 0x1p30)
            *(element == WIDTH ? &parsing->record.width : &parsing->record.height) =
                (uint32_t)lround(number);
        return EBB_OK;
    case NAME:
        return take_name(parsing, text, error);
    case DIFFICULT:
        box->is_crowd = (cell_number(text, '.', &number) || cell_truth(text, &number)) && number;
        return EBB_OK;
    case OBJECT:
        return take_object(parsing, error);
    default:
        if (element < XMIN)
            return EBB_OK;
        if (!cell_number(text, '.', &number))
            return fail(error, EBB_INVALID, "<%s> is '%s', which is no number",
                        elements[element].name, text);
        *corners[element - XMIN] = (float)number;
        return EBB_OK;
    }
}

static const char *trimmed_text(struct parsing *parsing)
{
    char *text = parsing->text;
    while (parsing->length && strchr(" \t\n\r", text[parsing->length - 1]))
        parsing->length--;
    text[parsing->length] = '\0';
    return text + strspn(text, " \t\n\r");
}

static bool on_event(void *context, const struct markup_event *event)
{
    struct parsing *parsing = context;
    const struct annotations *annotations = parsing->voc->annotations;
    if (event->kind == MARKUP_TEXT) {
        size_t length = MIN(event->length, MAX_TEXT_BYTES - parsing->length);
        memcpy(parsing->text + parsing->length, event->text, length);
        parsing->length += length;
        return true;
    }
    enum element *element = &parsing->open[event->depth + 1];
    if (event->kind == MARKUP_OPEN) {
        *element = element_of(event, element[-1]);
        parsing->length = 0;
        parsing->is_annotation |= *element == ANNOTATION;
        if (*element == OBJECT) {
            memset(parsing->has, 0, sizeof parsing->has);
            parsing->box = (struct stated_box){.record = (uint32_t)annotations->records.count,
                                               .line = event->line};
        }
        return parsing->is_annotation;
    }
    parsing->status = take_element(parsing, *element, trimmed_text(parsing), parsing->error);
    if (parsing->status == EBB_INVALID)
        error_prefix(parsing->error, "%s",
                     annotations_place(annotations, parsing->record.file, event->line).text);
    return parsing->status == EBB_OK;
}

/* The file's own name comes first, as in VOC's tools, since <filename> is often out of date. */
static struct photo_match find_photo(const struct parsing *parsing, bool must_match)
{
    const struct annotations *annotations = parsing->voc->annotations;
    const char *name = document_name(annotations, parsing->record.file);
    struct photo_path stated = path_beside("", parsing->filename);
    struct photo_query query = photo_query_of(stated.text);
    struct photo_match match = document_photo(annotations, parsing->record.file, query.suffix);
    bool is_by_own_name = match.photo != NO_PHOTO;
    if (!is_by_own_name) {
        query.whereabouts = path_whereabouts(name);
        query.keeps_split = true;
        match = photo_index_find(&annotations->index, &query);
    }
    if (must_match && match.score < SCORE_OF_SAME_FOLDERS)
        return (struct photo_match){NO_PHOTO, NO_PHOTO, 0};
    match.score = is_by_own_name ? match.score : 1;
    return match;
}

/* Another program's XML is passed over, unless it has a photo's name. */
static ebb_status read_file(void *context, uint32_t file, bool must_match, ebb_error *error)
{
    struct voc *voc = context;
    struct annotations *annotations = voc->annotations;
    struct photo_path path = annotations_place(annotations, file, 0);
    if (document_photo(annotations, file, NULL).photo == NO_PHOTO && !voc_is_file(path.text))
        return EBB_OK;
    struct parsing parsing = {voc, {.file = file}, .open = {DOCUMENT}, .error = error};
    TRY(document_parse(path.text, &voc->module, &xml_module, MAX_XML_BYTES, on_event, &parsing,
                       error));
    TRY(parsing.status);
    if (!parsing.is_annotation)
        return fail(error, EBB_INVALID, "%s, line 1: Pascal VOC's XML starts with <annotation>",
                    path.text);
    TRY(record_set_photo(annotations, &parsing.record, find_photo(&parsing, must_match), error));
    return vector_push(&annotations->records, parsing.record) ? EBB_OK : fail_memory(error);
}

/* One name a line, or several with commas. */
static ebb_status list_classes(void *context, char *line, unsigned number, ebb_error *error)
{
    (void)number;
    struct voc *voc = context;
    bool has_memory = table_put(&voc->listed, class_key(line), voc->places);
    for (char *name; has_memory && (name = strsep(&line, ","));)
        has_memory = table_put(&voc->listed, class_key(name + strspn(name, " ")), voc->places++);
    return has_memory ? EBB_OK : fail_memory(error);
}

/* The format counts from 1. CVAT and others count from 0, which shows in a corner below 1. */
static bool counts_from_one(const struct annotations *annotations)
{
    FOR_EACH (box, &annotations->boxes)
        if ((box->left >= 0 && box->left < 1) || (box->top >= 0 && box->top < 1))
            return false;
    return true;
}

ebb_status voc_read(struct annotations *annotations, ebb_error *error)
{
    struct voc voc = {annotations};
    FOR_EACH (name, &annotations->folder->documents)
        if (!strcmp(*name, CLASS_LIST))
            voc.class_list = *name;
    ebb_status status = EBB_OK;
    if (voc.class_list)
        status = document_visit_lines(folder_path(annotations->folder, voc.class_list).text,
                                      list_classes, &voc, error);
    if (status == EBB_OK)
        status = documents_read(annotations, ".xml", read_file, &voc, error);
    annotations->counts_from_one = counts_from_one(annotations);
    module_unload(&voc.module);
    table_free(&voc.listed);
    return status;
}
