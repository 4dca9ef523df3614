#include "model/formats/hub/json.h"

#include "base/ceiling.h"
#include "base/sizes.h"

#include <string.h>

#define MAX_JSON_BYTES (8 * MIB)
#define MAX_TREE_BYTES (32 * MIB)

/* What jansson allocates for an object, and for any other value with its place in a container. */
#define OBJECT_BYTES 384
#define VALUE_BYTES 144

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Signs inside strings count too, which errs on the safe side. */
static uint64_t tree_bytes(const char *text, size_t length)
{
    uint64_t bytes = 2 * (uint64_t)length;
    for (const char *sign = text; sign < text + length; sign++)
        bytes += *sign == '{' ? OBJECT_BYTES : *sign == '[' || *sign == ',' ? VALUE_BYTES : 0;
    return bytes;
}

static ebb_status parse(const char *text, size_t length, size_t flags, json_t **object,
                        ebb_error *error)
{
    size_t mark = strlen(BYTE_ORDER_MARK);
    mark = length >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
    uint64_t needed = tree_bytes(text, length);
    if (needed > MAX_TREE_BYTES)
        return fail(error, EBB_INVALID, "its JSON has more values than fit the limit of %s",
                    format_bytes(MAX_TREE_BYTES).text);
    if (!ceiling_allows(needed))
        return fail_memory(error);
    json_error_t problem;
    *object = json_loadb(text + mark, length - mark, flags, &problem);
    if (json_is_object(*object))
        return EBB_OK;
    if (*object) {
        json_decref(*object);
        *object = NULL;
        return fail(error, EBB_INVALID, "it holds a JSON list where an object belongs");
    }
    if (json_error_code(&problem) == json_error_out_of_memory || !*problem.text)
        return fail_memory(error);
    return fail(error, EBB_INVALID, "its JSON is damaged at line %d, column %d: %s", problem.line,
                problem.column, problem.text);
}

ebb_status hub_read_json(const struct file *file, uint64_t offset, uint64_t bytes, size_t flags,
                         json_t **object, ebb_error *error)
{
    *object = NULL;
    if (bytes > MAX_JSON_BYTES)
        return fail(error, EBB_INVALID, "its JSON takes %s, and the limit is %s",
                    format_bytes(bytes).text, format_bytes(MAX_JSON_BYTES).text);
    char *text = ceiling_allows(bytes) ? malloc(bytes + 1) : NULL;
    if (!text)
        return fail_memory(error);
    ebb_status status = file_read(file, offset, text, bytes, error);
    file_drop_cache(file, 0, offset + bytes);
    if (status == EBB_OK)
        status = parse(text, bytes, flags, object, error);
    free(text);
    return status;
}

const char *hub_failed_download(const struct file *file)
{
    static const struct {
        const char *start, *likeness;
    } leftovers[] = {
        {"version https://git-lfs", "it is a Git LFS pointer. Run 'git lfs pull' in its folder"},
        {"<!doctype", "it is a web page, as a failed download leaves. Fetch the raw file"},
        {"<html", "it is a web page, as a failed download leaves. Fetch the raw file"},
    };
    char head[32] = {0};
    if (file->bytes == 0)
        return "it is empty. Download it again";
    if (file_read(file, 0, head, MIN(sizeof head, file->bytes), NULL) != EBB_OK)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(leftovers); i++)
        if (strncasecmp(head, leftovers[i].start, strlen(leftovers[i].start)) == 0)
            return leftovers[i].likeness;
    return NULL;
}
