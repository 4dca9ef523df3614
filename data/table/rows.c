#include "data/table/rows.h"

#include "base/sizes.h"

#include <string.h>

#define MAX_ROW_BYTES (256 * KIB)

static void start_parser(struct csv_parser *parser, unsigned char options, char delimiter)
{
    csv_init(parser, options);
    csv_set_delim(parser, (unsigned char)delimiter);
    csv_set_blk_size(parser, 16 * KIB);
}

ebb_status rows_open(struct rows *rows, const char *path, char delimiter, ebb_error *error)
{
    *rows = (struct rows){0};
    start_parser(&rows->parser, CSV_REPALL_NL, delimiter);
    start_parser(&rows->strict, CSV_STRICT, delimiter);
    return text_reader_open(&rows->reader, path, error);
}

void rows_close(struct rows *rows)
{
    text_reader_close(&rows->reader);
    csv_free(&rows->parser);
    csv_free(&rows->strict);
    vector_free(&rows->text);
    vector_free(&rows->starts);
}

ebb_status rows_fail(const struct rows *rows, ebb_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, EBB_INVALID, format, arguments);
    va_end(arguments);
    error_prefix(error, "%s, line %llu", rows->reader.file.name, rows->line);
    return EBB_INVALID;
}

static void end_cell(void *bytes, size_t length, void *context)
{
    struct rows *rows = context;
    struct text cell = text_trimmed_left(text_trimmed_right((struct text){bytes, length}));
    if (!cell.length && rows->starts.count >= MAX_COLUMNS)
        return; /* a spreadsheet's padding */
    if (!vector_push(&rows->starts, rows->text.count) ||
        !vector_reserve(&rows->text, rows->text.count + cell.length + 1)) {
        rows->is_out_of_memory = true;
        return;
    }
    if (cell.length) {
        memcpy(rows->text.items + rows->text.count, cell.bytes, cell.length);
        rows->width = rows->starts.count;
    }
    rows->text.count += cell.length;
    rows->text.items[rows->text.count++] = 0;
}

static void end_row(int terminator, void *context)
{
    (void)terminator;
    ((struct rows *)context)->is_row_ended = true;
}

/* After a stray quotation mark libcsv stays in the cell, and would take later rows into it. */
static ebb_status check_quotes(struct rows *rows, struct text line, ebb_error *error)
{
    if (!csv_error(&rows->strict))
        csv_parse(&rows->strict, line.bytes, line.length, NULL, NULL, NULL);
    if (rows->is_row_ended && csv_error(&rows->strict) == CSV_EPARSE)
        return rows_fail(rows, error,
                         "a quoted cell runs on to line %llu, past a stray quotation mark. Remove "
                         "the marks, or quote the whole cell and double those inside it",
                         rows->lines_read);
    return csv_error(&rows->strict) > CSV_EPARSE ? fail_memory(error) : EBB_OK;
}

/* libcsv is given a line at a time, so at most one row ends in a call. */
static ebb_status read_row(struct rows *rows, bool *is_last, ebb_error *error)
{
    rows->width = rows->text.count = rows->starts.count = 0;
    rows->line = rows->lines_read + 1;
    rows->is_row_ended = false;
    for (size_t bytes = 0; !rows->is_row_ended;) {
        struct text line;
        TRY(text_reader_line(&rows->reader, MAX_ROW_BYTES, &line, error));
        *is_last = !line.length;
        if (*is_last && !bytes)
            return EBB_OK;
        rows->lines_read++;
        bytes += line.length;
        if (*is_last || bytes > MAX_ROW_BYTES)
            return rows_fail(rows, error, "a quotation mark opens a cell, and none closes it");
        if (memchr(line.bytes, 0, line.length))
            return rows_fail(rows, error, "it holds a zero byte. Save the file as UTF-8 CSV");
        bool is_ended = line.bytes[line.length - 1] == '\n';
        line = text_without_bom(line);
        csv_parse(&rows->parser, line.bytes, line.length, end_cell, end_row, rows);
        if (!is_ended)
            csv_parse(&rows->parser, "\n", 1, end_cell, end_row, rows);
        if (csv_error(&rows->parser) || rows->is_out_of_memory)
            return fail_memory(error);
        if (!rows->is_row_ended || rows->lines_read > rows->line)
            TRY(check_quotes(rows, line, error));
    }
    if (!rows->width && rows->starts.count && !rows->empty_rows.count++)
        rows->empty_rows.first_line = rows->line;
    return EBB_OK;
}

ebb_status rows_next(struct rows *rows, ebb_error *error)
{
    bool is_last = false;
    do
        TRY(read_row(rows, &is_last, error));
    while (!rows->width && !is_last);
    if (rows->width > MAX_COLUMNS)
        return rows_fail(rows, error, "it has more than %d columns", MAX_COLUMNS);
    return EBB_OK;
}
