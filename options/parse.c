/* From words to arguments, by the table of flags. */
#include "base/random.h"
#include "options/table.h"

#include <string.h>

const struct flag *flag_find(const char *name, size_t length)
{
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++)
        if (strncmp(flag->name, name, length) == 0 && !flag->name[length])
            return flag;
    return NULL;
}

uint64_t hash_text(uint64_t key, const char *text)
{
    for (; *text; text++)
        key = random_bits(key, (unsigned char)*text);
    return key;
}

static uint64_t hash_setting(const struct flag *flag, const char *value)
{
    bool decides = flag->group == TRAINING || flag->group == FINE_TUNING;
    return decides ? hash_text(hash_text(0, flag->name), value) : 0;
}

ebb_status flag_apply(const struct flag *flag, const char *value, struct arguments *arguments,
                      ebb_error *error)
{
    if (flag->value && !*value)
        return fail(error, EBB_INVALID, "%s needs a value: %s %s", SPELLED(flag->name),
                    SPELLED(flag->name), flag->value);
    if (!vector_push(&arguments->in_order, (struct given_flag){flag, value}))
        return fail_memory(error);
    struct arguments changed = *arguments;
    ebb_error problem;
    if (flag->parse(flag, value, (char *)&changed + flag->offset, &problem) != EBB_OK) {
        arguments->in_order.count--;
        return fail(error, problem.status, "%s %s: %s", SPELLED(flag->name), value,
                    problem.message);
    }
    *arguments = changed;
    arguments->given[flag - flags] = true;
    arguments->settings_hash += hash_setting(flag, value);
    return EBB_OK;
}

void flag_turn_off(const struct flag *flag, struct arguments *arguments)
{
    size_t kept = 0;
    FOR_EACH (given, &arguments->in_order) {
        if (given->flag == flag)
            arguments->settings_hash -= hash_setting(flag, given->value);
        else
            arguments->in_order.items[kept++] = *given;
    }
    arguments->in_order.count = kept;
    arguments->given[flag - flags] = false;
    *(bool *)((char *)arguments + flag->offset) = false;
}

/* Takes the flag at **cursor, and moves the cursor onto its value if that is a word of its own. */
static ebb_status parse_flag(char ***cursor, struct arguments *arguments, ebb_error *error)
{
    const char *word = **cursor;
    size_t length = strcspn(word, "=");
    const struct flag *flag = flag_find(word, length);
    if (!flag)
        return fail(error, EBB_INVALID, "unknown flag %.*s; --help lists the flags", (int)length,
                    word);

    const char *value = word[length] ? word + length + 1 : NULL;
    if (value && !flag->value)
        return fail(error, EBB_INVALID, "%s takes no value", flag->name);
    const char *next = (*cursor)[1];
    if (flag->value && !value && next && strncmp(next, "--", 2) != 0)
        value = *++*cursor;
    return flag_apply(flag, value ? value : "", arguments, error);
}

struct arguments flags_defaults(void)
{
    return (struct arguments){.optimizer = -1,
                              .learning_rate = -1,
                              .momentum = -1,
                              .weight_decay = -1,
                              .accumulate = 1,
                              .min_score = -1,
                              .max_overlap = -1,
                              .control = NO_CONTROL};
}

ebb_status flags_parse(char **words, struct arguments *arguments, ebb_error *error)
{
    *arguments = flags_defaults();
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
