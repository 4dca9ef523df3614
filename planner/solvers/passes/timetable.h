/*
 * A timetable says in which passes each node of an outline runs. All else follows from that: a
 * value is held from the latest run of its writer until its last use before the next one.
 */
#ifndef PLANNER_SOLVERS_PASSES_TIMETABLE_H
#define PLANNER_SOLVERS_PASSES_TIMETABLE_H

#include "planner/solvers/passes/outline.h"

/* Rows of bits, each of `words` words. */
struct bit_rows {
    uint64_t *bits;
    size_t words;
};

static inline const uint64_t *bit_row(const struct bit_rows *rows, uint32_t row)
{
    return rows->bits + row * rows->words;
}

static inline bool bit_at(const struct bit_rows *rows, uint32_t row, uint32_t column)
{
    return bit_row(rows, row)[column / 64] >> column % 64 & 1;
}

/* The first column from `column` on whose bit is set, or NONE. */
uint32_t next_bit(const struct bit_rows *rows, uint32_t row, uint32_t column);

/* A node in a pass. */
struct slot {
    uint32_t node, pass;
};

struct timetable {
    const struct outline *outline;
    struct bit_rows runs;  /* by node, the passes */
    struct bit_rows nodes; /* the same by pass */
    struct bit_rows uses;  /* by value, the passes in which a reader runs */
    int64_t *held_bytes;   /* on entering each pass */
    double replay_seconds;
    VECTOR(struct slot) changes;  /* since the last commit */
    VECTOR(struct slot) doubtful; /* replays that may have lost their purpose */
    uint64_t steps;               /* a measure of the work done */
};

/* Runs each node once. False if memory ran out; timetable_free() is due either way. */
bool timetable_init(struct timetable *timetable, const struct outline *outline);
void timetable_free(struct timetable *timetable);
size_t timetable_bytes(const struct outline *outline);

/* The last pass before this one in which the value is made or used. There must be one. */
uint32_t timetable_last_touch(const struct timetable *timetable, uint32_t value, uint32_t pass);

/* Whether the value is held on leaving the pass, and on entering it. */
bool timetable_leaves(const struct timetable *timetable, uint32_t value, uint32_t pass);
bool timetable_enters(const struct timetable *timetable, uint32_t value, uint32_t pass);

/* Adds a replay, or removes the one that is there. These two return false if memory ran out. */
bool timetable_flip(struct timetable *timetable, struct slot slot);

/* Removes the replays whose results nothing needs since the last flips. */
bool timetable_prune(struct timetable *timetable);

void timetable_commit(struct timetable *timetable);
void timetable_undo(struct timetable *timetable);

size_t timetable_saved_words(const struct outline *outline);
void timetable_save(const struct timetable *timetable, uint64_t *saved);
void timetable_restore(struct timetable *timetable, const uint64_t *saved);

#endif
