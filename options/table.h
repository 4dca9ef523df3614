/* The rows of the table of flags, and the parsers of their values. */
#ifndef OPTIONS_TABLE_H
#define OPTIONS_TABLE_H

#include "base/status.h"
#include "options/options.h"

enum group {
    INPUT,
    GENERATING,
    LIMITS,
    PLANNING,
    STORAGE,
    TRAINING,
    FINE_TUNING,
    CLUSTER,
    RESULTS
};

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
    const char *const *choices; /* of a choice, or of text that is checked later */
    const char *default_text;   /* for people; NULL if there is nothing to say */
    bool is_about_data;         /* so a trainer alone does not take it, nor any that needs it */
    const char *needs;          /* a flag without which this one means nothing */
};

extern const struct flag flags[];
extern const size_t flag_count;

/* By its name with dashes, which is the first `length` bytes of `name`. NULL if there is none. */
const struct flag *flag_find(const char *name, size_t length);

/* `value` is "" for a switch, and must outlive the arguments. A failure changes nothing. */
ebb_status flag_apply(const struct flag *flag, const char *value, struct arguments *arguments,
                      ebb_error *error);

/* Makes it as if this switch had never been given. */
void flag_turn_off(const struct flag *flag, struct arguments *arguments);

flag_parser as_switch, as_text, as_list, as_size, as_limit, as_watts, as_count, as_number,
    as_choice, as_duration, as_interval;

/* Bits of enum ebb_use: the row's, and EBB_FOR_TRAINER if the flag concerns a step and no data. */
unsigned flag_uses(const struct flag *flag);

bool flag_applies(const struct flag *flag, unsigned use, bool is_of_library);

#endif
