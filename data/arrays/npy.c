/*
 * NumPy's .npy, versions 1 to 3. After the magic, the version and a length, the header is a Python
 * dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (60000, 28, 28), }
 */
#include "data/formats.h"

#include "base/sizes.h"

#include <string.h>

#define MAGIC "\x93NUMPY"
#define VERSION_AT 6
#define LENGTH_AT 8

static const struct {
    const char *code;
    enum dtype dtype;
} types[] = {
    {"b1", DTYPE_BOOL}, {"u1", DTYPE_U8},  {"u2", DTYPE_U16}, {"u4", DTYPE_U32},
    {"u8", DTYPE_U64},  {"i1", DTYPE_I8},  {"i2", DTYPE_I16}, {"i4", DTYPE_I32},
    {"i8", DTYPE_I64},  {"f2", DTYPE_F16}, {"f4", DTYPE_F32}, {"f8", DTYPE_F64},
};

struct cursor {
    const uint8_t *at, *end;
};

/* Skips spaces, and then `word` if it comes next. */
static bool take(struct cursor *cursor, const char *word)
{
    while (cursor->at < cursor->end && (*cursor->at == ' ' || *cursor->at == '\n'))
        cursor->at++;
    size_t length = strlen(word);
    if ((size_t)(cursor->end - cursor->at) < length || memcmp(cursor->at, word, length) != 0)
        return false;
    cursor->at += length;
    return true;
}

static bool take_string(struct cursor *cursor, struct short_text *string)
{
    if (!take(cursor, "'") && !take(cursor, "\""))
        return false;
    const uint8_t *quote = memchr(cursor->at, cursor->at[-1], (size_t)(cursor->end - cursor->at));
    if (!quote || (size_t)(quote - cursor->at) >= sizeof string->text)
        return false;
    *string = (struct short_text){""};
    memcpy(string->text, cursor->at, (size_t)(quote - cursor->at));
    cursor->at = quote + 1;
    return true;
}

static bool take_size(struct cursor *cursor, int64_t *size)
{
    take(cursor, "");
    const uint8_t *start = cursor->at;
    for (*size = 0; cursor->at < cursor->end && *cursor->at >= '0' && *cursor->at <= '9';) {
        if (*size >= INT64_MAX / 10)
            return false;
        *size = *size * 10 + (*cursor->at++ - '0');
    }
    bool has_digits = cursor->at > start;
    take(cursor, "L"); /* Python 2 */
    return has_digits;
}

static ebb_status fail_damaged(ebb_error *error)
{
    return fail(error, EBB_INVALID, "the .npy header is damaged or cut short");
}

static ebb_status parse_type(struct cursor *cursor, struct array *array, ebb_error *error)
{
    if (take(cursor, "["))
        return fail(error, EBB_INVALID, "it holds records. Save each field as an array of its own");
    struct short_text type;
    if (!take_string(cursor, &type))
        return fail_damaged(error);
    array->is_big_endian = type.text[0] == '>';
    const char *code = type.text + (type.text[0] && strchr("<>|=", type.text[0]));
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (!strcmp(code, types[i].code)) {
            array->dtype = types[i].dtype;
            return EBB_OK;
        }
    }
    if (code[0] == 'O')
        return fail(
            error, EBB_INVALID,
            "it holds pickled Python objects. Save numbers, with every sample of one shape");
    if (code[0] == 'U' || code[0] == 'S')
        return fail(error, EBB_INVALID, "it holds text. Save class numbers or token ids instead");
    return fail(error, EBB_INVALID,
                "its type is '%s', and must be bool, an integer or a float of up to 64 bits. "
                "Convert it with astype()",
                type.text);
}

static ebb_status parse_order(struct cursor *cursor, struct array *array, ebb_error *error)
{
    array->is_column_major = take(cursor, "True");
    return array->is_column_major || take(cursor, "False") ? EBB_OK : fail_damaged(error);
}

static ebb_status parse_shape(struct cursor *cursor, struct array *array, ebb_error *error)
{
    struct shape *shape = &array->shape;
    if (!take(cursor, "("))
        return fail_damaged(error);
    for (shape->rank = 0; !take(cursor, ")"); take(cursor, ",")) {
        if (shape->rank == MAX_RANK)
            return fail(error, EBB_INVALID, "it has more than %d axes", MAX_RANK);
        if (!take_size(cursor, &shape->dims[shape->rank++]))
            return fail_damaged(error);
    }
    return EBB_OK;
}

static const struct {
    const char *key;
    ebb_status (*parse)(struct cursor *cursor, struct array *array, ebb_error *error);
} fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};

static ebb_status parse_dictionary(struct cursor *cursor, struct array *array, ebb_error *error)
{
    unsigned seen = 0;
    if (!take(cursor, "{"))
        return fail_damaged(error);
    for (; !take(cursor, "}"); take(cursor, ",")) {
        struct short_text key;
        if (!take_string(cursor, &key) || !take(cursor, ":"))
            return fail_damaged(error);
        size_t field = 0;
        while (field < COUNT_OF(fields) && strcmp(key.text, fields[field].key) != 0)
            field++;
        if (field == COUNT_OF(fields))
            return fail_damaged(error);
        TRY(fields[field].parse(cursor, array, error));
        seen |= 1u << field;
    }
    return seen == (1u << COUNT_OF(fields)) - 1 ? EBB_OK : fail_damaged(error);
}

static ebb_status parse_npy(const uint8_t *head, size_t bytes, struct array *array,
                            ebb_error *error)
{
    uint32_t length = 0;
    if (bytes < LENGTH_AT + sizeof length)
        return fail_damaged(error);
    int version = head[VERSION_AT];
    if (version < 1 || version > 3)
        return fail(error, EBB_INVALID, "it is .npy version %d, and versions 1 to 3 are read",
                    version);
    size_t start = LENGTH_AT + (version == 1 ? 2 : 4);
    memcpy(&length, head + LENGTH_AT, start - LENGTH_AT);
    array->offset = start + (uint64_t)length;
    if (array->offset > MAX_HEADER_BYTES)
        return fail(error, EBB_INVALID, "the .npy header is longer than %s",
                    format_bytes(MAX_HEADER_BYTES).text);
    if (array->offset > bytes)
        return fail_damaged(error);
    return parse_dictionary(&(struct cursor){head + start, head + array->offset}, array, error);
}

const struct array_format npy_format = {MAGIC, sizeof MAGIC - 1, parse_npy};
