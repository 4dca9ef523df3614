#include "data/text/json_walk.h"

#include "base/sizes.h"

#define MAX_VALUE_BYTES (64 * KIB)

static ebb_status fail_syntax(const struct text_reader *reader, const char *cause, ebb_error *error)
{
    return fail(error, EBB_INVALID, "line %llu is not the JSON expected: %s",
                text_reader_line_number(reader), cause);
}

ebb_status json_walk_peek(struct text_reader *reader, char *sign, ebb_error *error)
{
    for (;; text_reader_take(reader, 1)) {
        struct text text;
        TRY(text_reader_peek(reader, 1, &text, error));
        *sign = text.length ? text.bytes[0] : 0;
        if (*sign != ' ' && *sign != '\n' && *sign != '\t')
            return EBB_OK;
    }
}

static ebb_status take_sign(struct text_reader *reader, char wanted, ebb_error *error)
{
    char sign, cause[] = "'?' is missing";
    TRY(json_walk_peek(reader, &sign, error));
    cause[1] = wanted;
    if (sign != wanted)
        return fail_syntax(reader, sign ? cause : "the file is cut short", error);
    text_reader_take(reader, 1);
    return EBB_OK;
}

ebb_status json_walk_value(struct text_reader *reader, json_t **value, ebb_error *error)
{
    struct text text;
    TRY(text_reader_peek(reader, MAX_VALUE_BYTES, &text, error));
    json_error_t outcome;
    size_t length = MIN(text.length, MAX_VALUE_BYTES);
    size_t flags = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL;
    *value = json_loadb(text.bytes, length, flags, &outcome);
    /* transformers writes a whole number of 31 digits for a length that has no limit. */
    if (!*value && json_error_code(&outcome) == json_error_numeric_overflow)
        *value = json_loadb(text.bytes, length, flags | JSON_DECODE_INT_AS_REAL, &outcome);
    bool is_long = (size_t)outcome.position >= MAX_VALUE_BYTES;
    if (!*value)
        return fail_syntax(reader, is_long ? "a value is longer than 64 KiB" : outcome.text, error);
    text_reader_take(reader, (size_t)outcome.position);
    return EBB_OK;
}

static ebb_status visit_member(struct text_reader *reader, json_visitor *visit, void *context,
                               ebb_error *error)
{
    json_t *key;
    TRY(json_walk_value(reader, &key, error));
    ebb_status status = json_is_string(key) ? take_sign(reader, ':', error)
                                            : fail_syntax(reader, "a key is missing", error);
    if (status == EBB_OK)
        status = visit(context, key, error);
    json_decref(key);
    return status;
}

ebb_status json_walk(struct text_reader *reader, char bracket, json_visitor *visit, void *context,
                     ebb_error *error)
{
    char closing = bracket == '{' ? '}' : ']', sign;
    TRY(take_sign(reader, bracket, error));
    for (bool is_first = true;; is_first = false) {
        TRY(json_walk_peek(reader, &sign, error));
        if (sign == closing)
            return take_sign(reader, closing, error);
        if (!is_first)
            TRY(take_sign(reader, ',', error));
        TRY(bracket == '{' ? visit_member(reader, visit, context, error)
                           : visit(context, NULL, error));
    }
}

static ebb_status drop_value(void *reader, const json_t *key, ebb_error *error)
{
    (void)key;
    json_t *value;
    TRY(json_walk_value(reader, &value, error));
    json_decref(value);
    return EBB_OK;
}

ebb_status json_walk_past(struct text_reader *reader, ebb_error *error)
{
    char sign;
    TRY(json_walk_peek(reader, &sign, error));
    return sign == '{' || sign == '[' ? json_walk(reader, sign, drop_value, reader, error)
                                      : drop_value(reader, NULL, error);
}
