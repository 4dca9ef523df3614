/* Whole runs on storage that is late, stalled or refused, and on kernels with larger pages. */
#include "base/clock.h"
#include "base/pool.h"
#include "base/sizes.h"
#include "io/pager.h"
#include "tests/faults/faults.h"
#include "tests/faults/run.h"
#include "tests/support/refuse_call.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Of the run's result when nothing pages. */
static uint64_t wanted_digest(void)
{
    struct run run = paged_run(EBB_IO_THREADS);
    run.options.budget_bytes = 256 * MIB;
    REQUIRE_OK(run_whole(&run, &test_error));
    REQUIRE(run.forecast.paged_in_bytes == 0);
    return file_digest(run.result);
}

static void check_paged_run(struct run *run, uint64_t digest)
{
    run_clear(run);
    REQUIRE_OK(run_whole(run, &test_error));
    CU_ASSERT(run->forecast.paged_out_bytes > 0 && file_digest(run->result) == digest);
    CU_ASSERT(run->forecast.ram_bytes <= run->options.budget_bytes);
}

static const enum ebb_io_backend backends[] = {EBB_IO_THREADS, EBB_IO_AUTO};

static void completions_come_late_and_out_of_order(void)
{
    uint64_t digest = wanted_digest();
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        struct run run = paged_run(backends[i]);
        check_paged_run(&run, digest);
        uint64_t overtaken = faults_overtaken();
        faults_arm(FAULT_LATE, 1, true);
        check_paged_run(&run, digest);
        faults_disarm();
        CU_ASSERT(faults_overtaken() > overtaken);
    }
}

static void every_transfer_meets_passing_trouble(void)
{
    uint64_t digest = wanted_digest();
    struct run run = paged_run(EBB_IO_AUTO);
    check_paged_run(&run, digest);
    faults_arm(FAULT_PASSING, 1, true);
    check_paged_run(&run, digest);
    CU_ASSERT(faults_disarm() > 0);
}

static void pages_of_16_and_64_kib_give_the_same_weights(void)
{
    uint64_t digest = wanted_digest();
    for (faults_page_bytes = 16 * KIB; faults_page_bytes <= (long)(64 * KIB);
         faults_page_bytes *= 4) {
        REQUIRE(pager_alignment() == (uint64_t)faults_page_bytes);
        for (size_t i = 0; i < COUNT_OF(backends); i++) {
            struct run run = paged_run(backends[i]);
            if (backends[i] == EBB_IO_AUTO)
                run.options.solver = NULL;
            check_paged_run(&run, digest);
            CU_ASSERT(run.forecast.paged_out_bytes % pager_alignment() == 0);
        }
    }
    faults_page_bytes = 0;
    CU_ASSERT(faults_misaligned() == 0);
}

static void extents_bear_late_and_short_reads_and_large_pages(void)
{
    struct run run = rereading_run(EBB_IO_THREADS);
    run.options.budget_bytes = 256 * MIB;
    REQUIRE_OK(run_whole(&run, &test_error));
    uint64_t digest = file_digest(run.result);
    const enum fault faults[] = {FAULT_LATE, FAULT_PASSING};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        faults_page_bytes = i ? 16 * KIB : 0;
        run = rereading_run(backends[i]);
        run_clear(&run);
        faults_arm(faults[i], 1, true);
        REQUIRE_OK(run_whole(&run, &test_error));
        CU_ASSERT(faults_disarm() > 0 && run.forecast.paged_in_bytes > 0);
        CU_ASSERT(file_digest(run.result) == digest);
    }
    faults_page_bytes = 0;
    CU_ASSERT(faults_misaligned() == 0);
}

/* `body` returns whether all went well. */
static void check_in_child(bool (*body)(struct run *run, uint64_t number), struct run run,
                           uint64_t number)
{
    run_clear(&run);
    pid_t child = fork();
    if (child == 0) {
        alarm(200);
        unsigned earlier_failures = CU_get_number_of_failures();
        /* A check that fails here, as an unexpected skip does, is lost with this process. */
        bool passed = body(&run, number) && CU_get_number_of_failures() == earlier_failures;
        if (!passed)
            printf("%s ", test_error.message);
        _exit(!passed);
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0, "wait status %d", status);
}

