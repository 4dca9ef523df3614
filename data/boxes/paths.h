/*
 * Finding the photo that an annotation means. Tools differ in their folders, and write paths of
 * other computers. So a photo is found by its stem, which is its file's name less the suffix, and
 * the folders only choose among photos of one stem.
 */
#ifndef DATA_BOXES_PATHS_H
#define DATA_BOXES_PATHS_H

#include "data/photos/folder.h"
#include "data/text/reader.h"

#define NO_PHOTO UINT32_MAX

/* What a path's folders say, less the words that layouts add: "images", "labels" and so on. */
struct whereabouts {
    uint32_t folders, last_folder; /* fingerprints */
    enum split split;
};
struct whereabouts path_whereabouts(const char *path);

/* Of a file that is named for a split: "val.txt", "instances_train2017.json". */
enum split path_split_of_leaf(const char *path);

const char *path_leaf(const char *path);
struct text path_stem(const char *path);
uint64_t path_folder_key(const char *path); /* that the files of one folder share */

/*
 * `path`, as seen from the folder of the file `base`. Backslashes become slashes, and "." and ".."
 * are resolved without regard to links. A result that is too long is cut.
 */
struct photo_path path_beside(const char *base, const char *path);

/* All zeros is a closed one. */
struct photo_index {
    const struct photo_folder *folder;
    struct whereabouts *whereabouts; /* by photo */
};

/* Puts the photos in the order of their stems, which no format's folders change. */
ebb_status photo_index_open(struct photo_folder *folder, struct photo_index *index,
                            ebb_error *error);
void photo_index_close(struct photo_index *index);

struct photo_query {
    struct text stem;
    const char *suffix; /* with its dot, or NULL */
    struct whereabouts whereabouts;
    bool keeps_split; /* a photo in another split's folder is not meant */
};

/* For the photo at `path`, which must outlive the query. */
struct photo_query photo_query_of(const char *path);

/* A score from here on says that the folders agree in full. */
#define SCORE_OF_SAME_FOLDERS 32

struct photo_match {
    uint32_t photo, rival; /* the rival fits as well as the photo. Either may be NO_PHOTO */
    uint32_t score;
};
struct photo_match photo_index_find(const struct photo_index *index,
                                    const struct photo_query *query);

#endif
