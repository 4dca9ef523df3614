#include "runtime/fit/folder/metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define MOST_CACHED_BYTES MIB
#define LONGEST_LINE 4096

static ebb_status fail_write(const struct metrics *metrics, ebb_error *error)
{
    return fail_errno(error, EBB_FAILED, errno, "cannot write %s", metrics->path);
}

/* Where the last line that is whole by `bytes` ends. */
static uint64_t end_of_lines(int descriptor, uint64_t bytes)
{
    char tail[LONGEST_LINE];
    while (bytes > 0) {
        uint64_t start = bytes - MIN(bytes, sizeof tail);
        ssize_t got = pread(descriptor, tail, bytes - start, (off_t)start);
        const char *end = got > 0 ? memrchr(tail, '\n', (size_t)got) : NULL;
        if (end)
            return start + (uint64_t)(end + 1 - tail);
        bytes = start;
    }
    return 0;
}

ebb_status metrics_open(struct metrics *metrics, const char *path, uint64_t kept_bytes,
                        struct listener *listener, ebb_error *error)
{
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot write %s", path);
    off_t end = lseek(descriptor, 0, SEEK_END);
    uint64_t bytes = end_of_lines(descriptor, MIN(kept_bytes, (uint64_t)MAX(end, 0)));
    struct file file;
    TRY(file_adopt(&file, descriptor, strdup(path), error));
    *metrics = (struct metrics){path, file, bytes, bytes};
    if (bytes != kept_bytes)
        tell_note(listener, "%s was cut short or changed, so it lacks some earlier steps", path);
    return (off_t)bytes != end && ftruncate(descriptor, (off_t)bytes) ? fail_write(metrics, error)
                                                                      : EBB_OK;
}

ebb_status metrics_append(struct metrics *metrics, json_t *line, ebb_error *error)
{
    char text[LONGEST_LINE];
    size_t length =
        line ? json_dumpb(line, text, sizeof text, JSON_COMPACT | JSON_REAL_PRECISION(9)) : 0;
    json_decref(line);
    if (length == 0 || length >= sizeof text)
        return fail_memory(error);
    if (!metrics->path)
        return EBB_OK;
    text[length++] = '\n';
    TRY(file_write(&metrics->file, metrics->bytes, text, length, error));
    metrics->bytes += length;
    return metrics->bytes - metrics->synced_bytes < MOST_CACHED_BYTES
               ? EBB_OK
               : metrics_sync(metrics, error);
}

ebb_status metrics_sync(struct metrics *metrics, ebb_error *error)
{
    if (metrics->bytes == metrics->synced_bytes)
        return EBB_OK;
    TRY(file_sync(&metrics->file, error));
    TRY(file_flush(&metrics->file, error));
    metrics->synced_bytes = metrics->bytes;
    return EBB_OK;
}

ebb_status metrics_visit(const struct metrics *metrics,
                         void (*visit)(void *context, const json_t *line), void *context,
                         ebb_error *error)
{
    FILE *stream = fopen(metrics->path, "re");
    if (!stream)
        return fail_errno(error, EBB_FAILED, errno, "cannot read %s", metrics->path);
    char text[LONGEST_LINE + 1];
    for (uint64_t count = 1; fgets(text, sizeof text, stream); count++) {
        json_t *line = json_loads(text, 0, NULL);
        if (line)
            visit(context, line);
        json_decref(line);
        if (count % 8192 == 0)
            posix_fadvise(metrics->file.descriptor, 0, ftello(stream), POSIX_FADV_DONTNEED);
    }
    posix_fadvise(metrics->file.descriptor, 0, 0, POSIX_FADV_DONTNEED);
    fclose(stream);
    return EBB_OK;
}

void metrics_close(struct metrics *metrics)
{
    file_close(&metrics->file);
    *metrics = (struct metrics){0};
}
