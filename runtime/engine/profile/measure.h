/* Figures from the profile, measured first if it lacks them. Each works within `room_bytes`. */
#ifndef RUNTIME_ENGINE_PROFILE_MEASURE_H
#define RUNTIME_ENGINE_PROFILE_MEASURE_H

#include "graph/slicing/tasks.h"
#include "runtime/engine/profile/profile.h"

/* What the largest task takes while it is measured. */
uint64_t measure_tasks_least_room(const struct tasks *tasks);

/* Sets seconds[i] for each task. */
ebb_status measure_tasks(struct profile *profile, const struct board *board,
                         const struct tasks *tasks, uint64_t room_bytes, double *seconds,
                         ebb_error *error);

/*
 * How many times their `seconds` a sample of the tasks takes now, one after another. Unlike the
 * profile it sees a board that is hot, busy or under a quota. It is 1 for a step too short to tell.
 */
ebb_status measure_pace(const struct board *board, const struct tasks *tasks, uint64_t room_bytes,
                        const double *seconds, double *pace, ebb_error *error);

/* Of the page folder, without any I/O limit. Opens the board's pager. */
ebb_status measure_storage(struct profile *profile, struct board *board, uint64_t room_bytes,
                           struct storage_profile *storage, ebb_error *error);

/*
 * The figures for reading extents of `file`, or for drawing fresh weights if that is NULL. Writes
 * nothing, and opens the board's pager. A file too small to time leaves `storage` all zeros.
 */
ebb_status measure_reading(struct profile *profile, struct board *board, const struct file *file,
                           uint64_t room_bytes, struct storage_profile *storage, ebb_error *error);

/* What the page folder's storage may take in a day; 0 is no limit. */
uint64_t measure_allowance(const struct profile *profile, const struct board *board);

#endif
