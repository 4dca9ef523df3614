/*
 * Sentences in CSV. Words do not tell a header from data, as numbers do for a table. So the header
 * is the first row that has the names that are asked for, and the delimiter is the one that finds
 * it.
 */
#include "base/region.h"
#include "base/sizes.h"
#include "data/sentences/rows.h"
#include "data/table/cells.h"
#include "data/table/rows.h"

#define MAX_TITLE_ROWS 50
#define MAX_LISTED_COLUMNS 12
#define NO_COLUMN SIZE_MAX

/* The unit separator stands for none, in a file of one column. */
#define DELIMITERS "\x1f|\t;,"

struct layout {
    struct region region;
    unsigned long long header_line; /* 0 if there is none, and columns go by their numbers */
    size_t width;
    const char **names;
    size_t columns[MAX_TEXT_KEYS + 1]; /* of each key, and then of the label */
};

static size_t wanted_count(const struct sentence_reader *reader)
{
    return reader->key_count + (reader->label != NULL);
}

static const char *wanted_name(const struct sentence_reader *reader, size_t index)
{
    return index < reader->key_count ? reader->keys[index] : reader->label;
}

static bool is_same_name(const char *a, const char *b)
{
    return !strcmp(name_key(a).text, name_key(b).text);
}

/* The first from `from` on. */
static size_t find_name(const struct rows *rows, const char *name, size_t from)
{
    for (size_t column = from; column < rows->width; column++)
        if (is_same_name(rows_cell(rows, column), name))
            return column;
    return NO_COLUMN;
}

static bool is_number(const char *name)
{
    return !name[strspn(name, "0123456789")];
}

/* Numbers are in the rows of data too, so they name columns only all together, on the first line.
 */
static size_t count_wanted(const struct sentence_reader *reader, const struct rows *rows)
{
    size_t count = 0;
    bool are_numbers = true;
    for (size_t i = 0; i < wanted_count(reader); i++) {
        count += find_name(rows, wanted_name(reader, i), 0) != NO_COLUMN;
        are_numbers &= is_number(wanted_name(reader, i));
    }
    return are_numbers && (rows->line > 1 || count < wanted_count(reader)) ? 0 : count;
}

/* The row that is most like a header: by the wanted names in it, and then by its width. */
struct candidate {
    char delimiter;
    unsigned long long line;
    size_t wanted, width;
};

static ebb_status try_delimiter(const char *path, const struct sentence_reader *reader,
                                char delimiter, struct candidate *best, ebb_error *error)
{
    struct rows rows;
    ebb_status status = rows_open(&rows, path, delimiter, error);
    for (size_t row = 0; status == EBB_OK && row < MAX_TITLE_ROWS; row++) {
        if ((status = rows_next(&rows, error)) != EBB_OK || !rows.width)
            break;
        size_t wanted = count_wanted(reader, &rows), width = rows.starts.count;
        /* Where no row has a name, the first speaks for the file. */
        if (wanted > best->wanted ||
            (wanted == best->wanted && width > best->width && (wanted || row == 0)))
            *best = (struct candidate){delimiter, rows.line, wanted, width};
        if (wanted == wanted_count(reader))
            break;
    }
    rows_close(&rows);
    return status;
}

static ebb_status find_candidate(const char *path, const struct sentence_reader *reader,
                                 struct candidate *best, ebb_error *error)
{
    ebb_error cause = {0};
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
        ebb_error problem;
        ebb_status status = try_delimiter(path, reader, *delimiter, best, &problem);
        if (status != EBB_OK && status != EBB_INVALID)
            return fail(error, status, "%s", problem.message);
        /* To a wrong delimiter, the quotation marks of a good file seem out of place. */
        if (status != EBB_OK)
            cause = problem;
    }
    if (best->delimiter)
        return EBB_OK;
    return cause.status ? fail(error, cause.status, "%s", cause.message)
                        : fail(error, EBB_INVALID, "%s is empty", path);
}

/* From 1. NO_COLUMN unless the name is the number of one. */
static size_t numbered_column(const char *name, size_t width)
{
    size_t number = is_number(name) ? strtoul(name, NULL, 10) : 0;
    return number >= 1 && number <= width ? number - 1 : NO_COLUMN;
}

