#include "runtime/engine/ledger.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <math.h>
#include <unistd.h>

#define NAP_SECONDS 0.05 /* between two looks at the cancel flag */
#define TICK_SECONDS 0.5 /* between two looks at the accounts */
#define NOTABLE_WAIT_SECONDS 10

/*
 * A run that pages more than this many allowances keeps to the rate from its start. A shorter one
 * first spends what is left of the day's, which saves it much of its wait.
 */
#define STEADY_DAYS 2

/* ---- Disks ---- */

static const struct account *judged_account(const struct ledger *ledger, int disk)
{
    return ledger->accounts.options->sustained ? &ledger->limits[disk].pretend
                                               : &ledger->accounts.disks[disk].account;
}

static double limit_bytes(const struct ledger *ledger, int disk)
{
    return fmin(ledger->limits[disk].credit_bytes, ledger->limits[disk].pace_bytes);
}

static void set_limits(struct ledger *ledger, int disk)
{
    struct disk_limits *limits = &ledger->limits[disk];
    uint64_t day_bytes = ledger->accounts.disks[disk].account.bytes_per_day;
    if (limits->is_set)
        return;
    *limits = (struct disk_limits){true, (double)day_bytes, INFINITY, {.bytes_per_day = day_bytes}};
    account_add(&limits->pretend, day_bytes, NULL);
}

/* Books whatever has been written and not yet booked, and `coming_bytes` more. */
static ebb_status book(struct ledger *ledger, uint64_t coming_bytes, bool is_final,
                       ebb_error *error)
{
    uint64_t posted_bytes[TALLY_VOLUMES] = {0};
    is_final |= ledger->accounts.options->sustained; /* a benchmark waits for every block */
    TRY(accounts_post(&ledger->accounts, coming_bytes, is_final, posted_bytes, error));
    for (int disk = 0; disk < ledger->accounts.disk_count; disk++) {
        set_limits(ledger, disk);
        TRY(account_add(&ledger->limits[disk].pretend, posted_bytes[disk], error));
    }
    return EBB_OK;
}

/* The disk that makes a step wait longest, and for how long. */
static double longest_wait(struct ledger *ledger, int *slowest)
{
    if (ledger->may_begin)
        return 0;
    double longest = 0;
    for (int disk = 0; disk < ledger->accounts.disk_count; disk++) {
        double seconds =
            account_seconds_until(judged_account(ledger, disk), limit_bytes(ledger, disk));
        if (seconds > longest)
            *slowest = disk;
        longest = fmax(longest, seconds);
    }
    return longest;
}

/* Gives -1 for a folder in RAM. */
static ebb_status find_disk(struct ledger *ledger, const char *path, int *disk, ebb_error *error)
{
    int volume = tally_volume_of_path(path);
    *disk = -1;
    return volume == NO_VOLUME ? EBB_OK : accounts_find(&ledger->accounts, volume, disk, error);
}

/* ---- Plans ---- */

/* A run never waits for the writes that it needs to begin: data, measuring, and the page file. */
static ebb_status open_ledger(struct ledger *ledger, const struct allowance *allowance,
                              const struct board *board, int *page_disk, ebb_error *error)
{
    struct accounts *accounts = &ledger->accounts;
    accounts->options = board->options;
    TRY(find_disk(ledger, board->options->page_dir, page_disk, error));
    if (ledger->is_open)
        return EBB_OK;
    struct account *paged = *page_disk < 0 ? NULL : &accounts->disks[*page_disk].account;
    /* The plan's allowance is 0 if it does not page, and may come from another board's profile. */
    if (paged && allowance->bytes_per_day &&
        (!paged->bytes_per_day || allowance->bytes_per_day < paged->bytes_per_day))
        paged->bytes_per_day = allowance->bytes_per_day;
    TRY(book(ledger, 0, true, error));
    uint64_t day_bytes = paged ? paged->bytes_per_day : 0;
    if (day_bytes && allowance->loaded_bytes > day_bytes) {
        ledger->limits[*page_disk].credit_bytes = (double)allowance->loaded_bytes;
        board_notify(
            board,
            "filling the page file writes %s once, which is more than the allowance of %s a day",
            format_bytes(allowance->loaded_bytes).text, format_bytes(day_bytes).text);
    }
    for (int volume = 0, disk; tally_mount(volume); volume++) {
        TRY(accounts_find(accounts, volume, &disk, error));
        ledger->limits[disk].credit_bytes += (double)tally_recent_bytes(volume, false);
    }
    for (int disk = 0; disk < accounts->disk_count && board->options->sustained; disk++)
        ledger->limits[disk].credit_bytes =
            ledger->limits[disk].pretend.spent_bytes +
            (disk == *page_disk ? (double)allowance->loaded_bytes : 0);
    ledger->is_open = true;
    return EBB_OK;
}

