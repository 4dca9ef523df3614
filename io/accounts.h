/*
 * The accounts of all the disks that this process writes to. Each is a file that all of a user's
 * runs share. A disk with no allowance has none.
 */
#ifndef IO_ACCOUNTS_H
#define IO_ACCOUNTS_H

#include "base/tally.h"
#include "io/account.h"

#include <ebbtrain/ebbtrain.h>

struct disk_account {
    uint64_t key; /* of the disk; see struct wear */
    struct account account;
};

/* Set `options` and leave the rest zeros. */
struct accounts {
    /* Of them, the allowance, the ledger's path, the page folder and `notify` are read. */
    const struct ebb_options *options;
    struct disk_account disks[TALLY_VOLUMES];
    int disk_count;
    int disk_numbers[TALLY_VOLUMES]; /* by volume, from 1; 0 until it is looked up */
};

/* The index in `disks` of a filesystem's disk, whose account is opened if need be. */
ebb_status accounts_find(struct accounts *accounts, int volume, int *disk, ebb_error *error);

/* The filesystem of the page folder. */
int accounts_page_volume(const struct ebb_options *options);

/*
 * Brings every account up to date, with what the process has written and the `coming_bytes` that
 * it is about to page. Sums that are small beside the allowance wait until `is_final`, so that the
 * accounts' own files are seldom written. Adds to `posted_bytes`, by disk, unless that is NULL.
 */
ebb_status accounts_post(struct accounts *accounts, uint64_t coming_bytes, bool is_final,
                         uint64_t *posted_bytes, ebb_error *error);

void accounts_close(struct accounts *accounts);

/*
 * Books all that the process has written, for a caller that holds no accounts open. Returns what
 * is then spent of the page folder's allowance. An account that fails is left for the next caller.
 */
uint64_t accounts_settle(const struct ebb_options *options);

#endif
