/* Which of the annotations' classes a detector learns, and under which numbers. */
#ifndef DATA_BOXES_CLASSES_H
#define DATA_BOXES_CLASSES_H

#include "data/boxes/annotations.h"

/*
 * Sets the catalog's classes. `*labels`, in `scratch`, has the label of each of the annotations'
 * classes, or -1. With `tells` it gives the notes on them.
 */
ebb_status boxes_number_classes(const struct annotations *annotations, bool tells,
                                struct region *scratch, struct catalog *catalog, int64_t **labels,
                                ebb_error *error);

#endif