ebb_status ledger_follow_plan(struct ledger *ledger, const struct allowance *allowance,
                              const struct board *board, const struct ebb_plan_summary *plan,
                              ebb_error *error)
{
    int disk;
    TRY(open_ledger(ledger, allowance, board, &disk, error));
    TRY(book(ledger, 0, false, error));
    ledger->page_disk = disk;
    bool is_paced = allowance_is_paced(allowance, plan);
    bool is_steady = is_paced && (double)allowance->batches * (double)plan->paged_out_bytes >
                                     STEADY_DAYS * (double)allowance->bytes_per_day;
    if (disk >= 0)
        ledger->limits[disk].pace_bytes =
            is_steady ? judged_account(ledger, disk)->spent_bytes + (double)allowance->loaded_bytes
                      : INFINITY;
    ledger->may_begin = !ledger->has_stepped && longest_wait(ledger, &(int){0}) == 0;
    if (!is_paced)
        return EBB_OK;
    ledger->has_explained = true;
    board_notify(board,
                 "a step writes %s, and the storage may take %s a day, so %ssteps are paced to %s "
                 "in place of %s. A larger --budget writes less, and --max-writes allows more wear",
                 format_bytes(plan->paged_out_bytes).text,
                 format_bytes(allowance->bytes_per_day).text,
                 is_steady ? "" : "once that is spent ",
                 format_seconds(allowance_step_seconds(allowance, plan)).text,
                 format_seconds(plan->seconds).text);
    return EBB_OK;
}

/* ---- Waiting ---- */

/* A step waits for what was written before it, and not for its own writes. */
ebb_status ledger_wait(struct ledger *ledger, const struct board *board,
                       const struct program *program, atomic_bool *cancelled,
                       double *waited_seconds, ebb_error *error)
{
    uint64_t bytes = program->summary.paged_out_bytes;
    /* Training leads to checkpoints, and so waits even if it does not page. */
    if (bytes == 0 &&
        (program->request.kind == STEP_EVALUATE || program->request.kind == STEP_PREDICT))
        return EBB_OK;
    return ledger_wait_for(ledger, board, bytes, cancelled, waited_seconds, error);
}

static void explain_wait(struct ledger *ledger, const struct board *board, int disk, double seconds)
{
    if (seconds <= NOTABLE_WAIT_SECONDS || ledger->has_explained)
        return;
    ledger->has_explained = true;
    board_notify(board,
                 "the allowance of %s written a day is spent, so the next step waits %s. "
                 "--max-writes allows more wear",
                 format_bytes(judged_account(ledger, disk)->bytes_per_day).text,
                 format_seconds(seconds).text);
}

ebb_status ledger_wait_for(struct ledger *ledger, const struct board *board, uint64_t bytes,
                           atomic_bool *cancelled, double *waited_seconds, ebb_error *error)
{
    const struct ebb_options *options = board->options;
    ledger->has_stepped = true;
    for (double start = clock_seconds(); !*cancelled; *waited_seconds = clock_seconds() - start) {
        TRY(book(ledger, 0, false, error));
        int disk = 0;
        double seconds = longest_wait(ledger, &disk);
        ledger->may_begin = false;
        if (seconds == 0)
            return bytes ? book(ledger, bytes, false, error) : EBB_OK;
        explain_wait(ledger, board, disk, seconds);
        if (options->waiting && !options->waiting(options->waiting_context, seconds))
            *cancelled = true;
        seconds = fmin(seconds, TICK_SECONDS);
        for (double due = clock_seconds() + seconds; seconds > 0 && !*cancelled;
             seconds = due - clock_seconds())
            usleep((useconds_t)ceil(1e6 * fmin(seconds, NAP_SECONDS)));
    }
    return EBB_OK;
}

/* ---- Telling ---- */

ebb_status ledger_describe(struct ledger *ledger, const struct board *board,
                           struct ebb_writes *writes, ebb_error *error)
{
    TRY(book(ledger, 0, false, error));
    int disk = ledger->page_disk;
    *writes = (struct ebb_writes){
        .written_bytes = ledger->written_bytes + board->paging.written_bytes,
        .wait_seconds = longest_wait(ledger, &disk),
    };
    writes->bytes_per_day = disk < 0 ? 0 : judged_account(ledger, disk)->bytes_per_day;
    return EBB_OK;
}

ebb_status ledger_headroom(struct ledger *ledger, const char *path, struct headroom *headroom,
                           ebb_error *error)
{
    int disk;
    *headroom = (struct headroom){0};
    TRY(find_disk(ledger, path, &disk, error));
    TRY(book(ledger, 0, false, error));
    if (disk < 0)
        return EBB_OK;
    const struct account *account = judged_account(ledger, disk);
    *headroom = (struct headroom){ledger->accounts.disks[disk].key, account->bytes_per_day,
                                  limit_bytes(ledger, disk) - account->spent_bytes};
    return EBB_OK;
}

double ledger_left_bytes(const struct ledger *ledger, uint64_t key)
{
    for (int disk = 0; disk < ledger->accounts.disk_count; disk++) {
        const struct account *account = judged_account(ledger, disk);
        if (ledger->accounts.disks[disk].key == key && account->bytes_per_day)
            return limit_bytes(ledger, disk) - account->spent_bytes;
    }
    return INFINITY;
}

void ledger_close(struct ledger *ledger, const struct board *board)
{
    if (ledger->is_open)
        book(ledger, 0, true, NULL);
    else if (board->options)
        accounts_settle(board->options); /* a refused plan may have been measured */
    /* The next engine of this process has a start of its own. */
    for (int volume = 0; ledger->has_stepped && tally_mount(volume); volume++)
        tally_recent_bytes(volume, true);
    accounts_close(&ledger->accounts);
}
