/* Turns the chosen cells of every row into floats in the cache. */
#include "data/table/table.h"

#include "base/sizes.h"

#include <math.h>
#include <string.h>

#define MAX_CLASS_NAMES 4096

struct parser {
    const struct table_file *table;
    struct cache_writer *writer;
    size_t log; /* that is being read */
    struct rows rows;
    float *values;        /* of the latest row; NAN before the first */
    struct table classes; /* their places, by folded name */
    struct table_summary summary;
    bool has_seen_point; /* in a number that a decimal comma cannot explain */
    char last_time[MAX_KEY_BYTES];
    unsigned long long total_line; /* if the latest row looks like a spreadsheet's sum */
};

static bool names_a_column(const struct table_layout *layout, const char *cell)
{
    struct name_key key = name_key(cell);
    for (size_t i = 0; layout->header_line && i < layout->width; i++)
        if (!strcmp(key.text, name_key(layout->columns[i].name).text))
            return true;
    return false;
}

static ebb_status fail_cell(const struct parser *parser, size_t column, ebb_error *error)
{
    const struct table_file *table = parser->table;
    const char *cell = rows_cell(&parser->rows, column), *name = table->layout.columns[column].name;
    enum cell_kind kind = cell_kind(cell);
    if (kind == CELL_NUMBER)
        return rows_fail(&parser->rows, error,
                         "'%.60s' in the column '%s' is not a number with '%c' as its decimal "
                         "mark, as the others are. --decimal sets the mark",
                         cell, name, table->decimal_mark);
    if (kind != CELL_MISSING && names_a_column(&table->layout, cell))
        return rows_fail(&parser->rows, error,
                         "it is a header, and differs from the one on line %llu. Logs that are "
                         "joined need the same columns, in the same order",
                         table->layout.header_line);
    if (kind != CELL_MISSING)
        return rows_fail(&parser->rows, error,
                         "'%.60s' in the column '%s' is not a number. Correct it, or choose the "
                         "inputs with --columns",
                         cell, name);
    const char *advice = table_is_label(table, column) ? ""
                         : parser->summary.row_count
                             ? ", or repeat the value before it with --fill-missing"
                             : ", or delete the rows before the column's first value";
    return rows_fail(&parser->rows, error, "the column '%s' has no value%s%s%s. Correct the row%s",
                     name, *cell ? ", but '" : "", cell, *cell ? "'" : "", SPELLED(advice));
}

static bool read_number(const struct parser *parser, size_t column, float *value)
{
    const char *cell = rows_cell(&parser->rows, column);
    double number;
    if (!cell_number(cell, parser->table->decimal_mark, &number) && !cell_truth(cell, &number))
        return false;
    *value = (float)number;
    return true;
}

/* The first rows may have had only whole numbers. */
static ebb_status check_mark(struct parser *parser, size_t column, ebb_error *error)
{
    const char *cell = rows_cell(&parser->rows, column);
    double number;
    if (!parser->table->is_mark_guessed || parser->has_seen_point || !strpbrk(cell, ".,") ||
        !cell_number(cell, '.', &number))
        return EBB_OK;
    if (cell_number(cell, ',', &number))
        return table_check_doubtful(parser->table, parser->rows.reader.file.name, cell,
                                    parser->rows.line, column, error);
    parser->has_seen_point = true;
    return EBB_OK;
}

static ebb_status parse_values(struct parser *parser, ebb_error *error)
{
    const struct table_file *table = parser->table;
    for (size_t i = 0; i < table->columns.count; i++) {
        size_t column = table->columns.items[i];
        TRY(check_mark(parser, column, error));
        if (read_number(parser, column, &parser->values[i]))
            continue;
        if (!table->request->options->fills_missing || isnan(parser->values[i]) ||
            cell_kind(rows_cell(&parser->rows, column)) != CELL_MISSING)
            return fail_cell(parser, column, error);
        parser->summary.filled_cells++;
    }
    return cache_append(parser->writer, TABLE_VALUES, parser->values,
                        table->columns.count * sizeof(float), error);
}

