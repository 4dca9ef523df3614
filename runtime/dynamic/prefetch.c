/*
 * What to fetch ahead. Going forward the policy says which blocks to expect. Going back the path is
 * known, and every policy fetches exactly.
 */
#include "base/clock.h"
#include "runtime/dynamic/dynamic.h"

/*
 * The least chance at which a block is fetched, since a wrong read delays the right one. It is
 * higher for a block beyond the next decision, about which the pilot will be asked again.
 */
#define NEXT_CHANCE 0.25f
#define LATER_CHANCE 0.9f
#define RUNNER_UP_CHANCE 0.05f /* it is read only in time that the storage would spend idle */
#define LEAD_STEPS 16

#define WHOLE_CHOICE 0.99f /* blocks in a row whose frequencies add up to this are alternatives */
#define VISITS_AHEAD 256

#define SLOT(slot) (1u << (slot))
#define ALL_SLOTS (SLOT(SLOT_COUNT) - 1)

/* This and the next return false once the cache will take no more. */
static bool expect_weight(struct engine *engine, uint32_t weight, unsigned slots)
{
    struct state *state = &engine->state;
    for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
        const struct state_tensor *tensor =
            state_find_slot(state, (struct state_key){weight, slot});
        if (!(slots & SLOT(slot)) || !tensor || tensor->home == HOME_RAM)
            continue;
        uint32_t first = tensor->first_tiles[slot];
        for (uint32_t i = 0; i < tensor->cell_count; i++)
            if (!tile_cache_expect(&state->cache, engine->board.pager, first + i,
                                   &state->tiles.items[first + i]))
                return false;
    }
    return true;
}

static bool expect_weights(struct engine *engine, const uint32_t *weights, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!expect_weight(engine, weights[i], SLOT(SLOT_WEIGHT)))
            return false;
    return true;
}

/* ---- Policies: each sets `is_expected` of the blocks from `first` on ---- */

/* The likeliest of each set of alternatives, if it is likely enough. */
static void choose_likeliest(struct dynamic *dynamic, size_t first, const float *chances,
                             float next_chance, float later_chance)
{
    const struct block *blocks = dynamic->blocks.list.items;
    size_t count = dynamic->blocks.list.count, best = count;
    float frequency = 0;
    for (size_t b = first; b < count; b++) {
        if (!blocks[b].is_certain) {
            dynamic->is_expected[b] = chances[b] >= MAX(next_chance, 0.5f);
            best = best == count || chances[b] > chances[best] ? b : best;
            frequency += dynamic->pilot.frequencies[b];
        }
        if (best == count || (frequency < WHOLE_CHOICE && b + 1 < count && !blocks[b].is_certain))
            continue;
        dynamic->is_expected[best] = chances[best] > next_chance;
        next_chance = later_chance;
        frequency = 0;
        best = count;
    }
}

/* Just past the set of alternatives that a block belongs to, or `otherwise` if that has no end. */
static size_t end_of_choice(const struct dynamic *dynamic, uint32_t block, size_t otherwise)
{
    const struct block *blocks = dynamic->blocks.list.items;
    float frequency = 0;
    for (size_t b = 0; block != NO_BLOCK && b < dynamic->blocks.list.count; b++) {
        frequency = blocks[b].is_certain ? WHOLE_CHOICE : frequency + dynamic->pilot.frequencies[b];
        if (frequency >= WHOLE_CHOICE && b >= block)
            return b + 1;
        frequency = frequency >= WHOLE_CHOICE ? 0 : frequency;
    }
    return otherwise;
}

/* What fetching a block would read. */
static double missing_bytes(const struct engine *engine, size_t number)
{
    const struct blocks_of_model *blocks = &dynamic_of(engine)->blocks;
    const struct block *block = &blocks->list.items[number];
    const struct state *state = &engine->state;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < block->weight_count; i++) {
        const struct state_tensor *tensor =
            state_find(state, blocks->weights.items[block->first_weight + i]);
        for (uint32_t cell = 0; tensor->home != HOME_RAM && cell < tensor->cell_count; cell++) {
            uint32_t tile = tensor->first_tiles[SLOT_WEIGHT] + cell;
            bytes += tile_cache_find(&state->cache, tile) ? 0 : state->tiles.items[tile].bytes;
        }
    }
    return (double)bytes;
}

