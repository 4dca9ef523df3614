/*
 * Only time since the boot counts. The wall clock of a board without a battery jumps by days at
 * every start, and must not hand out an allowance when it does.
 *
 * The file is one record of a fixed length within one sector, rewritten in place under flock(). It
 * is not synced, or the account would itself wear the card at every step.
 */
#include "io/account.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "io/sensors/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECONDS_PER_DAY 86400.0
#define MAGIC "ebbtrain write ledger "
#define VERSION 1
#define RECORD_BYTES 256
#define MAX_SPENT_BYTES 0x1p62

struct record {
    char boot_id[BOOT_ID_CHARS + 1];
    uint64_t microseconds, bytes_per_day, spent_bytes;
};

static double seconds_since_boot(void)
{
    return clock_read_seconds(CLOCK_BOOTTIME);
}

static double left_after(double spent_bytes, uint64_t bytes_per_day, double seconds)
{
    return fmax(0, spent_bytes - fmax(seconds, 0) * (double)bytes_per_day / SECONDS_PER_DAY);
}

static ebb_status read_record(struct account *account, struct record *record, ebb_error *error)
{
    const struct file *file = &account->file;
    struct stat about;
    if (fstat(file->descriptor, &about))
        return fail_errno(error, EBB_FAILED, errno, "cannot read %s", file->name);
    *record = (struct record){0};
    if (about.st_size == 0)
        return EBB_OK;
    char text[RECORD_BYTES + 1] = "";
    TRY(file_read(file, 0, text, (size_t)MIN(about.st_size, RECORD_BYTES), error));

    /* A power cut can leave zeros where the record was. */
    static const char zeros[RECORD_BYTES];
    bool is_wiped = about.st_size == RECORD_BYTES && memcmp(text, zeros, sizeof zeros) == 0;
    if (!is_wiped && strncmp(text, MAGIC, strlen(MAGIC)) != 0)
        return fail(error, EBB_INVALID, "%s is not a write ledger; name a new file", file->name);
    char *rest;
    if (strtol(text + strlen(MAGIC), &rest, 10) > VERSION)
        return fail(error, EBB_INVALID, "%s is the write ledger of a newer ebbtrain", file->name);
    char numbers[3][21];
    if (sscanf(rest, " boot %36s microseconds %20[0-9] bytes_per_day %20[0-9] spent_bytes %20[0-9]",
               record->boot_id, numbers[0], numbers[1], numbers[2]) == 4) {
        record->microseconds = strtoull(numbers[0], NULL, 10);
        record->bytes_per_day = strtoull(numbers[1], NULL, 10);
        record->spent_bytes = strtoull(numbers[2], NULL, 10);
        return EBB_OK;
    }
    account->was_damaged = true;
    *record = (struct record){.microseconds = (uint64_t)(1e6 * seconds_since_boot()),
                              .spent_bytes = account->bytes_per_day};
    memcpy(record->boot_id, account->boot_id, sizeof record->boot_id);
    return EBB_OK;
}

static ebb_status write_record(struct account *account, uint64_t bytes_per_day, double spent_bytes,
                               ebb_error *error)
{
    char text[RECORD_BYTES];
    int length = snprintf(text, sizeof text,
                          MAGIC "%d\nboot %s\nmicroseconds %" PRIu64 "\nbytes_per_day %" PRIu64
                                "\nspent_bytes %" PRIu64 "\n",
                          VERSION, account->boot_id, (uint64_t)(1e6 * account->settled_seconds),
                          bytes_per_day, (uint64_t)ceil(fmin(spent_bytes, MAX_SPENT_BYTES)));
    memset(text + length, ' ', sizeof text - (size_t)length);
    text[sizeof text - 1] = '\n';
    return file_write(&account->file, 0, text, sizeof text, error);
}

/* Brings this process's own figure up to date. */
static void settle(struct account *account)
{
    double now = seconds_since_boot();
    account->spent_bytes =
        left_after(account->spent_bytes, account->bytes_per_day, now - account->settled_seconds);
    account->settled_seconds = now;
}

/*
 * Adds to the account that all runs share. The writes of a run with a larger allowance, or with
 * none, make the others wait a day at most. While the file's account is above this run's allowance,
 * the file keeps its own rate and this run counts apart; otherwise a run with a tiny allowance
 * would wipe it. After a reboot, only the time since the boot is known to have passed.
 */
static ebb_status add_to_file(struct account *account, uint64_t bytes, ebb_error *error)
{
    struct record record;
    TRY(read_record(account, &record, error));
    settle(account);
    double seconds = account->settled_seconds;
    if (strcmp(record.boot_id, account->boot_id) == 0)
        seconds -= 1e-6 * (double)record.microseconds;
    double before = left_after((double)record.spent_bytes, record.bytes_per_day, seconds);
    uint64_t own = account->bytes_per_day;
    bool is_apart = own && record.bytes_per_day > own && before > (double)own;
    uint64_t bytes_per_day = own && !is_apart ? own : record.bytes_per_day;
    if (!bytes_per_day)
        bytes_per_day = account->usual_bytes_per_day;
    if (account->is_apart && !is_apart)
        before = fmax(before, account->spent_bytes);
    double after = before + (double)bytes;
    if (!own)
        after = fmin(after, fmax(before, (double)bytes_per_day));
    if (is_apart)
        account->spent_bytes =
            (account->is_apart ? account->spent_bytes : (double)own) + (double)bytes;
    else
        account->spent_bytes = after;
    account->is_apart = is_apart;
    bool is_news = bytes > 0 || seconds < 0 || bytes_per_day != record.bytes_per_day;
    return is_news ? write_record(account, bytes_per_day, after, error) : EBB_OK;
}

ebb_status account_add(struct account *account, uint64_t bytes, ebb_error *error)
{
    if (!account->file.name) {
        settle(account);
        account->spent_bytes += (double)bytes;
        return EBB_OK;
    }
    while (flock(account->file.descriptor, LOCK_EX))
        if (errno != EINTR)
            return fail_errno(error, EBB_FAILED, errno, "cannot lock %s", account->file.name);
    ebb_status status = add_to_file(account, bytes, error);
    flock(account->file.descriptor, LOCK_UN);
    return status;
}

double account_seconds_until(const struct account *account, double bytes)
{
    if (account->bytes_per_day == 0)
        return 0;
    return fmax(0, account->spent_bytes - bytes) / (double)account->bytes_per_day * SECONDS_PER_DAY;
}

ebb_status account_open(struct account *account, const char *path, ebb_error *error)
{
    struct sysfs_line boot = sysfs_line("/proc/sys/kernel/random", "boot_id");
    snprintf(account->boot_id, sizeof account->boot_id, "%.*s", BOOT_ID_CHARS,
             boot.text[0] ? boot.text : "unknown");
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    if (descriptor < 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot open the write ledger %s", path);
    account->file = (struct file){strdup(path), descriptor};
    if (!account->file.name) {
        close(descriptor);
        return fail_memory(error);
    }
    struct stat about;
    if (fstat(descriptor, &about) == 0 && !S_ISREG(about.st_mode))
        return fail(error, EBB_INVALID, "the write ledger %s is not a regular file", path);
    return account_add(account, 0, error);
}

void account_close(struct account *account)
{
    file_close(&account->file);
}
