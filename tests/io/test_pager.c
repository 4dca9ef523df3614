/* The pager, on both back ends and on one that misbehaves to order. */
#include "base/clock.h"
#include "base/output.h"
#include "base/random.h"
#include "base/sizes.h"
#include "base/tally.h"
#include "io/pager/backend.h"
#include "tests/support/refuse_call.h"
#include "tests/support/test.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FILE_BYTES (6 * MIB)

static struct pager *open_on(const struct backend *backend, double limit_bytes_per_second)
{
    struct pager_options options = {test_path(""), EBB_IO_AUTO, limit_bytes_per_second};
    struct pager *pager;
    REQUIRE_OK(backend ? pager_open_backend(&options, backend, &pager, &test_error)
                       : pager_open(&options, &pager, &test_error));
    REQUIRE_OK(pager_reserve(pager, FILE_BYTES, &test_error));
    return pager;
}

static char *random_memory(uint64_t key)
{
    uint64_t *words = aligned_alloc(pager_alignment(), FILE_BYTES);
    REQUIRE(words);
    for (size_t i = 0; i < FILE_BYTES / sizeof *words; i++)
        words[i] = random_bits(key, i);
    return (char *)words;
}

static ebb_status move(struct pager *pager, bool is_write, void *memory, uint64_t bytes,
                       uint64_t *checksum)
{
    uint64_t ticket = pager_start(pager, &(struct transfer){is_write, memory, 0, bytes, checksum});
    return pager_await(pager, ticket, &test_error);
}

static void check_round_trip(struct pager *pager)
{
    char *out = random_memory(1), *in = random_memory(2);
    uint64_t checksum, bytes = FILE_BYTES - pager_alignment();
    uint64_t first = pager_start(pager, &(struct transfer){true, out, 0, bytes, &checksum});
    uint64_t second = pager_start(pager, &(struct transfer){false, in, 0, bytes, &checksum});
    CHECK(first > 0 && second > first, "tickets count up");
    REQUIRE_OK(pager_await(pager, second, &test_error));
    CHECK(!memcmp(in, out, bytes), "the read sees the write");
    CHECK(memcmp(in + bytes, out + bytes, pager_alignment()) != 0, "and goes no further");
    pager_close(pager);
    free(out);
    free(in);
}

/* More than the queue holds, on ranges of file and memory that overlap at random. */
static void check_order(struct pager *pager)
{
    char *memory = random_memory(1), *wanted_memory = random_memory(1), *file = random_memory(1);
    uint64_t unit = pager_alignment(), span = 48 * unit;
    REQUIRE_OK(move(pager, true, memory, span, NULL));
    for (uint64_t i = 0; i < 1200; i++) {
        bool is_write = random_bits(i, 0) % 2;
        uint64_t address = random_bits(i, 1) % 44 * unit, offset = random_bits(i, 2) % 44 * unit;
        uint64_t bytes = random_bits(i, 3) % 4 * unit;
        if (is_write && i % 2) /* fresh contents, lest all pages become copies of one */
            address = span + random_bits(i, 4) % 16 * unit;
        pager_start(pager, &(struct transfer){is_write, memory + address, offset, bytes});
        if (is_write)
            memcpy(file + offset, wanted_memory + address, bytes);
        else
            memcpy(wanted_memory + address, file + offset, bytes);
    }
    REQUIRE_OK(pager_drain(pager, &test_error));
    CHECK(!memcmp(memory, wanted_memory, span), "memory is as if they ran one by one");
    REQUIRE_OK(move(pager, false, memory, span, NULL));
    CHECK(!memcmp(memory, file, span), "and so is the file");
    pager_close(pager);
    free(memory);
    free(wanted_memory);
    free(file);
}

static void data_comes_back(void)
{
    check_round_trip(open_on(NULL, 0));
    check_round_trip(open_on(&threads_backend, 0));
}

static void transfers_act_in_the_order_started(void)
{
    check_order(open_on(NULL, 0));
    check_order(open_on(&threads_backend, 0));
}

/* The threads back end, with every third result changed. */
static int (*spoil)(const struct request *request);
static unsigned reaped;

static struct request *faulty_reap(void *state)
{
    struct request *request = threads_backend.reap(state);
    if (request && spoil && reaped++ % 3 == 0)
        request->result = spoil(request);
    return request;
}