/* The next choice's second likeliest block, if half of it would arrive before it is needed. */
static uint32_t find_runner_up(const struct engine *engine, size_t first)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    const struct block *blocks = dynamic->blocks.list.items;
    const float *chances = dynamic->pilot.chances;
    double bytes =
        dynamic->lead_seconds[dynamic->pilot.queries - 1] * dynamic->read_bytes_per_second;
    while (blocks[first].is_certain)
        first++;
    uint32_t best = NO_BLOCK;
    for (size_t b = first,
                end = end_of_choice(dynamic, (uint32_t)first, dynamic->blocks.list.count);
         b < end; b++) {
        if (dynamic->is_expected[b])
            bytes -= missing_bytes(engine, b);
        else if (!blocks[b].is_certain &&
                 chances[b] > (best == NO_BLOCK ? RUNNER_UP_CHANCE : chances[best]))
            best = (uint32_t)b;
    }
    return best != NO_BLOCK && missing_bytes(engine, best) / 2 <= bytes ? best : NO_BLOCK;
}

/* A clock that stands still while the step waits for storage. */
static double computing_seconds(const struct engine *engine)
{
    return clock_seconds() - dynamic_of(engine)->path.report.stall_seconds -
           engine->switching.stall_seconds;
}

static void measure_lead(struct engine *engine)
{
    struct dynamic *dynamic = dynamic_of(engine);
    double now = computing_seconds(engine);
    if (dynamic->pilot.queries > 0 && dynamic->asked_seconds > 0) {
        double *lead = &dynamic->lead_seconds[dynamic->pilot.queries - 1];
        *lead += (now - dynamic->asked_seconds - *lead) / LEAD_STEPS;
    }
    dynamic->asked_seconds = 0;
}

static ebb_status ask_pilot(struct engine *engine, uint32_t entered, size_t first, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct observation *observation = &dynamic->observation;
    double start = clock_seconds();
    observation->has_run = dynamic->has_run;
    observation->entered = entered;
    observation->first_ahead = (uint32_t)first;
    /* An activation tells more than the sample does, and the two together are learned more slowly.
     */
    if (dynamic->path.current == 0)
        TRY(measure_sample(engine, observation->features, error));
    else
        memset(observation->features, 0, SAMPLE_FEATURES * sizeof(float));
    TRY(measure_activation(dynamic, observation->features + SAMPLE_FEATURES, error));
    TRY(pilot_ask(&dynamic->pilot, observation, error));
    dynamic->asked_seconds = computing_seconds(engine);
    dynamic->path.report.pilot_seconds += clock_seconds() - start;
    return EBB_OK;
}

static bool has_uncertain_block(const struct dynamic *dynamic, size_t first)
{
    for (size_t b = first; b < dynamic->blocks.list.count; b++)
        if (!dynamic->blocks.list.items[b].is_certain)
            return true;
    return false;
}

static ebb_status apply_policy(struct engine *engine, uint32_t entered, size_t first,
                               ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    const struct pilot *pilot = &dynamic->pilot;
    enum ebb_prefetch policy = engine->board.options->prefetch;
    /* A choice's other blocks are still ahead when one of them runs, and are unlikely to follow. */
    size_t count = dynamic->blocks.list.count, next = end_of_choice(dynamic, entered, first);
    next = MAX(next, first);
    measure_lead(engine);
    dynamic->runner_up = NO_BLOCK;
    memset(dynamic->is_expected, policy == EBB_PREFETCH_ALL, count);
    if (dynamic->is_foretold || policy == EBB_PREFETCH_LAST) {
        memcpy(dynamic->is_expected, dynamic->is_foretold ? dynamic->foretold : dynamic->had_run,
               count);
        return EBB_OK;
    }
    if (policy == EBB_PREFETCH_NONE || policy == EBB_PREFETCH_ALL)
        return EBB_OK;
    bool asks = policy == EBB_PREFETCH_PILOT && has_uncertain_block(dynamic, next);
    if (asks)
        TRY(ask_pilot(engine, entered, first, error));
    if (!asks || !pilot_is_trusted(pilot)) {
        choose_likeliest(dynamic, next, pilot->frequencies, 0, 0);
        return EBB_OK;
    }
    for (size_t b = first; b < next; b++)
        dynamic->is_expected[b] = pilot->chances[b] >= 0.5f;
    choose_likeliest(dynamic, next, pilot->chances, NEXT_CHANCE, LATER_CHANCE);
    dynamic->runner_up = find_runner_up(engine, next);
    return EBB_OK;
}

/* ---- The passes ---- */

