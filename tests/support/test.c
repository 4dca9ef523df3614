#include "tests/support/test.h"

#include "base/random.h"
#include "base/region.h"

#include <CUnit/Basic.h>
#include <ftw.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ebb_error test_error;

static struct region strings;
static char folder[] = "/var/tmp/ebbtrain-test-XXXXXX";

bool test_check(bool passed, const char *file, int line, const char *format, ...)
{
    char message[2400] = "";
    if (!passed) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
    }
    CU_assertImplementation(passed, (unsigned)line, message, file, "", CU_FALSE);
    return passed;
}

void test_stop(const char *file, int line, const char *message)
{
    CU_assertImplementation(CU_FALSE, (unsigned)line, message, file, "", CU_TRUE);
    abort(); /* not reached: CUnit jumps out of the test */
}

void test_check_failure(ebb_status got, ebb_status wanted, const char *words, const char *file,
                        int line)
{
    test_check(got == wanted && strstr(test_error.message, words), file, line,
               "wanted status %d and \"%s\", got status %d and \"%s\"", wanted, words, got,
               got == EBB_OK ? "" : test_error.message);
    if (got != EBB_OK && ebb_get_spelling() == EBB_SPELL_AS_SETTINGS && !strstr(words, "--"))
        test_check(!strstr(test_error.message, " --") && strncmp(test_error.message, "--", 2) != 0,
                   file, line, "\"%s\" names a flag of the command", test_error.message);
}

float random_normal(uint64_t key, uint64_t index)
{
    float number;
    random_normals(key, index, 1, &number);
    return number;
}

double relative_difference(const float *got, const float *wanted, size_t count)
{
    double difference = 0, magnitude = 1e-30;
    for (size_t i = 0; i < count; i++) {
        if (isnan(got[i]) || isnan(wanted[i]))
            return INFINITY;
        if (got[i] != wanted[i])
            difference = fmax(difference, fabs((double)got[i] - wanted[i]));
        if (isfinite(wanted[i]))
            magnitude = fmax(magnitude, fabsf(wanted[i]));
    }
    return difference / magnitude;
}

const char *test_path(const char *name)
{
    return region_format(&strings, "%s/%s", folder, name);
}

const char *fixture_path(const char *name)
{
    return region_format(&strings, "%s/%s", FIXTURE_DIR, name);
}

static bool is_listed(const char *list, const char *item)
{
    return strstr(region_format(&strings, ";%s;", list), region_format(&strings, ";%s;", item));
}

void test_skip(const char *reason)
{
    const char *expected = getenv("EBB_EXPECTED_SKIPS");
    printf("skipped (%s) ", reason);
    CHECK(!expected || is_listed(expected, reason), "EBB_EXPECTED_SKIPS does not list \"%s\"",
          reason);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

/* Each case starts with empty write accounts, which are never the developer's own. */
static void use_fresh_state(void)
{
    static unsigned cases;
    char path[sizeof folder + 32];
    snprintf(path, sizeof path, "%s/.state/%u", folder, cases++);
    setenv("XDG_STATE_HOME", path, 1);
}

int test_main(int argc, char **argv, const struct test *tests, size_t count)
{
    if (!mkdtemp(folder) || CU_initialize_registry() != CUE_SUCCESS)
        return 1;
    setenv("XDG_CACHE_HOME", folder, 1);
    setvbuf(stdout, NULL, _IONBF, 0);
    CU_pSuite suite =
        CU_add_suite_with_setup_and_teardown(argv[0], NULL, NULL, use_fresh_state, NULL);
    for (size_t i = 0; i < count; i++)
        if (argc < 2 || strstr(tests[i].name, argv[1]))
            CU_add_test(suite, tests[i].name, tests[i].run);
    CU_basic_set_mode(CU_BRM_VERBOSE);
    CU_basic_run_tests();
    bool passed = CU_get_number_of_tests_run() > 0 && CU_get_number_of_failures() == 0;
    CU_cleanup_registry();
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    region_free(&strings);
    return passed ? 0 : 1;
}
