#include "base/status.h"

#include <stdio.h>
#include <string.h>

/* Names from files end up in messages, and must not be able to steer a terminal or split a log. */
static void append_list(ebb_error *error, const char *format, va_list arguments)
{
    size_t used = strlen(error->message);
    vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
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
