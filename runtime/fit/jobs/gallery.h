/* The folder in which `predict` leaves an image for each photo. It replaces no file but its own. */
#ifndef RUNTIME_FIT_JOBS_GALLERY_H
#define RUNTIME_FIT_JOBS_GALLERY_H

#include "base/output.h"
#include "base/table.h"
#include "runtime/fit/setup/setup.h"

/* All zeros is none. */
struct gallery {
    const struct setup *setup;
    const char *suffix;
    size_t shared_length;   /* of the folders that all the photos' paths start with */
    struct table namesakes; /* the positions of photos that differ from another by suffix alone */
};

struct gallery_path {
    char text[PATH_MAX];
};

/* Whether --out names such a folder. */
bool gallery_is_wanted(const struct arguments *arguments);

/* Checks the place of every image, and makes nothing. Close it whatever happens. */
ebb_status gallery_open(struct gallery *gallery, const struct setup *setup, const char *suffix,
                        ebb_error *error);

struct gallery_path gallery_path(const struct gallery *gallery, uint64_t position);

/* Opens the stream of that photo's image. The caller commits it lazily, and closes it. */
ebb_status gallery_begin(const struct gallery *gallery, uint64_t position, struct output *output,
                         ebb_error *error);

void gallery_close(struct gallery *gallery);

#endif
