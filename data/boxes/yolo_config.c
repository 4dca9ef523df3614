/* YOLO's data.yaml: the names of the classes, and where each split's photos are. */
#include "data/boxes/readers.h"

#include "base/sizes.h"
#include "data/table/cells.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>

#define MAX_YAML_BYTES (256 * KIB)
#define MAX_ENTRIES 256

static const struct module_name yaml_module = {"libebbyaml.so", YAML_SYMBOL, "YAML", "libyaml-dev"};

enum key { KEY_AWAITED, KEY_OTHER, KEY_PATH, KEY_NAMES, KEY_COUNT, KEY_KEYPOINTS, KEY_SPLIT };

static const struct key_row {
    const char *text;
    enum key key;
    enum split split;
} keys[] = {
    {"path", KEY_PATH},
    {"names", KEY_NAMES},
    {"nc", KEY_COUNT},
    {"kpt_shape", KEY_KEYPOINTS},
    {"train", KEY_SPLIT, SPLIT_TRAIN},
    {"test", KEY_SPLIT, SPLIT_TEST},
    {"val", KEY_SPLIT, SPLIT_VALIDATION},
    {"valid", KEY_SPLIT, SPLIT_VALIDATION},
    {"validation", KEY_SPLIT, SPLIT_VALIDATION},
};

struct parsing {
    struct yolo_config *config;
    struct region *region;
    struct key_row key; /* whose value is being read */
    bool is_mapping;    /* that value */
    long number;        /* of the class whose name comes next in such a mapping, or -1 */
    unsigned line;
    ebb_status status;
    ebb_error *error;
};

/* ---- Parsing ---- */

static ebb_status parse_number(const char *text, long *number, ebb_error *error)
{
    double value;
    if (!cell_number(text, '.', &value) || value < 0 || value != floor(value) ||
        value > MAX_BOX_CLASSES)
        return fail(error, EBB_INVALID, "'%.40s' is no whole number from 0 to %d", text,
                    MAX_BOX_CLASSES);
    *number = (long)value;
    return EBB_OK;
}

static ebb_status take_name(struct parsing *parsing, const char *text, ebb_error *error)
{
    struct yolo_config *config = parsing->config;
    if (parsing->is_mapping && parsing->number < 0)
        return parse_number(text, &parsing->number, error);
    size_t number = parsing->is_mapping ? (size_t)parsing->number : config->names.count;
    parsing->number = -1;
    if (number >= MAX_BOX_CLASSES)
        return fail(error, EBB_INVALID, "it is past the limit of %d classes", MAX_BOX_CLASSES);
    while (config->names.count <= number)
        if (!vector_push(&config->names, NULL))
            return fail_memory(error);
    if (config->names.items[number])
        return fail(error, EBB_INVALID, "the class %zu is named twice", number);
    config->names.items[number] = text;
    return EBB_OK;
}

static ebb_status take_scalar(struct parsing *parsing, const struct markup_event *event,
                              ebb_error *error)
{
    struct yolo_config *config = parsing->config;
    const char *text = region_format(parsing->region, "%.*s", (int)event->length, event->text);
    if (!text)
        return fail_memory(error);
    if (event->depth == 1 && (!*text || !strcmp(text, "~") || !strcasecmp(text, "null")))
        return EBB_OK;
    long count = 0;
    switch (parsing->key.key) {
    case KEY_PATH:
        config->path = text;
        return EBB_OK;
    case KEY_COUNT:
        TRY(parse_number(text, &count, error));
        config->class_count = (size_t)count;
        return EBB_OK;
    case KEY_NAMES:
        return event->depth == 2 ? take_name(parsing, text, error)
                                 : fail(error, EBB_INVALID, "names is a list, as in [cat, dog]");
    default:
        if (config->entries.count == MAX_ENTRIES)
            return fail(error, EBB_INVALID, "it is past the limit of %d folders", MAX_ENTRIES);
        return vector_push(&config->entries,
                           (struct split_entry){text, parsing->key.split, event->line})
                   ? EBB_OK
                   : fail_memory(error);
    }
}

static ebb_status take_key(struct parsing *parsing, const struct markup_event *event,
                           ebb_error *error)
{
    if (event->kind != MARKUP_TEXT)
        return fail(error, EBB_INVALID, "a key such as 'names' is expected");
    parsing->key = (struct key_row){.key = KEY_OTHER};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strlen(keys[i].text) == event->length &&
            !strncasecmp(keys[i].text, event->text, event->length))
            parsing->key = keys[i];
    parsing->config->has_keypoints |= parsing->key.key == KEY_KEYPOINTS;
    return EBB_OK;
}

