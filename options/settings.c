#include "options/settings.h"

#include "base/sizes.h"
#include "options/ranges.h"
#include "options/table.h"

#include <inttypes.h>
#include <stdio.h>

/*
 * Paths are not settings, since the files' contents are compared instead. Nor are lengths, since a
 * resumed run may be made longer or shorter.
 */
static bool is_setting(const struct flag *flag)
{
    static const char *const paths[] = {"PATH", "FILE", "DIR"};
    static const char *const lengths[] = {"--steps", "--epochs", "--patience"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (flag->value && strstr(flag->value, paths[i]))
            return false;
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        if (strcmp(flag->name, lengths[i]) == 0)
            return false;
    return flag->group == INPUT || flag->group == TRAINING || flag->group == FINE_TUNING;
}

/* The fewest digits that give the number back. */
static struct short_text format_exactly(double number)
{
    struct short_text digits;
    int precision = 6;
    do
        snprintf(digits.text, sizeof digits.text, "%.*g", precision++, number);
    while (precision <= 17 && strtod(digits.text, NULL) != number);
    return digits;
}

/* The flag's value number `index`, in its one spelling. NULL past the last, and for a default. */
static const char *spell(const struct flag *flag, const struct arguments *arguments, size_t index,
                         struct short_text *room)
{
    const void *field = (const char *)arguments + flag->offset;
    if (flag->parse == as_list) {
        const word_list *list = field;
        return index < list->count ? list->items[index] : NULL;
    }
    if (index > 0)
        return NULL;
    if (flag->parse == as_switch)
        return *(const bool *)field ? "" : NULL;
    if (flag->parse == as_text)
        return *(const char *const *)field;
    const struct arguments defaults = flags_defaults();
    size_t width = flag->parse == as_choice ? sizeof(int) : sizeof(uint64_t);
    if (memcmp(field, (const char *)&defaults + flag->offset, width) == 0)
        return NULL;
    if (flag->parse == as_choice)
        return flag->choices[*(const int *)field];
    if (flag->parse == as_number)
        *room = format_exactly(*(const double *)field);
    else
        snprintf(room->text, sizeof room->text, "%" PRIu64, *(const uint64_t *)field);
    return room->text;
}

char *flags_settings(const struct arguments *arguments, size_t *bytes)
{
    char *settings = NULL;
    FILE *stream = open_memstream(&settings, bytes);
    if (!stream)
        return NULL;
    struct short_text room;
    const char *value;
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++)
        for (size_t i = 0; is_setting(flag) && (value = spell(flag, arguments, i, &room)); i++)
            fprintf(stream, "%s%s%s%c", flag->name, flag->value ? "=" : "", value, '\0');
    bool failed = ferror(stream);
    if (fclose(stream) == 0 && !failed)
        return settings;
    free(settings);
    return NULL;
}

ebb_status flags_parse_settings(const char *settings, struct arguments *arguments, ebb_error *error)
{
    *arguments = (struct arguments){0};
    size_t count = 0;
    FOR_EACH_SETTING(word, settings)
    count++;
    char **words = calloc(count + 1, sizeof *words), **next = words;
    if (!words)
        return fail_memory(error);
    FOR_EACH_SETTING(word, settings)
    *next++ = (char *)word;
    ebb_status status = flags_parse(words, arguments, error);
    free(words);
    return status;
}

/* ---- Defaults that depend on other flags ---- */

enum ebb_optimizer flags_optimizer(const struct arguments *arguments)
{
    if (arguments->optimizer >= 0)
        return (enum ebb_optimizer)arguments->optimizer;
    return arguments->momentum >= 0 ? EBB_SGD : EBB_ADAMW;
}

/*
 * A pretrained model gets a rate small enough to keep what it has learned. Fresh weights get a
 * larger one. Adafactor's is relative to the weights, and so serves both.
 */
double flags_default_learning_rate(const struct arguments *arguments)
{
    if (flags_optimizer(arguments) == EBB_ADAFACTOR)
        return 1e-2;
    double rate = flags_optimizer(arguments) == EBB_SGD ? 1e-3 : 1e-4;
    if (arguments->lora_rank || arguments->adapter)
        return 3 * rate;
    return arguments->model && strncmp(arguments->model, "zoo:", 4) == 0 ? 10 * rate : rate;
}

