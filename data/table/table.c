#include "data/table/table.h"

#include "base/sizes.h"
#include "data/photos/folder.h"
#include "data/split.h"

#include <malloc.h>
#include <string.h>

/* The rows that show the layout, the longest row, and the names of columns and classes. */
#define PARSING_BYTES (3 * MIB)

#define MAX_WINDOW (1 << 24)
#define MAX_LISTED_CLASSES 12

static bool claims(const struct source_request *request)
{
    const struct ebb_data_options *options = request->options;
    bool knows_tables =
        request->recipe_model && model_metadata(request->recipe_model, EBB_TABLE_KEY);
    if (path_has_suffix(request->path, TABLE_SUFFIXES) || options->label_column ||
        options->columns || options->window || options->stride || options->time_column ||
        (knows_tables && path_has_suffix(request->path, ".txt .log .dat")))
        return true;
    /* A CSV beside arrays, text or photos only describes them. */
    return !source_tokenizer(request) && folder_holds_logs(request->path) &&
           !source_finds_arrays(request) && (knows_tables || !folder_holds_photos(request->path));
}

/* A log that was just begun has no rows to judge by. Parsing refuses any that is worse. */
static ebb_status find_layout(struct table_file *table, ebb_error *error)
{
    ebb_error first = {0}, later;
    FOR_EACH (path, &table->logs.paths) {
        ebb_error *cause = first.status == EBB_OK ? &first : &later;
        table->layout_path = *path;
        ebb_status status = table_layout_find(*path, &table->layout, cause);
        if (status != EBB_INVALID)
            return status == EBB_OK ? EBB_OK : fail(error, status, "%s", cause->message);
        region_free(&table->layout.region);
    }
    return fail(error, EBB_INVALID, "%s", first.message);
}

/* A model's fixed input says how long a window is, and whether time or the features come first. */
static ebb_status choose_window(struct table_file *table, ebb_error *error)
{
    struct table_recipe *recipe = &table->recipe;
    const struct model *model = table->request->model;
    struct shape input = model ? model->inputs.items[0]->shape : (struct shape){0};
    int64_t width = (int64_t)recipe->features.count;
    if (!recipe->window && input.rank == 3) {
        recipe->is_channels_first = input.dims[1] == width && input.dims[2] != width;
        if (input.dims[1] == width || input.dims[2] == width)
            recipe->window = (uint64_t)MAX(input.dims[recipe->is_channels_first ? 2 : 1], 1);
    }
    uint64_t asked = table->request->options->window;
    recipe->window = asked ? asked : MAX(recipe->window, 1);
    if (recipe->window > MAX_WINDOW || table->request->options->stride > MAX_WINDOW)
        return fail(error, EBB_INVALID, "a window and its stride are at most %d rows", MAX_WINDOW);
    return EBB_OK;
}

static ebb_status open_cache(struct table_file *table, ebb_error *error)
{
    const struct source_request *request = table->request;
    uint64_t settings[] = {table->label_count ? table->labels[0].column : NO_COLUMN,
                           table->time_column,
                           table->class_column != NO_COLUMN,
                           (uint64_t)table->decimal_mark,
                           request->options->fills_missing,
                           table->is_mark_guessed};
    struct cache_key key = {"csv3"};
    key.settings = fingerprint(table->columns.items, table->columns.count * sizeof(size_t),
                               fingerprint(settings, sizeof settings, 0));
    if (table->label_count > 1)
        key.settings = fingerprint(table->labels, table->label_count * sizeof *table->labels,
                                   key.settings + table->class_column);
    FOR_EACH (path, &table->logs.paths) {
        key.stamp = fingerprint_text(basename(*path), key.stamp);
        TRY(cache_stamp(*path, &key.stamp, error));
    }
    TRY(cache_open(request, &key, table_parse, table, &table->cache, error));
    return cache_read(&table->cache, TABLE_SUMMARY, table->logs.paths.count * sizeof(uint64_t),
                      &table->summary, sizeof table->summary, error);
}

