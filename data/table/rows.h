/* The rows of a CSV file, one at a time, as libcsv cuts them. Rows with no text are passed over. */
#ifndef DATA_TABLE_ROWS_H
#define DATA_TABLE_ROWS_H

#include "data/text/reader.h"

#include <csv.h>

#define MAX_COLUMNS 8192

/* How many rows are of some kind, and the line of the first. */
struct line_tally {
    uint64_t count, first_line;
};

/* All zeros is closed. */
struct rows {
    struct text_reader reader;
    struct csv_parser parser;
    struct csv_parser strict; /* sees only the rows that span lines */
    unsigned long long lines_read;
    struct line_tally empty_rows; /* that have delimiters or quotation marks; no blank lines */
    bool is_row_ended, is_out_of_memory;

    /* The current row. */
    unsigned long long line; /* where it starts */
    size_t width;            /* as far as its last cell with text; 0 past the last row */
    VECTOR(char) text;
    VECTOR(size_t) starts;
};

/* The caller closes them whatever happens. */
ebb_status rows_open(struct rows *rows, const char *path, char delimiter, ebb_error *error);
void rows_close(struct rows *rows);

ebb_status rows_next(struct rows *rows, ebb_error *error);

/* Without the spaces around it. Empty past the row's end. */
static inline const char *rows_cell(const struct rows *rows, size_t column)
{
    return column < rows->width ? rows->text.items + rows->starts.items[column] : "";
}

/* Puts the file and the row's line in front of the message, and returns EBB_INVALID. */
ebb_status rows_fail(const struct rows *rows, ebb_error *error, const char *format, ...)
    PRINTF_LIKE(3);

#endif
