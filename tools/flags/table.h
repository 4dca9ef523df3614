/* The rows of the table of flags, and the parsers of their values. */
#ifndef TOOLS_FLAGS_TABLE_H
#define TOOLS_FLAGS_TABLE_H

#include "base/status.h"
#include "tools/flags.h"

enum group { INPUT, LIMITS, PLANNING, STORAGE, TRAINING, FINE_TUNING, CLUSTER, RESULTS };

struct flag;

/* Stores `text` in the flag's field. A message says only what was expected. */
typedef ebb_status flag_parser(const struct flag *flag, const char *text, void *field,
                               ebb_error *error);

/*
 * `value` has PATH, FILE or DIR in it if, and only if, the value can be a path: a result if the
 * group is RESULTS, and else an input. The daemon confines a job by that
 * (tools/service/job_flags.h).
 */
struct flag {
    const char *name;
    const char *value; /* what the help calls it; NULL for a switch */
    enum group group;
    unsigned uses;
    flag_parser *parse;
    size_t offset;
    const char *help;
    uint64_t least, most;       /* of a count */
    bool positive;              /* a number that may not be 0 */
    const char *const *choices; /* of a choice */
    bool lists_solvers;         /* in the help */
    const char *needs;          /* a flag without which this one means nothing */
};

extern const struct flag flags[];
extern const size_t flag_count;

flag_parser as_switch, as_text, as_list, as_size, as_limit, as_watts, as_count, as_number,
    as_choice, as_duration, as_interval;

#endif
