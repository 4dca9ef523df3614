/* How a photo becomes a model's input. It travels in the model's metadata, as JSON. */
#ifndef DATA_PHOTOS_PREPROCESSING_H
#define DATA_PHOTOS_PREPROCESSING_H

#include "data/images/image.h"
#include "data/sources/source.h"
#include "model/pixels.h"
#include "model/preprocessing.h"

struct preprocessing {
    struct picture picture;
    bool is_channels_last;
    bool is_bgr;
    double mean[3], deviation[3]; /* of values from 0 to 1, in the order of the input's channels */
    bool has_binary_masks;        /* in which 255 is class 1, and not a pixel to ignore */
    bool has_class_255;           /* the masks have 16 bits and larger classes, so 255 is one too */
    bool is_inherited;            /* the model came with a recipe */
    struct pixel_habit habit;     /* if it did not, and no option gave the normalisation */
};

/* From the options, else the model's shape and metadata, else the defaults. */
ebb_status preprocessing_choose(const struct source_request *request, bool has_masks,
                                struct preprocessing *recipe, ebb_error *error);

/* Notes it for the model's metadata, and tells the user if the model had none. */
ebb_status preprocessing_remember(const struct source_request *request,
                                  const struct preprocessing *recipe, struct catalog *catalog,
                                  ebb_error *error);

#endif
