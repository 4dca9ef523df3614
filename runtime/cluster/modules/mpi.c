/* The transport between boards, over MPI. */
#include "runtime/cluster/links/transport.h"

#include <mpi.h>
#include <string.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(transport_request), "a request is kept in a number");

static MPI_Comm world;
static int host_uses_mpi; /* the host program starts MPI, and ends it */
static bool is_open;      /* stays set once a cluster has failed */

static bool open_world(int *rank, int *count)
{
    int level = MPI_THREAD_SINGLE, has_ended;
    if (is_open || MPI_Finalized(&has_ended) || has_ended || MPI_Initialized(&host_uses_mpi))
        return false;
    if (host_uses_mpi ? MPI_Query_thread(&level)
                      : MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level))
        return false;
    is_open = level >= (host_uses_mpi ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED) &&
              !MPI_Comm_dup(MPI_COMM_WORLD, &world) &&
              !MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN) && !MPI_Comm_rank(world, rank) &&
              !MPI_Comm_size(world, count);
    return is_open;
}

static void close_world(void)
{
    MPI_Comm_free(&world);
    is_open = false;
    if (!host_uses_mpi)
        MPI_Finalize();
}

static MPI_Request unpacked(const transport_request *request)
{
    MPI_Request handle;
    memcpy(&handle, request, sizeof(MPI_Request));
    return handle;
}

static bool keep(int result, const MPI_Request *handle, transport_request *request)
{
    memcpy(request, handle, sizeof(MPI_Request));
    return result == MPI_SUCCESS;
}

/* The analyser looks for each request's wait in the function that starts it. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */
static bool start_send(const void *data, size_t bytes, int rank, int tag, bool is_acknowledged,
                       transport_request *request)
{
    MPI_Request handle = MPI_REQUEST_NULL;
    int result = (is_acknowledged ? MPI_Issend : MPI_Isend)(data, (int)bytes, MPI_BYTE, rank, tag,
                                                            world, &handle);
    return keep(result, &handle, request);
}

static bool start_receive(void *data, size_t bytes, int rank, int tag, transport_request *request)
{
    MPI_Request handle = MPI_REQUEST_NULL;
    int source = rank == ANY_RANK ? MPI_ANY_SOURCE : rank;
    return keep(MPI_Irecv(data, (int)bytes, MPI_BYTE, source, tag, world, &handle), &handle,
                request);
}

static bool test(transport_request *request, bool *is_done)
{
    MPI_Request handle = unpacked(request);
    int flag = 0, result = MPI_Test(&handle, &flag, MPI_STATUS_IGNORE);
    *is_done = flag;
    return keep(result, &handle, request);
}

static void cancel(transport_request *request)
{
    MPI_Request handle = unpacked(request);
    MPI_Cancel(&handle);
    MPI_Wait(&handle, MPI_STATUS_IGNORE);
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

__attribute__((visibility("default"))) const struct transport ebb_transport_1 = {
    open_world, close_world, start_send, start_receive, test, cancel};