static ebb_status check_order(const struct table_file *table, ebb_error *error)
{
    const struct table_summary *summary = &table->summary;
    if (table->recipe.window == 1 || table_is_in_order(table))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s, line %llu: the time in the column '%s' goes back, as it does in %llu of %llu "
                "rows. Windows need the oldest row first: sort the file",
                table->logs.paths.items[summary->first_fall_log],
                (unsigned long long)summary->first_fall_line,
                table->layout.columns[table->time_column].name, (unsigned long long)summary->falls,
                (unsigned long long)summary->row_count);
}

/* Adds those that fit in the rows [from, to), which lie after all earlier ones. */
static ebb_status add_windows(struct windows *windows, uint64_t window, uint64_t from, uint64_t to,
                              ebb_error *error)
{
    if (to < from + window)
        return EBB_OK;
    if (!windows->count)
        windows->first_row = from;
    size_t shifts = windows->shifts.count;
    struct array_shift shift = {
        windows->count,
        (int64_t)from - (int64_t)(windows->first_row + windows->count * windows->stride)};
    if (shift.elements != (shifts ? windows->shifts.items[shifts - 1].elements : 0) &&
        !vector_push(&windows->shifts, shift))
        return fail_memory(error);
    windows->count += (to - from - window) / windows->stride + 1;
    return EBB_OK;
}

/* Rows are parted first and windows cut afterwards, so none crosses into another part or log. */
static ebb_status cut_windows(const struct table_file *table, struct windows *windows,
                              ebb_error *error)
{
    const struct ebb_data_options *options = table->request->options;
    uint64_t most_rows = 0;
    windows->stride = MAX(options->stride, 1);
    FOR_EACH (range, &table->part.ranges) {
        TRY(add_windows(windows, table->recipe.window, range->from, range->to, error));
        most_rows = MAX(most_rows, range->to - range->from);
    }
    if (windows->count)
        return EBB_OK;
    return fail(
        error, EBB_INVALID, "%s has %llu rows%s%s, and a window takes %llu", table->request->path,
        (unsigned long long)most_rows, table->logs.is_folder ? " a file at most" : "",
        split_is_whole(options) ? "" : " in this part", (unsigned long long)table->recipe.window);
}

/* They are learned from rows that are trained on, and never from those that are scored. */
static ebb_status choose_statistics(struct table_file *table, ebb_error *error)
{
    const struct source_request *request = table->request;
    const struct ebb_data_options *options = request->options;
    if (table->has_statistics || options->no_standardize || !request->model)
        return EBB_OK;
    if (options->held_out || options->unlabelled) {
        source_notify(request,
                      "%s was not trained on such a table here, so it gets the values of "
                      "%s as they are, not standardized",
                      request->model->source, request->path);
        return EBB_OK;
    }
    struct ebb_data_options trained = *options;
    trained.part_from = 0;
    trained.part_to = options->part_from > 0 ? options->part_from : options->part_to;
    return table_learn_statistics(table, &trained, error);
}

struct class_entry {
    const char *name, *key;
    size_t place; /* in the cache */
};

static int compare_classes(const void *a, const void *b)
{
    return strcmp(((const struct class_entry *)a)->key, ((const struct class_entry *)b)->key);
}

static ebb_status read_classes(struct table_file *table, struct class_entry **classes,
                               size_t *count, ebb_error *error)
{
    struct region *region = &table->recipe.region;
    size_t bytes = table->cache.sections[TABLE_CLASSES].bytes;
    char *name = region_alloc(region, bytes + 1, 1);
    if (!name)
        return fail_memory(error);
    TRY(cache_read(&table->cache, TABLE_CLASSES, 0, name, bytes, error));
    *count = 0;
    for (size_t i = 0; i < bytes; i++)
        *count += !name[i];
    if (!(*classes = region_alloc(region, *count, sizeof **classes)))
        return fail_memory(error);
    for (size_t i = 0; i < *count; i++, name += strlen(name) + 1) {
        (*classes)[i] = (struct class_entry){name, region_string(region, name_key(name).text), i};
        if (!(*classes)[i].key)
            return fail_memory(error);
    }
    qsort(*classes, *count, sizeof **classes, compare_classes);
    return EBB_OK;
}