static ebb_status find_class(struct parser *parser, float *label, ebb_error *error)
{
    const char *name = rows_cell(&parser->rows, parser->table->class_column);
    if (!*name || (*name == '#' && cell_kind(name) == CELL_MISSING))
        return fail_cell(parser, parser->table->class_column, error);
    if (strlen(name) > MAX_KEY_BYTES)
        return rows_fail(&parser->rows, error, "the label is longer than %d bytes", MAX_KEY_BYTES);
    uint64_t key = fingerprint_text(name_key(name).text, 0), place = parser->classes.count;
    if (!table_get(&parser->classes, key, &place)) {
        if (place == MAX_CLASS_NAMES)
            return rows_fail(&parser->rows, error,
                             "'%s' is one label too many: a column names at most %d classes", name,
                             MAX_CLASS_NAMES);
        if (!table_put(&parser->classes, key, place))
            return fail_memory(error);
        TRY(cache_append(parser->writer, TABLE_CLASSES, name, strlen(name) + 1, error));
    }
    *label = (float)place;
    return EBB_OK;
}

static ebb_status parse_label(struct parser *parser, size_t column, ebb_error *error)
{
    float label;
    if (column == parser->table->class_column) {
        TRY(find_class(parser, &label, error));
    } else {
        TRY(check_mark(parser, column, error));
        if (!read_number(parser, column, &label))
            return fail_cell(parser, column, error);
    }
    return cache_append(parser->writer, TABLE_LABELS, &label, sizeof label, error);
}

/* Comparing runs of digits orders most neighbours rightly, whether the day or the month is first.
 */
static void note_time(struct parser *parser)
{
    const char *time = rows_cell(&parser->rows, parser->table->time_column);
    char mark = parser->table->decimal_mark;
    double now, before;
    int order = cell_number(time, mark, &now) && cell_number(parser->last_time, mark, &before)
                    ? (now > before) - (now < before)
                    : strverscmp(time, parser->last_time);
    if (*time && *parser->last_time) {
        parser->summary.rises += order > 0;
        if (order < 0 && !parser->summary.falls++) {
            parser->summary.first_fall_log = parser->log;
            parser->summary.first_fall_line = parser->rows.line;
        }
    }
    snprintf(parser->last_time, sizeof parser->last_time, "%s", time);
}

