#include "runtime/fit/folder/ownership.h"

#include "base/identity.h"
#include "base/output.h"
#include "base/sizes.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The start of a file, followed by zeros. */
struct head {
    char text[16 * KIB];
    size_t bytes;
};

static bool read_head(const char *path, struct head *head)
{
    *head = (struct head){0};
    struct file file;
    if (file_open(path, &file, NULL) != EBB_OK)
        return false;
    head->bytes = MIN(file.bytes, sizeof head->text - 1);
    bool is_read = file_read(&file, 0, head->text, head->bytes, NULL) == EBB_OK;
    file_close(&file);
    return is_read;
}

static bool starts_with(const struct head *head, const char *start)
{
    return strncmp(head->text, start, strlen(start)) == 0;
}

static bool is_absent(const char *path)
{
    struct stat about;
    return lstat(path, &about) != 0 && errno == ENOENT;
}

/* ---- The receipt: a line with the model's size, its time of writing and its fingerprint ---- */

struct receipt {
    uint64_t bytes, nanoseconds, fingerprint;
};

static struct receipt stamp_of(const char *path)
{
    struct stat about = {0};
    stat(path, &about);
    return (struct receipt){(uint64_t)about.st_size, (uint64_t)about.st_mtim.tv_sec * 1000000000 +
                                                         (uint64_t)about.st_mtim.tv_nsec};
}

/* 0 for a file that cannot be read. */
static uint64_t fingerprint_of(const char *path)
{
    uint64_t value = 0;
    path_fingerprint(path, &value, NULL);
    return value;
}

static bool receipt_read(const struct run_folder *folder, struct receipt *receipt)
{
    struct head head;
    if (!read_head(folder->files[RUN_RECEIPT], &head))
        return false;
    char *rest = head.text;
    receipt->bytes = strtoull(rest, &rest, 10);
    receipt->nanoseconds = strtoull(rest, &rest, 10);
    receipt->fingerprint = strtoull(rest, &rest, 10);
    return *rest == '\n';
}

ebb_status receipt_write(const struct run_folder *folder, ebb_error *error)
{
    const char *model = folder->files[RUN_MODEL];
    struct receipt receipt = stamp_of(model);
    char line[80];
    int length = snprintf(line, sizeof line, "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", receipt.bytes,
                          receipt.nanoseconds, fingerprint_of(model));
    output_keep_private(true);
    ebb_status status = output_whole(folder->files[RUN_RECEIPT], line, (size_t)length, error);
    output_keep_private(false);
    return status;
}

ebb_status receipt_withdraw(const struct run_folder *folder, ebb_error *error)
{
    const char *path = folder->files[RUN_RECEIPT];
    if (unlink(path) && errno != ENOENT)
        return fail_errno(error, EBB_FAILED, errno, "cannot remove %s", path);
    return sync_folder(folder->path, error);
}

/* A model that has no receipt yet gets one when it is next written. */
ebb_status receipt_start(const struct run_folder *folder, ebb_error *error)
{
    bool is_due = is_absent(folder->files[RUN_RECEIPT]) && is_absent(folder->files[RUN_MODEL]);
    return is_due ? receipt_write(folder, error) : EBB_OK;
}

/* ---- Each file, given that it exists ---- */

/*
 * A run saves a checkpoint before its model, so a model without one is not the run's. A copied
 * folder may have new file times, so the fingerprint decides if the time differs.
 */
static bool is_own_model(const struct run_folder *folder)
{
    const char *path = folder->files[RUN_MODEL];
    if (!run_folder_has_checkpoint(folder))
        return false;
    struct receipt receipt, now = stamp_of(path);
    if (receipt_read(folder, &receipt))
        return now.bytes == receipt.bytes && (now.nanoseconds == receipt.nanoseconds ||
                                              fingerprint_of(path) == receipt.fingerprint);
    /* Other exporters write their name between the version and the graph, and ebbtrain does not. */
    struct head head;
    if (folder->result != RESULT_ONNX) /* the run was killed before it wrote the receipt */
        return is_absent(folder->files[RUN_RECEIPT]);
    return read_head(path, &head) && head.text[0] == 0x08 && head.text[2] == 0x3a;
}

