#include "base/status.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"

static bool starts_with_word(const char *text, const char *word)
{
    return strncmp(text, word, strlen(word)) == 0 && !strspn(text + strlen(word), LOWER_CASE);
}

/* Whether the text after an option and a space is its value, and not the rest of the sentence. */
static bool is_value(const char *text)
{
    static const char *const words[] = {"bce",     "comma",         "cross-entropy", "input",
                                        "mse",     "none",          "point",         "sgd",
                                        "threads", "tokenizer.json"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (starts_with_word(text, words[i]))
            return true;
    return strspn(text, "%'0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") > 0;
}

/* Writes the option at `*text`, in no more bytes than its flag takes, and moves past the flag. */
static char *write_option(const char **text, char *out)
{
    const char *name = *text + 2, *end = name + strspn(name, LOWER_CASE "0123456789-");
    bool has_value = *end == ' ' && is_value(end + 1);
    bool looks_like_prose = !has_value && !memchr(name, '-', (size_t)(end - name));
    if (looks_like_prose)
        *out++ = '`';
    for (; name < end; name++)
        *out++ = (char)(*name == '-' ? '_' : *name);
    if (has_value || looks_like_prose)
        *out++ = has_value ? '=' : '`';
    *text = end + has_value;
    return out;
}

const char *spell_options(const char *text, char *buffer, size_t buffer_bytes)
{
    if (ebb_get_spelling() == EBB_SPELL_AS_FLAGS)
        return text;
    size_t most_bytes = strlen(text) + 1;
    for (const char *word = text; (word = strstr(word, " flag")); word++)
        most_bytes += strlen("setting") - strlen("flag");
    if (most_bytes > buffer_bytes)
        return text;
    char *out = buffer;
    while (*text) {
        if (text[0] == '-' && text[1] == '-' && strspn(text + 2, LOWER_CASE)) {
            out = write_option(&text, out);
        } else if (starts_with_word(text, " flag") || starts_with_word(text, " flags")) {
            out = stpcpy(out, " setting");
            text += strlen(" flag");
        } else {
            *out++ = *text++;
        }
    }
    *out = '\0';
    return buffer;
}

/* Names from files end up in messages, and must not be able to steer a terminal or split a log. */
static void append_list(ebb_error *error, const char *format, va_list arguments)
{
    size_t used = strlen(error->message);
    char spelled[1024];
    vsnprintf(error->message + used, sizeof error->message - used,
              spell_options(format, spelled, sizeof spelled), arguments);
    for (char *c = error->message + used; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
}

void error_set_list(ebb_error *error, ebb_status status, const char *format, va_list arguments)
{
    if (!error)
        return;
    error->status = status;
    error->message[0] = '\0';
    append_list(error, format, arguments);
}

void error_set(ebb_error *error, ebb_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, status, format, arguments);
    va_end(arguments);
}

void error_set_errno(ebb_error *error, ebb_status status, int number, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, status, format, arguments);
    va_end(arguments);
    char text[128];
    error_append(error, ": %s", strerror_r(number, text, sizeof text));
}

void error_prefix(ebb_error *error, const char *format, ...)
{
    if (!error)
        return;
    ebb_error inner = *error;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, inner.status, format, arguments);
    va_end(arguments);
    error_append(error, ": %s", inner.message);
}

void error_append(ebb_error *error, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    append_list(error, format, arguments);
    va_end(arguments);
}