static bool is_total(const struct rows *rows)
{
    static const char *const words[] = {"total", "totals", "sum", "average", "mean"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (!strcasecmp(rows_cell(rows, 0), words[i]))
            return true;
    return false;
}

static ebb_status parse_row(struct parser *parser, ebb_error *error)
{
    const struct table_file *table = parser->table;
    if (parser->rows.width > table->layout.width)
        return rows_fail(&parser->rows, error, "it has %zu cells, and the table has %zu columns",
                         parser->rows.width, table->layout.width);
    bool is_class =
        table->class_column == 0 && is_total(&parser->rows) &&
        table_get(&parser->classes, fingerprint_text(name_key(rows_cell(&parser->rows, 0)).text, 0),
                  NULL);
    parser->total_line = is_total(&parser->rows) && !is_class ? parser->rows.line : 0;
    TRY(parse_values(parser, error));
    for (size_t i = 0; i < table->label_count; i++)
        TRY(parse_label(parser, table->labels[i].column, error));
    if (table->time_column != NO_COLUMN)
        note_time(parser);
    parser->summary.row_count++;
    return EBB_OK;
}

static bool is_header(const struct table_layout *layout, const struct rows *rows)
{
    for (size_t i = 0; i < layout->width; i++)
        if (strcmp(name_key(rows_cell(rows, i)).text, name_key(layout->columns[i].name).text) != 0)
            return false;
    return rows->width <= layout->width;
}

static size_t count_inputs(const struct parser *parser)
{
    size_t count = 0;
    FOR_EACH (column, &parser->table->columns)
        count += read_number(parser, *column, &(float){0});
    return count;
}

static ebb_status fail_other_header(const struct parser *parser, ebb_error *error)
{
    const struct table_file *table = parser->table;
    error_set(error, EBB_INVALID,
              "%s lacks the header of %s. The files of a folder need the same columns, order and "
              "delimiter, so correct it or move it away. That header has: ",
              table->logs.paths.items[parser->log], table->layout_path);
    for (size_t i = 0; i < table->layout.width; i++)
        error_append(error, "%s%s", i ? ", " : "", table->layout.columns[i].name);
    return EBB_INVALID;
}

static void note_skipped(struct parser *parser, struct line_tally rows)
{
    struct table_summary *summary = &parser->summary;
    bool is_earlier =
        summary->first_skipped_log == parser->log && rows.first_line < summary->first_skipped_line;
    if (rows.count && (!summary->skipped_rows || is_earlier)) {
        summary->first_skipped_log = parser->log;
        summary->first_skipped_line = rows.first_line;
    }
    summary->skipped_rows += rows.count;
}

/* In a log other than the layout's, goes past any titles, the header and its units. */
static ebb_status pass_header(struct parser *parser, ebb_error *error)
{
    const struct table_layout *layout = &parser->table->layout;
    struct rows *rows = &parser->rows;
    if (!layout->header_line || !rows->width)
        return EBB_OK;
    while (!is_header(layout, rows)) {
        if (!rows->width || count_inputs(parser) == parser->table->columns.count)
            return fail_other_header(parser, error);
        note_skipped(parser, (struct line_tally){1, rows->line});
        TRY(rows_next(rows, error));
    }
    unsigned long long first_line = rows->line + layout->first_line - layout->header_line;
    TRY(rows_next(rows, error));
    while (rows->width && rows->line < first_line && !count_inputs(parser)) {
        note_skipped(parser, (struct line_tally){1, rows->line});
        TRY(rows_next(rows, error));
    }
    return EBB_OK;
}

static ebb_status parse_log(struct parser *parser, ebb_error *error)
{
    const struct table_file *table = parser->table;
    const char *path = table->logs.paths.items[parser->log];
    struct table_layout layout = table->layout;
    *parser->last_time = '\0';
    TRY(rows_open(&parser->rows, path, layout.delimiter, error));
    TRY(rows_next(&parser->rows, error));
    if (path != table->layout_path) {
        TRY(pass_header(parser, error));
        layout.first_line = parser->rows.line;
    }
    while (parser->rows.width) {
        enum row_kind kind = table_row_kind(&layout, &parser->rows);
        if (kind == ROW_DATA)
            TRY(parse_row(parser, error));
        if (kind == ROW_OTHER)
            note_skipped(parser, (struct line_tally){1, parser->rows.line});
        TRY(rows_next(&parser->rows, error));
    }
    note_skipped(parser, parser->rows.empty_rows);
    if (parser->total_line)
        return fail(error, EBB_INVALID, "%s, line %llu: the last row sums up the others. Delete it",
                    path, parser->total_line);
    return cache_append(parser->writer, TABLE_SUMMARY, &parser->summary.row_count,
                        sizeof parser->summary.row_count, error);
}

static ebb_status parse_logs(struct parser *parser, ebb_error *error)
{
    const struct table_file *table = parser->table;
    for (size_t i = 0; i < table->columns.count; i++)
        parser->values[i] = NAN;
    for (; parser->log < table->logs.paths.count; parser->log++) {
        ebb_status status = parse_log(parser, error);
        rows_close(&parser->rows);
        TRY(status);
    }
    return cache_append(parser->writer, TABLE_SUMMARY, &parser->summary, sizeof parser->summary,
                        error);
}

ebb_status table_parse(void *context, struct cache_writer *writer, ebb_error *error)
{
    struct parser parser = {context, writer};
    parser.values = calloc(parser.table->columns.count, sizeof *parser.values);
    ebb_status status = parser.values ? parse_logs(&parser, error) : fail_memory(error);
    table_free(&parser.classes);
    free(parser.values);
    return status;
}