/* Classes are in the order of their names, and take the model's spelling where it has one. */
static ebb_status number_classes(struct table_file *table, struct catalog *catalog,
                                 int64_t **numbers, size_t *count, ebb_error *error)
{
    struct class_entry *classes;
    TRY(read_classes(table, &classes, count, error));
    TRY(source_adopt_classes(table->request->model, catalog, error));
    FOR_EACH (known, &catalog->classes) {
        struct name_key key = name_key(*known);
        struct class_entry *same = bsearch(&(struct class_entry){.key = key.text}, classes, *count,
                                           sizeof *classes, compare_classes);
        if (same)
            same->name = *known;
    }
    const char **names = region_alloc(&table->recipe.region, *count, sizeof *names);
    int64_t *labels = region_alloc(&table->recipe.region, *count, sizeof *labels);
    *numbers = region_alloc(&table->recipe.region, *count, sizeof **numbers);
    if (!names || !labels || !*numbers)
        return fail_memory(error);
    for (size_t i = 0; i < *count; i++)
        names[i] = classes[i].name;
    TRY(source_number_classes(table->request, names, *count, catalog, labels, error));
    for (size_t i = 0; i < *count; i++)
        (*numbers)[classes[i].place] = labels[i];
    return EBB_OK;
}

static ebb_status offer_labels(struct table_file *table, const struct windows *windows,
                               size_t index, struct array *array, struct catalog *catalog,
                               ebb_error *error)
{
    const struct label_column *label = &table->labels[index];
    int64_t *numbers = NULL;
    size_t class_count = 0;
    if (label->column == table->class_column) {
        TRY(number_classes(table, catalog, &numbers, &class_count, error));
        if (label->output > 0)
            catalog->class_output =
                table->request->recipe_model->outputs.items[label->output]->name;
    }
    TRY(table_labels(table, windows, index, numbers, class_count, array, error));
    char name[64];
    snprintf(name, sizeof name, OUTPUT_COLUMN_FORMAT, label->output);
    return catalog_offer(catalog, label->output > 0 ? name : "labels", array, error);
}

static ebb_status offer(struct table_file *table, const struct windows *windows,
                        struct array *array, struct catalog *catalog, ebb_error *error)
{
    TRY(table_samples(table, windows, array, error));
    TRY(catalog_offer(catalog, "x", array, error));
    catalog->is_parted = true;
    catalog->is_series = table_is_series(table);
    catalog->part = table->part.rows;
    table->part.rows = (struct subset){0};
    catalog->targets_input = table->recipe.targets_input;
    for (size_t i = 0; i < table->label_count; i++)
        TRY(offer_labels(table, windows, i, array, catalog, error));
    return EBB_OK;
}

/* The classes are listed, so that a mistyped one shows. */
static void describe(const struct table_file *table, const struct catalog *catalog)
{
    const struct source_request *request = table->request;
    if (!request->model || request->options->part_from > 0)
        return;
    ebb_error text;
    error_set(&text, EBB_OK, "%s: %llu rows of %zu input%s", request->path,
              (unsigned long long)table->summary.row_count, table->columns.count,
              table->columns.count == 1 ? "" : "s");
    if (table->logs.is_folder)
        error_append(&text, ", from %zu file%s", table->logs.paths.count,
                     table->logs.paths.count == 1 ? "" : "s");
    if (table->recipe.window > 1)
        error_append(&text, ", in windows of %llu", (unsigned long long)table->recipe.window);
    if (table->summary.filled_cells)
        error_append(&text, "; missing values filled: %llu",
                     (unsigned long long)table->summary.filled_cells);
    for (size_t i = 0; i < MIN(catalog->classes.count, MAX_LISTED_CLASSES); i++)
        error_append(&text, "%s%s", i ? ", " : "; classes: ", catalog->classes.items[i]);
    source_notify(request, "%s%s", text.message,
                  catalog->classes.count > MAX_LISTED_CLASSES ? " and more" : "");
    const struct table_summary *summary = &table->summary;
    if (summary->skipped_rows)
        source_notify(
            request,
            "skipping %llu row%s of titles, units, comments or empty cells, such as %s, line %llu",
            (unsigned long long)summary->skipped_rows, summary->skipped_rows == 1 ? "" : "s",
            table->logs.paths.items[summary->first_skipped_log],
            (unsigned long long)summary->first_skipped_line);
}

