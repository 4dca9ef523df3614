/* Walking a folder for its photos. */
#include "data/photos/folder.h"

#include "base/sizes.h"
#include "data/text/reader.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>

#define MAX_DEPTH 16
#define ANNOTATION_SUFFIXES ".xml .txt .json .yaml .yml .names .labels"

/* Made at any budget, so that a model can be fitted to the classes and be sized. */
#define SHORT_LIST_BYTES MIB

/* What file managers, archivers and file systems leave. So are all names that start with a dot. */
static const char *const litter[] = {"Thumbs.db",
                                     "desktop.ini",
                                     "__MACOSX",
                                     "@eaDir",
                                     "lost+found",
                                     "$RECYCLE.BIN",
                                     "System Volume Information"};

struct walk {
    const struct source_request *request; /* without it or `visit`, stops at the first image */
    struct photo_folder *folder;
    photo_visitor *visit; /* if set, takes the photos in place of the list */
    void *context;
    size_t root_bytes;
    char path[PATH_MAX];
    struct stat above[MAX_DEPTH];
};

static bool is_litter(const char *leaf)
{
    for (size_t i = 0; i < COUNT_OF(litter); i++)
        if (!strcasecmp(leaf, litter[i]))
            return true;
    return leaf[0] == '.';
}

uint64_t folder_bytes(const struct photo_folder *folder)
{
    return folder->region.total_bytes + vector_bytes(&folder->photos) +
           vector_bytes(&folder->documents);
}

static ebb_status add_file(struct walk *walk, ebb_error *error)
{
    struct photo_folder *folder = walk->folder;
    const char *name = walk->path + walk->root_bytes;
    enum image_kind kind = image_kind_of_name(name);
    /* A run that was begun before these could be read goes on with the photos that it had. */
    if (walk->request && walk->request->options->ignores_metadata_hints &&
        path_has_suffix(name, ".webp .bmp"))
        kind = IMAGE_FOREIGN;
    if (kind != IMAGE_READABLE) {
        struct strays *strays = kind == IMAGE_FOREIGN ? &folder->foreign : &folder->others;
        if (!strays->count++)
            strays->example = region_string(&folder->region, name);
        if (!strays->example)
            return fail_memory(error);
        if ((!walk->request && !walk->visit) || !path_has_suffix(name, ANNOTATION_SUFFIXES))
            return EBB_OK;
    }
    if (walk->visit) {
        walk->visit(walk->context, walk->path);
        return EBB_OK;
    }
    name = region_string(&folder->region, name);
    if (!name || !(kind == IMAGE_READABLE ? vector_push(&folder->photos, (struct photo){name})
                                          : vector_push(&folder->documents, name)))
        return fail_memory(error);

    /* Twice that, for sorting the list and for what is made from it. */
    if (walk->request &&
        2 * folder_bytes(folder) > MAX(walk->request->room_bytes, SHORT_LIST_BYTES))
        return fail(error, EBB_NO_PLAN,
                    "listing the photos in %s fills the budget at number %zu. Raise --budget: "
                    "100,000 photos take about 25 MiB",
                    folder->root, folder->photos.count);
    return EBB_OK;
}

static bool has_found_enough(const struct walk *walk)
{
    return !walk->request && !walk->visit &&
           (walk->folder->photos.count || walk->folder->foreign.count);
}

/* A link to a folder above would list the same photos over and over. */
static ebb_status check_nesting(struct walk *walk, int depth, ebb_error *error)
{
    if (depth == MAX_DEPTH)
        return fail(error, EBB_INVALID, "%s is past the limit of %d folders deep", walk->path,
                    MAX_DEPTH);
    struct stat *about = &walk->above[depth];
    if (stat(walk->path, about))
        return fail_errno(error, EBB_INVALID, errno, "cannot list %s", walk->path);
    for (const struct stat *other = walk->above; other < about; other++)
        if (other->st_dev == about->st_dev && other->st_ino == about->st_ino)
            return fail(error, EBB_INVALID, "%s is a link to a folder above it. Remove the link",
                        walk->path);
    return EBB_OK;
}

