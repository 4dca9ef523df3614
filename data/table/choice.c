/* Which columns are the features, the label and the time. A flag wins over the model's recipe. */
#include "data/table/table.h"

#include "base/sizes.h"
#include "model/targets.h"

#include <string.h>

#define NO_OUTPUT SIZE_MAX
#define MAX_LISTED_COLUMNS 24

static const char *name_of(const struct table_file *table, size_t column)
{
    return table->layout.columns[column].name;
}

static ebb_status fail_no_column(const struct table_file *table, const char *name,
                                 const char *asker, ebb_error *error)
{
    const struct table_layout *layout = &table->layout;
    error_set(error, EBB_INVALID, "%s has no column '%s', which %s names. ", table->layout_path,
              name, asker);
    if (!layout->header_line) {
        error_append(error,
                     "Its data starts at line %llu with no header, so the columns are 1 to %zu",
                     layout->first_line, layout->width);
        return EBB_INVALID;
    }
    error_append(error, "Its header, line %llu, has: ", layout->header_line);
    for (size_t i = 0; i < MIN(layout->width, MAX_LISTED_COLUMNS); i++)
        error_append(error, "%s%s", i ? ", " : "", name_of(table, i));
    error_append(error, "%s", layout->width > MAX_LISTED_COLUMNS ? " and more" : "");
    return EBB_INVALID;
}

/* Columns by their names, as spelled and as folded. One that two columns have gives NO_COLUMN. */
struct chooser {
    struct table_file *table;
    struct table by_name;
};

enum { AS_SPELLED, AS_FOLDED };

/* NumPy's savetxt() starts its header with "# ". */
static struct name_key column_key(const char *name)
{
    return name_key(strncmp(name, "# ", 2) ? name : name + 2);
}

static uint64_t key_of(const char *name, int form)
{
    return fingerprint_text(form == AS_FOLDED ? column_key(name).text : name, (uint64_t)form);
}

static ebb_status index_names(struct chooser *chooser, ebb_error *error)
{
    for (size_t column = 0; column < chooser->table->layout.width; column++) {
        for (int form = AS_SPELLED; form <= AS_FOLDED; form++) {
            uint64_t key = key_of(name_of(chooser->table, column), form);
            bool is_shared = table_get(&chooser->by_name, key, NULL);
            if (!table_put(&chooser->by_name, key, is_shared ? NO_COLUMN : column))
                return fail_memory(error);
        }
    }
    return EBB_OK;
}

static ebb_status find_column(const struct chooser *chooser, const char *name, const char *asker,
                              size_t *column, ebb_error *error)
{
    const struct table_file *table = chooser->table;
    uint64_t found;
    if (!table_get(&chooser->by_name, key_of(name, AS_SPELLED), &found) &&
        !table_get(&chooser->by_name, key_of(name, AS_FOLDED), &found))
        return fail_no_column(table, name, SPELLED(asker), error);
    if (found == NO_COLUMN)
        return fail(error, EBB_INVALID, "%s, line %llu: two columns are named '%s'. Rename one",
                    table->layout_path, table->layout.header_line, name);
    *column = (size_t)found;
    return EBB_OK;
}

/* Whether the name is one of `words`, alone or before a unit: "Time", "time_ms", "Time (s)". */
static bool is_named(const char *name, const char *const *words)
{
    static const char *const units[] = {"", "_s", "_ms", "_us", "_ns", "_sec", "_seconds", "_utc"};
    struct name_key key = column_key(name);
    size_t length = strcspn(key.text, "([");
    key.text[length - (length && key.text[length - 1] == '_')] = 0;
    for (; *words; words++)
        for (size_t i = 0; i < COUNT_OF(units) && !strncmp(key.text, *words, strlen(*words)); i++)
            if (!strcmp(key.text + strlen(*words), units[i]))
                return true;
    return false;
}

static bool is_time(const struct table_column *column)
{
    static const char *const words[] = {"time", "timestamp", "datetime", "date",   "epoch",
                                        "unix", "unix_time", "ts",       "millis", NULL};
    return column->kind == CELL_TIME || is_named(column->name, words) || !strcmp(column->name, "t");
}

static bool counts_rows(const struct table_column *column)
{
    static const char *const words[] = {"", "#", "id", "index", "unnamed:_0", NULL};
    return is_named(column->name, words);
}

