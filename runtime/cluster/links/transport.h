/* What the MPI module gives. It is loaded on first use, so that no other run pays for it in RSS. */
#ifndef RUNTIME_CLUSTER_LINKS_TRANSPORT_H
#define RUNTIME_CLUSTER_LINKS_TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TRANSPORT_MODULE "libebbmpi.so"
#define TRANSPORT_SYMBOL "ebb_transport_1"

#define ANY_RANK (-1)

typedef uint64_t transport_request;

/*
 * Any thread may call, one at a time. Nothing blocks but `open` and `close`, and nothing moves
 * between calls. Each returns false on failure. Messages of one tag arrive in the order sent.
 */
struct transport {
    bool (*open)(int *rank, int *count);
    void (*close)(void);
    /* With `is_acknowledged` the request is done only once the receiver has asked for it. */
    bool (*send)(const void *data, size_t bytes, int rank, int tag, bool is_acknowledged,
                 transport_request *request);
    bool (*receive)(void *data, size_t bytes, int rank, int tag, transport_request *request);
    bool (*test)(transport_request *request, bool *is_done);
    void (*cancel)(transport_request *request); /* of a receive */
};

#endif
