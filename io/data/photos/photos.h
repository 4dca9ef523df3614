/* A photo, or a folder of them with a subfolder for each class or with masks. */
#ifndef IO_DATA_PHOTOS_PHOTOS_H
#define IO_DATA_PHOTOS_PHOTOS_H

#include "io/data/sources/source.h"

extern const struct source photos_source;

#endif
