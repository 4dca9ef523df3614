/* Gives the labels of sentences their numbers. */
#include "data/sentences/sentences.h"
#include "data/table/cells.h"

#include <string.h>

#define MAX_INDEX_DIGITS 6

struct class_entry {
    const char *name, *key;
    size_t place; /* in the cache */
};

/* By name, with 2 before 10. */
static int compare_classes(const void *a, const void *b)
{
    return strverscmp(((const struct class_entry *)a)->key, ((const struct class_entry *)b)->key);
}

static ebb_status read_classes(const struct sentence_set *set, struct region *region,
                               struct class_entry *classes, ebb_error *error)
{
    size_t bytes = set->cache.sections[SENTENCE_CLASSES].bytes;
    char *name = region_alloc(region, bytes + 1, 1);
    if (!name)
        return fail_memory(error);
    TRY(cache_read(&set->cache, SENTENCE_CLASSES, 0, name, bytes, error));
    for (size_t i = 0; i < set->summary.class_count; i++, name += strlen(name) + 1) {
        classes[i] = (struct class_entry){name, region_string(region, name_key(name).text), i};
        if (!classes[i].key)
            return fail_memory(error);
    }
    qsort(classes, set->summary.class_count, sizeof *classes, compare_classes);
    return EBB_OK;
}

static bool is_index(const char *name)
{
    size_t digits = strspn(name, "0123456789");
    return digits && digits <= MAX_INDEX_DIGITS && !name[digits];
}

static bool has_new_head(const struct model *model)
{
    bool has = !model;
    for (size_t i = 0; model && i < model->stored.count; i++)
        has |= model->stored.items[i]->is_new_head && !model->stored.items[i]->is_from_adapter;
    return has;
}

/*
 * Numbers are names like any other, so that ratings from 1 to 5 make five classes. But a head that
 * has learned already, and that has no numbers among its names, takes them as its classes' places.
 */
static bool are_places(const struct sentence_set *set, const struct class_entry *classes,
                       const struct catalog *catalog)
{
    bool are = catalog->classes.count || !has_new_head(set->request->model);
    for (size_t i = 0; i < set->summary.class_count; i++)
        are &= is_index(classes[i].name);
    FOR_EACH (known, &catalog->classes)
        are &= !is_index(*known);
    return are;
}

ebb_status sentences_number_classes(const struct sentence_set *set, struct catalog *catalog,
                                    int64_t **numbers, ebb_error *error)
{
    struct region *region = &catalog->region;
    size_t count = set->summary.class_count;
    struct class_entry *classes = region_alloc(region, count, sizeof *classes);
    const char **names = region_alloc(region, count, sizeof *names);
    int64_t *labels = region_alloc(region, count, sizeof *labels);
    *numbers = region_alloc(region, count, sizeof **numbers);
    if (!classes || !names || !labels || !*numbers)
        return fail_memory(error);
    TRY(read_classes(set, region, classes, error));
    TRY(source_adopt_classes(set->request->model, catalog, error));
    if (are_places(set, classes, catalog)) {
        for (size_t i = 0; i < count; i++)
            (*numbers)[classes[i].place] = strtol(classes[i].name, NULL, 10);
        return EBB_OK;
    }
    /* A class takes the model's spelling where it has one. */
    FOR_EACH (known, &catalog->classes) {
        struct name_key key = name_key(*known);
        struct class_entry *same = bsearch(&(struct class_entry){.key = key.text}, classes, count,
                                           sizeof *classes, compare_classes);
        if (same)
            same->name = *known;
    }
    for (size_t i = 0; i < count; i++)
        names[i] = classes[i].name;
    TRY(source_number_classes(set->request, names, count, catalog, labels, error));
    for (size_t i = 0; i < count; i++)
        (*numbers)[classes[i].place] = labels[i];
    return EBB_OK;
}
