/* Advice for those who name a data set's folder of photos, or of labels, in place of the whole. */
#ifndef DATA_PHOTOS_ENCLOSING_H
#define DATA_PHOTOS_ENCLOSING_H

#include "base/status.h"

/*
 * For a folder that cannot be trained on. Fails with the folder to give instead, if the path lies
 * in one that has photos and labels side by side. It goes by folders' names, and reads no file.
 */
ebb_status refuse_half_of_photo_set(const char *path, ebb_error *error);

#endif
