/* Chats in CSV: the header has the keys that a row of JSON would have, in any letter case. */
#include "data/chat/readers.h"
#include "data/table/rows.h"

#include <strings.h>

#define DELIMITERS ",;\t|"
#define MOST_TITLE_ROWS 20

/* The header's cells, as an array of strings. NULL if memory ran out. */
static json_t *names_of(struct rows *rows)
{
    json_t *names = json_array();
    for (size_t i = 0; i < rows->text.count; i++)
        if (rows->text.items[i] >= 'A' && rows->text.items[i] <= 'Z')
            rows->text.items[i] += 'a' - 'A';
    for (size_t column = 0; names && column < rows->width; column++) {
        if (json_array_append_new(names, json_string_nocheck(rows_cell(rows, column)))) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

static json_t *keys_of(const json_t *names)
{
    json_t *keys = json_object();
    for (size_t i = 0; i < json_array_size(names); i++)
        json_object_set_new(keys, json_string_value(json_array_get(names, i)), json_true());
    return keys;
}

/* Passes over comments and rows of one cell, such as a title or "sep=;". `*names` may stay NULL. */
static ebb_status find_header(struct rows *rows, int most_titles, json_t **names, ebb_error *error)
{
    for (int titles = 0; titles <= most_titles; titles++) {
        /* To a wrong delimiter, the quotation marks of a good file seem out of place. */
        ebb_status status = rows_next(rows, NULL);
        if (status != EBB_OK || !rows->width)
            return status == EBB_NO_MEMORY ? fail_memory(error) : EBB_OK;
        json_t *cells = names_of(rows), *keys = keys_of(cells);
        bool has_failed = !cells || !keys;
        /* Below the first row, a lone "conversation" may as well be a text. */
        if (!has_failed && chat_keys_are_whole(keys) && (titles == 0 || rows->width > 1))
            *names = json_incref(cells);
        json_decref(keys);
        json_decref(cells);
        if (has_failed)
            return fail_memory(error);
        if (*names || (rows->width > 1 && rows_cell(rows, 0)[0] != '#'))
            break;
    }
    return EBB_OK;
}

/* Tries each delimiter. Leaves `rows` at the header, and sets `*names`, if that names chats. */
static ebb_status open_at_header(const char *path, struct rows *rows, json_t **names,
                                 ebb_error *error)
{
    /* The first row comes first, since to a wrong delimiter any row may look like a title. */
    for (int most_titles = 0; most_titles <= MOST_TITLE_ROWS; most_titles += MOST_TITLE_ROWS) {
        for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
            TRY(rows_open(rows, path, *delimiter, error));
            TRY(find_header(rows, most_titles, names, error));
            if (*names)
                return EBB_OK;
            rows_close(rows);
            *rows = (struct rows){0};
        }
    }
    return fail(error, EBB_INVALID,
                "%s has no columns of chats. Name them on its first line, as in: prompt,completion",
                path);
}

static ebb_status take_cells(const struct rows *rows, const json_t *names, struct chat_pass *pass,
                             ebb_error *error)
{
    size_t columns = json_array_size(names), repeated = 0;
    if (rows->width > columns)
        return fail(error, EBB_INVALID,
                    "it has %zu cells, and the table has %zu columns. A text that holds the "
                    "delimiter needs quotation marks around it",
                    rows->width, columns);
    for (size_t i = 0; i < columns; i++)
        repeated += !strcasecmp(rows_cell(rows, i), json_string_value(json_array_get(names, i)));
    TRY(chat_pass_admit(pass, rows->text.count, columns, error));
    if (!pass->take || repeated == columns) /* files that are joined each bring their header */
        return EBB_OK;
    json_t *record = json_object();
    for (size_t i = 0; i < columns; i++) {
        const char *name = json_string_value(json_array_get(names, i)), *cell = rows_cell(rows, i);
        bool is_rejected = !strcmp(name, "label") && !strcasecmp(cell, "false");
        bool is_twice = *name && json_object_get(record, name);
        if (is_twice ||
            json_object_set_new(record, name, is_rejected ? json_false() : json_string(cell))) {
            json_decref(record);
            return is_twice
                       ? fail(error, EBB_INVALID, "two columns are named '%.40s'. Rename one", name)
                       : fail_memory(error);
        }
    }
    return chat_pass_take(pass, record, rows->line, error);
}

static ebb_status read_rows(struct rows *rows, const json_t *names, struct chat_pass *pass,
                            ebb_error *error)
{
    for (;;) {
        TRY(rows_next(rows, error));
        if (!rows->width)
            return EBB_OK;
        ebb_status status = take_cells(rows, names, pass, error);
        if (status != EBB_OK) {
            error_prefix(error, "%s, line %llu", rows->reader.file.name, rows->line);
            return status;
        }
    }
}

ebb_status chat_csv_read(const char *path, struct chat_pass *pass, ebb_error *error)
{
    struct rows rows = {0};
    json_t *names = NULL;
    ebb_status status = open_at_header(path, &rows, &names, error);
    if (status == EBB_OK && pass)
        status = read_rows(&rows, names, pass, error);
    json_decref(names);
    rows_close(&rows);
    return status;
}

enum chat_evidence chat_csv_evidence(const char *path)
{
    return chat_csv_read(path, NULL, NULL) == EBB_OK ? CHATS_LIKELY : CHATS_UNLIKELY;
}