static ebb_status walk_folder(struct walk *walk, int depth, ebb_error *error)
{
    TRY(check_nesting(walk, depth, error));
    DIR *listing = opendir(walk->path);
    if (!listing)
        return fail_errno(error, EBB_INVALID, errno, "cannot list %s", walk->path);
    size_t length = strlen(walk->path), room = sizeof walk->path - length;
    ebb_status status = EBB_OK;
    for (struct dirent *entry;
         status == EBB_OK && !has_found_enough(walk) && (entry = readdir(listing));) {
        if (is_litter(entry->d_name))
            continue;
        struct stat about;
        if ((size_t)snprintf(walk->path + length, room, "%s%s", depth ? "/" : "", entry->d_name) >=
            room)
            status = fail(error, EBB_INVALID, "a path in %s is too long", walk->folder->root);
        else if (entry->d_type != DT_REG && !stat(walk->path, &about) && S_ISDIR(about.st_mode))
            status = walk_folder(walk, depth + 1, error);
        else
            status = add_file(walk, error);
    }
    closedir(listing);
    return status;
}

static ebb_status walk_root(const char *path, struct walk *walk, ebb_error *error)
{
    struct photo_folder *folder = walk->folder;
    folder->root =
        region_format(&folder->region, "%s%s", path, model_name_ends_with(path, "/") ? "" : "/");
    if (!folder->root)
        return fail_memory(error);
    snprintf(walk->path, sizeof walk->path, "%s", folder->root);
    walk->root_bytes = strlen(walk->path);
    return walk_folder(walk, 0, error);
}

ebb_status folder_add(const struct source_request *request, struct photo_folder *folder,
                      const char *name, ebb_error *error)
{
    struct walk walk = {request, folder};
    const char *root = *name == '/' ? "" : *folder->root ? folder->root : "./";
    bool lacks_slash = *name && !model_name_ends_with(name, "/");
    snprintf(walk.path, sizeof walk.path, "%s%s%s", root, name, lacks_slash ? "/" : "");
    walk.root_bytes = strlen(root);
    return walk_folder(&walk, 0, error);
}

bool folder_holds_photos(const char *path)
{
    struct photo_folder folder = {0};
    ebb_status status = walk_root(path, &(struct walk){.folder = &folder}, NULL);
    bool has_images = status != EBB_OK || folder.photos.count || folder.foreign.count;
    folder_close(&folder);
    return has_images; /* after a failure, listing it again gives the message */
}

ebb_status folder_visit(const char *path, photo_visitor *visit, void *context, ebb_error *error)
{
    struct stat about;
    if (stat(path, &about) || !S_ISDIR(about.st_mode)) {
        visit(context, path);
        return EBB_OK;
    }
    struct photo_folder folder = {0};
    ebb_status status = walk_root(path, &(struct walk){NULL, &folder, visit, context}, error);
    folder_close(&folder);
    return status;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Each item starts with its name. Returns how many differ. */
static size_t sort_by_name(void *items, size_t count, size_t item_bytes)
{
    if (!count)
        return 0;
    qsort(items, count, item_bytes, compare_names);
    char *last = items;
    for (const char *item = last; item < (char *)items + count * item_bytes; item += item_bytes)
        if (compare_names(last, item))
            memmove(last += item_bytes, item, item_bytes);
    return (size_t)(last - (char *)items) / item_bytes + 1;
}

ebb_status folder_sort(const struct source_request *request, struct photo_folder *folder,
                       ebb_error *error)
{
    if (!folder->photos.count)
        return fail(error, EBB_INVALID,
                    "%s holds no JPEG, PNG, WebP or BMP photos. Convert %s and any like it",
                    request->path, folder->foreign.count ? folder->foreign.example : "its images");
    folder->photos.count =
        sort_by_name(folder->photos.items, folder->photos.count, sizeof(struct photo));
    folder->documents.count =
        sort_by_name(folder->documents.items, folder->documents.count, sizeof(char *));
    return EBB_OK;
}

ebb_status folder_list(const struct source_request *request, struct photo_folder *folder,
                       ebb_error *error)
{
    *folder = (struct photo_folder){.root = ""};
    struct stat about;
    if (stat(request->path, &about) || !S_ISDIR(about.st_mode))
        return vector_push(&folder->photos, (struct photo){request->path}) ? EBB_OK
                                                                           : fail_memory(error);
    TRY(walk_root(request->path, &(struct walk){request, folder}, error));
    return folder_sort(request, folder, error);
}

void folder_close(struct photo_folder *folder)
{
    vector_free(&folder->photos);
    vector_free(&folder->classes);
    vector_free(&folder->documents);
    region_free(&folder->region);
}

struct photo_path folder_path(const struct photo_folder *folder, const char *name)
{
    struct photo_path path;
    snprintf(path.text, sizeof path.text, "%s%s", *name == '/' ? "" : folder->root, name);
    return path;
}