static struct pager *open_faulty(int (*fault)(const struct request *request))
{
    static struct backend faulty;
    faulty = threads_backend;
    faulty.reap = faulty_reap;
    spoil = NULL;
    reaped = 0;
    struct pager *pager = open_on(&faulty, 0);
    spoil = fault;
    return pager;
}

static int passing_trouble(const struct request *request)
{
    static const int refusals[] = {-EINTR, -EAGAIN, -EBUSY};
    uint64_t turn = reaped / 3;
    uint32_t kept = turn % 2 ? 0 : (uint32_t)pager_alignment();
    if (!request->is_write)
        memset(request->memory + kept, 0, request->bytes - kept);
    return kept ? (int)kept : refusals[turn / 2 % 3];
}

static void short_and_refused_requests_are_retried(void)
{
    check_round_trip(open_faulty(passing_trouble));
    CHECK(reaped > 16, "%u requests is too few to have met every fault", reaped);
}

static int full_disk(const struct request *request)
{
    return request->is_write ? -ENOSPC : request->result;
}

static int broken_device(const struct request *request)
{
    return request->is_write ? request->result : -EIO;
}

static int no_progress(const struct request *request)
{
    return request->is_write ? request->result : 0;
}

static int flipped_bit(const struct request *request)
{
    if (!request->is_write)
        request->memory[request->bytes - 1] ^= 1;
    return request->result;
}

static void check_sticky(int (*fault)(const struct request *request), const char *words)
{
    struct pager *pager = open_faulty(fault);
    char *memory = random_memory(1);
    uint64_t checksum;
    pager_start(pager, &(struct transfer){true, memory, 0, FILE_BYTES, &checksum});
    CHECK_FAILS(move(pager, false, memory, FILE_BYTES, &checksum), EBB_FAILED, words);
    unsigned reaped_before = reaped;
    CHECK_FAILS(move(pager, true, memory, FILE_BYTES, &checksum), EBB_FAILED, words);
    CHECK_FAILS(pager_drain(pager, &test_error), EBB_FAILED, test_path(""));
    CHECK(reaped == reaped_before, "nothing is issued after a failure");
    free(memory);
    pager_close(pager);
}

static void failures_stick_and_name_the_folder(void)
{
    check_sticky(full_disk, "No space left on device. Make space");
    check_sticky(broken_device, "Input/output error");
    check_sticky(no_progress, "Input/output error");
    check_sticky(flipped_bit, "wrong checksum");
}

static void swapped_pieces_fail_the_checksum(void)
{
    struct pager *pager = open_on(NULL, 0);
    char *memory = random_memory(1);
    uint64_t checksum;
    pager_start(pager, &(struct transfer){true, memory, 0, 2 * MIB, &checksum});
    pager_start(pager, &(struct transfer){true, memory, MIB, MIB});
    pager_start(pager, &(struct transfer){true, memory + MIB, 0, MIB});
    CHECK_FAILS(move(pager, false, memory, 2 * MIB, &checksum), EBB_FAILED, "wrong checksum");
    pager_close(pager);
    free(memory);
}

/* Only the lower bound is checked, which a busy machine cannot break. */
static void idle_time_earns_no_credit(void)
{
    struct pager *pager = open_on(NULL, 40.0 * MIB);
    char *memory = random_memory(1);
    usleep(100000);
    double start = clock_seconds();
    pager_start(pager, &(struct transfer){true, memory, 0, 2 * MIB});
    REQUIRE_OK(move(pager, false, memory, 2 * MIB, NULL));
    CHECK(clock_seconds() - start >= 0.1, "4 MiB at 40 MiB a second takes 0.1 s");
    pager_close(pager);
    free(memory);
}

static void a_full_disk_is_a_message_and_not_a_signal(void)
{
    struct pager *pager = open_on(NULL, 0), *other = open_on(&threads_backend, 0);
    char *memory = random_memory(1);
    CHECK_FAILS(pager_reserve(pager, GIB * GIB, &test_error), EBB_FAILED, "no space");

    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * MIB, before.rlim_max});
    CHECK_FAILS(pager_reserve(pager, 2 * FILE_BYTES, &test_error), EBB_FAILED, "ulimit -f");
    CHECK(move(pager, true, memory, MIB, NULL) == EBB_OK, "a refused reservation is not sticky");
    CHECK_FAILS(move(pager, true, memory, FILE_BYTES, NULL), EBB_FAILED, "Make space");
    CHECK_FAILS(move(other, true, memory, FILE_BYTES, NULL), EBB_FAILED, "Make space");
    setrlimit(RLIMIT_FSIZE, &before);
    pager_close(pager);
    pager_close(other);
    free(memory);
}

