/* ebbtrain-prover: proves the library's substitutions, finds others, or decides a given claim. */
#include "prover/catalog.h"
#include "prover/enumerate.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CLAIM_SECONDS 15

enum { EXIT_NOT_PROVED = 1, EXIT_USAGE };

static const char usage[] =
    "ebbtrain-prover check          prove every shipped rule and kind of slicing\n"
    "ebbtrain-prover enumerate [N]  pair graphs of up to N operators (default 3), and prove them\n"
    "ebbtrain-prover prove CLAIM    decide a claim, such as 'x[2,3]; relu(relu(x)) == relu(x)'\n"
    "\n"
    "A proof is over the reals, for all values, at the claim's shapes.\n"
    "See docs/internals/rewrite-rules.md.\n";

static int report(const ebb_error *error, int exit_status)
{
    (void)fprintf(stderr, "ebbtrain-prover: %s\n", error->message);
    return exit_status;
}

static int decide(struct prover *prover, const struct listed_claim *claim)
{
    struct finding finding;
    ebb_error error;
    if (prove(prover, claim->text, &finding, &error) != EBB_OK)
        return report(&error, EXIT_USAGE);
    if (claim->subject)
        printf("%-10s %s: %s\n", verdict_name(finding.verdict), claim->subject, claim->aspect);
    else
        puts(verdict_name(finding.verdict));
    if (finding.verdict == REFUTED)
        puts(finding.counterexample);
    return finding.verdict == PROVED ? EXIT_SUCCESS : EXIT_NOT_PROVED;
}

static void give_up(int signal_number)
{
    (void)signal_number;
    static const char verdict[] = "undecided\n";
    _exit(write(STDOUT_FILENO, verdict, sizeof verdict - 1) < 0 ? EXIT_USAGE : EXIT_NOT_PROVED);
}

/* Z3's own limit is for one query, and does not hold while it expands a polynomial. */
static int decide_in_time(struct prover *prover, const char *text)
{
    (void)signal(SIGALRM, give_up);
    alarm(CLAIM_SECONDS);
    return decide(prover, &(struct listed_claim){.text = text});
}

static int check(struct prover *prover)
{
    bool failed = false;
    for (size_t i = 0; catalog_at(i); i++)
        failed |= decide(prover, catalog_at(i)) != EXIT_SUCCESS;
    for (size_t i = 0; rule_at(i) && !failed; i++) {
        ebb_error error;
        if (catalog_check_rule(prover, rule_at(i), &error) != EBB_OK)
            return report(&error, EXIT_NOT_PROVED);
        if (rule_at(i)->proof == PROOF_NONE)
            printf("%-10s %s: out of reach, and marked so\n", "unproved", rule_at(i)->name);
    }
    return failed ? EXIT_NOT_PROVED : EXIT_SUCCESS;
}

static void print_pair(void *context, const char *left, const char *right, enum verdict verdict)
{
    (void)context;
    printf("%-10s %s == %s\n", verdict_name(verdict), left, right);
}

static int find_pairs(struct prover *prover, const char *operators)
{
    struct enumeration found = {strlen(operators) == 1 ? operators[0] - '0' : 0, print_pair};
    ebb_error error;
    if (enumerate(prover, &found, &error) != EBB_OK)
        return report(&error, EXIT_USAGE);
    printf("%zu graphs. Of the pairs with one fingerprint, %zu are proved, %zu refuted and %zu "
           "undecided.\n",
           found.graphs, found.pairs[PROVED], found.pairs[REFUTED], found.pairs[UNDECIDED]);
    return EXIT_SUCCESS;
}

static int run(struct prover *prover, int argc, char **argv)
{
    const char *command = argc > 1 ? argv[1] : "";
    if (argc == 2 && strcmp(command, "check") == 0)
        return check(prover);
    if (argc <= 3 && strcmp(command, "enumerate") == 0)
        return find_pairs(prover, argc == 3 ? argv[2] : "3");
    if (argc == 3 && strcmp(command, "prove") == 0)
        return decide_in_time(prover, argv[2]);
    bool asked = strcmp(command, "--help") == 0;
    (void)fputs(usage, asked ? stdout : stderr);
    return asked ? EXIT_SUCCESS : EXIT_USAGE;
}

int main(int argc, char **argv)
{
    struct prover *prover = prover_new();
    if (!prover)
        return report(&(ebb_error){.message = "out of memory"}, EXIT_USAGE);
    int exit_status = run(prover, argc, argv);
    prover_free(prover);
    return exit_status;
}
