/* Stands in for the prover's tests in a build without it, so that they count as skipped. */
#include "tests/support/test.h"

static void the_rules_are_proved(void)
{
    test_skip("a build without Z3");
}

TEST_MAIN(TEST(the_rules_are_proved))
