#include "data/text/sides.h"

#include "base/random.h"
#include "base/sizes.h"
#include "data/split.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define PLACE_BITS 24

/*
 * The list is the low 32 bits of each hash, in hexadecimal and in rising order. A false match only
 * keeps one more file in training.
 */
#define KEY_DIGITS 8
#define MAX_KEYS 65536

struct key {
    char digits[KEY_DIGITS];
};

struct key_list {
    const struct key *keys;
    size_t count;
};

static struct key key_of(uint64_t hash)
{
    char text[KEY_DIGITS + 1];
    snprintf(text, sizeof text, "%08" PRIx32, (uint32_t)hash);
    struct key key;
    memcpy(key.digits, text, KEY_DIGITS);
    return key;
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, KEY_DIGITS);
}

static struct key_list trained_keys(const struct sides *sides)
{
    const struct model *model = sides->request->model;
    const char *text = model ? model_metadata(model, TRAINED_TEXTS_KEY) : NULL;
    return (struct key_list){(const struct key *)text, text ? strlen(text) / KEY_DIGITS : 0};
}

static bool is_listed(struct key_list list, uint64_t hash)
{
    struct key key = key_of(hash);
    return list.count && bsearch(&key, list.keys, list.count, sizeof key, compare_keys);
}

static int compare_contents(const void *a, const void *b)
{
    const struct text_place *first = a, *second = b;
    if (first->contents != second->contents)
        return first->contents < second->contents ? -1 : 1;
    return (first->place > second->place) - (first->place < second->place);
}

static int compare_names(const void *a, const void *b)
{
    const struct text_place *first = a, *second = b;
    return (first->name > second->name) - (first->name < second->name);
}

static struct text_place place_by_name(const char *name)
{
    uint64_t hash = fingerprint_text(name, 0), bits = random_bits(hash, 0) >> (64 - PLACE_BITS);
    return (struct text_place){hash, .place = ldexp((double)bits, -PLACE_BITS)};
}

ebb_status sides_add(struct sides *sides, const char *path, const char *name, ebb_error *error)
{
    if (!split_is_by_contents(sides->request->options))
        return EBB_OK;
    struct text_place file = place_by_name(name);
    TRY(split_hash_file(path, &file.contents, error));
    return vector_push(&sides->files, file) ? EBB_OK : fail_memory(error);
}

void sides_settle(struct sides *sides, bool needs_each_side)
{
    sides->from = sides->request->options->part_from;
    sides->to = sides->request->options->part_to;
    if (!sides->files.count)
        return;
    struct key_list trained = trained_keys(sides);
    FOR_EACH (file, &sides->files)
        if (is_listed(trained, file->name) || is_listed(trained, file->contents))
            file->place = 0;

    /* Copies share their lowest place, so a new one never takes trained text to validation. */
    qsort(sides->files.items, sides->files.count, sizeof *sides->files.items, compare_contents);
    double highest = 0;
    FOR_EACH (file, &sides->files) {
        if (file > sides->files.items && file[-1].contents == file->contents)
            file->place = file[-1].place;
        highest = MAX(highest, file->place);
    }
    qsort(sides->files.items, sides->files.count, sizeof *sides->files.items, compare_names);
    if (needs_each_side && highest > 0) {
        sides->from = MIN(sides->from, highest);
        sides->to = sides->to < 1 ? MIN(sides->to, highest) : 1;
    }
}

static bool holds(const struct sides *sides, const struct text_place *file)
{
    return file->place >= sides->from && file->place < sides->to;
}

bool sides_hold(const struct sides *sides, const char *name)
{
    struct text_place file = place_by_name(name);
    const struct text_place *known =
        sides->files.count
            ? bsearch(&file, sides->files.items, sides->files.count, sizeof file, compare_names)
            : NULL;
    return holds(sides, known ? known : &file);
}

/* Returns how many keys are left. */
static size_t sort_without_repeats(struct key *keys, size_t count)
{
    qsort(keys, count, sizeof *keys, compare_keys);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!kept || compare_keys(&keys[kept - 1], &keys[i]))
            keys[kept++] = keys[i];
    return kept;
}

ebb_status sides_remember(const struct sides *sides, struct catalog *catalog, ebb_error *error)
{
    const struct ebb_data_options *options = sides->request->options;
    if (!sides->files.count || options->part_from > 0 || options->held_out)
        return EBB_OK;
    struct key_list earlier = trained_keys(sides);
    VECTOR(struct key) keys = {0};
    if (!vector_reserve(&keys, MIN(earlier.count + 2 * sides->files.count, MAX_KEYS) + 1))
        return fail_memory(error);

    /* Where there is no room for all, the files that are here now come first. */
    FOR_EACH (file, &sides->files) {
        if (holds(sides, file) && keys.count + 2 <= MAX_KEYS) {
            keys.items[keys.count++] = key_of(file->name);
            keys.items[keys.count++] = key_of(file->contents);
        }
    }
    struct key_list present = {keys.items, sort_without_repeats(keys.items, keys.count)};
    keys.count = present.count;
    for (size_t i = 0; i < earlier.count && keys.count < MAX_KEYS; i++)
        if (!bsearch(&earlier.keys[i], present.keys, present.count, KEY_DIGITS, compare_keys))
            keys.items[keys.count++] = earlier.keys[i];
    keys.items[sort_without_repeats(keys.items, keys.count)] = (struct key){""};
    ebb_status status =
        catalog_remember(catalog, TRAINED_TEXTS_KEY, (const char *)keys.items, error);
    vector_free(&keys);
    return status;
}
