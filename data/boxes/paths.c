#include "data/boxes/paths.h"

#include "base/sizes.h"

#include <stdio.h>
#include <strings.h>

static const struct {
    const char *text;
    enum split split;
} layout_words[] = {
    {"train", SPLIT_TRAIN},
    {"training", SPLIT_TRAIN},
    {"trainval", SPLIT_TRAIN},
    {"test", SPLIT_TEST},
    {"testing", SPLIT_TEST},
    {"val", SPLIT_VALIDATION},
    {"valid", SPLIT_VALIDATION},
    {"validation", SPLIT_VALIDATION},
    {"images"},
    {"image"},
    {"imgs"},
    {"img"},
    {"photos"},
    {"jpegimages"},
    {"labels"},
    {"label"},
    {"annotations"},
    {"annotation"},
    {"anns"},
    {"ann"},
    {"xml"},
    {"xmls"},
    {"imagesets"},
    {"main"},
    {"data"},
    {"obj"},
    {"set"},
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (unsigned char)c > 127;
}

/* What the words and numbers of one name say. */
struct reading {
    enum split split;
    bool has_other_words;
    uint64_t rest; /* of all but the layout's words; 0 if there is nothing else */
};

static struct reading read_name(const char *name, const char *end)
{
    struct reading reading = {0};
    for (size_t length; name < end; name += MAX(length, 1)) {
        bool (*is_alike)(char) = is_digit(*name) ? is_digit : is_letter;
        for (length = 0; name + length < end && is_alike(name[length]);)
            length++;
        size_t i = 0;
        while (i < COUNT_OF(layout_words) && (strlen(layout_words[i].text) != length ||
                                              strncasecmp(name, layout_words[i].text, length) != 0))
            i++;
        if (i < COUNT_OF(layout_words)) {
            reading.split = reading.split ? reading.split : layout_words[i].split;
        } else if (length) {
            reading.rest = fingerprint(name, length, reading.rest);
            reading.has_other_words |= !is_digit(*name);
        }
    }
    return reading;
}

/* "obj_train_data" and "val2017" are splits, and "test_tubes" is none. */
struct whereabouts path_whereabouts(const char *path)
{
    struct whereabouts whereabouts = {0};
    for (const char *end; (end = strchr(path, '/')); path = end + 1) {
        struct reading reading = read_name(path, end);
        if (reading.split && !reading.has_other_words)
            whereabouts.split = reading.split;
        if (!reading.rest)
            continue;
        whereabouts.last_folder = (uint32_t)reading.rest;
        whereabouts.folders =
            (uint32_t)fingerprint(&reading.rest, sizeof reading.rest, whereabouts.folders);
    }
    return whereabouts;
}

enum split path_split_of_leaf(const char *path)
{
    struct text stem = path_stem(path);
    return read_name(stem.bytes, stem.bytes + stem.length).split;
}

