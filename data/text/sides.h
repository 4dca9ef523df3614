/*
 * Which side of --val's cut each plain file of a folder is on. Its name gives a file its place, so
 * that it may be edited. No hash outlasts both an edit and a new name, so the model's metadata
 * lists the names and contents that it has trained on, and a file with either stays in training.
 */
#ifndef DATA_TEXT_SIDES_H
#define DATA_TEXT_SIDES_H

#include "data/sources/source.h"

#define TRAINED_TEXTS_KEY "ebbtrain.trained_texts.v1"

struct text_place {
    uint64_t name, contents; /* their hashes */
    double place;            /* see split.h */
};

/* All zeros but for the request has no files. The caller frees `files`. */
struct sides {
    const struct source_request *request;
    VECTOR(struct text_place) files;
    double from, to; /* of the places in the requested part */
};

/* `name` is the file's path within the folder. */
ebb_status sides_add(struct sides *sides, const char *path, const char *name, ebb_error *error);

/* Follows the last file. With `needs_each_side`, the cut moves down to the highest place. */
void sides_settle(struct sides *sides, bool needs_each_side);

/* Whether the file is in the requested part. */
bool sides_hold(const struct sides *sides, const char *name);

/* Adds the files of a training part to the model's list. */
ebb_status sides_remember(const struct sides *sides, struct catalog *catalog, ebb_error *error);

#endif
