/* Which split each annotated photo is in: by lists, else by its COCO file, else by its folders. */
#include "data/boxes/readers.h"

#include "base/sizes.h"

#include <strings.h>

#define IN(split) (1u << (split))

/* The second choices count only in a folder without a train.txt. */
static const struct list_name {
    const char *leaf;
    enum split split;
    bool is_second_choice;
} list_names[] = {
    {"train.txt", SPLIT_TRAIN},           {"trainval.txt", SPLIT_TRAIN, true},
    {"default.txt", SPLIT_TRAIN, true},   {"test.txt", SPLIT_TEST},
    {"val.txt", SPLIT_VALIDATION},        {"valid.txt", SPLIT_VALIDATION},
    {"validation.txt", SPLIT_VALIDATION},
};

struct splitting {
    struct annotations *annotations;
    uint8_t *splits; /* by photo, a bit for each that it is listed in */
    bool has_any;
    const char *list; /* that is being read, and its split */
    enum split split;
};

static void add(struct splitting *splitting, size_t photo, enum split split)
{
    splitting->splits[photo] |= (uint8_t)IN(split);
    splitting->has_any = true;
}

/* A line is a photo's path, or in Pascal VOC its stem. */
static ebb_status add_listed(void *context, char *line, unsigned number, ebb_error *error)
{
    (void)number, (void)error;
    struct splitting *splitting = context;
    struct photo_path path = path_beside(splitting->list, line);
    struct photo_query query = photo_query_of(path.text);
    query.keeps_split = query.whereabouts.split;
    query.whereabouts.split = query.whereabouts.split ? query.whereabouts.split : splitting->split;
    struct photo_match match = photo_index_find(&splitting->annotations->index, &query);
    if (match.photo != NO_PHOTO)
        add(splitting, match.photo, splitting->split);
    if (match.rival != NO_PHOTO)
        add(splitting, match.rival, splitting->split);
    return EBB_OK;
}

static ebb_status read_list(struct splitting *splitting, const char *name, enum split split,
                            ebb_error *error)
{
    splitting->list = name;
    splitting->split = split;
    return document_visit_lines(folder_path(splitting->annotations->folder, name).text, add_listed,
                                splitting, error);
}

static ebb_status follow_config(struct splitting *splitting, ebb_error *error)
{
    const struct photo_folder *folder = splitting->annotations->folder;
    FOR_EACH (entry, &splitting->annotations->config.entries) {
        if (entry->is_found && entry->is_list)
            TRY(read_list(splitting, entry->name, entry->split, error));
        size_t length = strlen(entry->name);
        for (size_t i = 0; entry->is_found && !entry->is_list && i < folder->photos.count; i++) {
            const char *name = folder->photos.items[i].name;
            if (!length || (!strncmp(name, entry->name, length) && name[length] == '/'))
                add(splitting, i, entry->split);
        }
    }
    return EBB_OK;
}

static bool has_train_list_beside(const struct photo_folder *folder, const char *list)
{
    FOR_EACH (name, &folder->documents)
        if (!strcasecmp(path_leaf(*name), "train.txt") &&
            path_folder_key(*name) == path_folder_key(list))
            return true;
    return false;
}

/* VOC has lists for its other tasks beside those in Main. */
static bool is_for_boxes(const char *name)
{
    const char *sets = strcasestr(name, "ImageSets/");
    return !sets || !strchr(sets + strlen("ImageSets/"), '/') || strcasestr(sets, "/Main/");
}

static ebb_status follow_lists(struct splitting *splitting, ebb_error *error)
{
    const struct photo_folder *folder = splitting->annotations->folder;
    FOR_EACH (name, &folder->documents)
        for (const struct list_name *row = list_names; row < list_names + COUNT_OF(list_names);
             row++)
            if (!strcasecmp(path_leaf(*name), row->leaf) && is_for_boxes(*name) &&
                !(row->is_second_choice && has_train_list_beside(folder, *name)))
                TRY(read_list(splitting, *name, row->split, error));
    return EBB_OK;
}

/* Without a list for training, all that the others leave is for that. */
static void follow_layout(struct splitting *splitting)
{
    const struct annotations *annotations = splitting->annotations;
    const struct photo_folder *folder = annotations->folder;
    FOR_EACH (record, &annotations->records)
        if (record->photo != NO_PHOTO && record->split)
            splitting->splits[record->photo] |= (uint8_t)IN(record->split);
    bool is_one_file = annotations->given && annotations->format == BOXES_COCO;
    unsigned all = 0, annotated = 0;
    for (size_t i = 0; i < folder->photos.count; i++) {
        enum split split = annotations->index.whereabouts[i].split;
        if (!splitting->splits[i] && !splitting->has_any && split && !is_one_file)
            splitting->splits[i] = (uint8_t)IN(split);
        all |= splitting->splits[i];
        if (folder->photos.items[i].record || !annotations->records.count)
            annotated |= splitting->splits[i];
    }
    for (size_t i = 0; all && !(annotated & IN(SPLIT_TRAIN)) && i < folder->photos.count; i++)
        if (!splitting->splits[i] &&
            (folder->photos.items[i].record || !annotations->records.count))
            splitting->splits[i] = IN(SPLIT_TRAIN);
}

/*
 * A photo in two splits is held out. But a split that has every training photo is none: small sets
 * name one folder twice, because other tools demand both.
 */
static void settle(struct splitting *splitting)
{
    struct annotations *annotations = splitting->annotations;
    struct photo_folder *folder = annotations->folder;
    unsigned with_all_training = ~0u;
    for (size_t i = 0; i < folder->photos.count; i++)
        if (splitting->splits[i] & IN(SPLIT_TRAIN))
            with_all_training &= splitting->splits[i];
    unsigned void_splits = with_all_training == ~0u ? 0 : with_all_training & ~IN(SPLIT_TRAIN);
    annotations->repeats_training = void_splits;
    for (size_t i = 0; i < folder->photos.count; i++) {
        struct photo *photo = &folder->photos.items[i];
        unsigned splits = splitting->splits[i];
        if (splits & IN(SPLIT_TRAIN))
            splits &= ~void_splits;
        photo->split = splits & IN(SPLIT_TEST)         ? SPLIT_TEST
                       : splits & IN(SPLIT_VALIDATION) ? SPLIT_VALIDATION
                       : splits                        ? SPLIT_TRAIN
                                                       : SPLIT_NONE;
        if (splits & IN(SPLIT_TRAIN) && photo->split != SPLIT_TRAIN)
            stray_add(&annotations->shared, photo->name);
    }
}

ebb_status splits_assign(struct annotations *annotations, ebb_error *error)
{
    struct splitting splitting = {annotations, calloc(annotations->folder->photos.count, 1)};
    if (!splitting.splits)
        return fail_memory(error);
    ebb_status status = follow_config(&splitting, error);
    if (status == EBB_OK && !splitting.has_any && annotations->format != BOXES_COCO)
        status = follow_lists(&splitting, error);
    if (status == EBB_OK) {
        follow_layout(&splitting);
        settle(&splitting);
    }
    free(splitting.splits);
    return status;
}