/* ---- Extents ---- */

#define EXTENT_FILE_BYTES (2 * MIB + 1001)

/* A user's file, whose last block is short. */
struct source {
    char *contents;
    struct file file, direct;
};

static struct source open_source(void)
{
    struct source source = {random_memory(7)};
    REQUIRE_OK(output_whole(test_path("weights"), source.contents, EXTENT_FILE_BYTES, &test_error));
    REQUIRE_OK(file_open(test_path("weights"), &source.file, &test_error));
    REQUIRE_OK(extent_file_open(&source.file, &source.direct, &test_error));
    file_drop_cache(&source.file, 0, EXTENT_FILE_BYTES);
    return source;
}

static void close_source(struct source *source)
{
    file_close(&source->direct);
    file_close(&source->file);
    free(source->contents);
}

static ebb_status read_extent(struct pager *pager, struct pager_extent extent, char *memory,
                              uint64_t *checksum)
{
    struct transfer transfer = {false,    memory,          0, extent_bytes(&extent),
                                checksum, .extent = extent};
    return pager_await(pager, pager_start(pager, &transfer), &test_error);
}

static void check_extents(struct pager *pager, const struct source *source, const struct file *file)
{
    const struct pager_extent extents[] = {
        {file, 0, 1, 1, 1, 1},
        {file, 4095, 2, 2, 1, 1},
        {file, 3, EXTENT_FILE_BYTES - 3, EXTENT_FILE_BYTES - 3, 1, 1},
        {file, 1, 34 * 20000, 34 * 20000, 1, 34},
        {file, 77, 1000, 3001, 600, 4},
        {file, 4097, 300 * KIB, 700 * KIB + 1, 3, 2},
    };
    char *memory = random_memory(1);
    for (const struct pager_extent *extent = extents; extent < extents + COUNT_OF(extents);
         extent++) {
        uint64_t checksum = 0, bytes = extent_bytes(extent), wrong_runs = 0;
        for (int reading = 0; reading < 2; reading++) {
            memset(memory, 0x55, bytes + 2);
            REQUIRE_OK(read_extent(pager, *extent, memory + 1, &checksum));
            for (uint64_t run = 0; run < extent->runs; run++)
                wrong_runs += memcmp(memory + 1 + run * extent->run_bytes,
                                     source->contents + extent->offset + run * extent->stride_bytes,
                                     extent->run_bytes) != 0;
        }
        CHECK(wrong_runs == 0 && memory[0] == 0x55 && memory[bytes + 1] == 0x55, "extent %td",
              extent - extents);
    }
    pager_close(pager);
    free(memory);
}

static size_t cached_pages(const struct file *file)
{
    unsigned char states[EXTENT_FILE_BYTES / 4096 + 1] = {0};
    void *view = mmap(NULL, EXTENT_FILE_BYTES, PROT_READ, MAP_SHARED, file->descriptor, 0);
    REQUIRE(view != MAP_FAILED && mincore(view, EXTENT_FILE_BYTES, states) == 0);
    munmap(view, EXTENT_FILE_BYTES);
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(states); i++)
        count += states[i] & 1;
    return count;
}

static void extents_are_read_at_any_alignment(void)
{
    struct source source = open_source();
    size_t cached_before = cached_pages(&source.file);
    check_extents(open_on(NULL, 0), &source, &source.direct);
    check_extents(open_on(&threads_backend, 0), &source, &source.direct);
    CHECK(cached_pages(&source.file) <= cached_before, "they stay out of the page cache");
    check_extents(open_on(NULL, 0), &source, &source.file); /* as without direct I/O */
    close_source(&source);
}

static void reading_extents_needs_no_page_file(void)
{
    struct source source = open_source();
    struct pager_options options = {test_path("absent"), .defers_file = true};
    struct pager *pager;
    uint64_t written_bytes = tally_thread_bytes();
    REQUIRE_OK(pager_open(&options, &pager, &test_error));
    CHECK_FAILS(pager_reserve(pager, MIB, &test_error), EBB_INVALID, "absent: No such file");
    check_extents(pager, &source, &source.direct);
    CU_ASSERT(tally_thread_bytes() == written_bytes);
    close_source(&source);
}