/* When the device wakes at last, the pager must find its memory there, and then tidy up. */
static bool survives_stall(struct run *run, uint64_t call)
{
    run->options.io_timeout_seconds = 1.5;
    faults_arm(FAULT_STALL, call, false);
    if (run_whole(run, &test_error) != EBB_FAILED || !strstr(test_error.message, "has stalled") ||
        !strstr(test_error.message, "1.5 s") || run->saved_checkpoints == 0)
        return false;
    faults_end_stall();
    while (faults_live_blocks() > 1) /* the arena's addresses stay taken */
        usleep(1000);
    return true;
}

static void a_stalled_device_ends_the_run(void)
{
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        struct run run = paged_run(backends[i]);
        REQUIRE_OK(run_whole(&run, &test_error));
        faults_arm(FAULT_STALL, UINT64_MAX, false);
        REQUIRE_OK(run_whole(&run, &test_error));
        check_in_child(survives_stall, run, faults_disarm() * (4 + i) / 6);
    }
}

static void a_slow_device_has_not_stalled(void)
{
    struct pager *pager;
    struct pager_options options = {test_path(""), EBB_IO_AUTO, 600 * KIB, 1};
    static _Alignas(65536) char memory[768 * KIB];
    REQUIRE_OK(pager_open(&options, &pager, &test_error));
    pager_start(pager, &(struct transfer){true, memory, 0, sizeof memory});
    CU_ASSERT(pager_drain(pager, &test_error) == EBB_OK);
    pager_close(pager);
}

static bool trains_without_uring(struct run *run, uint64_t digest)
{
    if (!refuse_call(SYS_io_uring_setup)) {
        test_skip("no seccomp");
        return true;
    }
    /* Measuring the storage opens a second page file. */
    run->options.remeasure = true;
    return run_whole(run, &test_error) == EBB_OK && run->uring_notices == 1 &&
           strcmp(run->forecast.io_backend, "threads") == 0 && file_digest(run->result) == digest;
}

static void refused_io_uring_is_said_once(void)
{
    check_in_child(trains_without_uring, paged_run(EBB_IO_AUTO), wanted_digest());
}

static void do_nothing(void *context, size_t item, int worker)
{
    (void)context, (void)item, (void)worker;
}

/* The kernel's letter for a thread's state follows its name. */
static bool others_are_asleep(void)
{
    glob_t found = {0};
    glob("/proc/self/task/*/stat", 0, NULL, &found);
    size_t awake = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char line[256] = "";
        FILE *file = fopen(found.gl_pathv[i], "r");
        awake += file && fgets(line, sizeof line, file) && strstr(line, ") R ");
        if (file)
            fclose(file);
    }
    globfree(&found);
    return awake == 1;
}

static void *await_storage(void *pager)
{
    pager_drain(pager, NULL);
    return NULL;
}

/* A thread that spins is always runnable, however busy the machine is. */
static void threads_sleep_while_they_wait_for_storage(void)
{
    static _Alignas(65536) char memory[256 * KIB];
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        struct pool *pool;
        struct pager *pager;
        pthread_t caller;
        REQUIRE_OK(pool_create(3, NULL, &pool, &test_error));
        REQUIRE_OK(
            pager_open(&(struct pager_options){test_path(""), backends[i], sizeof memory * 2},
                       &pager, &test_error));
        pool_run(pool, 16, do_nothing, NULL);
        struct ebb_action_time time = {0};
        pager_start(pager, &(struct transfer){true, memory, 0, sizeof memory, NULL, &time});
        REQUIRE(thread_start(&caller, NULL, await_storage, pager) == 0);
        double asleep_seconds = 0;
        for (int looks = 0; looks < 5000 && asleep_seconds == 0; looks++, usleep(2000))
            asleep_seconds = others_are_asleep() ? clock_seconds() : 0;
        pthread_join(caller, NULL);
        CHECK(asleep_seconds > 0 && asleep_seconds < time.end_seconds,
              "all slept at once before the transfer ended");
        pager_close(pager);
        pool_destroy(pool);
    }
}

TEST_MAIN(TEST(completions_come_late_and_out_of_order), TEST(every_transfer_meets_passing_trouble),
          TEST(pages_of_16_and_64_kib_give_the_same_weights),
          TEST(extents_bear_late_and_short_reads_and_large_pages),
          TEST(a_stalled_device_ends_the_run), TEST(a_slow_device_has_not_stalled),
          TEST(refused_io_uring_is_said_once), TEST(threads_sleep_while_they_wait_for_storage))
