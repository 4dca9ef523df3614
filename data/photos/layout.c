/*
 * What the folders above a photo mean: [SPLIT/]CLASS/..., or images/ beside masks/ with a SPLIT
 * above or below them.
 */
#include "data/photos/folder.h"

#include "base/sizes.h"

#include <strings.h>

enum word { WORD_NONE, WORD_TRAIN, WORD_TEST, WORD_VALIDATION, WORD_IMAGES, WORD_MASKS };

static const struct {
    const char *text;
    enum word word;
} words[] = {
    {"train", WORD_TRAIN},           {"training", WORD_TRAIN}, {"test", WORD_TEST},
    {"testing", WORD_TEST},          {"val", WORD_VALIDATION}, {"valid", WORD_VALIDATION},
    {"validation", WORD_VALIDATION}, {"images", WORD_IMAGES},  {"imgs", WORD_IMAGES},
    {"masks", WORD_MASKS},           {"labels", WORD_MASKS},   {"annotations", WORD_MASKS},
};

/* What may follow a photo's name in its mask's. */
static const char *const mask_endings[] = {"_mask", "-mask", "_label", "_seg"};

/* Of the first folder in a path. */
static enum word first_word(const char *path)
{
    size_t length = strcspn(path, "/");
    for (size_t i = 0; path[length] && i < COUNT_OF(words); i++)
        if (strlen(words[i].text) == length && !strncasecmp(path, words[i].text, length))
            return words[i].word;
    return WORD_NONE;
}

static enum split split_of(const char *path)
{
    static const enum split splits[WORD_MASKS + 1] = {
        [WORD_TRAIN] = SPLIT_TRAIN, [WORD_TEST] = SPLIT_TEST, [WORD_VALIDATION] = SPLIT_VALIDATION};
    return splits[first_word(path)];
}

static const char *below(const char *path)
{
    return strchr(path, '/') + 1;
}

static const char *past_split(const char *path)
{
    return split_of(path) ? below(path) : path;
}

static bool any_is_under(const struct photo_folder *folder, enum word word)
{
    FOR_EACH (photo, &folder->photos)
        if (first_word(past_split(photo->name)) == word)
            return true;
    return false;
}

/* ---- Classes ---- */

/* Classes may be called "train" or "test" too. A split has folders in it, or only splits beside it.
 */
static bool has_splits(const struct photo_folder *folder)
{
    bool has_any = false, has_others = false;
    FOR_EACH (photo, &folder->photos) {
        enum split split = split_of(photo->name);
        if (split == SPLIT_TRAIN && strchr(below(photo->name), '/'))
            return true;
        has_any |= split != SPLIT_NONE;
        has_others |= !split && strchr(photo->name, '/');
    }
    return has_any && !has_others;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool find_classes(struct photo_folder *folder, struct table *seen)
{
    bool is_split = has_splits(folder);
    FOR_EACH (photo, &folder->photos) {
        photo->split = is_split ? split_of(photo->name) : SPLIT_NONE;
        const char *path = photo->split ? below(photo->name) : photo->name;
        size_t length = strcspn(path, "/");
        if (!path[length] || (is_split && !photo->split))
            continue;
        uint64_t key = fingerprint(path, length, 0), index = folder->classes.count;
        if (!table_get(seen, key, &index)) {
            const char *name = region_format(&folder->region, "%.*s", (int)length, path);
            if (!name || !vector_push(&folder->classes, name) || !table_put(seen, key, index))
                return false;
        }
        photo->class_name = folder->classes.items[index];
    }
    if (folder->classes.count)
        qsort(folder->classes.items, folder->classes.count, sizeof(char *), compare_texts);
    return true;
}

/* ---- Masks ---- */

/* What a photo and its mask share: the split, and the path below it less the suffix and `ending`.
 */
static uint64_t pair_key(const struct photo *photo, const char *ending)
{
    const char *path = past_split(below(past_split(photo->name)));
    size_t length = (size_t)(strrchr(path, '.') - path), ending_length = strlen(ending);
    if (length < ending_length ||
        strncasecmp(path + length - ending_length, ending, ending_length) != 0)
        return 0;
    return fingerprint(path, length - ending_length, photo->split);
}

static bool add_mask(struct table *masks, const struct photo *mask, uint64_t index)
{
    for (size_t i = 0; i < COUNT_OF(mask_endings); i++) {
        uint64_t key = pair_key(mask, mask_endings[i]);
        if (key && !table_get(masks, key, NULL) && !table_put(masks, key, index))
            return false;
    }
    return table_put(masks, pair_key(mask, ""), index);
}

/* A photo that is under neither folder is left out. */
static bool find_masks(struct photo_folder *folder, struct table *masks)
{
    size_t kept = 0;
    FOR_EACH (photo, &folder->photos) {
        const char *path = past_split(photo->name);
        if (first_word(path) != WORD_IMAGES && first_word(path) != WORD_MASKS) {
            folder->others.example = photo->name;
            folder->others.count++;
            continue;
        }
        photo->is_mask = first_word(path) == WORD_MASKS;
        photo->split = split_of(path == photo->name ? below(path) : photo->name);
        if (photo->is_mask && !add_mask(masks, photo, kept))
            return false;
        folder->photos.items[kept++] = *photo;
    }
    folder->photos.count = kept;
    uint64_t index;
    FOR_EACH (photo, &folder->photos)
        if (!photo->is_mask && table_get(masks, pair_key(photo, ""), &index))
            photo->mask = folder->photos.items[index].name;
    return true;
}

bool folder_has_masks(const struct photo_folder *folder)
{
    return any_is_under(folder, WORD_IMAGES) && any_is_under(folder, WORD_MASKS);
}

ebb_status folder_interpret(struct photo_folder *folder, ebb_error *error)
{
    if (!*folder->root) /* the folders above a single photo mean nothing */
        return EBB_OK;
    folder->has_masks = folder_has_masks(folder);
    struct table table = {0};
    bool is_done = folder->has_masks ? find_masks(folder, &table) : find_classes(folder, &table);
    table_free(&table);
    return is_done ? EBB_OK : fail_memory(error);
}
