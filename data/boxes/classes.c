/*
 * A new head trains with its classes in the order of their names, on which all formats agree, and
 * is saved in the order that the files state. A head that is kept follows the files at once.
 */
#include "data/boxes/classes.h"

#include "base/sizes.h"
#include "model/classes.h"
#include "model/detection/detector.h"

#include <jansson.h>
#include <strings.h>

struct box_class {
    const char *name;
    int64_t stated;
    size_t index; /* among the annotations' classes */
    bool has_box;
};

struct numbering {
    const struct annotations *annotations;
    const struct source_request *request;
    struct region *scratch;
    struct box_class *classes;
    const char **names; /* room for all */
    size_t count;
    int64_t head_classes; /* of a detector that has not learned any names here; or 0 */
    bool is_head_new;
};

static bool is_number(const char *name)
{
    return !name[strspn(name, "0123456789")];
}

/* By their bytes, but for numbers, which come first and by their values. */
static int by_name(const void *first, const void *second)
{
    const char *a = ((const struct box_class *)first)->name;
    const char *b = ((const struct box_class *)second)->name;
    size_t a_digits = is_number(a) ? strlen(a) : SIZE_MAX;
    size_t b_digits = is_number(b) ? strlen(b) : SIZE_MAX;
    return a_digits == b_digits ? strcmp(a, b) : a_digits < b_digits ? -1 : 1;
}

static int as_stated(const void *first, const void *second)
{
    const struct box_class *a = first, *b = second;
    return a->stated == b->stated ? by_name(a, b) : a->stated < b->stated ? -1 : 1;
}

/* ---- Which classes ---- */

/* The length of the model's list of classes, if that has all these names; or else 0. */
static size_t listed_with(const struct model *model, const char *const *names, size_t count)
{
    char *text = model ? model_find_class_list(model, names, count) : NULL;
    json_t *list = text ? json_loads(text, 0, NULL) : NULL;
    size_t length = json_array_size(list);
    json_decref(list);
    free(text);
    return length;
}

/*
 * Classes without a box stay if they are stated with a number below this. So a few photos from a
 * model's own data set keep all its classes, and no number of YOLO's moves up into a gap.
 */
static int64_t end_of_kept_numbers(const struct numbering *numbering)
{
    const struct model *model = numbering->request->recipe_model;
    size_t declared = numbering->count, used = 0;
    if (listed_with(model, numbering->annotations->classes.items, declared) == declared)
        return NO_NUMBER;
    int64_t end = 0;
    for (const struct box_class *class = numbering->classes; class < numbering->classes + declared;
         class ++) {
        if (class->has_box) {
            numbering->names[used++] = class->name;
            end = numbering->annotations->format == BOXES_YOLO ? MAX(end, class->stated) : 0;
        }
    }
    size_t listed = numbering->is_head_new ? 0 : listed_with(model, numbering->names, used);
    size_t with_gaps = used;
    for (size_t i = 0; i < declared; i++)
        if (!numbering->classes[i].has_box && numbering->classes[i].stated < end)
            numbering->names[with_gaps++] = numbering->classes[i].name;
    if (!numbering->request->model) {
        /* A gap alone must not cost a detector the head that it has learned. */
        bool fits = listed == used || (listed && model_metadata(model, EBB_CLASSES_KEY));
        return fits && !listed_with(model, numbering->names, with_gaps) ? 0 : end;
    }
    return listed                                          ? 0
           : numbering->head_classes == (int64_t)declared  ? NO_NUMBER
           : numbering->head_classes == (int64_t)with_gaps ? end
                                                           : 0;
}

static void choose_classes(struct numbering *numbering)
{
    const struct annotations *annotations = numbering->annotations;
    struct box_class *classes = numbering->classes;
    for (size_t i = 0; i < numbering->count; i++)
        classes[i] =
            (struct box_class){annotations->classes.items[i], annotations->numbers.items[i], i};
    FOR_EACH (box, &annotations->boxes)
        classes[box->label].has_box |= annotations_photo_of(annotations, box) != NULL;
    int64_t end = end_of_kept_numbers(numbering);
    size_t kept = 0;
    for (size_t i = 0; i < numbering->count; i++)
        if (classes[i].has_box || classes[i].stated < end || end == NO_NUMBER)
            classes[kept++] = classes[i];
    numbering->count = kept;
    qsort(classes, kept, sizeof *classes,
          numbering->head_classes && !numbering->is_head_new ? as_stated : by_name);
    for (size_t i = 0; i < kept; i++)
        numbering->names[i] = classes[i].name;
}

/* ---- Their numbers ---- */

/*
 * A detector from elsewhere is scored by its own classes. Labels that have only numbers get its
 * names, and other names than its own are refused, since nothing would tell their order.
 */
