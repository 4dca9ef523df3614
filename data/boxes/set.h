/* The boxes of the photos that a data set has chosen, in each upright photo's pixels. */
#ifndef DATA_BOXES_SET_H
#define DATA_BOXES_SET_H

#include "data/boxes/annotations.h"
#include "data/boxes/boxes.h"
#include "data/photos/pack.h"

struct boxed_photo {
    uint32_t width, height;
    uint32_t first, count; /* among the set's boxes */
};

/* It lies in its catalog's region. */
struct box_set {
    size_t photo_count;
    struct boxed_photo *photos; /* NULL, like the boxes, if the data was opened without a model */
    struct box *boxes;
    uint64_t *counts;         /* of the boxes that train, by class; NULL without labels */
    struct box_survey survey; /* only without a model */

    struct picture input;
    int64_t most_boxes;
    bool is_augmented, may_flip;
    double mosaic; /* the share of samples that show four photos */
};

/* The photos to be made a set of. Without a model they have not been decoded, and have no pack. */
struct box_choice {
    const struct photo *const *photos;
    size_t count;
    const struct pack *pack;
    const uint32_t *slots;
};

/* Sets the catalog's `boxes`, and its classes unless `annotations` is NULL. */
ebb_status box_set_make(const struct source_request *request, const struct annotations *annotations,
                        const struct box_choice *choice, struct catalog *catalog, ebb_error *error);

struct letterbox box_set_letterbox(const struct box_set *set, size_t photo);

/*
 * Fills a set whose photos have their sizes. `orientations` has EXIF's for each, and `numbers` the
 * label of each of the annotations' classes. Gives notes only if `is_final`.
 */
ebb_status boxes_place(const struct annotations *annotations, const struct box_choice *choice,
                       const uint8_t *orientations, const int64_t *numbers, bool is_final,
                       struct region *region, struct box_set *set, ebb_error *error);

/* Reads the header alone. False if that fails. */
bool photo_probe(const struct photo_folder *folder, const struct photo *photo,
                 struct image_facts *facts);

#endif
