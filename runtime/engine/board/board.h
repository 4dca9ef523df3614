/* The machine as one engine uses it: the settled options, the threads and the page file. */
#ifndef RUNTIME_ENGINE_BOARD_BOARD_H
#define RUNTIME_ENGINE_BOARD_BOARD_H

#include "base/region.h"
#include "graph/op.h"
#include "io/pager.h"
#include "options/ranges.h"
#include "runtime/engine/board/arena.h"

struct board {
    const struct ebb_options *options; /* checked, and with the defaults filled in */
    struct region region;              /* holds the options and their strings */
    uint64_t budget_bytes;             /* the options', until the caller sets another */
    int threads;
    struct topology topology;
    enum instruction_set isa;
    struct pool *pool;
    bool threads_are_open;       /* the profile may choose fewer threads than cores */
    bool evaluates;              /* inference only, with a loss named in the options */
    bool may_write;              /* a plan that writes has been considered */
    struct pager *pager;         /* NULL until something pages or is read again */
    struct pager_history paging; /* of that pager, and all others that the board has had */
    double task_slowdown, storage_slowdown; /* as seen in this run, against the profile */
    uint64_t
        fixed_bytes; /* of the budget, taken whatever the plan: code, stacks, BLAS, the model */
    uint64_t unsteady_bytes; /* how much more that may be in another run of the same program */
    /* If the budget was too small to open the model and the data, one that is enough. */
    uint64_t opening_bytes;
};

/* `model_bytes` is what the model holds of the heap. Close the board whatever happens. */
ebb_status board_open(struct board *board, const struct ebb_options *options, uint64_t model_bytes,
                      ebb_error *error);
void board_close(struct board *board);

/* Before anything is planned. The budget stays charged for the count that the board opened with. */
ebb_status board_set_threads(struct board *board, int threads, ebb_error *error);

/* Opens one more pager on the board's storage. The caller closes it. */
ebb_status board_new_pager(struct board *board, double limit_bytes_per_second, struct pager **pager,
                           ebb_error *error);

/* Maps memory that the board's pagers may be given. */
ebb_status board_map_for_paging(const struct board *board, struct arena *arena, uint64_t bytes,
                                ebb_error *error);

/* Does nothing if it is open. Makes no page file. */
ebb_status board_open_pager(struct board *board, ebb_error *error);

/* Grows the page file to `bytes`, unless that is 0. */
ebb_status board_reserve_pages(struct board *board, uint64_t bytes, ebb_error *error);

/* How many batches of this size the run will take; 0 if it is endless. */
uint64_t board_planned_batches(const struct board *board, uint64_t batch);

/* What the budget leaves for tiles and plans. */
uint64_t board_room_bytes(const struct board *board);

/* The least budget, in whole MiB, that leaves `room_bytes`, and a refusal that names it. */
uint64_t board_least_budget(const struct board *board, uint64_t room_bytes);
ebb_status board_refuse_budget(const struct board *board, uint64_t room_bytes, const char *subject,
                               const char *circumstances, ebb_error *error);

/* The same refusal with an estimate, where the budget was too small to find the least in. */
ebb_status board_refuse_by_estimate(const struct board *board, uint64_t room_bytes,
                                    const char *subject, const char *circumstances,
                                    ebb_error *error);

/* A file in the user's cache folder, or NULL if there is none. It lives with the board. */
const char *board_cache_path(struct board *board, const char *kind, uint64_t key,
                             const char *suffix);

void board_notify(const struct board *board, const char *format, ...) PRINTF_LIKE(2);

#endif
