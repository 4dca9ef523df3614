#include "data/photos/enclosing.h"

#include "data/boxes/paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* As far as "images/train" lies below its data set. */
#define MOST_LEVELS 2

static const char *const photo_folders[] = {"images", "JPEGImages", NULL};
static const char *const label_folders[] = {"labels", "Annotations", "annotations", "masks", NULL};

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

static bool has_beside(const char *path, const char *const *names)
{
    struct stat about;
    while (*names && stat(path_beside(path, *names).text, &about) != 0)
        names++;
    return *names != NULL;
}

/* Takes the last name off an absolute path, and returns whether one is left. */
static bool go_up(char *path)
{
    *strrchr(path, '/') = '\0';
    return *path != '\0';
}

ebb_status refuse_half_of_photo_set(const char *path, ebb_error *error)
{
    char folder[PATH_MAX];
    struct stat about;
    if (!realpath(path, folder) || stat(folder, &about) != 0 || !S_ISDIR(about.st_mode))
        return EBB_OK;
    for (int level = 0; level < MOST_LEVELS; level++) {
        const char *name = path_leaf(folder);
        bool lacks_labels = is_among(name, photo_folders) && has_beside(folder, label_folders);
        bool lacks_photos = is_among(name, label_folders) && has_beside(folder, photo_folders);
        if (!go_up(folder))
            break;
        if (!lacks_labels && !lacks_photos)
            continue;
        /* In Roboflow's "train/images", the classes' names and the other splits are higher up. */
        if (path_split_of_leaf(folder) != SPLIT_NONE &&
            has_beside(folder, (const char *[]){"data.yaml", NULL}))
            go_up(folder);
        return fail(error, EBB_INVALID, "%s has no %s. Give %s, which has both photos and labels",
                    path, lacks_labels ? "labels" : "photos", *folder ? folder : "/");
    }
    return EBB_OK;
}