static ebb_status name_as_model_does(struct numbering *numbering, ebb_error *error)
{
    const struct source_request *request = numbering->request;
    const struct model *model = request->model;
    const char **names = numbering->names;
    if (!numbering->head_classes || numbering->is_head_new || !request->options->held_out ||
        listed_with(model, names, numbering->count))
        return EBB_OK;
    char *text = model_find_class_list(model, NULL, 0);
    json_t *list = text ? json_loads(text, 0, NULL) : NULL;
    ebb_status status = EBB_OK;
    for (size_t i = 0; list && status == EBB_OK && i < numbering->count; i++) {
        const char *own = json_string_value(
            is_number(names[i]) ? json_array_get(list, strtoul(names[i], NULL, 10)) : NULL);
        if (!own)
            status = fail(error, EBB_INVALID,
                          "%s has classes that %s does not find: its own are %.300s. Train it on "
                          "the data first",
                          request->path, model->source, text);
        else if (!(names[i] = region_string(numbering->scratch, own)))
            status = fail_memory(error);
    }
    json_decref(list);
    free(text);
    return status;
}

/* Sorts the classes as they will be saved. */
static ebb_status remember_order(struct numbering *numbering, struct catalog *catalog,
                                 ebb_error *error)
{
    qsort(numbering->classes, numbering->count, sizeof *numbering->classes, as_stated);
    json_t *list = json_array();
    bool has_memory = true;
    for (size_t i = 0; i < numbering->count; i++)
        has_memory &= json_array_append_new(list, json_string(numbering->classes[i].name)) == 0;
    char *text = has_memory ? json_dumps(list, 0) : NULL;
    json_decref(list);
    ebb_status status =
        text ? catalog_remember(catalog, CLASS_ORDER_KEY, text, error) : fail_memory(error);
    free(text);
    return status;
}

/* ---- Notes ---- */

/* Programs that run a detector name its classes by YOLO's list. */
static void tell_of_numbers(const struct numbering *numbering, const int64_t *labels)
{
    if (numbering->annotations->format != BOXES_YOLO ||
        model_metadata(numbering->request->model, CLASS_ORDER_KEY))
        return;
    for (size_t i = 0; i < numbering->count; i++) {
        const struct box_class *class = &numbering->classes[i];
        int64_t saved = numbering->is_head_new ? (int64_t)i : labels[class->index];
        if (saved != class->stated) {
            source_notify(numbering->request,
                          "'%s' is the class %lld in the labels, and %lld in the model. Name what "
                          "the model finds by the list in its metadata",
                          class->name, (long long)class->stated, (long long)saved);
            return;
        }
    }
}

static void tell_of_folders(const struct numbering *numbering)
{
    struct photo_path parent = path_beside(numbering->annotations->folder->photos.items->name, ".");
    for (size_t i = 0; numbering->is_head_new && i < numbering->count; i++)
        if (!strcasecmp(path_leaf(parent.text), numbering->classes[i].name))
            source_notify(numbering->request,
                          "%s has boxes, so a detector is trained. To learn folders such as '%s' "
                          "as the classes of whole photos, give --loss cross-entropy",
                          numbering->request->path, path_leaf(parent.text));
}

ebb_status boxes_number_classes(const struct annotations *annotations, bool tells,
                                struct region *scratch, struct catalog *catalog, int64_t **labels,
                                ebb_error *error)
{
    const struct source_request *request = annotations->request;
    size_t declared = annotations->classes.count;
    struct numbering numbering = {annotations,
                                  request,
                                  scratch,
                                  region_alloc(scratch, declared, sizeof *numbering.classes),
                                  region_alloc(scratch, declared, sizeof *numbering.names),
                                  declared};
    int64_t *numbers = region_alloc(scratch, declared, sizeof *numbers);
    *labels = region_alloc(scratch, declared, sizeof **labels);
    if (!numbering.classes || !numbering.names || !numbers || !*labels)
        return fail_memory(error);
    struct detector detector;
    if (request->model && !model_metadata(request->model, EBB_CLASSES_KEY) &&
        model_find_detector(request->model, &detector)) {
        numbering.head_classes = detector.classes;
        numbering.is_head_new = detector.logits[0]->inputs[1]->is_new_head;
    }
    choose_classes(&numbering);
    TRY(name_as_model_does(&numbering, error));
    TRY(source_number_classes(request, numbering.names, numbering.count, catalog, numbers, error));
    memset(*labels, 0xff, declared * sizeof **labels);
    for (size_t i = 0; i < numbering.count; i++)
        (*labels)[numbering.classes[i].index] = numbers[i];
    if (numbering.is_head_new)
        TRY(remember_order(&numbering, catalog, error));
    if (tells) {
        tell_of_numbers(&numbering, *labels);
        tell_of_folders(&numbering);
    }
    return EBB_OK;
}
