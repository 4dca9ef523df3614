#include "tools/boards/file.h"

#include "options/table.h"
#include "tools/console.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#define FORMAT_VERSION 1
#define MOST_FILE_BYTES (64 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The fraction of a port's nominal rate that is left after Ethernet, IP and TCP headers. */
#define PAYLOAD_SHARE 0.94

/* A board's settings. Those at the top of the file stand for every board that lacks them. */
struct entry {
    const char *name, *profile;
    uint64_t budget_bytes;
    double link_mbit, latency_ms, speed, count;
};

static ebb_status read_number(const json_t *value, double least, double most, double *number,
                              ebb_error *error)
{
    *number = json_number_value(value);
    if (json_is_number(value) && *number >= least && *number <= most)
        return EBB_OK;
    return fail(error, EBB_INVALID, "expected a number from %g to %.0f, without quotes or a unit",
                least, most);
}

static ebb_status read_text(const json_t *value, const char **text, ebb_error *error)
{
    *text = json_string_value(value);
    return *text && **text ? EBB_OK : fail(error, EBB_INVALID, "expected text in quotes");
}

static ebb_status read_budget(const json_t *value, uint64_t *bytes, ebb_error *error)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.17g", json_number_value(value));
    TRY(as_size(NULL, json_is_string(value) ? json_string_value(value) : digits, bytes, error));
    return *bytes >= MIB ? EBB_OK
                         : fail(error, EBB_INVALID, "%s is too little: give a unit, as in \"512M\"",
                                format_bytes(*bytes).text);
}

static ebb_status read_member(const char *key, const json_t *value, struct entry *entry,
                              ebb_error *error)
{
    if (strcmp(key, "name") == 0)
        return read_text(value, &entry->name, error);
    if (strcmp(key, "profile") == 0)
        return read_text(value, &entry->profile, error);
    if (strcmp(key, "budget") == 0)
        return read_budget(value, &entry->budget_bytes, error);
    if (strcmp(key, "link_mbit") == 0)
        return read_number(value, 0.001, 1e6, &entry->link_mbit, error);
    if (strcmp(key, "latency_ms") == 0)
        return read_number(value, 0, 1e4, &entry->latency_ms, error);
    if (strcmp(key, "speed") == 0)
        return read_number(value, 0.001, 1000, &entry->speed, error);
    if (strcmp(key, "count") != 0)
        return fail(error, EBB_INVALID,
                    "expected one of name, profile, budget, link_mbit, latency_ms, speed, count");
    TRY(read_number(value, 1, EBB_MAX_BOARDS, &entry->count, error));
    return entry->count == floor(entry->count)
               ? EBB_OK
               : fail(error, EBB_INVALID, "expected a whole number");
}

static ebb_status read_entry(json_t *object, struct entry *entry, ebb_error *error)
{
    if (!json_is_object(object))
        return fail(error, EBB_INVALID, "expected an object, such as {\"profile\": \"pi.json\"}");
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (read_member(key, value, entry, error) != EBB_OK) {
            error_prefix(error, "\"%s\"", key);
            return EBB_INVALID;
        }
    }
    return EBB_OK;
}

static ebb_status add_boards(const char *path, json_t *object, struct entry entry,
                             struct boards_file *file, ebb_error *error)
{
    TRY(read_entry(object, &entry, error));
    if (!entry.profile)
        return fail(error, EBB_INVALID, "it has no \"profile\"");
    if (!entry.budget_bytes)
        return fail(error, EBB_INVALID,
                    "it has no \"budget\". Add one, as in \"budget\": \"1G\", or give --budget");
    if (file->count + (size_t)entry.count > EBB_MAX_BOARDS)
        return fail(error, EBB_INVALID, "a cluster has at most %d boards", EBB_MAX_BOARDS);
    const char *slash = strrchr(path, '/');
    int folder_length = slash && entry.profile[0] != '/' ? (int)(slash + 1 - path) : 0;
    struct ebb_board_description board = {
        sizeof board,
        region_string(&file->strings, entry.name ? entry.name : basename(entry.profile)),
        region_format(&file->strings, "%.*s%s", folder_length, path, entry.profile),
        entry.budget_bytes,
        entry.speed,
        entry.link_mbit * 1e6 / 8 * PAYLOAD_SHARE,
        entry.latency_ms / 1000,
    };
    for (size_t i = 0; i < (size_t)entry.count; i++)
        file->boards[file->count++] = board;
    return board.name && board.profile_path ? EBB_OK : fail_memory(error);
}

static ebb_status read_document(const char *path, json_t *root, uint64_t budget_bytes,
                                struct boards_file *file, ebb_error *error)
{
    if (json_number_value(json_object_get(root, "version")) != FORMAT_VERSION)
        return fail(error, EBB_INVALID, "expected an object with \"version\": %d", FORMAT_VERSION);
    json_t *list = json_incref(json_object_get(root, "boards"));
    json_object_del(root, "version");
    json_object_del(root, "boards");
    struct entry defaults = {
        .budget_bytes = budget_bytes, .link_mbit = 1000, .latency_ms = 0.2, .speed = 1, .count = 1};
    ebb_status status =
        json_array_size(list) > 0
            ? read_entry(root, &defaults, error)
            : fail(error, EBB_INVALID, "expected \"boards\", a list of one or more");
    for (size_t i = 0; i < json_array_size(list) && status == EBB_OK; i++) {
        status = add_boards(path, json_array_get(list, i), defaults, file, error);
        if (status != EBB_OK)
            error_prefix(error, "entry %zu of \"boards\"", i + 1);
    }
    json_decref(list);
    return status;
}

static ebb_status load(const char *path, struct region *scratch, json_t **root, ebb_error *error)
{
    char *text = region_alloc(scratch, MOST_FILE_BYTES + 2, 1);
    if (!text)
        return fail_memory(error);
    FILE *stream = fopen(path, "re");
    if (!stream)
        return fail_errno(error, EBB_INVALID, errno, "cannot open it");
    size_t bytes = fread(text, 1, MOST_FILE_BYTES + 1, stream);
    int cause = ferror(stream) ? errno : 0;
    fclose(stream);
    if (cause)
        return fail_errno(error, EBB_INVALID, cause, "cannot read it");
    if (bytes > MOST_FILE_BYTES)
        return fail(error, EBB_INVALID, "a list of boards has at most %s",
                    format_bytes(MOST_FILE_BYTES).text);
    size_t skipped = bytes >= 3 && memcmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    json_error_t failure;
    *root = json_loadb(text + skipped, bytes - skipped,
                       JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &failure);
    return *root ? EBB_OK
                 : fail(error, EBB_INVALID, "line %d, column %d, is not JSON in UTF-8: %s",
                        failure.line, failure.column, failure.text);
}

ebb_status boards_file_read(const char *path, uint64_t budget_bytes, struct boards_file *file,
                            ebb_error *error)
{
    *file = (struct boards_file){0};
    json_t *root = NULL;
    ebb_status status = load(path, &file->strings, &root, error);
    if (status == EBB_OK)
        status = read_document(path, root, budget_bytes, file, error);
    json_decref(root);
    if (status != EBB_OK)
        error_prefix(error, "%s", path);
    return status;
}