static ebb_status remember(const struct table_file *table, struct catalog *catalog,
                           ebb_error *error)
{
    char *text = table_recipe_text(&table->recipe);
    ebb_status status =
        text ? catalog_remember(catalog, EBB_TABLE_KEY, text, error) : fail_memory(error);
    free(text);
    return status;
}

static ebb_status open_table(struct table_file *table, struct windows *windows, struct array *array,
                             struct catalog *catalog, ebb_error *error)
{
    const struct source_request *request = table->request;
    char mark = request->options->decimal_mark;
    if (mark && mark != '.' && mark != ',')
        return fail(error, EBB_INVALID, "the decimal mark is '.' or ','");
    if (path_has_suffix(request->path, ".npy .npz .xlsx .xls .ods"))
        return fail(error, EBB_INVALID,
                    "%s is not CSV, which --label, --columns, --time, --window and --stride are "
                    "for. Leave them out, or save the table as CSV",
                    request->path);
    /* Few tables take that much, and a budget that includes the host has a ceiling on them. */
    if (!request->options->budget_includes_host)
        TRY(source_check_room(request, PARSING_BYTES, "reading a table", error));
    TRY(table_recipe_read(request->recipe_model, &table->recipe, error));
    TRY(logs_list(request->path, &table->logs, error));
    TRY(find_layout(table, error));
    TRY(table_choose(table, error));
    TRY(choose_window(table, error));
    TRY(open_cache(table, error));
    TRY(check_order(table, error));
    TRY(cache_seal(&table->cache, TABLE_VALUES, catalog, error));
    TRY(cache_seal(&table->cache, TABLE_LABELS, catalog, error));
    TRY(table_choose_part(table, request->options, &table->part, error));
    TRY(cut_windows(table, windows, error));
    TRY(choose_statistics(table, error));
    TRY(offer(table, windows, array, catalog, error));
    describe(table, catalog);
    return remember(table, catalog, error);
}

static ebb_status open_source(const struct source_request *request, struct catalog *catalog,
                              ebb_error *error)
{
    struct table_file table = {request};
    struct array array = {0};
    struct windows windows = {0};
    ebb_status status = open_table(&table, &windows, &array, catalog, error);
    array_close(&array);
    cache_close(&table.cache);
    vector_free(&windows.shifts);
    logs_free(&table.logs);
    vector_free(&table.columns);
    table_part_free(&table.part);
    table_recipe_free(&table.recipe);
    region_free(&table.layout.region);
    malloc_trim(0); /* or the trainer would be charged for it */
    return status;
}

ebb_status table_visit_logs(const struct source_request *request, struct catalog *catalog,
                            const struct file_visitor *visitor, ebb_error *error)
{
    (void)catalog;
    struct logs logs;
    ebb_status status = logs_list(request->path, &logs, error);
    FOR_EACH (path, &logs.paths)
        if (status == EBB_OK)
            status = visitor->visit(visitor->context, *path, 0, error);
    logs_free(&logs);
    return status;
}

const struct source table_source = {claims, open_source, .visit_files = table_visit_logs,
                                    .kind = EBB_DATA_TABLE};
