/*
 * Each delimiter is tried on the first rows. The later half of them shows which columns hold
 * values: numbers or times. The data starts at or before the first row that has a value in all of
 * those, and the header is the row above it with the most names.
 */
#include "io/data/table/layout.h"

#include "base/sizes.h"
#include "base/table.h"

#include <string.h>

#define MAX_SAMPLE_ROWS 400
#define MIN_SAMPLE_ROWS 8
#define MEAN_UNIT_BYTES 3
#define SAMPLE_BYTES (512 * KIB)

struct sampled_row {
    unsigned long long line;
    size_t width;
    const char **cells;
};

struct sample {
    struct region region;
    char delimiter;
    VECTOR(struct sampled_row) rows;
    size_t width;       /* of the widest row in the later half */
    bool *has_values;   /* by column */
    size_t value_count; /* of such columns */
    size_t first;       /* the first row of data */
    const struct sampled_row *header;
};

static const char *cell_of(const struct sampled_row *row, size_t column)
{
    return column < row->width ? row->cells[column] : "";
}

static bool is_value(const char *cell)
{
    enum cell_kind kind = cell_kind(cell);
    return kind == CELL_NUMBER || kind == CELL_TIME;
}

static bool keep_row(struct sample *sample, const struct rows *rows)
{
    struct sampled_row row = {rows->line, rows->width,
                              region_alloc(&sample->region, rows->width, sizeof *row.cells)};
    char *text = region_copy(&sample->region, rows->text.items, rows->text.count);
    if (!row.cells || !text)
        return false;
    for (size_t column = 0; column < row.width; column++)
        row.cells[column] = text + rows->starts.items[column];
    return vector_push(&sample->rows, row);
}

static ebb_status read_sample(struct sample *sample, struct rows *rows, const char *path,
                              ebb_error *error)
{
    TRY(rows_open(rows, path, sample->delimiter, error));
    while (sample->rows.count < MIN_SAMPLE_ROWS ||
           (sample->rows.count < MAX_SAMPLE_ROWS && sample->region.total_bytes < SAMPLE_BYTES)) {
        TRY(rows_next(rows, error));
        if (!rows->width)
            break;
        if (!keep_row(sample, rows))
            return fail_memory(error);
    }
    return EBB_OK;
}

/* A cell that holds another delimiter between its digits is several cells, and no time. */
static bool is_whole_value(const char *cell)
{
    enum cell_kind kind = cell_kind(cell);
    const char *comma = strchr(cell, ',');
    return kind == CELL_NUMBER ||
           (kind == CELL_TIME && !strpbrk(cell, ";\t|") && comma == strrchr(cell, ','));
}

static bool find_value_columns(struct sample *sample)
{
    const struct sampled_row *later = sample->rows.items + sample->rows.count / 2;
    size_t count = sample->rows.count - sample->rows.count / 2;
    for (size_t i = 0; i < count; i++)
        sample->width = MAX(sample->width, later[i].width);
    sample->has_values = region_alloc(&sample->region, sample->width, sizeof(bool));
    for (size_t column = 0; sample->has_values && column < sample->width; column++) {
        size_t values = 0;
        for (size_t i = 0; i < count; i++)
            values += is_whole_value(cell_of(&later[i], column));
        sample->has_values[column] = 2 * values > count;
        sample->value_count += sample->has_values[column];
    }
    return sample->has_values;
}

static size_t count_values(const struct sample *sample, const struct sampled_row *row)
{
    size_t values = 0;
    for (size_t column = 0; column < sample->width; column++)
        values += sample->has_values[column] && is_value(cell_of(row, column));
    return values;
}

/* Different names, in a row that is filled as a header is. Units, as in "(mV)", are no names. */
static size_t count_names(const struct sample *sample, const struct sampled_row *row)
{
    struct table seen = {0};
    size_t filled = 0;
    for (size_t column = 0; column < row->width; column++) {
        const char *cell = row->cells[column];
        filled += column < sample->width && sample->has_values[column] && *cell;
        if (cell_kind(cell) != CELL_MISSING && !is_value(cell) && !strchr("([%", *cell))
            table_put(&seen, fingerprint_text(cell, 0), 0);
    }
    size_t names = seen.count;
    table_free(&seen);
    return filled + 1 >= sample->value_count && (row->width > 1 || sample->width == 1) ? names : 0;
}

/* As pandas names the columns of an array: 0, 1, 2. */
static bool counts_columns(const struct sampled_row *row)
{
    size_t start = !*row->cells[0], count = 0;
    double number;
    while (cell_number(cell_of(row, start + count), '.', &number) && number == (double)count &&
           !strchr(row->cells[start + count], '.'))
        count++;
    return count >= 3 && !is_value(cell_of(row, start + count));
}

/* Numbers name the columns of a spectrum. Its label's column then has a name that is no class. */
static bool names_its_label(const struct sampled_row *row)
{
    static const char *const names[] = {"label", "class", "target"};
    for (size_t column = 0; column < row->width; column++)
        for (size_t i = 0; i < COUNT_OF(names); i++)
            if (!strcmp(name_key(row->cells[column]).text, names[i]))
                return true;
    return false;
}

/* Units are short, and stand right below longer names. */
static bool is_units_of(const struct sampled_row *row, const struct sampled_row *header)
{
    size_t bytes = 0, header_bytes = 0;
    for (size_t column = 0; header && column < row->width; column++) {
        bytes += strlen(row->cells[column]);
        header_bytes += strlen(cell_of(header, column));
    }
    return header && row->line == header->line + 1 && row->width <= header->width &&
           bytes < header_bytes && bytes <= MEAN_UNIT_BYTES * row->width;
}

