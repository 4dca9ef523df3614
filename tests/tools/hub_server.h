/* A hub on two ports of the loopback interface, with the one repository org/tiny. */
#ifndef TESTS_TOOLS_HUB_SERVER_H
#define TESTS_TOOLS_HUB_SERVER_H

#include <stdatomic.h>
#include <stddef.h>

#define FIRST_COMMIT "1111111111111111111111111111111111111111"
#define SECOND_COMMIT "2222222222222222222222222222222222222222"

struct hub {
    /* What the test sets. */
    const char *_Atomic commit;
    const char *_Atomic etag;       /* in place of the weights' own */
    const char *_Atomic error_code; /* that comes with `status` */
    atomic_size_t claimed_bytes;    /* the size that a redirect tells, unless 0 */
    atomic_int status, refusals;    /* so many requests get that status */
    atomic_int cuts;                /* so many bodies of weights break off halfway */
    atomic_bool stalls;             /* weights stop halfway, until this is cleared */
    atomic_bool corrupts, ignores_ranges, redirects;

    /* What it has seen. The second port is where weights are redirected to. */
    atomic_int requests, ranges, tokens[2], elsewhere;
    atomic_size_t weight_bytes;
};

extern struct hub hub;

/* Empties the repository and the cache, "home", and points the environment at both. */
void hub_reset(void);

/* Serves a copy of the file under that name, in place of any other. Returns its checksum. */
const char *hub_publish(const char *name, const char *path);

#endif
