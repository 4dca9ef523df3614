#include "runtime/fit/detection/ranking.h"

#include "base/sizes.h"
#include "io/scratch.h"

/* A sorted run in the file, and the part of the ranking's memory that it is read through. */
struct cursor {
    uint64_t next, end; /* in the file, by detections */
    struct ranked *window, *head, *filled;
};

static int compare(const void *first, const void *second)
{
    const struct ranked *a = first, *b = second;
    if (a->label != b->label)
        return a->label < b->label ? -1 : 1;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static void sort_held(struct ranking *ranking)
{
    if (ranking->held.count > 0)
        qsort(ranking->held.items, ranking->held.count, sizeof(struct ranked), compare);
}

static ebb_status spill(struct ranking *ranking, ebb_error *error)
{
    if (!ranking->file.name)
        TRY(scratch_open(ranking->scratch_dir, &ranking->file, error));
    sort_held(ranking);
    TRY(file_write(&ranking->file, ranking->spilled * sizeof(struct ranked), ranking->held.items,
                   ranking->held.count * sizeof(struct ranked), error));
    ranking->spilled += ranking->held.count;
    ranking->held.count = 0;
    return EBB_OK;
}

ebb_status ranking_add(struct ranking *ranking, struct ranked detection, ebb_error *error)
{
    if (ranking->held.count == RANKED_IN_RAM)
        TRY(spill(ranking, error));
    if (ranking->spilled >= MOST_RANKED)
        return fail(error, EBB_INVALID, "mAP takes at most %llu detections: score fewer photos",
                    (unsigned long long)MOST_RANKED);
    detection.order = (uint32_t)(ranking->spilled + ranking->held.count);
    return vector_push(&ranking->held, detection) ? EBB_OK : fail_memory(error);
}

static ebb_status refill(const struct ranking *ranking, struct cursor *cursor, size_t window,
                         ebb_error *error)
{
    size_t count = MIN(window, cursor->end - cursor->next), bytes = count * sizeof(struct ranked);
    uint64_t offset = cursor->next * sizeof(struct ranked);
    cursor->next += count;
    cursor->head = cursor->window;
    cursor->filled = cursor->window + count;
    TRY(file_read(&ranking->file, offset, cursor->window, bytes, error));
    file_drop_cache(&ranking->file, offset, bytes);
    return EBB_OK;
}

/* The cursors are a heap, whose root has the next detection. */
static void sift_down(struct cursor *cursors, size_t count, size_t at)
{
    for (size_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && compare(cursors[child + 1].head, cursors[child].head) < 0;
        if (compare(cursors[at].head, cursors[child].head) < 0)
            return;
        struct cursor lower = cursors[at];
        cursors[at] = cursors[child];
        cursors[child] = lower;
    }
}

static ebb_status merge(struct ranking *ranking, struct cursor *cursors, size_t runs,
                        void (*visit)(void *, const struct ranked *), void *context,
                        ebb_error *error)
{
    size_t window = RANKED_IN_RAM / runs;
    for (size_t i = runs; i-- > 0;) {
        cursors[i] =
            (struct cursor){i * RANKED_IN_RAM, MIN((i + 1) * RANKED_IN_RAM, ranking->spilled),
                            ranking->held.items + i * window};
        TRY(refill(ranking, &cursors[i], window, error));
        sift_down(cursors, runs, i);
    }
    while (runs > 0) {
        visit(context, cursors->head++);
        if (cursors->head == cursors->filled && cursors->next == cursors->end)
            *cursors = cursors[--runs];
        else if (cursors->head == cursors->filled)
            TRY(refill(ranking, cursors, window, error));
        sift_down(cursors, runs, 0);
    }
    return EBB_OK;
}

ebb_status ranking_visit(struct ranking *ranking, void (*visit)(void *, const struct ranked *),
                         void *context, ebb_error *error)
{
    if (!ranking->spilled) {
        sort_held(ranking);
        FOR_EACH (detection, &ranking->held)
            visit(context, detection);
        return EBB_OK;
    }
    TRY(spill(ranking, error));
    size_t runs = round_up(ranking->spilled, RANKED_IN_RAM) / RANKED_IN_RAM;
    struct cursor *cursors = calloc(runs, sizeof *cursors);
    ebb_status status =
        cursors ? merge(ranking, cursors, runs, visit, context, error) : fail_memory(error);
    free(cursors);
    return status;
}

void ranking_close(struct ranking *ranking)
{
    vector_free(&ranking->held);
    file_close(&ranking->file);
    ranking->spilled = 0;
}
