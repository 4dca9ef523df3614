/* How every ebbtrain function reports failure. The library never prints, exits or aborts on input.
 */
#ifndef EBBTRAIN_STATUS_H
#define EBBTRAIN_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

#define EBB_API __attribute__((visibility("default")))

typedef enum ebb_status {
    EBB_OK = 0,
    EBB_FAILED = 1,    /* failed while running: storage, a loss that is not finite */
    EBB_INVALID = 2,   /* bad usage or bad input */
    EBB_NO_PLAN = 3,   /* no schedule meets the limits; the message names the nearest that does */
    EBB_NO_MEMORY = 4, /* the system refused an allocation */
    EBB_CANCELLED = 5,
} ebb_status;

/* Filled when a call fails, and untouched otherwise. Every function accepts NULL in its place. */
typedef struct ebb_error {
    ebb_status status;
    char message[2044]; /* what was wrong, where, and what to do */
} ebb_error;

/* How errors, notices and notes name an option. */
typedef enum ebb_spelling {
    EBB_SPELL_AS_SETTINGS = 0, /* the default: "Try budget=41M", "with no_paging" */
    EBB_SPELL_AS_FLAGS = 1,    /* for a command line: "Try --budget 41M", "with --no-paging" */
} ebb_spelling;

/* The spelling holds for the whole process. Set it before opening a model or data. */
EBB_API void ebb_set_spelling(ebb_spelling spelling);
EBB_API ebb_spelling ebb_get_spelling(void);

#ifdef __cplusplus
}
#endif

#endif