/* The next name of a list with commas, without its spaces. NULL if memory ran out. */
static const char *next_name(const struct chooser *chooser, const char *list, const char **end)
{
    *end = strchrnul(list, ',');
    list += strspn(list, " ");
    int length = (int)(*end - list);
    while (length && list[length - 1] == ' ')
        length--;
    return region_format(&chooser->table->recipe.region, "%.*s", length, list);
}

bool table_is_label(const struct table_file *table, size_t column)
{
    for (size_t i = 0; i < table->label_count; i++)
        if (table->labels[i].column == column)
            return true;
    return false;
}

static ebb_status add_label(const struct chooser *chooser, const char *name, size_t output,
                            ebb_error *error)
{
    struct table_file *table = chooser->table;
    if (table->label_count == EBB_MAX_TARGETS)
        return fail(error, EBB_INVALID, "at most %d columns can be labels", EBB_MAX_TARGETS);
    struct label_column *label = &table->labels[table->label_count++];
    label->output = output;
    return find_column(chooser, name,
                       table->request->options->label_column ? "--label" : "the model",
                       &label->column, error);
}

static bool has_column(const struct chooser *chooser, const char *name)
{
    return table_get(&chooser->by_name, key_of(name, AS_SPELLED), NULL) ||
           table_get(&chooser->by_name, key_of(name, AS_FOLDED), NULL);
}

/* The float output of that name, or NO_OUTPUT. A model's own loss takes no column by name. */
static size_t output_named(const struct model *model, const char *name)
{
    if (!model || model->is_of_version_1 || model->outputs.count < 2 ||
        output_is_loss(model, model_targets(model, EBB_LOSS_AUTO).outputs[0]))
        return NO_OUTPUT;
    for (size_t i = 0; i < model->outputs.count; i++)
        if (dtype_is_float(model->outputs.items[i]->dtype) &&
            key_of(model->outputs.items[i]->name, AS_FOLDED) == key_of(name, AS_FOLDED))
            return i;
    return NO_OUTPUT;
}

static size_t labels_of_output(const struct table_file *table, size_t output)
{
    size_t count = 0;
    for (size_t i = 0; i < table->label_count; i++)
        count += table->labels[i].output == output;
    return count;
}

/* The columns that are named for no output go to the remaining outputs in turn. */
static ebb_status assign_outputs(struct table_file *table, ebb_error *error)
{
    for (size_t i = 0, next = 0; i < table->label_count; i++) {
        struct label_column *label = &table->labels[i];
        while (labels_of_output(table, next))
            next++;
        if (label->output == NO_OUTPUT)
            label->output = next;
        else if (labels_of_output(table, label->output) > 1)
            return fail(error, EBB_INVALID, "the label column '%s' is named twice",
                        name_of(table, label->column));
    }
    return EBB_OK;
}

/* One column, whose name may have a comma, or one for each of the model's outputs. */
static ebb_status add_listed_labels(const struct chooser *chooser, const char *list,
                                    ebb_error *error)
{
    const struct model *model = chooser->table->request->recipe_model;
    if (!model || model->outputs.count < 2 || has_column(chooser, list)) {
        TRY(add_label(chooser, list, output_named(model, list), error));
        return assign_outputs(chooser->table, error);
    }
    for (const char *end = list; *end; list = end + 1) {
        if (chooser->table->label_count == model->outputs.count)
            return fail(error, EBB_INVALID,
                        "%s has %zu outputs, and more label columns than that are named",
                        model->source, model->outputs.count);
        const char *name = next_name(chooser, list, &end);
        TRY(name ? add_label(chooser, name, output_named(model, name), error) : fail_memory(error));
    }
    return assign_outputs(chooser->table, error);
}

/* Prediction needs them only to keep them from being taken for inputs. */
static ebb_status add_labels_of_outputs(const struct chooser *chooser, ebb_error *error)
{
    const struct table_file *table = chooser->table;
    const struct ebb_data_options *options = table->request->options;
    const struct model *model = table->request->recipe_model;
    if (!model || !table->layout.header_line ||
        (options->unlabelled &&
         (options->columns || table->recipe.features.count || model->outputs.count == 1)))
        return EBB_OK;
    for (size_t i = 0; i < model->outputs.count; i++)
        if (has_column(chooser, model->outputs.items[i]->name))
            TRY(add_label(chooser, model->outputs.items[i]->name, i, error));
    return EBB_OK;
}