static ebb_status take_event(struct parsing *parsing, const struct markup_event *event,
                             ebb_error *error)
{
    if (event->depth == 0)
        return event->kind == MARKUP_OPEN || event->kind == MARKUP_CLOSE
                   ? EBB_OK
                   : fail(error, EBB_INVALID, "it needs keys, such as 'train' and 'names'");
    enum key key = parsing->key.key;
    if (key == KEY_AWAITED)
        return take_key(parsing, event, error);
    bool opens = event->kind == MARKUP_OPEN || event->kind == MARKUP_LIST;
    if (key != KEY_OTHER && key != KEY_KEYPOINTS) {
        if (event->kind == MARKUP_ALIAS || (opens && event->depth > 1) ||
            (event->kind == MARKUP_OPEN && key != KEY_NAMES))
            return fail(error, EBB_INVALID, "%s takes plain values, without nesting or aliases",
                        parsing->key.text);
        if (opens)
            parsing->is_mapping = event->kind == MARKUP_OPEN;
        if (event->kind == MARKUP_TEXT)
            TRY(take_scalar(parsing, event, error));
    }
    if (event->depth == 1 && !opens)
        parsing->key.key = KEY_AWAITED;
    return EBB_OK;
}

static bool on_event(void *context, const struct markup_event *event)
{
    struct parsing *parsing = context;
    parsing->line = event->line;
    parsing->status = take_event(parsing, event, parsing->error);
    return parsing->status == EBB_OK;
}

static ebb_status parse(struct annotations *annotations, ebb_error *error)
{
    struct yolo_config *config = &annotations->config;
    struct photo_path path = folder_path(annotations->folder, config->name);
    struct parsing parsing = {config, &annotations->folder->region, .number = -1, .error = error};
    struct module module = {0};
    ebb_status status =
        document_parse(path.text, &module, &yaml_module, MAX_YAML_BYTES, on_event, &parsing, error);
    module_unload(&module);
    TRY(status);
    if (parsing.status == EBB_INVALID)
        error_prefix(error, "%s, line %u", path.text, parsing.line);
    TRY(parsing.status);
    if (config->class_count && config->names.count && config->class_count != config->names.count)
        return fail(error, EBB_INVALID, "%s has nc: %zu, and names %zu classes", path.text,
                    config->class_count, config->names.count);
    return EBB_OK;
}

/* ---- Where the photos are ---- */

static bool exists(const struct photo_folder *folder, const char *name, bool *is_file)
{
    struct stat about;
    if (stat(folder_path(folder, *name ? name : ".").text, &about))
        return false;
    *is_file = !S_ISDIR(about.st_mode);
    return true;
}

/* A folder that is given as the data may be a copy or an upload, so nothing outside it is read. */
static bool may_use(const struct annotations *annotations, const char *name, bool *is_file)
{
    bool is_outside = *name == '/' || !strcmp(name, "..") || !strncmp(name, "../", 3);
    return (annotations->given || !is_outside) && exists(annotations->folder, name, is_file);
}

/* A path that leads back into the folder gets the name that the folder's own listing gives it. */
static struct photo_path within_folder(const struct photo_folder *folder, struct photo_path name)
{
    char root[PATH_MAX];
    if (!realpath(*folder->root ? folder->root : ".", root))
        return name;
    struct photo_path anchor = path_beside(root, path_leaf(root));
    size_t length = strlen(anchor.text);
    snprintf(anchor.text + length, sizeof anchor.text - length, "/");
    struct photo_path whole = path_beside(anchor.text, name.text);
    if (strncmp(whole.text, root, length) != 0 || (whole.text[length] && whole.text[length] != '/'))
        return name;
    return path_beside("", whole.text + length + (whole.text[length] == '/'));
}

/*
 * Roboflow writes "../train/images" for what is beside the file, and others leave the path of the
 * computer that made it. So the ends of a path are tried there too, while they keep its split.
 */
