/*
 * The account of what has been written to a device. Writes add to `spent_bytes`, and time takes
 * from it at the daily rate, down to zero. It is one process's own, or a file that several share.
 */
#ifndef IO_ACCOUNT_H
#define IO_ACCOUNT_H

#include "base/files.h"

#define BOOT_ID_CHARS 36

/* All zeros is an account in memory, with no limit. */
struct account {
    struct file file;
    char boot_id[BOOT_ID_CHARS + 1];
    uint64_t bytes_per_day; /* 0 is no limit */
    uint64_t
        usual_bytes_per_day; /* the device's own, for a new file that a run with no limit makes */
    double spent_bytes;
    double settled_seconds; /* since the boot */
    bool is_apart; /* the file has a larger allowance's account, and `spent_bytes` is ours alone */
    bool was_damaged; /* the file was, and so a whole day's allowance is taken as spent */
};

/* Keeps the account in this file from now on. Makes it if it is missing, and refuses any other. */
ebb_status account_open(struct account *account, const char *path, ebb_error *error);
void account_close(struct account *account);

/* Brings `spent_bytes` up to date, with what others have written, and adds `bytes` to it. */
ebb_status account_add(struct account *account, uint64_t bytes, ebb_error *error);

/* How long it takes until no more than `bytes` are spent. */
double account_seconds_until(const struct account *account, double bytes);

#endif