/* Numbers are names too, if they are the only labels and the model has a list of classes. */
static ebb_status choose_class_column(struct table_file *table, ebb_error *error)
{
    const struct model *model = table->request->model;
    table->class_column = NO_COLUMN;
    for (size_t i = 0; i < table->label_count; i++) {
        size_t column = table->labels[i].column;
        if (table->layout.columns[column].kind == CELL_NUMBER)
            continue;
        if (table->class_column != NO_COLUMN)
            return fail(error, EBB_INVALID,
                        "%s: the columns '%s' and '%s' both hold names, and a model keeps one list "
                        "of classes. Number the classes of one from 0",
                        table->layout_path, name_of(table, table->class_column),
                        name_of(table, column));
        table->class_column = column;
    }
    if (table->class_column == NO_COLUMN && table->label_count == 1 &&
        table->labels[0].output == 0 && model && model_metadata(model, EBB_CLASSES_KEY))
        table->class_column = table->labels[0].column;
    return EBB_OK;
}

static ebb_status choose_label_and_time(const struct chooser *chooser, ebb_error *error)
{
    struct table_file *table = chooser->table;
    const struct ebb_data_options *options = table->request->options;
    struct table_recipe *recipe = &table->recipe;
    if (options->label_column || options->targets_input) {
        recipe->label = options->label_column;
        recipe->targets_input = options->targets_input;
    }
    table->time_column = NO_COLUMN;
    if (recipe->label && (options->label_column || !options->unlabelled))
        TRY(add_listed_labels(chooser, recipe->label, error));
    else if (!recipe->label && !recipe->targets_input)
        TRY(add_labels_of_outputs(chooser, error));
    if (options->time_column)
        return find_column(chooser, options->time_column, "--time", &table->time_column, error);
    for (size_t column = table->layout.width; column--;)
        if (is_time(&table->layout.columns[column]) && !table_is_label(table, column))
            table->time_column = column;
    return EBB_OK;
}

static ebb_status add_named(const struct chooser *chooser, const char *name, const char *asker,
                            ebb_error *error)
{
    struct table_file *table = chooser->table;
    size_t column = NO_COLUMN;
    TRY(find_column(chooser, name, asker, &column, error));
    if (table_is_label(table, column))
        return fail(error, EBB_INVALID, "the column '%s' cannot be both an input and the label",
                    name);
    return vector_push(&table->columns, column) ? EBB_OK : fail_memory(error);
}

static ebb_status add_listed(const struct chooser *chooser, const char *list, ebb_error *error)
{
    for (const char *end = list; *end; list = end + 1) {
        const char *name = next_name(chooser, list, &end);
        TRY(name ? add_named(chooser, name, "--columns", error) : fail_memory(error));
    }
    return EBB_OK;
}

/* A column of spoilt numbers is taken too, so that parsing names it and does not leave it out. */
static ebb_status add_numeric(const struct chooser *chooser, ebb_error *error)
{
    struct table_file *table = chooser->table;
    ebb_error left_out = {0};
    for (size_t i = 0; i < table->layout.width; i++) {
        const struct table_column *column = &table->layout.columns[i];
        if (table_is_label(table, i) || i == table->time_column)
            continue;
        if (column->kind != CELL_MISSING && column->kind != CELL_WORDS && !is_time(column) &&
            !counts_rows(column))
            TRY(add_named(chooser, column->name, "the header", error));
        else if (*column->name)
            error_append(&left_out, "%s%s", *left_out.message ? ", " : "", column->name);
        else if (column->kind != CELL_MISSING)
            error_append(&left_out, "%s(column %zu)", *left_out.message ? ", " : "", i + 1);
    }
    if (*left_out.message && table->request->model)
        source_notify(table->request,
                      "%s: these columns are not inputs, unless --columns says so: %s",
                      table->request->path, left_out.message);
    return EBB_OK;
}