/*
 * A power cut may leave the file empty or full of zeros. A line with "rss_bytes" is --json output
 * that the user saved there.
 */
static bool is_own_metrics(const struct run_folder *folder)
{
    struct head head;
    if (!read_head(folder->files[RUN_METRICS], &head))
        return false;
    static const char start[] = "{\"event\":\"step\",\"step\":";
    return strncmp(head.text, start, MIN(strlen(head.text), sizeof start - 1)) == 0 &&
           !strstr(head.text, "rss_bytes");
}

/*
 * A run writes its labels just after it creates its metrics file, even if it is killed before its
 * first checkpoint.
 */
static bool is_own_labels(const struct run_folder *folder)
{
    struct receipt labels = stamp_of(folder->files[RUN_LABELS]);
    struct receipt metrics = stamp_of(folder->files[RUN_METRICS]);
    return is_own_metrics(folder) && (!metrics.bytes || labels.nanoseconds <= metrics.nanoseconds);
}

static bool is_own_page(const struct run_folder *folder)
{
    struct head head;
    return read_head(folder->files[RUN_PAGE], &head) && strstr(head.text, "<title>ebbtrain: ") &&
           strstr(head.text, ">Trained on ");
}

/*
 * A damaged checkpoint may hold anything, so only other programs' formats count as foreign: zip,
 * pickle and HDF5.
 */
static bool is_own_checkpoint(const char *path)
{
    struct head head;
    read_head(path, &head);
    return !starts_with(&head, "PK\3\4") && !starts_with(&head, "\x80") &&
           !starts_with(&head, "\x89HDF");
}

bool run_file_is_foreign(const struct run_folder *folder, enum run_file file)
{
    if (is_absent(folder->files[file]))
        return false;
    switch (file) {
    case RUN_METRICS:
        return !is_own_metrics(folder);
    case RUN_LABELS:
        return !is_own_labels(folder);
    case RUN_PAGE:
        return !is_own_page(folder);
    case RUN_MODEL:
        return !is_own_model(folder);
    case RUN_MODEL_DATA:
        return !run_folder_has_checkpoint(folder);
    case RUN_RECEIPT:
        return false;
    default:
        return !is_own_checkpoint(folder->files[file]);
    }
}

/* ---- The whole folder ---- */

bool run_folder_keeps_model(const struct run_folder *folder, const struct arguments *arguments)
{
    return !same_file(arguments->out, folder->result_path) &&
           !same_file(arguments->adapter_out, folder->result_path);
}

/* A resumed run leaves labels.txt as it is. */
static bool is_written(const struct run_folder *folder, const struct setup *setup,
                       enum run_file file)
{
    if (file <= RUN_METRICS)
        return true;
    if (folder->is_temporary)
        return false;
    if (file == RUN_LABELS)
        return !run_folder_has_checkpoint(folder) &&
               (setup->options.loss == EBB_LOSS_CROSS_ENTROPY ||
                ebb_data_class_name(setup->data, 0));
    return (file != RUN_MODEL && file != RUN_MODEL_DATA) ||
           run_folder_keeps_model(folder, setup->arguments);
}

const char *run_folder_foreign_file(const struct run_folder *folder, const struct setup *setup)
{
    for (enum run_file file = 0; file < RUN_FILE_COUNT; file++)
        if (is_written(folder, setup, file) &&
            (is_input(setup->arguments, folder->files[file]) || run_file_is_foreign(folder, file)))
            return folder->files[file];
    return NULL;
}

ebb_status fail_foreign_file(const char *path, ebb_status status, ebb_error *error)
{
    return fail(error, status,
                "%s would be replaced, and this run did not make it. Move that file, or name "
                "another --run-dir",
                path);
}

ebb_status run_folder_check_flags(const struct run_folder *folder,
                                  const struct arguments *arguments, ebb_error *error)
{
    for (size_t i = 0; i < RUN_FILE_COUNT; i++)
        if (same_file(arguments->trace, folder->files[i]) ||
            same_file(arguments->html, folder->files[i]))
            return fail(error, EBB_INVALID,
                        "%s is one of the run's own files: give --trace and --html other names",
                        folder->files[i]);
    return EBB_OK;
}
