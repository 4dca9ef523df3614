/*
 * Splitting windows that overlap. They cannot be placed one by one, as split.h does, so the series
 * that they come from is cut, and a window that would cross the cut is in no part.
 */
#ifndef DATA_SERIES_H
#define DATA_SERIES_H

#include "data/sources/source.h"

struct series {
    uint64_t rows, window;
    double place;   /* by its first window, which stays as the series grows */
    double highest; /* of all the series' places. That one is held back, so no last part is empty */
};

/*
 * The row at which `fraction` cuts a series. It never falls as the series grows or others arrive.
 * A series whose rows after the fraction would not fill a window goes to one side whole.
 */
uint64_t series_cut(const struct series *series, double fraction);

/*
 * If an array's samples are overlapping windows in their order, chooses those in the request's
 * part. Otherwise it leaves `part` without words. The caller frees `part`.
 */
ebb_status series_choose_windows(const struct source_request *request, const struct array *array,
                                 struct subset *part, ebb_error *error);

#endif