/* A column that the model knows by name, but at another place, would feed the wrong input. */
static ebb_status check_places(const struct chooser *chooser, ebb_error *error)
{
    const struct table_file *table = chooser->table;
    const struct feature *features = table->recipe.features.items;
    for (size_t known = 0; known < table->recipe.features.count; known++) {
        size_t column = NO_COLUMN;
        if (find_column(chooser, features[known].name, "", &column, NULL) != EBB_OK ||
            column == table->columns.items[known])
            continue;
        for (size_t place = 0; place < table->columns.count; place++)
            if (table->columns.items[place] == column)
                return fail(error, EBB_INVALID,
                            "--columns has '%s' as input %zu, and the model learned it as input "
                            "%zu. Keep the model's order, or leave out --columns, and the "
                            "columns are found by name",
                            name_of(table, column), place + 1, known + 1);
    }
    return EBB_OK;
}

static ebb_status choose_features(const struct chooser *chooser, ebb_error *error)
{
    struct table_file *table = chooser->table;
    struct table_recipe *recipe = &table->recipe;
    const char *list = table->request->options->columns;
    for (size_t i = 0; !list && i < recipe->features.count; i++)
        TRY(add_named(chooser, recipe->features.items[i].name, "the model", error));
    if (!table->columns.count)
        TRY(list ? add_listed(chooser, list, error) : add_numeric(chooser, error));
    if (!table->columns.count)
        return fail(
            error, EBB_INVALID,
            "%s has no column of numbers beside its label and time. Name some with --columns",
            table->layout_path);

    /* The model's statistics go by position, so that a file may call the columns otherwise. */
    table->has_statistics = recipe->features.count == table->columns.count;
    recipe->features.count = table->has_statistics ? recipe->features.count : 0;
    if (table->layout.header_line)
        TRY(check_places(chooser, error));
    if (table->request->options->no_standardize)
        FOR_EACH (feature, &recipe->features)
            *feature = (struct feature){feature->name, 0, 1};
    for (size_t i = recipe->features.count; i < table->columns.count; i++)
        if (!vector_push(&recipe->features,
                         (struct feature){name_of(table, table->columns.items[i]), 0, 1}))
            return fail_memory(error);
    return EBB_OK;
}

/* "1.234" is taken as it stands, unless semicolons suggest a country where it is a thousand. */
ebb_status table_check_doubtful(const struct table_file *table, const char *path, const char *cell,
                                unsigned long long line, size_t column, ebb_error *error)
{
    if (table->layout.delimiter != ';' && !strchr(cell, ','))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s, line %llu: '%s' in the column '%s' may have decimals or thousands. Say which "
                "mark is the decimal one, with --decimal point or --decimal comma",
                path, line, cell, name_of(table, column));
}

static ebb_status choose_decimal_mark(struct table_file *table, ebb_error *error)
{
    table->decimal_mark = table->request->options->decimal_mark;
    if (table->decimal_mark)
        return EBB_OK;
    const struct table_column *columns = table->layout.columns;
    size_t points = 0, commas = 0;
    for (size_t i = 0; i < table->layout.width; i++) {
        points += columns[i].kind == CELL_NUMBER ? columns[i].point_count : 0;
        commas += columns[i].kind == CELL_NUMBER ? columns[i].comma_count : 0;
    }
    table->decimal_mark = commas > points ? ',' : '.';
    table->is_mark_guessed = !points && !commas;
    for (size_t i = 0; i < table->layout.width && table->is_mark_guessed; i++)
        if (columns[i].kind == CELL_NUMBER && columns[i].ambiguous_cell)
            TRY(table_check_doubtful(table, table->layout_path, columns[i].ambiguous_cell,
                                     columns[i].ambiguous_line, i, error));
    return EBB_OK;
}

static ebb_status choose(struct chooser *chooser, ebb_error *error)
{
    struct table_file *table = chooser->table;
    const struct source_request *request = table->request;
    TRY(index_names(chooser, error));
    TRY(choose_label_and_time(chooser, error));
    if (!table->label_count && !table->recipe.targets_input && !request->options->unlabelled)
        return fail(error, EBB_INVALID,
                    "%s: say what to learn, with --label COLUMN, or with --target input for an "
                    "autoencoder",
                    request->path);
    TRY(choose_features(chooser, error));
    if (request->options->unlabelled)
        table->label_count = 0;
    TRY(choose_class_column(table, error));
    return choose_decimal_mark(table, error);
}

ebb_status table_choose(struct table_file *table, ebb_error *error)
{
    struct chooser chooser = {table};
    ebb_status status = choose(&chooser, error);
    table_free(&chooser.by_name);
    return status;
}
