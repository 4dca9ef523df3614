/* A photo, or a folder of them with a subfolder for each class or with masks. */
#ifndef DATA_PHOTOS_PHOTOS_H
#define DATA_PHOTOS_PHOTOS_H

#include "data/sources/source.h"

extern const struct source photos_source;

#endif
