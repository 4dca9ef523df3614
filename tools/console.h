/* Everything that the command prints. A name from a file stays text, on a terminal and in JSON. */
#ifndef TOOLS_CONSOLE_H
#define TOOLS_CONSOLE_H

#include "runtime/text/text.h"

#include <stdio.h>

/*
 * Opens something on each closed standard stream. Otherwise a file that is opened later could get
 * the stream's descriptor, and receive what is printed. Both streams are then buffered by lines.
 */
void console_open(void);

/* Prints one line, in which control characters become '?'. A very long one is cut. */
void print_line(FILE *stream, const char *format, ...) PRINTF_LIKE(2);

/* Prints text of any length on standard output at once. Lines and tabs stay, and other controls
 * become '?'. `text` is UTF-8. */
void print_prose(const char *text);

/* Shows a line on the terminal until anything else is printed. */
void print_status(const char *text);

/* Prints `value` on one line of standard output, and frees it. NULL stands for lack of memory. */
ebb_status print_json(json_t *value, ebb_error *error);

/* The same for JSON that is text already, of any length. */
void print_json_line(const char *line);

/* Fails if standard output lost anything. A reader that went away is no failure. */
ebb_status console_finish(ebb_error *error);

#endif
