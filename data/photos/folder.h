/* The photos below a folder, and what their paths say: split, class, and which mask is whose. */
#ifndef DATA_PHOTOS_FOLDER_H
#define DATA_PHOTOS_FOLDER_H

#include "data/images/image.h"
#include "data/sources/source.h"

#include <limits.h>

struct photo {
    const char *name;       /* its path below the folder */
    const char *class_name; /* or NULL */
    const char *mask;       /* the name of its mask, or NULL */
    enum split split;
    uint32_t record; /* among the annotations of its boxes, from 1; or 0 */
    bool is_mask;
    bool is_annotated; /* its boxes are known, though there may be none */
};

/* Files that are passed over. */
struct strays {
    size_t count;
    const char *example; /* a name, as a photo has */
};

static inline void stray_add(struct strays *strays, const char *name)
{
    if (!strays->count++)
        strays->example = name;
}

/* All zeros is a closed one. */
struct photo_folder {
    struct region region;
    const char *root;               /* what a name is appended to, unless it is absolute */
    VECTOR(struct photo) photos;    /* by name */
    VECTOR(const char *) classes;   /* of all splits, by name */
    VECTOR(const char *) documents; /* the files that may hold boxes or say where they are */
    bool has_masks;
    struct strays foreign, others;
};

/* Whether it has an image anywhere below it. */
bool folder_holds_photos(const char *path);

/* The request's path is a folder, or one photo. The caller closes it whatever happens. */
ebb_status folder_list(const struct source_request *request, struct photo_folder *folder,
                       ebb_error *error);
void folder_close(struct photo_folder *folder);

/* Lists a folder by its name from the root, which is set. Call folder_sort() after the last. */
ebb_status folder_add(const struct source_request *request, struct photo_folder *folder,
                      const char *name, ebb_error *error);

/* Also drops what was listed twice, and refuses a list without photos. */
ebb_status folder_sort(const struct source_request *request, struct photo_folder *folder,
                       ebb_error *error);

/* Gives `visit` the path of each photo and document that folder_list() would list, and holds none.
 */
typedef void photo_visitor(void *context, const char *path);
ebb_status folder_visit(const char *path, photo_visitor *visit, void *context, ebb_error *error);

/* What it holds of the heap. */
uint64_t folder_bytes(const struct photo_folder *folder);

bool folder_has_masks(const struct photo_folder *folder);

/* For photos without boxes: sets their splits, classes and masks. */
ebb_status folder_interpret(struct photo_folder *folder, ebb_error *error);

struct photo_path {
    char text[PATH_MAX];
};
struct photo_path folder_path(const struct photo_folder *folder, const char *name);

#endif
