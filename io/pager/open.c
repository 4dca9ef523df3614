/* Opening and closing a pager, and making its page file. */
#include "base/pool.h"
#include "base/tally.h"
#include "io/pager/queue.h"
#include "io/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define LONGEST_TIMEOUT_SECONDS 1e9

/* ---- The page file ---- */

static ebb_status open_page_file(const char *folder, struct file *file, ebb_error *error)
{
    TRY(scratch_open(folder, file, error));
    if (fcntl(file->descriptor, F_SETFL, O_DIRECT) == 0)
        return EBB_OK;
    error_set(error, EBB_INVALID,
              "%s cannot bypass the page cache, as its filesystem has no direct I/O. Choose "
              "another folder with --page-dir",
              file->name);
    file_close(file);
    return EBB_INVALID;
}

ebb_status pager_check_folder(const char *folder, ebb_error *error)
{
    struct file file;
    TRY(open_page_file(folder, &file, error));
    file_close(&file);
    return EBB_OK;
}

static ebb_status grow(struct pager *pager, uint64_t bytes, ebb_error *error)
{
    if (bytes <= pager->file.bytes)
        return EBB_OK;
    ebb_status status = file_reserve(&pager->file, bytes, error);
    if (status != EBB_OK) {
        error_append(error, ". Make space there, or choose another folder with --page-dir");
        return status;
    }
    return file_flush(&pager->file, error); /* exFAT grows a file by writing zeros to the cache */
}

/* Some filesystems accept O_DIRECT only to refuse the first transfer. */
static ebb_status probe_file(struct pager *pager, ebb_error *error)
{
    uint64_t bytes = pager_alignment(), checksum;
    void *memory = pager->probe_memory;
    memset(memory, 0x5a, bytes);
    pager_start(pager, &(struct transfer){true, memory, 0, bytes, &checksum});
    TRY(pager_drain(pager, error));
    memset(memory, 0, bytes);
    pager_start(pager, &(struct transfer){false, memory, 0, bytes, &checksum});
    return pager_drain(pager, error);
}

ebb_status pager_reserve(struct pager *pager, uint64_t bytes, ebb_error *error)
{
    if (!pager->file.name) {
        TRY(pager_drain(pager, error)); /* the I/O thread looks at the file */
        TRY(open_page_file(pager->folder, &pager->file, error));
        pager->volume = tally_volume(pager->file.descriptor);
    }
    if (pager->file.bytes == 0) {
        TRY(grow(pager, pager_alignment(), error));
        TRY(probe_file(pager, error));
    }
    return grow(pager, bytes, error);
}

/* ---- The pager ---- */

/* Some kernels make a ring only to refuse its first request. */
static ebb_status probe_backend(struct pager *pager, ebb_error *error)
{
    struct file zeros = {"/dev/zero", open("/dev/zero", O_RDONLY | O_CLOEXEC)};
    if (zeros.descriptor < 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot open %s", zeros.name);
    uint64_t bytes = pager_alignment();
    pager_start(pager, &(struct transfer){false, pager->probe_memory, 0, bytes,
                                          .extent = {&zeros, 0, bytes, bytes, 1, 1}});
    ebb_status status = pager_drain(pager, error);
    close(zeros.descriptor);
    return status;
}

/* The bounce buffers take no memory until an extent is read. */
static ebb_status allocate(struct pager *pager, const char *folder, ebb_error *error)
{
    pager->folder = strdup(folder ? folder : DEFAULT_PAGE_DIR);
    pager->probe_memory = aligned_alloc(pager_alignment(), pager_alignment());
    if (!pager->folder || !pager->probe_memory)
        return fail_memory(error);
    size_t bytes = BOUNCE_BUFFERS * BOUNCE_BYTES;
    void *buffers = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffers == MAP_FAILED)
        return fail_memory(error);
    madvise(buffers, bytes, MADV_DONTFORK);
    madvise(buffers, bytes, MADV_NOHUGEPAGE);
    pager->bounce_buffers = buffers;
    return EBB_OK;
}

void pager_destroy(struct pager *pager)
{
    if (pager->backend_state)
        pager->backend->close(pager->backend_state);
    if (pager->doorbell >= 0)
        close(pager->doorbell);
    file_close(&pager->file);
    pthread_cond_destroy(&pager->progress);
    pthread_mutex_destroy(&pager->lock);
    if (pager->bounce_buffers)
        munmap(pager->bounce_buffers, BOUNCE_BUFFERS * BOUNCE_BYTES);
    free(pager->folder);
    free(pager->probe_memory);
    free(pager);
}

static ebb_status start_thread(struct pager *pager, ebb_error *error)
{
    const struct backend *backend = pager->backend;
    if (!backend->open)
        return fail(error, EBB_INVALID, "this build has no %s back end", backend->name);
    int number = backend->open(&pager->backend_state, &pager->backend_ready);
    if (number)
        return fail_errno(error, EBB_FAILED, number, "cannot start the %s back end", backend->name);
    pager->doorbell = eventfd(0, EFD_CLOEXEC);
    number = pager->doorbell < 0 ? errno : thread_start(&pager->thread, NULL, pager_serve, pager);
    if (number)
        return fail_errno(error, EBB_FAILED, number, "cannot start the I/O thread");
    pager->has_thread = true;
    return EBB_OK;
}

ebb_status pager_open_backend(const struct pager_options *options, const struct backend *backend,
                              struct pager **result, ebb_error *error)
{
    double limit = options->limit_bytes_per_second;
    if (limit != 0 && !(limit >= KIB))
        return fail(error, EBB_INVALID,
                    "the I/O limit is %g bytes a second, and must be at least 1K", limit);
    struct pager *pager = calloc(1, sizeof *pager);
    if (!pager)
        return fail_memory(error);
    pthread_mutex_init(&pager->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&pager->progress, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pager->timeout_seconds = options->timeout_seconds > 0
                                 ? fmin(options->timeout_seconds, LONGEST_TIMEOUT_SECONDS)
                                 : DEFAULT_IO_TIMEOUT_SECONDS;
    pager->backend = backend;
    pager->doorbell = -1;
    pager->seconds_per_byte = limit ? 1 / limit : 0;

    ebb_status status = allocate(pager, options->folder, error);
    if (status == EBB_OK)
        status = start_thread(pager, error);
    if (status == EBB_OK)
        status =
            options->defers_file ? probe_backend(pager, error) : pager_reserve(pager, 0, error);
    if (status != EBB_OK) {
        pager_close(pager);
        return status;
    }
    pager->history = options->history;
    *result = pager;
    return EBB_OK;
}

void pager_close(struct pager *pager)
{
    if (!pager)
        return;
    if (pager->has_thread) {
        pager_drain(pager, NULL);
        pthread_mutex_lock(&pager->lock);
        pthread_t thread = pager->thread;
        bool is_abandoned = pager->is_abandoned;
        pager->is_closing = true;
        eventfd_write(pager->doorbell, 1);
        pthread_mutex_unlock(&pager->lock);
        if (is_abandoned) {
            pthread_detach(thread);
            return;
        }
        pthread_join(thread, NULL);
    }
    pager_destroy(pager);
}

const struct file *pager_file(const struct pager *pager)
{
    return &pager->file;
}

const char *pager_backend(const struct pager *pager)
{
    return pager->backend->name;
}
