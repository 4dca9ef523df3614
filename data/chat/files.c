/* Finds the files of chats at a path, and reads each by its kind. */
#include "data/chat/readers.h"

#include "base/sizes.h"
#include "data/sources/cache.h"
#include "data/table/logs.h"
#include "data/text/documents.h"

#include <errno.h>
#include <fts.h>
#include <strings.h>
#include <sys/stat.h>

/* ---- Rows ---- */

ebb_status chat_pass_admit(struct chat_pass *pass, uint64_t row_bytes, uint64_t values,
                           ebb_error *error)
{
    uint64_t room_bytes = chat_room_for(row_bytes, values);
    if (pass->take && room_bytes > pass->sizes.room_bytes)
        return fail(error, EBB_NO_PLAN, "a chat of %s does not fit the budget. Raise --budget",
                    format_bytes(row_bytes).text);
    pass->sizes.row_bytes = MAX(pass->sizes.row_bytes, row_bytes);
    pass->sizes.room_bytes = MAX(pass->sizes.room_bytes, room_bytes);
    return EBB_OK;
}

ebb_status chat_pass_take(const struct chat_pass *pass, json_t *record, uint64_t line,
                          ebb_error *error)
{
    struct chat_row row = {json_array(), json_object(), .line = line};
    ebb_status status =
        row.messages && row.variables ? chat_row_convert(record, &row, error) : fail_memory(error);
    json_decref(record);
    if (status == EBB_OK)
        status = pass->take(pass->context, &row, error);
    json_decref(row.messages);
    json_decref(row.variables);
    return status;
}

/* ---- Files ---- */

/* `name` is the path below the folder, and is NULL if the user has named the file itself. */
typedef ebb_status file_action(void *context, const char *path, const char *name, ebb_error *error);

static int compare_entries(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* In the order of their names, but for hidden ones. */
static ebb_status visit_files(const char *path, file_action *visit, void *context, ebb_error *error)
{
    struct stat about;
    if (stat(path, &about) || !S_ISDIR(about.st_mode))
        return visit(context, path, NULL, error);
    FTS *tree =
        fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_entries);
    if (!tree)
        return fail_errno(error, EBB_INVALID, errno, "cannot list %s", path);
    ebb_status status = EBB_OK;
    for (FTSENT *entry; status == EBB_OK && (entry = fts_read(tree));) {
        if (entry->fts_level > 0 && entry->fts_name[0] == '.')
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR ||
                 entry->fts_info == FTS_NS)
            status =
                fail_errno(error, EBB_INVALID, entry->fts_errno, "cannot read %s", entry->fts_path);
        else if (entry->fts_info == FTS_F)
            status = visit(context, entry->fts_path, entry->fts_path + strlen(path), error);
    }
    fts_close(tree);
    return status;
}

static enum chat_evidence evidence_of(const char *path)
{
    return path_has_suffix(path, TABLE_SUFFIXES)    ? chat_csv_evidence(path)
           : path_has_suffix(path, RECORD_SUFFIXES) ? chat_json_evidence(path)
                                                    : CHATS_UNLIKELY;
}

/* A .json in a folder may only describe the data. Any other file of rows must be chats. */
static bool is_read(const char *path, const char *name)
{
    if (name && path_has_suffix(path, ".json"))
        return evidence_of(path) != CHATS_UNLIKELY;
    return !name || path_has_suffix(path, RECORD_SUFFIXES " " TABLE_SUFFIXES);
}

/* ---- What a folder holds ---- */

/* Stops at a document: a folder that has one is plain text. */
static ebb_status judge_file(void *evidence, const char *path, const char *name, ebb_error *error)
{
    (void)error;
    enum chat_evidence own = evidence_of(path);
    const char *last = name ? basename(path) : "";
    if (!name || own == CHATS_LIKELY)
        *(enum chat_evidence *)evidence = own;
    else if (path_has_suffix(path, DOCUMENT_SUFFIXES) && strncasecmp(last, "readme", 6) != 0 &&
             strncasecmp(last, "licen", 5) != 0)
        return EBB_INVALID;
    return EBB_OK;
}

enum chat_evidence chat_file_evidence(const char *path)
{
    enum chat_evidence evidence = CHATS_UNLIKELY;
    return visit_files(path, judge_file, &evidence, NULL) == EBB_OK ? evidence : CHATS_UNLIKELY;
}

