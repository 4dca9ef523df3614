/* What suits this kernel: the back end, and the alignment. */
#include "base/sizes.h"
#include "io/pager/backend.h"

#include <unistd.h>

uint64_t pager_alignment(void)
{
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    return MAX(page_bytes, 4096);
}

ebb_status pager_open(const struct pager_options *options, struct pager **pager, ebb_error *error)
{
    if (options->backend == EBB_IO_THREADS)
        return pager_open_backend(options, &threads_backend, pager, error);
    ebb_error refusal;
    if (pager_open_backend(options, &uring_backend, pager, &refusal) == EBB_OK)
        return EBB_OK;

    /* If this fails too, the fault lies with the folder and not with io_uring. */
    struct pager *fallback;
    TRY(pager_open_backend(options, &threads_backend, &fallback, error));
    if (options->backend == EBB_IO_URING) {
        pager_close(fallback);
        return fail(error, EBB_INVALID, "io_uring is unavailable (%s). Use --io-backend threads",
                    refusal.message);
    }
    struct pager_history *history = options->history;
    if (history && history->notice.status == EBB_OK)
        error_set(&history->notice, EBB_FAILED,
                  "io_uring is unavailable (%s), so paging uses threads", refusal.message);
    *pager = fallback;
    return EBB_OK;
}
