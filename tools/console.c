#include "tools/console.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool status_shown;
static int output_errno;

void console_open(void)
{
    int descriptor;
    do
        descriptor = open("/dev/null", O_RDWR);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0)
        close(descriptor);

    /* Each line leaves in one write, since Open MPI 5 joins unfinished lines across the streams. */
    static char buffers[2][8192];
    setvbuf(stdout, buffers[0], _IOLBF, sizeof buffers[0]);
    setvbuf(stderr, buffers[1], _IOLBF, sizeof buffers[1]);
}

static void erase_status(void)
{
    if (status_shown) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    status_shown = false;
}

static void end_line(FILE *stream)
{
    bool written = fputc('\n', stream) != EOF && fflush(stream) == 0;
    if (!written && stream == stdout && errno != EPIPE)
        output_errno = errno;
}

void print_line(FILE *stream, const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    make_printable(line);
    erase_status();
    fputs(line, stream);
    end_line(stream);
}

void print_prose(const char *text)
{
    erase_status();
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool is_c1 = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        bool is_c0 = (*c < ' ' && *c != '\n' && *c != '\t') || *c == 0x7f;
        putchar(is_c0 || is_c1 ? '?' : *c);
        c += is_c1;
    }
    if (fflush(stdout) != 0 && errno != EPIPE)
        output_errno = errno;
}

void print_status(const char *text)
{
    fprintf(stderr, "\r%s\033[K", text);
    fflush(stderr);
    status_shown = true;
}

void print_json_line(const char *line)
{
    erase_status();
    fputs(line, stdout);
    end_line(stdout);
}

ebb_status print_json(json_t *value, ebb_error *error)
{
    char *line = json_line(value);
    if (!line)
        return fail_memory(error);
    print_json_line(line);
    free(line);
    return EBB_OK;
}

ebb_status console_finish(ebb_error *error)
{
    erase_status();
    if (fflush(stdout) != 0 && errno != EPIPE)
        output_errno = errno;
    return output_errno ? fail_errno(error, EBB_FAILED, output_errno, "standard output") : EBB_OK;
}
