/*
 * Which rows of a table are in a part, such as --val's. Rows that stand alone are split by their
 * values, as arrays are. A series in time is cut, each log by itself, so that no log's growth or
 * arrival moves the cut of another.
 */
#include "data/table/table.h"

#include "base/sizes.h"
#include "data/series.h"
#include "data/split.h"

#include <math.h>

/* A clock is set back now and then, but not in one row of five. */
bool table_is_in_order(const struct table_file *table)
{
    return table->summary.falls < 2 || 4 * table->summary.falls < table->summary.rises;
}

bool table_is_series(const struct table_file *table)
{
    return table->recipe.window > 1 || table->request->options->stride > 1 ||
           (table->time_column != NO_COLUMN && table_is_in_order(table));
}

static ebb_status list_logs(const struct table_file *table, struct table_part *part,
                            ebb_error *error)
{
    for (uint64_t log = 0, start = 0, end; log < table->logs.paths.count; log++, start = end) {
        TRY(cache_read(&table->cache, TABLE_SUMMARY, log * sizeof end, &end, sizeof end, error));
        if (!vector_push(&part->ranges, (struct row_range){start, end}))
            return fail_memory(error);
    }
    return EBB_OK;
}

static ebb_status choose_rows(const struct table_file *table,
                              const struct ebb_data_options *options, struct subset *rows,
                              ebb_error *error)
{
    struct source_request request = *table->request;
    request.options = options;
    struct array values = {0}, labels = {0};
    ebb_status status = cache_array(&table->cache, TABLE_VALUES, DTYPE_F32, &values, error);
    bool stratifies = options->stratifies && table->label_count == 1;
    if (status == EBB_OK && stratifies)
        status = cache_array(&table->cache, TABLE_LABELS, DTYPE_F32, &labels, error);
    if (status == EBB_OK) {
        values.shape = SHAPE((int64_t)table->summary.row_count, (int64_t)table->columns.count);
        struct split_arrays inputs = {(const struct array *[]){&values}, 1,
                                      .labels = stratifies ? &labels : NULL};
        status = split_choose_of_arrays(&request, &inputs, rows, error);
    }
    array_close(&labels);
    array_close(&values);
    return status;
}

static uint64_t rows_before(double fraction, uint64_t rows)
{
    return (uint64_t)llround(fraction * (double)rows);
}

/* All the logs as one series. */
static void cut_whole(const struct table_file *table, const struct ebb_data_options *options,
                      struct table_part *part)
{
    uint64_t from = rows_before(options->part_from, table->summary.row_count);
    uint64_t to = rows_before(options->part_to, table->summary.row_count);
    FOR_EACH (range, &part->ranges) {
        range->from = MAX(range->from, from);
        range->to = MAX(range->from, MIN(range->to, to));
    }
}

/* A log that has no window yet is at 0. */
static ebb_status place_log(const struct table_file *table, struct row_range log, double *place,
                            ebb_error *error)
{
    uint64_t row_bytes = table->columns.count * sizeof(float), key = 0;
    struct extent start = {table->cache.sections[TABLE_VALUES].offset + log.from * row_bytes,
                           table->recipe.window * row_bytes};
    if (log.to - log.from >= table->recipe.window)
        TRY(seal_digest(&table->cache.file, start, &key, NULL, error));
    *place = split_place(key);
    return EBB_OK;
}

static ebb_status cut_each_log(const struct table_file *table,
                               const struct ebb_data_options *options, struct table_part *part,
                               ebb_error *error)
{
    struct series series = {.window = table->recipe.window};
    FOR_EACH (log, &part->ranges) {
        TRY(place_log(table, *log, &series.place, error));
        series.highest = MAX(series.highest, series.place);
    }
    FOR_EACH (log, &part->ranges) {
        TRY(place_log(table, *log, &series.place, error));
        series.rows = log->to - log->from;
        uint64_t first = series_cut(&series, options->part_from);
        uint64_t end = MAX(first, series_cut(&series, options->part_to));
        *log = (struct row_range){log->from + first, log->from + end};
    }
    return EBB_OK;
}

ebb_status table_choose_part(const struct table_file *table, const struct ebb_data_options *options,
                             struct table_part *part, ebb_error *error)
{
    *part = (struct table_part){0};
    TRY(list_logs(table, part, error));
    bool is_series = table_is_series(table);
    if (split_is_by_contents(options) && !is_series)
        return choose_rows(table, options, &part->rows, error);
    if (split_is_by_contents(options) && part->ranges.count > 1)
        return cut_each_log(table, options, part, error);
    cut_whole(table, options, part);
    return EBB_OK;
}

void table_part_free(struct table_part *part)
{
    vector_free(&part->ranges);
    subset_free(&part->rows);
}
