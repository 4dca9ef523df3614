/* The parser and the help, which read the table of flags. */
#include "base/random.h"
#include "tools/flags/table.h"

#include <stdio.h>
#include <string.h>

static const char *const group_titles[] = {"Input",    "Limits",      "Planning",       "Storage",
                                           "Training", "Fine-tuning", "Several boards", "Results"};

static const struct flag *find_flag(const char *name, size_t length)
{
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++)
        if (strncmp(flag->name, name, length) == 0 && !flag->name[length])
            return flag;
    return NULL;
}

static bool was_given(const struct arguments *arguments, const struct flag *flag)
{
    return arguments->given[flag - flags];
}

uint64_t hash_text(uint64_t key, const char *text)
{
    for (; *text; text++)
        key = random_bits(key, (unsigned char)*text);
    return key;
}

/* Takes the flag at **cursor, and moves the cursor onto its value if that is a word of its own. */
static ebb_status parse_flag(char ***cursor, struct arguments *arguments, ebb_error *error)
{
    const char *word = **cursor;
    size_t length = strcspn(word, "=");
    const struct flag *flag = find_flag(word, length);
    if (!flag)
        return fail(error, EBB_INVALID, "unknown flag %.*s; --help lists the flags", (int)length,
                    word);

    const char *value = word[length] ? word + length + 1 : NULL;
    if (value && !flag->value)
        return fail(error, EBB_INVALID, "%s takes no value", flag->name);
    const char *next = (*cursor)[1];
    if (flag->value && !value && next && strncmp(next, "--", 2) != 0)
        value = *++*cursor;
    if (flag->value && (!value || !*value))
        return fail(error, EBB_INVALID, "%s needs a value: %s %s", flag->name, flag->name,
                    flag->value);

    value = value ? value : "";
    if (!vector_push(&arguments->in_order, (struct given_flag){flag, value}))
        return fail_memory(error);
    ebb_status status = flag->parse(flag, value, (char *)arguments + flag->offset, error);
    if (status != EBB_OK)
        error_prefix(error, "%s %s", flag->name, value);
    arguments->given[flag - flags] = true;
    if (flag->group == TRAINING || flag->group == FINE_TUNING)
        arguments->settings_hash += hash_text(hash_text(0, flag->name), value);
    return status;
}

ebb_status flags_parse(char **words, struct arguments *arguments, ebb_error *error)
{
    *arguments = (struct arguments){.optimizer = -1,
                                    .learning_rate = -1,
                                    .momentum = -1,
                                    .weight_decay = -1,
                                    .accumulate = 1,
                                    .control = NO_CONTROL};
    for (bool flags_ended = false; *words; words++) {
        const char *word = *words;
        if (flags_ended || word[0] != '-') {
            if (arguments->model)
                return fail(error, EBB_INVALID, "unexpected argument %s: the model is %s", word,
                            arguments->model);
            arguments->model = word;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            arguments->help = true;
        } else {
            TRY(parse_flag(&words, arguments, error));
        }
    }
    return EBB_OK;
}

void flags_free(struct arguments *arguments)
{
    vector_free(&arguments->train);
    vector_free(&arguments->freeze);
    vector_free(&arguments->in_order);
}

static bool is_outside_budget(const char *solver)
{
    return solver && (strcmp(solver, "milp") == 0 || strcmp(solver, "lp-round") == 0);
}

ebb_status flags_check(const struct arguments *arguments, unsigned use, const char *what,
                       ebb_error *error)
{
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!was_given(arguments, flag))
            continue;
        if (!(flag->uses & use))
            return fail(error, EBB_INVALID, "%s does not apply to %s; --help lists what does",
                        flag->name, what);
        const struct flag *needed =
            flag->needs ? find_flag(flag->needs, strlen(flag->needs)) : NULL;
        if (needed && needed->uses & use && !was_given(arguments, needed))
            return fail(error, EBB_INVALID, "%s needs %s", flag->name, flag->needs);
    }
    if (is_outside_budget(arguments->solver) && !(use & (FOR_PLAN | FOR_PROBLEM)))
        return fail(error, EBB_INVALID,
                    "--solver %s does not keep to the budget while it solves, so it is for `plan` "
                    "alone. Save its plan with `plan --out FILE`, and run it with `train --plan "
                    "FILE`",
                    arguments->solver);
    if (arguments->plan && arguments->solver)
        return fail(error, EBB_INVALID, "--plan takes the place of solving; leave out --solver");
    return EBB_OK;
}

void flags_print_help(unsigned use, const char *(*solver_name)(size_t index))
{
    const struct flag *previous = NULL;
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!(flag->uses & use))
            continue;
        if (!previous || previous->group != flag->group)
            printf("\n%s\n", group_titles[flag->group]);
        printf("  %s %-*s %s", flag->name, 22 - (int)strlen(flag->name),
               flag->value ? flag->value : "", flag->help);
        for (size_t i = 0; flag->lists_solvers && solver_name(i); i++)
            printf("%s %s", i ? "," : "", solver_name(i));
        putchar('\n');
        previous = flag;
    }
    puts("\nSizes take K, M or G, which are binary.");
}
