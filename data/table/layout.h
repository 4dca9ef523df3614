/* How a CSV file is written, as its first rows show: its delimiter, its header and its columns. */
#ifndef DATA_TABLE_LAYOUT_H
#define DATA_TABLE_LAYOUT_H

#include "base/region.h"
#include "data/table/cells.h"
#include "data/table/rows.h"

struct table_column {
    const char *name;    /* the header's, which may be empty; without a header, its number from 1 */
    enum cell_kind kind; /* of most of its cells; CELL_MISSING if all are */

    /* Among its numbers, those that only '.' explains, and only ','. */
    size_t point_count, comma_count;
    /* The first that the two marks read differently, such as 1,234. */
    const char *ambiguous_cell;
    unsigned long long ambiguous_line;
};

/* All zeros is an empty one. */
struct table_layout {
    struct region region;
    char delimiter;
    unsigned long long header_line; /* 0 if there is none */
    unsigned long long first_line;  /* of data */
    size_t width;
    struct table_column *columns;
};

/* The caller frees the region whatever happens. */
ebb_status table_layout_find(const char *path, struct table_layout *layout, ebb_error *error);

enum row_kind {
    ROW_DATA,
    ROW_HEADER, /* the header, perhaps once more */
    ROW_OTHER,  /* above the first line, or a comment */
};

enum row_kind table_row_kind(const struct table_layout *layout, const struct rows *rows);

#endif
