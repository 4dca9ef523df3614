#include "tools/daemon/jobs/log.h"

#include "base/files.h"
#include "tools/console.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define KEPT_BYTES MIB
#define MOST_LINE_BYTES (4 * KIB)
#define PAGE_OF_LOG_BYTES (32 * KIB)

/* Old lines are freed by punching a hole in the file, so that clients' offsets stay valid. */
void job_log(const struct job *job, const char *line)
{
    char text[MOST_LINE_BYTES];
    snprintf(text, sizeof text, "%s", line);
    make_printable(text);
    size_t length = strlen(text);
    text[length++] = '\n';
    struct path path = job_path(job, "log");
    struct file file = {path.text,
                        open(path.text, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600)};
    if (file.descriptor < 0)
        return;
    uint64_t start = (uint64_t)MAX(lseek(file.descriptor, 0, SEEK_END), 0), end = start + length;
    if (file_write(&file, start, text, length, NULL) == EBB_OK && end > KEPT_BYTES &&
        end % (KEPT_BYTES / 8) < length)
        fallocate(file.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                  (off_t)(end - KEPT_BYTES));
    close(file.descriptor);
}

void job_report(const struct job *job, const char *format, ...)
{
    char line[MOST_LINE_BYTES] = "ebbtraind: ";
    char *text = line + strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof line - strlen(line), format, arguments);
    va_end(arguments);
    job_log(job, line);
    print_line(stderr, "job %" PRIu64 " (%s): %s", job->id, job->name, text);
}

uint64_t job_log_bytes(const struct job *job)
{
    struct stat about;
    return stat(job_path(job, "log").text, &about) == 0 ? (uint64_t)about.st_size : 0;
}

json_t *job_log_read(const struct job *job, uint64_t *offset)
{
    uint64_t bytes = job_log_bytes(job), oldest = bytes - MIN(bytes, KEPT_BYTES);
    bool starts_midway = *offset < oldest;
    *offset = MIN(MAX(*offset, oldest), bytes);

    char page[PAGE_OF_LOG_BYTES + 1] = "", *start = page;
    int file = open(job_path(job, "log").text, O_RDONLY | O_CLOEXEC);
    ssize_t got = file < 0 ? 0 : pread(file, page, PAGE_OF_LOG_BYTES, (off_t)*offset);
    if (file >= 0)
        close(file);
    size_t length = got > 0 ? (size_t)got : 0;
    const char *last = memrchr(page, '\n', length);
    length = last ? (size_t)(last + 1 - page) : length;
    *offset += length;
    /* A power cut can leave zeros. */
    for (size_t i = 0; i < length; i++)
        page[i] = page[i] ? page[i] : '?';
    page[length] = '\0';
    if (starts_midway && last)
        start = strchr(page, '\n') + 1;
    return json_text(start);
}
