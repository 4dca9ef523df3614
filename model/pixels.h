/* What pixels a model expects, for one whose metadata does not say. */
#ifndef MODEL_PIXELS_H
#define MODEL_PIXELS_H

#include "model/model.h"

struct pixel_habit {
    const char *normalize; /* as the flag has it */
    const char *evidence;  /* such as "the model takes uint8"; NULL if this is only the custom */
};

/* By the type of its first input, the nodes before its first layer, and its layers' names. */
struct pixel_habit model_pixel_habit(const struct model *model, int channels,
                                     bool is_channels_last);

#endif