static ebb_status fail_no_column(const struct sentence_reader *reader, const struct rows *rows,
                                 size_t index, ebb_error *error)
{
    rows_fail(rows, error, "no column is named '%s'. That line has:", wanted_name(reader, index));
    for (size_t column = 0; column < MIN(rows->width, MAX_LISTED_COLUMNS); column++)
        error_append(error, "%s '%.40s'", column ? "," : "", rows_cell(rows, column));
    error_append(error, ". Choose with %s, by the column's name or, with no header, its number",
                 index < reader->key_count ? SPELLED("--text-key") : SPELLED("--label"));
    return EBB_INVALID;
}

/* `rows` is at the candidate's line. */
static ebb_status describe(const struct sentence_reader *reader, const struct rows *rows,
                           struct layout *layout, ebb_error *error)
{
    bool has_header = count_wanted(reader, rows) > 0;
    layout->header_line = has_header ? rows->line : 0;
    layout->width = has_header ? rows->width : rows->starts.count;
    for (size_t i = 0; i < wanted_count(reader); i++) {
        const char *name = wanted_name(reader, i);
        size_t column =
            has_header ? find_name(rows, name, 0) : numbered_column(name, layout->width);
        if (column == NO_COLUMN)
            return fail_no_column(reader, rows, i, error);
        if (has_header && find_name(rows, name, column + 1) != NO_COLUMN)
            return rows_fail(rows, error, "two columns are named '%s'. Rename one", name);
        layout->columns[i] = column;
    }
    layout->names = region_alloc(&layout->region, layout->width, sizeof *layout->names);
    for (size_t column = 0; layout->names && column < layout->width; column++)
        if (!(layout->names[column] = region_string(&layout->region, rows_cell(rows, column))))
            return fail_memory(error);
    return layout->names ? EBB_OK : fail_memory(error);
}

static bool repeats_header(const struct layout *layout, const struct rows *rows)
{
    for (size_t column = 0; column < layout->width; column++)
        if (strcmp(rows_cell(rows, column), layout->names[column]) != 0)
            return false;
    return layout->header_line && rows->width <= layout->width;
}

/* A sentence may start with "#", and then has its other cells beside it. */
static bool is_comment(const struct layout *layout, const struct rows *rows)
{
    return *rows_cell(rows, 0) == '#' && rows->width == 1 && rows->starts.count < layout->width;
}

static ebb_status take_row(const struct sentence_reader *reader, const struct layout *layout,
                           const struct rows *rows, ebb_error *error)
{
    if (rows->width > layout->width)
        return rows_fail(rows, error,
                         "it has %zu cells, and the table has %zu columns. A text that holds the "
                         "delimiter needs quotation marks around it",
                         rows->width, layout->width);
    if (layout->header_line && wanted_count(reader) > 1 &&
        count_wanted(reader, rows) == wanted_count(reader))
        return rows_fail(rows, error,
                         "it is a header, and differs from the one on line %llu. Files that are "
                         "joined need the same columns, in the same order",
                         layout->header_line);
    struct sentence_row row = {.label = "", .line = rows->line};
    for (size_t i = 0; i < reader->key_count; i++) {
        const char *cell = rows_cell(rows, layout->columns[i]);
        row.texts[i] = (struct text){cell, strlen(cell)};
    }
    if (reader->label)
        row.label = rows_cell(rows, layout->columns[reader->key_count]);
    ebb_status status = reader->take(reader->context, &row, error);
    if (status != EBB_OK)
        error_prefix(error, "%s, line %llu", rows->reader.file.name, rows->line);
    return status;
}

static ebb_status read_rows(const char *path, const struct sentence_reader *reader,
                            struct layout *layout, struct rows *rows, ebb_error *error)
{
    struct candidate best = {0};
    TRY(find_candidate(path, reader, &best, error));
    TRY(rows_open(rows, path, best.delimiter, error));
    TRY(rows_next(rows, error));
    while (rows->width && rows->line < best.line) {
        reader->skip(reader->context, 1, rows->line);
        TRY(rows_next(rows, error));
    }
    TRY(describe(reader, rows, layout, error));
    while (rows->width) {
        if (is_comment(layout, rows))
            reader->skip(reader->context, 1, rows->line);
        else if (!repeats_header(layout, rows))
            TRY(take_row(reader, layout, rows, error));
        TRY(rows_next(rows, error));
    }
    reader->skip(reader->context, rows->empty_rows.count, rows->empty_rows.first_line);
    return EBB_OK;
}

ebb_status sentences_read_csv(const char *path, const struct sentence_reader *reader,
                              ebb_error *error)
{
    struct layout layout = {0};
    struct rows rows = {0};
    ebb_status status = read_rows(path, reader, &layout, &rows, error);
    rows_close(&rows);
    region_free(&layout.region);
    return status;
}
