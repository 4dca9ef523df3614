/* What carries the pager's reads and writes to the kernel. Only the I/O thread submits and reaps.
 */
#ifndef IO_PAGER_BACKEND_H
#define IO_PAGER_BACKEND_H

#include "io/pager.h"

#define MAX_REQUESTS 16

struct request {
    int file;
    bool is_write;
    char *memory;
    uint64_t offset;
    uint32_t bytes;
    int result; /* once reaped: the bytes moved, which may be too few, or minus an errno value */
};

/* The functions that return int give 0 or an errno value. */
struct backend {
    const char *name;

    /*
     * `ready` is a descriptor that polls as readable while there is a request to reap. The function
     * is NULL in a build that lacks the back end.
     */
    int (*open)(void **state, int *ready);

    /* Nothing is in flight. */
    void (*close)(void *state);

    /* Up to MAX_REQUESTS are in flight. After a failure it is not called again. */
    int (*submit)(void *state, struct request *request);

    /* Any finished request, or NULL. Does not wait. */
    struct request *(*reap)(void *state);
};

extern const struct backend uring_backend, threads_backend;

/* pager_open on one given back end, whatever the options say. */
ebb_status pager_open_backend(const struct pager_options *options, const struct backend *backend,
                              struct pager **pager, ebb_error *error);

#endif
