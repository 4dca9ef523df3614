#include "runtime/engine/ledger.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "io/wear.h"

#include <math.h>
#include <unistd.h>

#define NAP_SECONDS 0.05 /* between two looks at the cancel flag */
#define NOTABLE_WAIT_SECONDS 10

static uint64_t written_bytes(const struct ledger *ledger, const struct board *board)
{
    return ledger->written_bytes + board->paging.written_bytes;
}

/* Books whatever has been written and not yet booked, and `coming_bytes` more. */
static ebb_status book(struct ledger *ledger, const struct board *board, uint64_t coming_bytes,
                       ebb_error *error)
{
    uint64_t bytes = MAX(written_bytes(ledger, board) + coming_bytes, ledger->booked_bytes);
    TRY(account_add(&ledger->account, bytes - ledger->booked_bytes, error));
    ledger->booked_bytes = bytes;
    return EBB_OK;
}

/* A run never waits for the writes that it needs to begin: measuring, and the page file. */
static ebb_status open_ledger(struct ledger *ledger, const struct allowance *allowance,
                              const struct board *board, ebb_error *error)
{
    const struct ebb_options *options = board->options;
    struct account *account = &ledger->account;
    /* The plan's allowance is 0 if it does not page, and may come from another board's profile. */
    uint64_t bytes_per_day =
        allowance_bytes_per_day(options, wear_of_folder(options->page_dir).bytes_per_day);
    if (!bytes_per_day || (allowance->bytes_per_day && allowance->bytes_per_day < bytes_per_day))
        bytes_per_day = allowance->bytes_per_day;
    account->bytes_per_day = bytes_per_day;
    if (options->write_ledger_path)
        TRY(account_open(account, options->write_ledger_path, error));
    if (account->was_damaged)
        board_notify(board, "%s was damaged, so a whole day's allowance is taken as spent",
                     options->write_ledger_path);
    if (bytes_per_day && allowance->loaded_bytes > bytes_per_day)
        board_notify(
            board,
            "filling the page file writes %s once, which is more than the allowance of %s a day",
            format_bytes(allowance->loaded_bytes).text, format_bytes(bytes_per_day).text);
    ledger->credit_bytes =
        (double)MAX(bytes_per_day, allowance->loaded_bytes) + (double)written_bytes(ledger, board);
    ledger->is_open = true;
    return EBB_OK;
}

ebb_status ledger_follow_plan(struct ledger *ledger, const struct allowance *allowance,
                              const struct board *board, const struct ebb_plan_summary *plan,
                              ebb_error *error)
{
    if (!ledger->is_open)
        TRY(open_ledger(ledger, allowance, board, error));
    TRY(book(ledger, board, allowance->loaded_bytes, error));
    /* A long run keeps to the rate from its start. One of unknown length may yet turn out short. */
    bool is_paced = allowance_is_paced(allowance, plan);
    ledger->pace_bytes =
        is_paced && allowance->batches > 0 ? ledger->account.spent_bytes : INFINITY;
    if (!is_paced)
        return EBB_OK;
    ledger->has_explained = true;
    board_notify(board,
                 "a step writes %s, and the storage may take %s a day, so steps are paced to %.3g "
                 "s in place of %.3g s. A larger --budget writes less, and --max-writes allows "
                 "more wear",
                 format_bytes(plan->paged_out_bytes).text,
                 format_bytes(allowance->bytes_per_day).text,
                 allowance_step_seconds(allowance, plan), plan->seconds);
    return EBB_OK;
}

/* A step waits for what was written before it, and not for its own writes. */
ebb_status ledger_wait(struct ledger *ledger, const struct board *board,
                       const struct program *program, const atomic_bool *cancelled,
                       double *waited_seconds, ebb_error *error)
{
    uint64_t bytes = program->summary.paged_out_bytes;
    /* Training leads to checkpoints, and so waits even if it does not page. */
    if (bytes == 0 &&
        (program->request.kind == STEP_EVALUATE || program->request.kind == STEP_PREDICT))
        return EBB_OK;
    return ledger_wait_for(ledger, board, bytes, cancelled, waited_seconds, error);
}

ebb_status ledger_wait_for(struct ledger *ledger, const struct board *board, uint64_t bytes,
                           const atomic_bool *cancelled, double *waited_seconds, ebb_error *error)
{
    for (double start = clock_seconds(); !*cancelled; *waited_seconds = clock_seconds() - start) {
        TRY(book(ledger, board, 0, error));
        double seconds =
            account_seconds_until(&ledger->account, fmin(ledger->credit_bytes, ledger->pace_bytes));
        if (seconds == 0)
            return bytes ? book(ledger, board, bytes, error) : EBB_OK;
        if (seconds > NOTABLE_WAIT_SECONDS && !ledger->has_explained) {
            ledger->has_explained = true;
            board_notify(board,
                         "the allowance of %s written a day is spent, so the next step waits %.0f "
                         "s. --max-writes allows more wear",
                         format_bytes(ledger->account.bytes_per_day).text, seconds);
        }
        for (double due = clock_seconds() + seconds; seconds > 0 && !*cancelled;
             seconds = due - clock_seconds())
            usleep((useconds_t)ceil(1e6 * fmin(seconds, NAP_SECONDS)));
    }
    return EBB_OK;
}

void ledger_close(struct ledger *ledger, const struct board *board)
{
    if (ledger->is_open)
        book(ledger, board, 0, NULL);
    account_close(&ledger->account);
}

ebb_status ledger_describe(struct ledger *ledger, const struct board *board,
                           struct ebb_writes *writes, ebb_error *error)
{
    TRY(book(ledger, board, 0, error));
    *writes = (struct ebb_writes){
        .written_bytes = written_bytes(ledger, board),
        .bytes_per_day = ledger->account.bytes_per_day,
        .wait_seconds =
            account_seconds_until(&ledger->account, fmin(ledger->credit_bytes, ledger->pace_bytes)),
    };
    return EBB_OK;
}