static bool expect_block(struct engine *engine, size_t number)
{
    const struct blocks_of_model *blocks = &dynamic_of(engine)->blocks;
    const struct block *block = &blocks->list.items[number];
    return expect_weights(engine, blocks->weights.items + block->first_weight, block->weight_count);
}

/* Fetches blocks in running order, but puts the runner-up right after the first guess. */
static void expect_blocks(struct engine *engine, size_t first)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    uint32_t runner_up = dynamic->runner_up < first ? NO_BLOCK : dynamic->runner_up;
    for (size_t b = first; b < dynamic->blocks.list.count; b++) {
        bool is_certain = dynamic->blocks.list.items[b].is_certain;
        if ((is_certain || dynamic->is_expected[b]) && !expect_block(engine, b))
            return;
        if (runner_up != NO_BLOCK && !is_certain && dynamic->is_expected[b]) {
            expect_block(engine, runner_up);
            runner_up = NO_BLOCK;
        }
    }
    if (runner_up != NO_BLOCK)
        expect_block(engine, runner_up);
}

/* Returns the last block that the segment is the first to take, of those that it could have left.
 */
static uint32_t note_blocks(struct dynamic *dynamic, const struct segment *segment)
{
    uint32_t entered = NO_BLOCK;
    for (size_t i = 0; i < segment->busy_weight_count; i++) {
        uint32_t block = dynamic->blocks.block_of[segment->weights[i]];
        if (block == NO_BLOCK || dynamic->has_run[block])
            continue;
        dynamic->has_run[block] = true;
        entered = dynamic->blocks.list.items[block].is_certain ? entered : block;
    }
    return entered;
}

ebb_status prefetch_forward(struct engine *engine, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    const struct path *path = &dynamic->path;
    const struct segment *segment = path->visits.items[path->current].segment;
    const struct block *blocks = dynamic->blocks.list.items;
    size_t count = dynamic->blocks.list.count, first = 0;
    if (path->current == 0) {
        memset(dynamic->has_run, 0, count);
        pilot_begin_step(&dynamic->pilot);
    }
    uint32_t entered = note_blocks(dynamic, segment);
    if (!engine->state.cache.entries || (path->current > 0 && segment->busy_weight_count == 0))
        return EBB_OK;
    tile_cache_expect_afresh(&engine->state.cache);
    bool has_room = expect_weights(engine, segment->weights, segment->busy_weight_count);
    while (first < count && (segment->is_last || blocks[first].position < segment->exit.position))
        first++;
    if (path->current == 0 || entered != NO_BLOCK)
        TRY(apply_policy(engine, entered, first, error));
    if (has_room)
        expect_blocks(engine, first);
    return EBB_OK;
}

ebb_status prefetch_learn(struct engine *engine, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct ebb_report *report = &dynamic->path.report;
    memcpy(dynamic->had_run, dynamic->has_run, dynamic->blocks.list.count);
    dynamic->is_foretold = false;
    if (!engine->state.cache.entries)
        return EBB_OK;
    double start = clock_seconds();
    report->pilot_is_trusted = dynamic->pilot.queries > 0 && pilot_is_trusted(&dynamic->pilot);
    TRY(pilot_learn(&dynamic->pilot, dynamic->has_run, error));
    report->pilot_seconds += clock_seconds() - start;
    return EBB_OK;
}

void prefetch_backward(struct engine *engine, size_t visit)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    if (!engine->state.cache.entries)
        return;
    tile_cache_expect_afresh(&engine->state.cache);
    for (size_t ahead = 0; ahead <= MIN(visit, VISITS_AHEAD); ahead++) {
        const struct segment *segment = dynamic->path.visits.items[visit - ahead].segment;
        for (size_t i = 0; segment->trains && i < segment->weight_count; i++) {
            uint32_t weight = segment->weights[i];
            if (!expect_weight(engine, weight,
                               dynamic->blocks.is_summed[weight]
                                   ? SLOT(SLOT_WEIGHT) | SLOT(SLOT_ACCUMULATOR)
                                   : ALL_SLOTS))
                return;
        }
    }
}

void prefetch_updates(struct engine *engine, size_t block, bool needs_sums_alone)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    const struct blocks_of_model *blocks = &dynamic->blocks;
    tile_cache_expect_afresh(&engine->state.cache);
    for (size_t i = blocks->list.items[block].first_weight; i < blocks->weights.count; i++)
        if (engine->progress.has_sum[blocks->weights.items[i]] &&
            !expect_weight(engine, blocks->weights.items[i],
                           needs_sums_alone ? SLOT(SLOT_ACCUMULATOR) : ALL_SLOTS))
            return;
}
