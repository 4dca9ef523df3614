/* A mapping in sentences: what it is, what sets its pace, and why it leaves a board out. */
#include "base/sizes.h"
#include "base/utf8.h"
#include "planner/mapping/search.h"

#include <stdio.h>
#include <string.h>

/* Fractions of a step's time. */
#define NOTABLE_FRACTION 0.05
#define NEGLIGIBLE_FRACTION 0.01

static const char *const expense_names[EXPENSE_COUNT] = {
    [EXPENSE_PASSES] = "the forward and backward passes",
    [EXPENSE_UPDATE] = "updating weights",
    [EXPENSE_MEMORY] = "paging, recomputing and any wait for the write allowance",
    [EXPENSE_GRADIENT_SUM] = "summing gradients",
    [EXPENSE_COLUMN_EXCHANGES] = "joining split layers' results",
    [EXPENSE_STATISTICS] = "exchanging batch statistics",
    [EXPENSE_BOUNDARIES] = "sending activations between stages",
    [EXPENSE_FILL_AND_DRAIN] = "waiting for other stages",
};

PRINTF_LIKE(2) static void say(struct mapping *mapping, const char *format, ...)
{
    if (mapping->sentence_count == MAPPING_MAX_SENTENCES)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(mapping->sentences[mapping->sentence_count++], sizeof *mapping->sentences, format,
              arguments);
    va_end(arguments);
}

/* How many of a name's bytes fit in `most`, in whole characters of UTF-8. */
static int fitting_length(const char *name, size_t most)
{
    return (int)utf8_whole_length(name, strnlen(name, most));
}

struct board_name {
    char text[48];
};

static struct board_name name_of(const struct chain *chain, uint32_t board)
{
    struct board_name name;
    const char *given = chain->problem->boards[board].name;
    if (given)
        snprintf(name.text, sizeof name.text, "board %u (%.*s)", board, fitting_length(given, 24),
                 given);
    else
        snprintf(name.text, sizeof name.text, "board %u", board);
    return name;
}

static struct short_text duration(double seconds)
{
    struct short_text text;
    bool is_short = seconds < 0.1;
    snprintf(text.text, sizeof text.text, seconds < 999.5 ? "%.3g %s" : "%.0f %s",
             is_short ? seconds * 1000 : seconds, is_short ? "ms" : "s");
    return text;
}

static double seconds_if_it_fits(const struct step_cost *cost)
{
    return cost->missing_bytes > 0 ? INFINITY : cost->seconds;
}

static const char *kind_of(const struct mapping_layout *layout)
{
    static const char *const kinds[] = {
        "no",
        "data",
        "tensor",
        "data and tensor",
        "pipeline",
        "pipeline and data",
        "pipeline and tensor",
        "pipeline, data and tensor",
    };
    unsigned kind = layout->stage_count > 1 ? 4 : 0;
    for (uint32_t i = 0; i < layout->stage_count; i++)
        kind |= (layout->stages[i].rows > 1 ? 1U : 0) | (layout->stages[i].columns > 1 ? 2U : 0);
    return kinds[kind];
}

static void say_outcome(const struct chain *chain, struct mapping *mapping)
{
    uint32_t best = 0, count = mapping->layout.member_count;
    mapping->alone_seconds = INFINITY;
    for (uint32_t board = 0; board < chain->board_count; board++) {
        struct priced_layout alone = {edit_one_board(board)};
        step_price(chain, &alone.layout, &alone.cost);
        if (seconds_if_it_fits(&alone.cost) < mapping->alone_seconds) {
            mapping->alone_seconds = alone.cost.seconds;
            best = board;
        }
    }
    if (isinf(mapping->seconds))
        return;
    if (count == 1)
        say(mapping, "A step takes %s on %s alone.", duration(mapping->seconds).text,
            name_of(chain, mapping->layout.members[0].board).text);
    else if (isinf(mapping->alone_seconds))
        say(mapping, "A step takes %s on %u boards with %s parallelism; no one board holds it.",
            duration(mapping->seconds).text, count, kind_of(&mapping->layout));
    else
        say(mapping, "A step takes %s on %u boards with %s parallelism, against %s on %s alone.",
            duration(mapping->seconds).text, count, kind_of(&mapping->layout),
            duration(mapping->alone_seconds).text, name_of(chain, best).text);
}

