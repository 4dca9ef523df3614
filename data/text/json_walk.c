#include "data/text/json_walk.h"

#include "base/sizes.h"

#define MAX_VALUE_BYTES (64 * KIB)
#define MAX_NUMBER_BYTES 512
#define MAX_SKIPPED_DEPTH 64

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
    TRY(json_walk_peek(reader, &(char){0}, error)); /* so that a failure names the value's line */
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

/* ---- Skipping ---- */

struct skipping {
    struct text_reader *reader;
    int depth;
};

static ebb_status skip_string(struct text_reader *reader, ebb_error *error)
{
    text_reader_take(reader, 1);
    for (bool is_escaped = false;;) {
        struct text text;
        TRY(text_reader_peek(reader, 1, &text, error));
        size_t length = 0;
        for (; length < text.length && text.bytes[length] != '\n'; length++) {
            if (!is_escaped && text.bytes[length] == '"') {
                text_reader_take(reader, length + 1);
                return EBB_OK;
            }
            is_escaped = !is_escaped && text.bytes[length] == '\\';
        }
        text_reader_take(reader, length);
        if (!text.length || length < text.length)
            return fail_syntax(reader, "a string has no end", error);
    }
}

/* Python writes NaN and Infinity. */
static ebb_status skip_word(struct text_reader *reader, ebb_error *error)
{
    static const char *const words[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};
    struct text text;
    TRY(text_reader_peek(reader, MAX_NUMBER_BYTES, &text, error));
    size_t length = 0, digits = 0;
    for (; length < MIN(text.length, MAX_NUMBER_BYTES); length++) {
        char sign = text.bytes[length];
        if (sign >= '0' && sign <= '9')
            digits++;
        else if (sign != '.' && sign != '-' && sign != '+' && sign != 'e' && sign != 'E')
            break;
    }
    length = digits ? length : 0;
    for (size_t i = 0; !length && i < COUNT_OF(words); i++)
        if (text.length >= strlen(words[i]) && !memcmp(text.bytes, words[i], strlen(words[i])))
            length = strlen(words[i]);
    text_reader_take(reader, length);
    return length
               ? EBB_OK
               : fail_syntax(reader, text.length ? "a value is missing" : "the file is cut short",
                             error);
}

static ebb_status skip_value(void *context, const json_t *key, ebb_error *error)
{
    (void)key;
    const struct skipping *outer = context;
    char sign;
    TRY(json_walk_peek(outer->reader, &sign, error));
    if (sign != '{' && sign != '[')
        return (sign == '"' ? skip_string : skip_word)(outer->reader, error);
    if (outer->depth == MAX_SKIPPED_DEPTH)
        return fail_syntax(outer->reader, "it is past the limit of 64 levels", error);
    return json_walk(outer->reader, sign, skip_value,
                     &(struct skipping){outer->reader, outer->depth + 1}, error);
}

ebb_status json_walk_skip(struct text_reader *reader, ebb_error *error)
{
    return skip_value(&(struct skipping){reader}, NULL, error);
}
