/* The prover proves what the library claims, and refutes what is false. */
#include "base/sizes.h"
#include "prover/catalog.h"
#include "prover/enumerate.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <string.h>

static struct finding finding_of(const char *text)
{
    struct prover *prover = prover_new();
    REQUIRE(prover);
    struct finding finding;
    ebb_status status = prove(prover, text, &finding, &test_error);
    prover_free(prover);
    REQUIRE_OK(status);
    return finding;
}

static void every_listed_claim_is_proved(void)
{
    for (size_t i = 0; catalog_at(i); i++)
        CHECK(finding_of(catalog_at(i)->text).verdict == PROVED, "%s (%s) is not proved",
              catalog_at(i)->subject, catalog_at(i)->aspect);
}

/* So none of them is proved because its assumptions contradict each other. */
static void a_spoiled_claim_is_refuted(void)
{
    for (size_t i = 0; catalog_at(i); i++) {
        char text[1024];
        (void)snprintf(text, sizeof text, "%s + 1", catalog_at(i)->text);
        CHECK(finding_of(text).verdict == REFUTED, "not refuted: %s", text);
    }
}

static void descriptors_claim_what_is_delivered(void)
{
    struct prover *prover = prover_new();
    REQUIRE(prover);
    for (size_t i = 0; rule_at(i); i++)
        CHECK(catalog_check_rule(prover, rule_at(i), &test_error) == EBB_OK, "%s",
              test_error.message);
    struct rule boastful = {"reorder-all", .proof = PROOF_SMALL_SHAPES};
    struct rule modest = {"fuse-bias", .proof = PROOF_NONE};
    CHECK_FAILS(catalog_check_rule(prover, &boastful, &test_error), EBB_INVALID, "has no claim");
    CHECK_FAILS(catalog_check_rule(prover, &modest, &test_error), EBB_INVALID, "does not say so");
    prover_free(prover);
}

static void planted_rules_are_refuted(void)
{
    static const char *const planted[] = {
        /* Relu before a Reduce */
        "x[1,2], w[2,1]; relu(x @ w) == reduce(relu(partition(x, 1) @ partition(w, 0)))",
        /* A training BatchNorm sliced by batch */
        "x[4,1], e[] > 0; batchnorm(x, e) == combine(batchnorm(partition(x, 0), e), 0)",
        /* Rows without their halo */
        ("x[1,4,1], w[1,3,1]; conv(pad(x, 1, 1), w, 1) == "
         "combine(conv(pad(partition(x, 1), 1, 1), replicate(w), 1), 1)"),
        /* Softmax sliced along its row */
        "x[1,4]; softmax(x, 1) == combine(softmax(partition(x, 1), 1), 1)",
        /* A bias added by each range of a sum */
        "x[1,2], w[2,1], b[1]; x @ w + b == accumulate(pipeline(x, 1) @ pipeline(w, 0) + b)",
    };
    for (size_t i = 0; i < COUNT_OF(planted); i++) {
        struct finding finding = finding_of(planted[i]);
        CHECK(finding.verdict == REFUTED && strstr(finding.counterexample, ", where x = "),
              "%s, with \"%s\": %s", verdict_name(finding.verdict), finding.counterexample,
              planted[i]);
    }
}

static void z3_finds_what_samples_miss(void)
{
    struct finding finding = finding_of("x[1]; max(x, -1000) == x");
    const char *point = strstr(finding.counterexample, "x = ");
    CHECK(finding.verdict == REFUTED && point && strtod(point + 4, NULL) < -1000, "got \"%s\"",
          finding.counterexample);
}

static void a_true_claim_is_never_refuted(void)
{
    CHECK(finding_of("x[1]; erf(-x) == -erf(x)").verdict == UNDECIDED, "erf is not opaque");
    CHECK(finding_of("x[1] > 0; relu(x) == x").verdict == PROVED, "the declaration is ignored");
    CHECK(finding_of("x[1]; sqrt(x * x) == x").verdict == REFUTED, "a root may be negative");
}

static void note_pair(void *context, const char *left, const char *right, enum verdict verdict)
{
    static const char *const wanted[] = {
        "combine(partition(a, 0), 0) == a",
        "relu(relu(a)) == relu(a)",
        "reduce(replicate(a)) == add(a, a)",
        "matmul(pipeline(a, 0), b) == pipeline(matmul(a, b), 0)",
        "matmul(partition(a, 0), replicate(b)) == partition(matmul(a, b), 0)",
    };
    char pair[600];
    (void)snprintf(pair, sizeof pair, "%s == %s", left, right);
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        *(int *)context += verdict == PROVED && strcmp(pair, wanted[i]) == 0;
}

static void enumeration_finds_known_substitutions(void)
{
    struct prover *prover = prover_new();
    REQUIRE(prover);
    int noted = 0;
    struct enumeration enumeration = {3, note_pair, &noted};
    ebb_status status = enumerate(prover, &enumeration, &test_error);
    prover_free(prover);
    REQUIRE_OK(status);
    CHECK(noted == 5, "%d of the 5 are among %zu proved pairs", noted, enumeration.pairs[PROVED]);
}

static void bad_claims_are_refused(void)
{
    char deep[200] = {0};
    memset(deep, '(', sizeof deep - 1);
    const char *const cases[][2] = {
        {"", "no equation"},
        {"x[2]; y == x", "at character 9: y is not declared"},
        {"x[2]; frob(x) == x", "frob: there is no such operator"},
        {"x[2]; sum(x) == x", "it takes 1 tensors and 1 integers"},
        {"x[2]; sum(x, 9) == x", "has no axis 9"},
        {"x[2]; sum(x, x) == x", "must be an integer"},
        {"x[2], y[3]; x + y == x", "do not fit"},
        {"x[2], y[3]; x == y", "differ in shape"},
        {"x[2,2]; partition(x, 0) @ x == x", "Replicate a whole one"},
        {"x[2]; combine(x, 0) == x", "takes a partitioned"},
        {"x[1]; partition(x, 0) == x", "no room"},
        {"x[2]; grad(x, x * x, x) == x", "a declared tensor"},
        {"x[99999999999,99999999999]", "1 to 256 elements"},
        {"x[2]; x / (x - x) == 7 * x", "divides by zero"},
        {"x[2]; x == x x", "\";\" is missing"},
        {"x[1]; y = x * x * x * x; y = y * y * y * y; y = y * y * y * y; y * y * y", "degree"},
        {deep, "nested over"},
    };
    struct prover *prover = prover_new();
    REQUIRE(prover);
    struct finding finding;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_FAILS(prove(prover, cases[i][0], &finding, &test_error), EBB_INVALID, cases[i][1]);
    prover_free(prover);
}

TEST_MAIN(TEST(every_listed_claim_is_proved), TEST(a_spoiled_claim_is_refuted),
          TEST(descriptors_claim_what_is_delivered), TEST(planted_rules_are_refuted),
          TEST(z3_finds_what_samples_miss), TEST(a_true_claim_is_never_refuted),
          TEST(enumeration_finds_known_substitutions), TEST(bad_claims_are_refused))
