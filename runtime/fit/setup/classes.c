#include "runtime/fit/setup/classes.h"

#include "base/sizes.h"
#include "data/binding/survey.h"
#include "data/boxes/boxes.h"
#include "options/lists.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#define MOST_TOLD_CLASSES 12

/* A slip of the keys is far rarer than the name that was meant. Short names are often alike. */
#define TYPO_RARITY 5
#define LEAST_TYPO_LENGTH 5
#define MOST_TOLD_TYPOS 3

const char *class_name(const struct setup *setup, size_t label, struct short_text *number)
{
    const char *name = ebb_data_class_name(setup->data, label);
    snprintf(number->text, sizeof number->text, "%zu", label);
    return name ? name : number->text;
}

/* Each class that has labels then weighs the same in all, and a label weighs 1 on average. */
static void balance(const double *counts, size_t classes, float *weights)
{
    double labels = 0, present = 0;
    for (size_t i = 0; i < classes; i++) {
        labels += counts[i];
        present += counts[i] > 0;
    }
    for (size_t i = 0; i < classes; i++)
        weights[i] = counts[i] > 0 ? (float)(labels / (present * counts[i])) : 0;
}

static ebb_status set_weights(struct setup *setup, const char *text, size_t classes,
                              ebb_error *error)
{
    size_t listed;
    TRY(parse_class_weights(text, NULL, &listed, error));
    if (!classes)
        return fail(
            error, EBB_INVALID,
            "--class-weights is for cross-entropy on at most %d classes, and the loss is %s",
            EBB_MOST_SCORED_CLASSES, loss_names[setup->options.loss]);
    if (listed && listed != classes)
        return fail(error, EBB_INVALID,
                    "--class-weights has %zu weight%s, and there are %zu classes", listed,
                    plural(listed), classes);
    if (!(setup->class_weights = calloc(classes, sizeof *setup->class_weights)))
        return fail_memory(error);
    setup->options.class_weights = setup->class_weights;
    setup->options.class_weight_count = classes;
    if (listed)
        return parse_class_weights(text, setup->class_weights, &listed, error);
    balance(setup->class_counts, classes, setup->class_weights);
    return EBB_OK;
}

/* Counting a label for each pixel or token takes a pass over them all, so it needs a reason. */
ebb_status classes_weigh(struct setup *setup, ebb_error *error)
{
    const char *text = setup->arguments->class_weights ? setup->arguments->class_weights : "none";
    size_t classes = data_class_count(setup->data);
    if (classes && (strcmp(text, "balanced") == 0 ||
                    (!setup_is_synthetic(setup) && data_has_one_label_a_sample(setup->data)))) {
        if (!(setup->class_counts = calloc(classes, sizeof *setup->class_counts)))
            return fail_memory(error);
        TRY(data_count_labels(setup->data, setup->class_counts, error));
    }
    return strcmp(text, "none") == 0 ? EBB_OK : set_weights(setup, text, classes, error);
}

/* Whether one letter is added, dropped or changed, or two are swapped. A digit is no slip. */
static bool differ_by_a_slip(const char *a, const char *b)
{
    while (*a && tolower((unsigned char)*a) == tolower((unsigned char)*b)) {
        a++;
        b++;
    }
    if (isdigit((unsigned char)*a) || isdigit((unsigned char)*b))
        return false;
    if ((*a && !strcasecmp(a + 1, b)) || (*b && !strcasecmp(a, b + 1)))
        return true;
    return *a && *b &&
           (!strcasecmp(a + 1, b + 1) ||
            (a[0] == b[1] && a[1] == b[0] && !strcasecmp(a + 2, b + 2)));
}

const char *class_meant_by(const ebb_data *data, size_t label)
{
    const uint64_t *boxes = data_box_counts(data);
    const char *name = ebb_data_class_name(data, label), *other;
    for (size_t i = 0; (other = ebb_data_class_name(data, i)); i++) {
        if (boxes[i] <= boxes[label])
            continue;
        if (!strcasecmp(name, other)
                ? strlen(other) > 1
                : boxes[i] >= TYPO_RARITY * MAX(boxes[label], 1) &&
                      strlen(other) >= LEAST_TYPO_LENGTH && differ_by_a_slip(name, other))
            return other;
    }
    return NULL;
}

static void tell_typos(struct listener *listener, const ebb_data *data)
{
    const char *name, *meant;
    for (size_t i = 0, told = 0; told < MOST_TOLD_TYPOS && (name = ebb_data_class_name(data, i));
         i++) {
        if (!(meant = class_meant_by(data, i)))
            continue;
        tell_note(listener,
                  "'%.40s' is learned as a class of its own. If it means '%.40s', correct it in "
                  "the labels.",
                  name, meant);
        told++;
    }
}

static void tell_boxes(struct listener *listener, const ebb_data *data)
{
    ebb_error list = {0};
    size_t count = 0;
    for (const char *name; (name = ebb_data_class_name(data, count)); count++)
        if (count < MOST_TOLD_CLASSES)
            error_append(&list, "%s%.40s: %llu", count ? ", " : "", name,
                         (unsigned long long)data_box_counts(data)[count]);
    if (count > MOST_TOLD_CLASSES)
        error_append(&list, ", and %zu more", count - MOST_TOLD_CLASSES);
    tell_line(listener, EBB_EVENT_INFO, "boxes    %s", list.message);
    tell_typos(listener, data);
}

void classes_tell(struct listener *listener, const struct setup *setup)
{
    if (data_box_counts(setup->data))
        tell_boxes(listener, setup->data);
    if (!setup->class_counts)
        return;
    ebb_error list = {0};
    size_t present = 0;
    for (size_t i = 0; i < data_class_count(setup->data); i++) {
        bool is_named = ebb_data_class_name(setup->data, i) != NULL;
        if ((setup->class_counts[i] == 0 && !is_named) || present++ >= MOST_TOLD_CLASSES)
            continue;
        struct short_text number;
        error_append(&list, "%s%.40s: %.0f", present > 1 ? ", " : "", class_name(setup, i, &number),
                     setup->class_counts[i]);
        if (setup->class_weights)
            error_append(&list, " (weight %.3g)", setup->class_weights[i]);
    }
    if (present > MOST_TOLD_CLASSES)
        error_append(&list, ", and %zu more", present - MOST_TOLD_CLASSES);
    tell_line(listener, EBB_EVENT_INFO, "classes  %s", list.message);
}

json_t *classes_json(const struct setup *setup)
{
    json_t *list = json_array();
    const uint64_t *boxes = data_box_counts(setup->data);
    for (size_t i = 0; boxes && ebb_data_class_name(setup->data, i); i++)
        list = json_appended(list, json_pack("{soso}", "name",
                                             json_text(ebb_data_class_name(setup->data, i)),
                                             "boxes", json_count(boxes[i])));
    for (size_t i = 0; setup->class_counts && i < data_class_count(setup->data); i++) {
        struct short_text number;
        if (setup->class_counts[i] == 0)
            continue;
        const struct json_member members[] = {
            {"name", json_text(class_name(setup, i, &number))},
            {"samples", json_count((uint64_t)(setup->class_counts[i] + 0.5))},
            {"weight", json_number(setup->class_weights ? setup->class_weights[i] : 1)},
        };
        list = json_appended(list, json_with(json_object(), members, COUNT_OF(members)));
    }
    return list;
}
