/* How every ebbtrain function reports failure. The library never prints, exits or aborts on input.
 */
#ifndef EBBTRAIN_STATUS_H
#define EBBTRAIN_STATUS_H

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

#endif
