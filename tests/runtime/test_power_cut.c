/*
 * Records every call by which a save changes the disk, and then makes, for a cut after each of
 * them, every folder that the disk could hold: data that was not synced is dropped, torn or kept,
 * and any of the changes of name since the folder's last sync may be missing.
 */
#include "base/files.h"
#include "base/random.h"
#include "base/sizes.h"
#include "tests/runtime/pair.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SECTOR_BYTES = 512, MOST_CALLS = 64, MOST_FILE_BYTES = MIB };

/* Files by the batches that they hold, and the names that they can have. */
enum version { ABSENT = -1, OLDEST, OLD, NEW, VERSION_COUNT };
enum name { LAST, PREVIOUS, PARTIAL, NAME_COUNT };
static const char *const names[NAME_COUNT] = {"last", "last.previous", ".last.partial"};

static struct call {
    enum { WRITE, SYNC_FILE, SYNC_FOLDER, LINK, RENAME } kind;
    size_t offset, bytes;
    char *contents;
    enum name from, to;
} calls[MOST_CALLS];
static size_t call_count;
static bool is_recording;

/* ---- These take the place of the C library's ---- */

static enum name name_of(const char *path)
{
    enum name name = LAST;
    while (is_recording && name < PARTIAL && strcmp(basename(path), names[name]) != 0)
        name++;
    return name;
}

static long record(long result, struct call call)
{
    if (is_recording && result >= 0 && call_count < MOST_CALLS)
        calls[call_count++] = call;
    return result;
}

ssize_t pwrite(int descriptor, const void *contents, size_t bytes, off_t offset)
{
    if (lseek(descriptor, offset, SEEK_SET) < 0)
        return -1;
    ssize_t written = write(descriptor, contents, bytes);
    if (is_recording && written > 0 && call_count < MOST_CALLS) {
        struct call *call = &calls[call_count++];
        *call = (struct call){WRITE, (size_t)offset, (size_t)written, malloc(bytes)};
        REQUIRE(call->contents != NULL);
        memcpy(call->contents, contents, bytes);
    }
    return written;
}

int fsync(int descriptor)
{
    struct stat about;
    int result = fstat(descriptor, &about);
    return (int)record(result, (struct call){S_ISDIR(about.st_mode) ? SYNC_FOLDER : SYNC_FILE});
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    return (int)record(syscall(SYS_linkat, from_folder, from, to_folder, to, flags),
                       (struct call){LINK, .to = name_of(to)});
}

int renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    return (int)record(syscall(SYS_renameat2, from_folder, from, to_folder, to, 0),
                       (struct call){RENAME, .from = name_of(from), .to = name_of(to)});
}

