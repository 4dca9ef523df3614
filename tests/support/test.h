/* Each test file is one program: it lists its CUnit tests in TEST_MAIN. */
#ifndef TESTS_SUPPORT_TEST_H
#define TESTS_SUPPORT_TEST_H

#include <CUnit/CUnit.h>
#include <ebbtrain/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct test {
    const char *name;
    void (*run)(void);
};

// clang-format off
#define TEST(function) {#function, function}
// clang-format on

/* With an argument, the program runs only the tests whose names contain it. */
#define TEST_MAIN(...)                                                                             \
    int main(int argc, char **argv)                                                                \
    {                                                                                              \
        static const struct test tests[] = {__VA_ARGS__};                                          \
        return test_main(argc, argv, tests, sizeof tests / sizeof *tests);                         \
    }

int test_main(int argc, char **argv, const struct test *tests, size_t count);

/* Pass it to the call inside REQUIRE_OK and CHECK_FAILS. */
extern ebb_error test_error;

/* CHECK goes on after a failure, and prints the message; REQUIRE ends the test. */
#define CHECK(condition, ...) test_check(condition, __FILE__, __LINE__, __VA_ARGS__)
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)CHECK(true, "-") : test_stop(__FILE__, __LINE__, #condition))
#define REQUIRE_OK(call)                                                                           \
    ((call) == EBB_OK ? (void)CHECK(true, "-") : test_stop(__FILE__, __LINE__, test_error.message))

/* The call fails with that status, and a message that contains `words` and names no flag. */
#define CHECK_FAILS(call, status, words) test_check_failure(call, status, words, __FILE__, __LINE__)

bool test_check(bool passed, const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
_Noreturn void test_stop(const char *file, int line, const char *message);
void test_check_failure(ebb_status got, ebb_status wanted, const char *words, const char *file,
                        int line);

/* One element of random_normals(). */
float random_normal(uint64_t key, uint64_t index);

/* The largest difference, over the largest wanted magnitude or 1e-30. NaN gives infinity. */
double relative_difference(const float *got, const float *wanted, size_t count);

/*
 * A path in a folder of this program's own, on disk, which is removed at exit and is also
 * XDG_CACHE_HOME. The string lasts until exit.
 */
const char *test_path(const char *name);

/* The same for a file under tests/fixtures. */
const char *fixture_path(const char *name);

/*
 * Reports that this machine cannot run a check. The test then returns. Where EBB_EXPECTED_SKIPS is
 * set, it lists reasons between semicolons, and any other is a failure.
 */
void test_skip(const char *reason);

#endif