static void a_changed_or_failing_file_is_named(void)
{
    enum { CHANGED, CUT_SHORT, UNREADABLE, DAMAGES };
    for (int damage = CHANGED; damage < DAMAGES; damage++) {
        struct source source = open_source();
        struct pager *pager = open_faulty(NULL);
        struct pager_extent extent = {&source.direct, 5, 2 * MIB, 2 * MIB, 1, 1};
        char *memory = random_memory(1);
        uint64_t checksum = 0;
        REQUIRE_OK(read_extent(pager, extent, memory, &checksum));
        int writer = open(test_path("weights"), O_WRONLY);
        if (damage == CHANGED)
            REQUIRE(pwrite(writer, (char[]){(char)~source.contents[MIB]}, 1, MIB) == 1);
        if (damage == CUT_SHORT)
            REQUIRE(ftruncate(writer, 2 * MIB + 4) == 0);
        close(writer);
        spoil = damage == UNREADABLE ? broken_device : NULL;
        CHECK_FAILS(read_extent(pager, extent, memory, &checksum), EBB_FAILED,
                    damage == UNREADABLE ? "weights: Input/output error" : "weights has changed");
        CHECK(!strstr(test_error.message, "page_dir"), "the page folder is not to blame");
        pager_close(pager);
        free(memory);
        close_source(&source);
    }
}

enum { CHILD_PASSED, CHILD_FAILED, CHILD_HAS_NO_SECCOMP };

static int open_without(unsigned system_call)
{
    if (!refuse_call(system_call))
        return CHILD_HAS_NO_SECCOMP;
    struct pager *pager;
    struct pager_options options = {test_path(""), EBB_IO_URING};
    if (pager_open(&options, &pager, &test_error) != EBB_INVALID ||
        !strstr(test_error.message, "io_backend=threads"))
        return CHILD_FAILED;
    struct pager_history history = {0};
    options.backend = EBB_IO_AUTO;
    options.history = &history;
    if (pager_open(&options, &pager, NULL) != EBB_OK)
        return CHILD_FAILED;
    bool fell_back = !strcmp(pager_backend(pager), "threads") &&
                     strstr(history.notice.message, "io_uring is unavailable");
    pager_close(pager);
    return fell_back ? CHILD_PASSED : CHILD_FAILED;
}

static void a_refused_ring_falls_back_unless_demanded(void)
{
    const unsigned calls[] = {SYS_io_uring_setup, SYS_io_uring_enter};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        pid_t child = fork();
        if (child == 0)
            _exit(open_without(calls[i]));
        int status;
        REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status));
        if (WEXITSTATUS(status) == CHILD_HAS_NO_SECCOMP)
            test_skip("no seccomp");
        else
            CHECK(WEXITSTATUS(status) == CHILD_PASSED, "without system call %u", calls[i]);
    }
}

static void bad_options_are_refused(void)
{
    struct pager *pager;
    struct pager_options options = {test_path("absent"), EBB_IO_URING};
    CHECK_FAILS(pager_open(&options, &pager, &test_error), EBB_INVALID, "absent: No such file");
    CHECK(!strstr(test_error.message, "io_uring"), "the back end is not to blame");
    options = (struct pager_options){test_path(""), EBB_IO_AUTO, -1};
    CHECK_FAILS(pager_open(&options, &pager, &test_error), EBB_INVALID, "I/O limit");
}

static void storage_is_named_by_device_and_not_by_folder(void)
{
    char name[80], parent[80], other[80];
    REQUIRE_OK(pager_storage_name(test_path(""), name, sizeof name, &test_error));
    REQUIRE_OK(pager_storage_name(test_path(".."), parent, sizeof parent, &test_error));
    REQUIRE_OK(pager_storage_name("/proc", other, sizeof other, &test_error));
    CHECK(!strcmp(name, parent) && strcmp(name, other) != 0, "%s, %s, %s", name, parent, other);
    CHECK(!strpbrk(name, "/ \n"), "%s can be part of a file's name", name);
}

TEST_MAIN(TEST(data_comes_back), TEST(transfers_act_in_the_order_started),
          TEST(short_and_refused_requests_are_retried), TEST(failures_stick_and_name_the_folder),
          TEST(swapped_pieces_fail_the_checksum), TEST(idle_time_earns_no_credit),
          TEST(a_full_disk_is_a_message_and_not_a_signal), TEST(extents_are_read_at_any_alignment),
          TEST(reading_extents_needs_no_page_file), TEST(a_changed_or_failing_file_is_named),
          TEST(a_refused_ring_falls_back_unless_demanded), TEST(bad_options_are_refused),
          TEST(storage_is_named_by_device_and_not_by_folder))
