/*
 * Each delimiter is tried on the first rows. The later half of them shows which columns hold
 * values: numbers or times. The data starts at or before the first row that has a value in all of
 * those, and the header is the row above it with the most names.
 */
#include "data/table/layout.h"

#include "base/sizes.h"
#include "base/table.h"

#include <string.h>

#define MAX_SAMPLE_ROWS 400
#define MIN_SAMPLE_ROWS 8
#define MEAN_UNIT_BYTES 3
#define SAMPLE_BYTES (512 * KIB)

struct sampled_row {
    unsigned long long line;
    size_t width, cell_count; /* the latter counts empty cells at the end too */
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
    struct sampled_row row = {rows->line, rows->width, rows->starts.count,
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

static bool recurs_below(const struct sample *sample, const struct sampled_row *row, size_t column)
{
    for (const struct sampled_row *below = row + 1; below < sample->rows.items + sample->rows.count;
         below++)
        if (!strcmp(cell_of(below, column), row->cells[column]) && count_values(sample, below))
            return true;
    return false;
}

/* A row with gaps is data all the same, if its only words are ones that later rows have too. Dashes
 * may stand for units. */
static bool is_data_with_gaps(const struct sample *sample, const struct sampled_row *row)
{
    for (size_t column = 0; column < row->width; column++) {
        const char *cell = row->cells[column];
        if ((cell_kind(cell) == CELL_MISSING && strcmp(cell, "-") != 0) || is_value(cell))
            continue;
        if ((column < sample->width && sample->has_values[column]) ||
            !recurs_below(sample, row, column))
            return false;
    }
    return row->cell_count >= sample->width;
}

static void find_header(struct sample *sample)
{
    const struct sampled_row *rows = sample->rows.items, *end = rows + sample->rows.count;
    const struct sampled_row *row = rows;
    for (size_t most_names = 1; row < end && count_values(sample, row) < sample->value_count;
         row++) {
        if (is_data_with_gaps(sample, row))
            break;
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
    while (row < end && !count_values(sample, row) && !is_data_with_gaps(sample, row))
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

/* R, and pandas with index_label=False, write row numbers and leave their name out of the header.
 */
static bool may_lack_first_name(const struct sample *sample)
{
    const struct sampled_row *first = &sample->rows.items[sample->first];
    if (!sample->header || sample->header->cell_count + 1 != first->width)
        return false;
    for (size_t i = 0; sample->first + i < sample->rows.count; i++) {
        double start, number;
        if (!cell_number(cell_of(first, 0), '.', &start) ||
            !cell_number(cell_of(first + i, 0), '.', &number) || number != start + (double)i)
            return false;
    }
    return true;
}

static ebb_status describe(const struct sample *sample, struct table_layout *layout,
                           ebb_error *error)
{
    const struct sampled_row *first = &sample->rows.items[sample->first];
    layout->delimiter = sample->delimiter;
    layout->header_line = sample->header ? sample->header->line : 0;
    layout->first_line = first->line;
    layout->width = MAX(first->width, sample->header ? sample->header->width
                                                     : MIN(first->cell_count, sample->width));
    layout->columns = region_alloc(&layout->region, layout->width, sizeof *layout->columns);
    if (!layout->columns)
        return fail_memory(error);
    for (size_t i = 0; i < layout->width; i++)
        if (!describe_column(sample, i, &layout->region, &layout->columns[i]))
            return fail_memory(error);
    return EBB_OK;
}

/* Whether the delimiter cuts the later rows alike, and into several cells. */
static bool cuts_evenly(const struct sample *sample)
{
    const struct sampled_row *last = &sample->rows.items[sample->rows.count - 1];
    for (size_t i = sample->rows.count / 2; i < sample->rows.count; i++)
        if (sample->rows.items[i].cell_count != last->cell_count)
            return false;
    return last->cell_count > 1;
}

ebb_status table_layout_find(const char *path, struct table_layout *layout, ebb_error *error)
{
    *layout = (struct table_layout){0};
    ebb_error cause = {0};
    size_t best_merit = 0;
    bool is_well_formed = false, is_header_short = false;
    for (const char *delimiter = ";\t|,"; *delimiter; delimiter++) {
        struct sample sample = {.delimiter = *delimiter};
        ebb_status status = take_sample(&sample, path, &cause);
        is_well_formed |= status == EBB_OK && cuts_evenly(&sample);
        if (status == EBB_OK && merit(&sample) > best_merit) {
            best_merit = merit(&sample);
            is_header_short = may_lack_first_name(&sample);
            region_free(&layout->region);
            status = describe(&sample, layout, &cause);
        }
        sample_free(&sample);
        if (status != EBB_OK && status != EBB_INVALID)
            return fail(error, status, "%s", cause.message);
    }
    if (is_header_short)
        return fail(error, EBB_INVALID,
                    "%s, line %llu: the header has one name fewer than the rows have cells. If "
                    "their first cell is a row number, start the header with '%c'; or else name "
                    "the last column",
                    path, layout->header_line, layout->delimiter);
    if (best_merit)
        return EBB_OK;
    /* To a wrong delimiter, the quotation marks of a good file seem out of place. */
    if (cause.status != EBB_OK && !is_well_formed)
        return fail(error, cause.status, "%s", cause.message);
    return fail(error, EBB_INVALID,
                "%s has no column of numbers in its first %d rows. Cells are separated by commas, "
                "semicolons, tabs or bars, and hold numbers without units. Words serve only as "
                "labels; a column of text needs a text model, such as MiniLM",
                path, MAX_SAMPLE_ROWS);
}

/* "#1 pump" and "#ff0000" start rows of data, if numbers follow. "#1.5" is a row commented out. */
static bool is_comment(const struct table_layout *layout, const struct rows *rows)
{
    const char *start = rows_cell(rows, 0);
    if (*start != '#' || cell_kind(start) == CELL_MISSING)
        return false;
    enum cell_kind first = layout->columns[0].kind;
    bool hides_value =
        (first == CELL_NUMBER || first == CELL_TIME) && is_value(start + strspn(start, "# "));
    if (hides_value || (start[1] == ' ' && rows->starts.count != layout->width))
        return true;
    for (size_t i = 1; i < layout->width; i++)
        if (layout->columns[i].kind == CELL_NUMBER && is_value(rows_cell(rows, i)))
            return false;
    return true;
}

static bool is_header(const struct table_layout *layout, const struct rows *rows)
{
    if (!layout->header_line || rows->width > layout->width)
        return false;
    for (size_t i = 0; i < layout->width; i++)
        if (strcmp(rows_cell(rows, i), layout->columns[i].name) != 0)
            return false;
    return true;
}

enum row_kind table_row_kind(const struct table_layout *layout, const struct rows *rows)
{
    if (is_header(layout, rows))
        return ROW_HEADER;
    return rows->line < layout->first_line || is_comment(layout, rows) ? ROW_OTHER : ROW_DATA;
}
