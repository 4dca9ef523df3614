#include "io/sensors/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *sysfs_root(void)
{
    const char *root = secure_getenv("EBB_SENSOR_ROOT");
    return root && root[0] ? root : "/";
}

glob_t sysfs_find(const char *folder, const char *pattern)
{
    glob_t found = {0};
    char whole[PATH_MAX];
    if (2 * strlen(folder) + strlen(pattern) + 2 > sizeof whole)
        return found;
    char *end = whole;
    for (const char *c = folder; *c; c++) {
        if (strchr("*?[\\", *c))
            *end++ = '\\';
        *end++ = *c;
    }
    sprintf(end, "/%s", pattern);
    if (glob(whole, 0, NULL, &found) != 0) {
        globfree(&found);
        found = (glob_t){0};
    }
    return found;
}

static int open_list(const char *folder, const char *format, va_list arguments)
{
    char name[NAME_MAX], path[PATH_MAX];
    vsnprintf(name, sizeof name, format, arguments);
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

int sysfs_open(const char *folder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int descriptor = open_list(folder, format, arguments);
    va_end(arguments);
    return descriptor;
}

/* The kernel writes the file afresh for each read at offset 0. */
static struct sysfs_line read_line(int descriptor)
{
    struct sysfs_line line = {""};
    ssize_t bytes = pread(descriptor, line.text, sizeof line.text - 1, 0);
    ssize_t end = 0;
    while (end < bytes && line.text[end] >= ' ' && line.text[end] <= '~')
        end++;
    while (end > 0 && line.text[end - 1] == ' ')
        end--;
    line.text[end] = '\0';
    return line;
}

static bool parse_number(const char *text, double *number)
{
    char *end;
    errno = 0;
    *number = (double)strtoll(text, &end, 10);
    return end != text && *end == '\0' && errno == 0;
}

bool sysfs_read_number(int descriptor, double *number)
{
    return parse_number(read_line(descriptor).text, number);
}

struct sysfs_line sysfs_line(const char *folder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int descriptor = open_list(folder, format, arguments);
    va_end(arguments);
    if (descriptor < 0)
        return (struct sysfs_line){""};
    struct sysfs_line line = read_line(descriptor);
    close(descriptor);
    return line;
}

double sysfs_number(const char *folder, const char *name, double otherwise)
{
    double number;
    return parse_number(sysfs_line(folder, "%s", name).text, &number) ? number : otherwise;
}