int rename(const char *from, const char *to)
{
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

/* ---- The disk after a cut ---- */

static struct {
    char contents[MOST_FILE_BYTES];
    size_t bytes;
} files[VERSION_COUNT];

enum fate { DROPPED, TORN, KEPT };

/* Where the latest call of that kind before `cut` ends. */
static size_t after_last(unsigned kind, size_t cut)
{
    while (cut > 0 && calls[cut - 1].kind != kind)
        cut--;
    return cut;
}

static void replay_writes(size_t cut, size_t synced, enum fate fate)
{
    memset(&files[NEW], 0, sizeof files[NEW]);
    for (size_t i = 0; i < cut; i++) {
        const struct call *call = &calls[i];
        for (size_t done = 0; call->kind == WRITE && done < call->bytes; done += SECTOR_BYTES) {
            if (i >= synced && (fate == DROPPED || (fate == TORN && random_bits(i, done) % 2)))
                continue;
            size_t offset = call->offset + done, bytes = MIN(call->bytes - done, SECTOR_BYTES);
            REQUIRE(offset + bytes <= MOST_FILE_BYTES);
            memcpy(files[NEW].contents + offset, call->contents + done, bytes);
            files[NEW].bytes = MAX(files[NEW].bytes, offset + bytes);
        }
    }
}

/* A bit of `lost` drops one unsynced change of name. Returns false if there are not so many. */
static bool replay_names(size_t cut, unsigned lost, enum version folder[NAME_COUNT])
{
    for (size_t i = 0, synced = after_last(SYNC_FOLDER, cut); i < cut; i++) {
        const struct call *call = &calls[i];
        if (call->kind != LINK && call->kind != RENAME)
            continue;
        bool is_lost = i >= synced && lost % 2;
        lost >>= i >= synced;
        if (!is_lost && call->kind == LINK)
            folder[call->to] = NEW;
        if (!is_lost && call->kind == RENAME && folder[call->from] != ABSENT) {
            folder[call->to] = folder[call->from];
            folder[call->from] = ABSENT;
        }
    }
    return lost == 0;
}

static struct ebb_checkpoint_info open_after_cut(const enum version folder[NAME_COUNT])
{
    for (enum name name = LAST; name < NAME_COUNT; name++) {
        const char *path = test_path(names[name]);
        unlink(path);
        FILE *file = folder[name] == ABSENT ? NULL : fopen(path, "we");
        if (file)
            fwrite(files[folder[name]].contents, 1, files[folder[name]].bytes, file);
        REQUIRE(!file || fclose(file) == 0);
    }
    ebb_checkpoint *checkpoint;
    struct ebb_checkpoint_info info = {sizeof info};
    REQUIRE_OK(ebb_checkpoint_open(test_path(names[LAST]), &checkpoint, &test_error));
    ebb_checkpoint_describe(checkpoint, &info);
    ebb_checkpoint_close(checkpoint);
    return info;
}

/* ---- Tests ---- */

static void record_third_save(bool keeps_previous)
{
    struct ebb_options options = usual_options();
    options.batch = 2;
    options.threads = 1;
    options.momentum = 0;
    struct pair pair = {build_model()};
    REQUIRE_OK(ebb_trainer_create(pair.model, &options, &pair.roomy, &test_error));
    struct ebb_checkpoint_options how = {sizeof how, .keeps_previous = keeps_previous};
    struct ebb_batch batch = batch_of(2);
    for (; call_count > 0; call_count--)
        free(calls[call_count - 1].contents);
    for (enum version version = OLDEST; version <= NEW; version++) {
        is_recording = version == NEW;
        REQUIRE_OK(ebb_checkpoint_save(pair.roomy, test_path(names[LAST]), &how, &test_error));
        is_recording = false;
        struct file file;
        REQUIRE_OK(file_open(test_path(names[LAST]), &file, &test_error));
        files[version].bytes = MIN(file.bytes, MOST_FILE_BYTES);
        REQUIRE_OK(file_read(&file, 0, files[version].contents, files[version].bytes, &test_error));
        file_close(&file);
        REQUIRE_OK(ebb_step(pair.roomy, &batch, NULL, &test_error));
    }
    close_pair(&pair);
    REQUIRE(call_count > 5 && call_count < MOST_CALLS);
}

/* Returns how many of the cuts ended in a fallback. */
static size_t cut_everywhere(bool keeps_previous, bool disk_lies)
{
    size_t fallbacks = 0;
    record_third_save(keeps_previous);
    for (size_t cut = 0; cut <= call_count; cut++) {
        for (enum fate fate = DROPPED; fate <= KEPT; fate++) {
            replay_writes(cut, disk_lies ? 0 : after_last(SYNC_FILE, cut), fate);
            for (unsigned lost = 0;; lost++) {
                enum version folder[] = {OLD, keeps_previous ? OLDEST : ABSENT, ABSENT};
                if (!replay_names(cut, lost, folder))
                    break;
                struct ebb_checkpoint_info info = open_after_cut(folder);
                fallbacks += info.damage != NULL;
                if (!disk_lies)
                    CHECK(info.batches >= (cut == call_count ? NEW : OLD),
                          "a cut after call %zu loses a checkpoint that was whole", cut);
            }
        }
    }
    return fallbacks;
}

static void no_cut_leaves_a_damaged_file_under_a_name(void)
{
    CU_ASSERT(cut_everywhere(true, false) == 0);
    CU_ASSERT(cut_everywhere(false, false) == 0);
}

static void a_card_that_ignores_syncs_still_leaves_one_that_opens(void)
{
    CU_ASSERT(cut_everywhere(true, true) > 0);
}

TEST_MAIN(TEST(no_cut_leaves_a_damaged_file_under_a_name),
          TEST(a_card_that_ignores_syncs_still_leaves_one_that_opens))
