/*
 * Making and passing on failures. A format names an option by its flag, as in "Try --budget %dM",
 * and is respelled for a caller that has no flags. Its arguments are never respelled.
 */
#ifndef BASE_STATUS_H
#define BASE_STATUS_H

#include <ebbtrain/status.h>
#include <stdarg.h>
#include <stddef.h>

/* Returns from the calling function if `call` fails. Where there is something to free, use goto. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        ebb_status try_status = (call);                                                            \
        if (try_status != EBB_OK)                                                                  \
            return try_status;                                                                     \
    } while (0)

/* These fill `error`, which may be NULL, and evaluate to the status. */
#define fail(error, status, ...) (error_set(error, status, __VA_ARGS__), (ebb_status)(status))
#define fail_memory(error) fail(error, EBB_NO_MEMORY, "out of memory")

/* Appends ": " and the text of the errno value `number`. */
#define fail_errno(error, status, number, ...)                                                     \
    (error_set_errno(error, status, number, __VA_ARGS__), (ebb_status)(status))

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void error_set(ebb_error *error, ebb_status status, const char *format, ...) PRINTF_LIKE(3);
void error_set_list(ebb_error *error, ebb_status status, const char *format, va_list arguments);
void error_set_errno(ebb_error *error, ebb_status status, int number, const char *format, ...)
    PRINTF_LIKE(4);

/* Puts a place, and ": ", in front of the message. */
void error_prefix(ebb_error *error, const char *format, ...) PRINTF_LIKE(2);

/* Adds to the end of the message. */
void error_append(ebb_error *error, const char *format, ...) PRINTF_LIKE(2);

/*
 * Returns `text` with its options in the caller's spelling, using `buffer` if need be. For a caller
 * without flags, "--no-paging" becomes "no_paging", "--budget 41M" becomes "budget=41M", "--out"
 * becomes "`out`", and the word "flag" becomes "setting". Text too long for the buffer stays as is.
 */
const char *spell_options(const char *text, char *buffer, size_t buffer_bytes);

/* For a phrase of ours that names an option and is passed as an argument. It lasts for the block.
 */
#define SPELLED(text) spell_options(text, (char[160]){0}, 160)

#endif