static void say_bottleneck(const struct chain *chain, const struct priced_layout *chosen,
                           struct mapping *mapping)
{
    const struct step_cost *cost = &chosen->cost;
    struct board_name name =
        name_of(chain, chosen->layout.members[cost->slowest_members[cost->bottleneck]].board);
    if (cost->missing_bytes > 0) {
        say(mapping, "The boards lack %s for weights and optimizer state, and %s may not page.",
            format_bytes((uint64_t)cost->missing_bytes).text, name.text);
        return;
    }
    if (chosen->layout.member_count > 1)
        say(mapping, "The pace is set by %s, which spends %s on %s.", name.text,
            duration(cost->expenses[EXPENSE_PASSES]).text, expense_names[EXPENSE_PASSES]);
    for (int i = EXPENSE_PASSES + 1; i < EXPENSE_COUNT; i++)
        if (cost->expenses[i] > NOTABLE_FRACTION * cost->seconds)
            say(mapping, "It spends %s (%.0f%% of the step) on %s.",
                duration(cost->expenses[i]).text, 100 * cost->expenses[i] / cost->seconds,
                expense_names[i]);
}

/* The expense that grows most, and the board's link if that expense is the network's. */
static void describe_loss(const struct chain *chain, const struct priced_layout *chosen,
                          const struct priced_layout *with, uint32_t board, char *text, size_t size)
{
    const double *before = chosen->cost.expenses, *after = with->cost.expenses;
    int worst = EXPENSE_PASSES;
    for (int i = 0; i < EXPENSE_COUNT; i++)
        worst = after[i] - before[i] > after[worst] - before[worst] ? i : worst;
    struct mapping_link link = IDEAL_LINK;
    for (uint32_t i = 0; i < chosen->layout.member_count; i++)
        chain_worsen_link(chain, board, chosen->layout.members[i].board, &link);
    if (worst == EXPENSE_PASSES || worst == EXPENSE_UPDATE)
        snprintf(text, size, "it is too slow for even the smallest share");
    else if (worst == EXPENSE_MEMORY || worst == EXPENSE_FILL_AND_DRAIN)
        snprintf(text, size, "%s takes %s", expense_names[worst], duration(after[worst]).text);
    else
        snprintf(text, size, "%s takes %s at %.*f Mbit/s", expense_names[worst],
                 duration(after[worst]).text, link.bytes_per_second < 1e6,
                 link.bytes_per_second * 8e-6);
}

static void say_left_out(const struct chain *chain, const struct priced_layout *chosen,
                         uint32_t board, struct mapping *mapping)
{
    struct climb climb = {chain};
    struct priced_layout with;
    climb_with_board(&climb, &chosen->layout, board, &with);
    struct board_name name = name_of(chain, board);
    name.text[0] = 'B';
    if (isinf(with.cost.score)) {
        say(mapping, "%s is left out: the samples and layers divide no further.", name.text);
    } else if (with.cost.missing_bytes > 0) {
        say(mapping, "%s is left out: its budget holds no part of the model, and it may not page.",
            name.text);
    } else if (with.cost.seconds <= chosen->cost.seconds * (1 + NEGLIGIBLE_FRACTION)) {
        say(mapping, "%s is left out: with it a step would take about as long.", name.text);
    } else {
        char loss[96];
        describe_loss(chain, chosen, &with, board, loss, sizeof loss);
        say(mapping, "%s is left out: with it a step would take %s, since %s.", name.text,
            duration(with.cost.seconds).text, loss);
    }
}

void explain_mapping(const struct chain *chain, const struct priced_layout *chosen, bool searched,
                     struct mapping *mapping)
{
    mapping->layout = chosen->layout;
    mapping->seconds = seconds_if_it_fits(&chosen->cost);
    mapping->sentence_count = 0;
    say_outcome(chain, mapping);
    say_bottleneck(chain, chosen, mapping);
    if (!searched || isinf(mapping->seconds))
        return;
    const char *mixer = chain->mixer && chain->mixer->name ? chain->mixer->name : "a layer";
    if (chain->mixer && chain->board_count > 1)
        say(mapping,
            "A pipeline's stages could not overlap, since %.*s needs the whole batch at once. "
            "%s lifts that.",
            fitting_length(mixer, 64), mixer, SPELLED("--freeze-norm"));
    for (uint32_t board = 0; board < chain->board_count; board++)
        if (edit_find_board(&chosen->layout, board) == chosen->layout.member_count)
            say_left_out(chain, chosen, board, mapping);
}