static bool find_entry(const struct annotations *annotations, struct split_entry *entry,
                       struct photo_path *found)
{
    const struct yolo_config *config = &annotations->config;
    const struct photo_folder *folder = annotations->folder;
    struct photo_path base;
    snprintf(base.text, sizeof base.text, "%s/", config->path ? config->path : ".");
    struct photo_path stated = path_beside(base.text, entry->name);
    if (!config->path && !strncmp(stated.text, "../", 3)) {
        *found = path_beside(config->name, stated.text + 3);
        if (may_use(annotations, found->text, &entry->is_list))
            return true;
    }
    for (const char *end = stated.text;; end = strchr(end, '/') + 1) {
        *found = within_folder(folder, path_beside(config->name, end));
        if (may_use(annotations, found->text, &entry->is_list))
            return true;
        const char *slash = strchr(end, '/');
        if (!slash)
            break;
        snprintf(base.text, sizeof base.text, "%s/", slash + 1);
        if (path_whereabouts(end).split && !path_whereabouts(base.text).split &&
            !path_split_of_leaf(slash + 1))
            break;
    }
    *found = path_beside(config->name, entry->name);
    return may_use(annotations, found->text, &entry->is_list);
}

/* Lists a folder, and the one with "labels" for its last "images". */
static ebb_status add_folder(struct annotations *annotations, struct photo_path name,
                             ebb_error *error)
{
    bool is_file;
    TRY(folder_add(annotations->request, annotations->folder, name.text, error));
    char *last = NULL;
    for (char *at = name.text; (at = strstr(at, "images")); at++)
        if ((at == name.text || at[-1] == '/') && (!at[6] || at[6] == '/'))
            last = at;
    if (!last)
        return EBB_OK;
    memcpy(last, "labels", strlen("labels")); /* NOLINT(bugprone-not-null-terminated-result) */
    return exists(annotations->folder, name.text, &is_file) && !is_file
               ? folder_add(annotations->request, annotations->folder, name.text, error)
               : EBB_OK;
}

struct listing {
    struct annotations *annotations;
    const char *list;
    struct table seen; /* folders */
};

static ebb_status add_folder_of(struct listing *listing, const char *name, ebb_error *error)
{
    const struct photo_folder *folder = listing->annotations->folder;
    struct photo_path parent = path_beside(name, ".");
    uint64_t key = fingerprint_text(parent.text, 0);
    bool is_file;
    if (table_get(&listing->seen, key, NULL) || !exists(folder, name, &is_file))
        return EBB_OK;
    return table_put(&listing->seen, key, 0)
               ? add_folder(listing->annotations, within_folder(folder, parent), error)
               : fail_memory(error);
}

/* What lies below the list is listed with it. */
static ebb_status add_listed(void *context, char *line, unsigned number, ebb_error *error)
{
    (void)number;
    struct listing *listing = context;
    return *line == '/' || !strncmp(line, "..", 2)
               ? add_folder_of(listing, path_beside(listing->list, line).text, error)
               : EBB_OK;
}

static ebb_status add_entry(struct listing *listing, struct split_entry *entry, ebb_error *error)
{
    struct annotations *annotations = listing->annotations;
    struct photo_path found;
    entry->is_found = find_entry(annotations, entry, &found);
    if (!entry->is_found)
        return EBB_OK;
    listing->list = entry->name = region_string(&annotations->folder->region, found.text);
    if (!entry->name)
        return fail_memory(error);
    if (!annotations->given) /* its folder has been listed */
        return EBB_OK;
    if (!entry->is_list)
        return add_folder(annotations, found, error);
    TRY(add_folder_of(listing, entry->name, error));
    return document_visit_lines(folder_path(annotations->folder, entry->name).text, add_listed,
                                listing, error);
}

ebb_status yolo_read_config(struct annotations *annotations, const char *name, ebb_error *error)
{
    struct yolo_config *config = &annotations->config;
    config->name = name;
    TRY(parse(annotations, error));
    struct listing listing = {annotations};
    ebb_status status = EBB_OK;
    bool has_any = false;
    FOR_EACH (entry, &config->entries) {
        status = status == EBB_OK ? add_entry(&listing, entry, error) : status;
        has_any |= entry->is_found;
    }
    table_free(&listing.seen);
    TRY(status);
    if (has_any || !annotations->given)
        return EBB_OK;
    if (config->entries.count)
        return fail(error, EBB_INVALID, "%s, line %u: %s is not there",
                    folder_path(annotations->folder, name).text, config->entries.items->line,
                    config->entries.items->name);
    return folder_add(annotations->request, annotations->folder, "", error);
}
