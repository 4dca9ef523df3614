#include "io/accounts.h"

#include "base/folders.h"
#include "base/sizes.h"
#include "io/pager.h"
#include "io/wear.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

/* A kill can hide this share of a day's allowance. */
#define HELD_BACK_SHARE (1.0 / 8192)

static const char *page_folder(const struct ebb_options *options)
{
    return options->page_dir ? options->page_dir : DEFAULT_PAGE_DIR;
}

int accounts_page_volume(const struct ebb_options *options)
{
    return tally_volume_of_path(page_folder(options));
}

static void notify(const struct ebb_options *options, const ebb_error *notice)
{
    if (options->notify)
        options->notify(options->notify_context, notice->message);
}

/* The named file is for the page folder's disk, and any other disk's lies beside it. */
static ebb_status open_named(const struct ebb_options *options, struct disk_account *disk,
                             bool is_limited, ebb_error *error)
{
    const char *page_mount = tally_mount(accounts_page_volume(options));
    if (!page_mount || wear_of_folder(page_mount).key == disk->key)
        return account_open(&disk->account, options->write_ledger_path, error);
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s-%016" PRIx64, options->write_ledger_path, disk->key);
    return is_limited ? account_open(&disk->account, path, error) : EBB_OK;
}

/* A user with no home to write in can train all the same, with an account for this run alone. */
static void open_default(const struct ebb_options *options, struct disk_account *disk)
{
    const char *below, *base = user_state_folder(&below);
    ebb_error problem;
    error_set(&problem, EBB_INVALID, "neither XDG_STATE_HOME nor HOME is set");
    if (base) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s/writes-%016" PRIx64, base, below, disk->key);
        make_private_parents(path);
        if (account_open(&disk->account, path, &problem) == EBB_OK)
            return;
    }
    account_close(&disk->account);
    error_append(&problem, ", so the write allowance counts this run alone. %s names a file for it",
                 SPELLED("--write-ledger"));
    notify(options, &problem);
}

static ebb_status open_disk(const struct ebb_options *options, const struct wear *wear,
                            struct disk_account *disk, ebb_error *error)
{
    uint64_t bytes = options->max_writes_bytes ? options->max_writes_bytes : wear->bytes_per_day;
    struct account *account = &disk->account;
    *disk = (struct disk_account){wear->key,
                                  {.bytes_per_day = bytes == EBB_UNLIMITED ? 0 : bytes,
                                   .usual_bytes_per_day = wear->bytes_per_day}};
    bool is_limited = account->bytes_per_day || wear->bytes_per_day;
    ebb_status status = EBB_OK;
    if (options->write_ledger_path)
        status = open_named(options, disk, is_limited, error);
    else if (is_limited)
        open_default(options, disk);
    if (status != EBB_OK) {
        account_close(account);
    } else if (account->was_damaged) {
        ebb_error notice;
        error_set(&notice, EBB_OK, "%s was damaged, so a whole day's allowance is taken as spent",
                  account->file.name);
        notify(options, &notice);
    }
    return status;
}

ebb_status accounts_find(struct accounts *accounts, int volume, int *disk, ebb_error *error)
{
    if (!accounts->disk_numbers[volume]) {
        struct wear wear = wear_of_folder(tally_mount(volume));
        int index = 0;
        while (index < accounts->disk_count && accounts->disks[index].key != wear.key)
            index++;
        if (index == accounts->disk_count) {
            TRY(open_disk(accounts->options, &wear, &accounts->disks[index], error));
            accounts->disk_count++;
        }
        accounts->disk_numbers[volume] = index + 1;
    }
    *disk = accounts->disk_numbers[volume] - 1;
    return EBB_OK;
}

ebb_status accounts_post(struct accounts *accounts, uint64_t coming_bytes, bool is_final,
                         uint64_t *posted_bytes, ebb_error *error)
{
    int page_volume = coming_bytes ? accounts_page_volume(accounts->options) : NO_VOLUME;
    for (int volume = 0, disk; tally_mount(volume); volume++) {
        TRY(accounts_find(accounts, volume, &disk, error));
        struct account *account = &accounts->disks[disk].account;
        bool is_paged = volume == page_volume;
        double least_bytes = is_final ? 0 : HELD_BACK_SHARE * (double)account->bytes_per_day;
        uint64_t bytes = tally_take(volume, is_paged ? coming_bytes : 0, (uint64_t)least_bytes);
        TRY(account_add(account, bytes, error));
        if (posted_bytes)
            posted_bytes[disk] += bytes;
    }
    return EBB_OK;
}

void accounts_close(struct accounts *accounts)
{
    for (int i = 0; i < accounts->disk_count; i++)
        account_close(&accounts->disks[i].account);
    *accounts = (struct accounts){accounts->options};
}

uint64_t accounts_settle(const struct ebb_options *options)
{
    struct ebb_options quiet = *options;
    quiet.notify = NULL;
    struct accounts accounts = {&quiet};
    int volume = accounts_page_volume(options), disk;
    bool is_known = accounts_post(&accounts, 0, true, NULL, NULL) == EBB_OK &&
                    volume != NO_VOLUME && accounts_find(&accounts, volume, &disk, NULL) == EBB_OK;
    uint64_t bytes = is_known ? (uint64_t)accounts.disks[disk].account.spent_bytes : 0;
    accounts_close(&accounts);
    return bytes;
}

/*
 * A program may prepare data or save a model with no trainer, and so with no options that name an
 * account. The command and the daemon have booked their writes by now, with their own options.
 */
__attribute__((destructor)) static void settle_at_exit(void)
{
    if (!tally_is_adopted() && tally_untaken_bytes() > 0)
        accounts_settle(&(struct ebb_options){0});
}
