/* Lowers Resize and Upsample, for the table of indexing operators. */
#ifndef MODEL_LOWER_RESIZE_H
#define MODEL_LOWER_RESIZE_H

#include "model/lower/lowering.h"

/* The variant is 1 for Upsample. */
void lower_resize(struct lowering *lowering);

#endif