void flags_fill_options(const struct arguments *arguments, struct ebb_options *options)
{
    options->budget_bytes = arguments->budget_bytes;
    options->budget_includes_host = arguments->budget_includes_host;
    options->threads = (int)arguments->threads;
    options->io_limit_bytes_per_second = (double)arguments->io_limit_bytes;
    options->numa = arguments->numa;
    options->max_writes_bytes = arguments->max_writes_bytes;
    options->objective = (enum ebb_objective)arguments->objective;
    options->step_deadline_seconds = arguments->step_deadline_seconds;
    options->plan_path = arguments->plan;
    options->records_timeline = arguments->trace || arguments->html;
    options->idle_watts = arguments->power.idle;
    options->load_watts = arguments->power.load;
    options->storage_watts = arguments->power.storage;
    options->tile_bytes = arguments->tile_bytes;
    options->no_paging = arguments->no_paging;
    options->no_remat = arguments->no_remat;
    options->no_buckets = arguments->no_buckets;
    options->no_front_cache = arguments->no_front_cache;
    options->solver = arguments->solver;
    options->search = (enum ebb_search)arguments->search;
    options->search_seconds = arguments->search_seconds;
    options->plan_effort = (unsigned)arguments->plan_effort;
    options->profile_path = arguments->profile;
    options->page_dir = arguments->page_dir;
    options->io_backend = (enum ebb_io_backend)arguments->io_backend;
    options->prefetch = (enum ebb_prefetch)arguments->prefetch;
    options->precision = (enum ebb_precision)arguments->precision;
    options->max_trips = arguments->max_trips;
    options->batch = arguments->batch;
    options->loss = (enum ebb_loss)arguments->loss;
    options->weight_decay = arguments->weight_decay;
    options->clip_norm = arguments->clip_norm;
    options->accumulate = (unsigned)arguments->accumulate;
    options->seed = arguments->seed;
    options->write_ledger_path = arguments->write_ledger;
    options->sustained = arguments->sustained;
    options->io_timeout_seconds = arguments->io_timeout_seconds;
    options->optimizer = flags_optimizer(arguments);
    options->momentum = arguments->momentum > 0 ? arguments->momentum : 0;
    options->learning_rate = arguments->learning_rate >= 0 ? arguments->learning_rate
                                                           : flags_default_learning_rate(arguments);
}

/* A copy that shares the lists, as if no flag had spelled out its default. */
static struct arguments without_defaults(const struct arguments *given)
{
    struct arguments plain = *given;
    enum ebb_optimizer optimizer = flags_optimizer(given);
    plain.momentum = given->momentum > 0 ? given->momentum : -1;
    plain.optimizer = -1;
    if (flags_optimizer(&plain) != optimizer)
        plain.optimizer = (int)optimizer;
    /* As floats, since 3 * 1e-4 is not quite 3e-4. */
    if ((float)given->learning_rate == (float)flags_default_learning_rate(given))
        plain.learning_rate = -1;
    if (given->weight_decay == default_weight_decay(optimizer))
        plain.weight_decay = -1;
    if (given->lora_alpha == (double)given->lora_rank)
        plain.lora_alpha = 0;
    if (given->stride == 1)
        plain.stride = 0;
    if (given->epochs == 1 && !given->steps && given->data && strcmp(given->data, "synthetic") != 0)
        plain.epochs = 0;
    return plain;
}

uint64_t flags_hash_meaning(const struct arguments *arguments)
{
    struct arguments plain = without_defaults(arguments);
    struct short_text room, share_text;
    double share;
    if (plain.val && parse_share(plain.val, &share)) {
        share_text = format_exactly(share);
        plain.val = share_text.text;
    }
    uint64_t hash = 0;
    const char *value;
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++)
        if (flag->group == TRAINING || flag->group == FINE_TUNING)
            for (size_t i = 0; (value = spell(flag, &plain, i, &room)); i++)
                hash += hash_text(hash_text(0, flag->name), value);
    return hash;
}

/* ---- Comparing ---- */

void flags_forget_reading(struct arguments *arguments)
{
    arguments->image_size = arguments->normalize = arguments->text_keys = NULL;
    arguments->label = arguments->columns = arguments->time_column = NULL;
    arguments->window = arguments->sequence_length = 0;
    arguments->target = TARGET_LABELS;
    arguments->decimal = DECIMAL_AUTO;
    arguments->loss_on = LOSS_ON_ANSWERS;
}

static void list_missing(const char *settings, const char *others, ebb_error *list)
{
    FOR_EACH_SETTING(word, settings)
    {
        bool is_shared = false;
        FOR_EACH_SETTING(other, others)
        is_shared |= strcmp(word, other) == 0;
        if (!is_shared)
            error_append(list, " %s", word + (ebb_get_spelling() == EBB_SPELL_AS_FLAGS ? 0 : 2));
    }
}

ebb_status flags_compare_settings(const struct arguments *before, const struct arguments *now,
                                  char *difference, size_t capacity, ebb_error *error)
{
    const struct arguments plain[] = {without_defaults(before), without_defaults(now)};
    size_t bytes;
    char *old_words = flags_settings(&plain[0], &bytes), *words = flags_settings(&plain[1], &bytes);
    ebb_status status = old_words && words ? EBB_OK : fail_memory(error);
    ebb_error gone = {0}, added = {0};
    if (old_words && words) {
        list_missing(old_words, words, &gone);
        list_missing(words, old_words, &added);
    }
    free(old_words);
    free(words);
    *difference = '\0';
    if (*gone.message || *added.message)
        snprintf(difference, capacity, "the settings have changed from%.300s to%.300s",
                 *gone.message ? gone.message : " the default",
                 *added.message ? added.message : " the default");
    return status;
}