static void find_header(struct sample *sample)
{
    const struct sampled_row *rows = sample->rows.items, *end = rows + sample->rows.count;
    const struct sampled_row *row = rows;
    for (size_t most_names = 1; row < end && count_values(sample, row) < sample->value_count;
         row++) {
        /* Below a header, a row with any value is data, however spoilt. */
        size_t names = sample->header && count_values(sample, row) ? 0 : count_names(sample, row);
        if (names > most_names || (names == most_names && !is_units_of(row, sample->header))) {
            most_names = names;
            sample->header = row;
        }
    }
    if (!sample->header && row < end && (counts_columns(row) || names_its_label(row)))
        sample->header = row;
    row = sample->header ? sample->header + 1 : rows;
    while (row < end && !count_values(sample, row))
        row++;
    sample->first = (size_t)(row - rows);
}

static void sample_free(struct sample *sample)
{
    region_free(&sample->region);
    vector_free(&sample->rows);
}

static ebb_status take_sample(struct sample *sample, const char *path, ebb_error *error)
{
    struct rows rows;
    ebb_status status = read_sample(sample, &rows, path, error);
    rows_close(&rows);
    TRY(status);
    if (!sample->rows.count)
        return fail(error, EBB_INVALID, "%s is empty", path);
    if (!find_value_columns(sample))
        return fail_memory(error);
    find_header(sample);
    return EBB_OK;
}

/* A header that spans the values says most, for decimal commas cut into more numbers too. */
static size_t merit(const struct sample *sample)
{
    if (!sample->value_count || sample->first == sample->rows.count)
        return 0;
    bool spans = sample->header && sample->header->width >= sample->rows.items[sample->first].width;
    return sample->value_count + (sample->width > 1) * sample->value_count +
           spans * 4 * MAX_COLUMNS;
}

static void note_marks(struct table_column *column, const char *cell, unsigned long long line)
{
    double by_point, by_comma;
    bool has_point = cell_number(cell, '.', &by_point),
         has_comma = cell_number(cell, ',', &by_comma);
    column->point_count += has_point && !has_comma;
    column->comma_count += has_comma && !has_point;
    if (has_point && has_comma && by_point != by_comma && !column->ambiguous_cell) {
        column->ambiguous_cell = cell;
        column->ambiguous_line = line;
    }
}

static bool describe_column(const struct sample *sample, size_t index, struct region *region,
                            struct table_column *column)
{
    size_t counts[CELL_KINDS] = {0};
    for (size_t i = sample->first; i < sample->rows.count; i++) {
        const char *cell = cell_of(&sample->rows.items[i], index);
        counts[cell_kind(cell)]++;
        note_marks(column, cell, sample->rows.items[i].line);
    }
    counts[CELL_MISSING] = 0;
    for (enum cell_kind kind = 0; kind < CELL_KINDS; kind++)
        column->kind = counts[kind] > counts[column->kind] ? kind : column->kind;
    column->name = sample->header ? region_string(region, cell_of(sample->header, index))
                                  : region_format(region, "%zu", index + 1);
    if (!column->ambiguous_cell)
        return column->name;
    column->ambiguous_cell = region_string(region, column->ambiguous_cell);
    return column->name && column->ambiguous_cell;
}

static ebb_status describe(const struct sample *sample, struct table_layout *layout,
                           ebb_error *error)
{
    const struct sampled_row *first = &sample->rows.items[sample->first];
    layout->delimiter = sample->delimiter;
    layout->header_line = sample->header ? sample->header->line : 0;
    layout->first_line = first->line;
    layout->width = MAX(first->width, sample->header ? sample->header->width : 0);
    layout->columns = region_alloc(&layout->region, layout->width, sizeof *layout->columns);
    if (!layout->columns)
        return fail_memory(error);
    for (size_t i = 0; i < layout->width; i++)
        if (!describe_column(sample, i, &layout->region, &layout->columns[i]))
            return fail_memory(error);
    return EBB_OK;
}

ebb_status table_layout_find(const char *path, struct table_layout *layout, ebb_error *error)
{
    *layout = (struct table_layout){0};
    ebb_error cause = {0};
    size_t best_merit = 0;
    for (const char *delimiter = ";\t|,"; *delimiter; delimiter++) {
        struct sample sample = {.delimiter = *delimiter};
        ebb_status status = take_sample(&sample, path, &cause);
        if (status == EBB_OK && merit(&sample) > best_merit) {
            best_merit = merit(&sample);
            region_free(&layout->region);
            status = describe(&sample, layout, &cause);
        }
        sample_free(&sample);
        if (status != EBB_OK && status != EBB_INVALID)
            return fail(error, status, "%s", cause.message);
    }
    if (best_merit)
        return EBB_OK;
    if (cause.status != EBB_OK)
        return fail(error, cause.status, "%s", cause.message);
    return fail(error, EBB_INVALID,
                "%s has no column of numbers in its first %d rows. Cells are separated by commas, "
                "semicolons, tabs or bars, and hold numbers without units",
                path, MAX_SAMPLE_ROWS);
}

bool table_layout_skips(const struct table_layout *layout, const struct rows *rows)
{
    const char *start = rows_cell(rows, 0);
    if (rows->line < layout->first_line || (*start == '#' && cell_kind(start) != CELL_MISSING))
        return true;
    if (!layout->header_line || rows->width > layout->width)
        return false;
    for (size_t i = 0; i < layout->width; i++)
        if (strcmp(rows_cell(rows, i), layout->columns[i].name) != 0)
            return false;
    return true;
}