/* `words` has a space on both sides of each. */
static bool has_word_among(const char *name, const char *words)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    for (size_t length; *(name += strcspn(name, letters)); name += length) {
        char word[16];
        length = strspn(name, letters);
        if (snprintf(word, sizeof word, " %.*s ", (int)length, name) < (int)sizeof word &&
            strcasestr(words, word))
            return true;
    }
    return false;
}

struct listing {
    struct chat_files *files;
    char trained[NAME_MAX + 1], held_out[NAME_MAX + 1]; /* the start of one such name each */
};

static ebb_status list_file(void *context, const char *path, const char *name, ebb_error *error)
{
    struct listing *listing = context;
    if (!is_read(path, name)) {
        listing->files->passed_over += path_has_suffix(path, ".json");
        return EBB_OK;
    }
    name = name ? name + strspn(name, "/") : "";
    if (has_word_among(name, " train training "))
        snprintf(listing->trained, sizeof listing->trained, "%.*s", NAME_MAX, name);
    else if (has_word_among(name, " test testing val valid validation dev eval "))
        snprintf(listing->held_out, sizeof listing->held_out, "%.*s", NAME_MAX, name);
    return cache_stamp(path, &listing->files->stamp, error);
}

ebb_status chat_files_list(const char *path, struct chat_files *files, ebb_error *error)
{
    struct listing listing = {files};
    TRY(visit_files(path, list_file, &listing, error));
    if (*listing.trained && *listing.held_out)
        return fail(error, EBB_INVALID,
                    "%s has %s, which by its name is not to be trained on, beside %s. Give %s the "
                    "chats to train on, and %s the others",
                    path, listing.held_out, listing.trained, SPELLED("--data"), SPELLED("--val"));
    return EBB_OK;
}

/* ---- Reading ---- */

static ebb_status read_file(void *pass, const char *path, const char *name, ebb_error *error)
{
    if (!is_read(path, name))
        return EBB_OK;
    return (path_has_suffix(path, TABLE_SUFFIXES) ? chat_csv_read : chat_json_read)(path, pass,
                                                                                    error);
}

ebb_status chat_file_read(const char *path, uint64_t room_bytes, chat_row_taker *take,
                          void *context, ebb_error *error)
{
    struct chat_pass pass = {{.room_bytes = room_bytes}, take, context};
    return visit_files(path, read_file, &pass, error);
}

ebb_status chat_file_measure(const char *path, struct chat_file_sizes *sizes, ebb_error *error)
{
    struct chat_pass pass = {0};
    ebb_status status = visit_files(path, read_file, &pass, error);
    *sizes = pass.sizes;
    return status;
}

/* ---- The opening ---- */

struct opening {
    bool has_begun;
    size_t messages, first_answer;
    uint64_t keys[CHAT_MAX_MESSAGES + 1]; /* of the first chat's first 0, 1, 2 and more messages */
};

/* Stops once the chats differ in their first exchange, as they mostly do at the second row. */
static ebb_status shorten_opening(void *context, const struct chat_row *row, ebb_error *error)
{
    (void)error;
    struct opening *opening = context;
    size_t count = json_array_size(row->messages);
    if (!opening->has_begun) {
        opening->first_answer = chat_row_next_answer(row, 0);
        for (size_t i = 0; i < count; i++)
            opening->keys[i + 1] = chat_message_key(row, i, opening->keys[i]);
        opening->messages = count;
        opening->has_begun = true;
    }
    size_t same = 0;
    while (same < MIN(count, opening->messages) &&
           chat_message_key(row, same, opening->keys[same]) == opening->keys[same + 1])
        same++;
    opening->messages = same > opening->first_answer ? same : 0;
    return opening->messages ? EBB_OK : EBB_CANCELLED;
}

ebb_status chat_file_opening(const char *path, uint64_t room_bytes, size_t *messages,
                             ebb_error *error)
{
    struct opening opening = {0};
    ebb_error cause = {0};
    ebb_status status = chat_file_read(path, room_bytes, shorten_opening, &opening, &cause);
    *messages = opening.messages;
    return status == EBB_OK || status == EBB_CANCELLED ? EBB_OK
                                                       : fail(error, status, "%s", cause.message);
}