const char *path_leaf(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

struct text path_stem(const char *path)
{
    const char *leaf = path_leaf(path), *dot = strrchr(leaf, '.');
    return (struct text){leaf, dot ? (size_t)(dot - leaf) : strlen(leaf)};
}

uint64_t path_folder_key(const char *path)
{
    return fingerprint(path, (size_t)(path_leaf(path) - path), 0);
}

/* `length` is that of the path so far, which has no slash at its end unless it is the root. */
static size_t append_name(struct photo_path *path, size_t length, const char *name, size_t bytes)
{
    char *text = path->text;
    if (!bytes || (bytes == 1 && *name == '.'))
        return length;
    size_t last = (size_t)(path_leaf(text) - text);
    if (bytes == 2 && !memcmp(name, "..", 2) && length > last && strcmp(text + last, "..") != 0) {
        length = last > 1 ? last - 1 : last;
        text[length] = '\0';
        return length;
    }
    snprintf(text + length, sizeof path->text - length, "%s%.*s", length > last ? "/" : "",
             (int)bytes, name);
    return length + strlen(text + length);
}

struct photo_path path_beside(const char *base, const char *path)
{
    struct photo_path joined;
    const char *base_end = *path == '/' ? base : path_leaf(base);
    size_t length = *path == '/' || *base == '/';
    joined.text[0] = '/';
    joined.text[length] = '\0';
    for (size_t bytes; base < base_end; base += bytes + 1) {
        bytes = strcspn(base, "/");
        length = append_name(&joined, length, base, bytes);
    }
    for (size_t bytes; *path; path += bytes + (path[bytes] != '\0')) {
        bytes = strcspn(path, "/\\");
        length = append_name(&joined, length, path, bytes);
    }
    return joined;
}

/* ---- The index ---- */

static int compare_stems(struct text a, struct text b)
{
    int order = memcmp(a.bytes, b.bytes, MIN(a.length, b.length));
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static int compare_photos(const void *first, const void *second)
{
    const char *a = ((const struct photo *)first)->name, *b = ((const struct photo *)second)->name;
    int order = compare_stems(path_stem(a), path_stem(b));
    return order ? order : strcmp(a, b);
}

ebb_status photo_index_open(struct photo_folder *folder, struct photo_index *index,
                            ebb_error *error)
{
    size_t count = folder->photos.count;
    *index = (struct photo_index){folder, calloc(count, sizeof *index->whereabouts)};
    if (!index->whereabouts)
        return fail_memory(error);
    qsort(folder->photos.items, count, sizeof(struct photo), compare_photos);
    for (size_t i = 0; i < count; i++)
        index->whereabouts[i] = path_whereabouts(folder->photos.items[i].name);
    return EBB_OK;
}

void photo_index_close(struct photo_index *index)
{
    free(index->whereabouts);
    *index = (struct photo_index){0};
}

struct photo_query photo_query_of(const char *path)
{
    struct text stem = path_stem(path);
    if (image_kind_of_name(stem.bytes) == IMAGE_NONE)
        return (struct photo_query){{stem.bytes, strlen(stem.bytes)}, NULL, path_whereabouts(path)};
    return (struct photo_query){stem, stem.bytes + stem.length, path_whereabouts(path)};
}

/* How many photos have an earlier stem, or with `or_equal` no later one. */
static size_t count_before(const struct photo_folder *folder, struct text stem, bool or_equal)
{
    size_t low = 0, high = folder->photos.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compare_stems(path_stem(folder->photos.items[middle].name), stem) < (int)or_equal)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Even, and 0 for a photo that is not meant. */
static uint32_t score_of(const struct whereabouts *photo, const struct photo_query *query)
{
    const struct whereabouts *wanted = &query->whereabouts;
    bool is_elsewhere = photo->split && wanted->split && photo->split != wanted->split;
    if (is_elsewhere && query->keeps_split)
        return 0;
    return (photo->folders == wanted->folders ? SCORE_OF_SAME_FOLDERS : 0) +
           (photo->last_folder == wanted->last_folder ? 16 : 0) +
           (photo->split == wanted->split ? 6
            : is_elsewhere                ? 2
                                          : 4);
}

struct photo_match photo_index_find(const struct photo_index *index,
                                    const struct photo_query *query)
{
    const struct photo_folder *folder = index->folder;
    struct photo_match best = {NO_PHOTO, NO_PHOTO, 0};
    size_t end = count_before(folder, query->stem, true);
    for (size_t i = count_before(folder, query->stem, false); i < end; i++) {
        uint32_t score = score_of(&index->whereabouts[i], query);
        if (!score || score + 1 < best.score)
            continue;
        score += query->suffix &&
                 !strcasecmp(path_leaf(folder->photos.items[i].name) + query->stem.length,
                             query->suffix);
        if (score > best.score)
            best = (struct photo_match){(uint32_t)i, NO_PHOTO, score};
        else if (score == best.score)
            best.rival = (uint32_t)i;
    }
    return best;
}
