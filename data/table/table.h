/*
 * The source for CSV files. It chooses columns (choice.c), parses them once into the cache
 * (parse.c), and offers windows of rows, which are standardized as they are read (windows.c).
 */
#ifndef DATA_TABLE_TABLE_H
#define DATA_TABLE_TABLE_H

#include "data/sources/cache.h"
#include "data/table/layout.h"
#include "data/table/logs.h"
#include "data/table/recipe.h"

#define NO_COLUMN SIZE_MAX

enum table_section {
    TABLE_VALUES,  /* floats, [rows, features] */
    TABLE_LABELS,  /* floats, [rows, labels]: a number, or a class's place in TABLE_CLASSES */
    TABLE_CLASSES, /* names, each with a final zero, in the order in which they appear */
    TABLE_SUMMARY, /* for each log the row after its last, in 64 bits; then a table_summary */
};

struct table_summary {
    uint64_t row_count, filled_cells;
    uint64_t rises, falls; /* of the time, from a row to the next */
    uint64_t first_fall_log, first_fall_line;
    uint64_t skipped_rows; /* that are neither data nor a header */
    uint64_t first_skipped_log, first_skipped_line;
};

struct row_range {
    uint64_t from, to;
};

/* Some rows of a table. All zeros is none. */
struct table_part {
    VECTOR(struct row_range) ranges; /* one for each log */
    struct subset rows;              /* if it has words, only these rows of the ranges */
};

struct label_column {
    size_t column;
    size_t output; /* of the model, which it is the target of */
};

/* One table, being opened. The rows of its logs follow each other. */
struct table_file {
    const struct source_request *request;
    struct logs logs;
    const char *layout_path; /* the first log with rows, which speaks for all */
    struct table_layout layout;
    struct table_recipe recipe; /* the model's, and then the one in force */
    bool has_statistics;        /* the recipe's means and scales are the model's */

    VECTOR(size_t) columns; /* of the file, by feature */
    struct label_column labels[EBB_MAX_TARGETS];
    size_t label_count, time_column;
    size_t class_column; /* the label column that holds names of classes, or NO_COLUMN */
    char decimal_mark;
    bool is_mark_guessed; /* neither a flag nor the first rows show it */

    struct cache cache;
    struct table_summary summary;
    struct table_part part; /* that was asked for */
};

extern const struct source table_source;

/* The source's `visit_files`, which serves any data in a file or a folder of CSV files. */
ebb_status table_visit_logs(const struct source_request *request, struct catalog *catalog,
                            const struct file_visitor *visitor, ebb_error *error);

bool table_is_label(const struct table_file *table, size_t column);

/* From the options, the model's recipe and the layout, sets all that comes before `cache`. */
ebb_status table_choose(struct table_file *table, ebb_error *error);

/* For a cell that either decimal mark reads, each as another number. */
ebb_status table_check_doubtful(const struct table_file *table, const char *path, const char *cell,
                                unsigned long long line, size_t column, ebb_error *error);

/* A cache_preparer, whose context is the table. */
ebb_status table_parse(void *context, struct cache_writer *writer, ebb_error *error);

/* Whether the time rises from row to row, as it does where there is none. */
bool table_is_in_order(const struct table_file *table);

/* Whether it is cut by time. */
bool table_is_series(const struct table_file *table);

/* The part that `options` names. The caller frees it whatever happens. */
ebb_status table_choose_part(const struct table_file *table, const struct ebb_data_options *options,
                             struct table_part *part, ebb_error *error);
void table_part_free(struct table_part *part);

/* `count` windows, which start at `first_row` and then every `stride` rows, and anew in each log.
 */
struct windows {
    uint64_t first_row, stride, count;
    VECTOR(struct array_shift) shifts; /* in rows */
};

/* Sets the recipe's means and scales from the part that `trained` names. */
ebb_status table_learn_statistics(struct table_file *table, const struct ebb_data_options *trained,
                                  ebb_error *error);

/* The caller closes each array whatever happens. A window has the label of its last row. */
ebb_status table_samples(const struct table_file *table, const struct windows *windows,
                         struct array *array, ebb_error *error);

/* With names, `numbers` has the label for each class in TABLE_CLASSES. */
ebb_status table_labels(const struct table_file *table, const struct windows *windows, size_t label,
                        const int64_t *numbers, size_t class_count, struct array *array,
                        ebb_error *error);

#endif
