#include "runtime/engine/compile/moves.h"

#include "base/sizes.h"
#include "ops/rules.h"

#include <string.h>

#define SMALLEST_TILE_BYTES (64 * KIB)
#define LARGEST_TILE_BYTES (32 * MIB)

/*
 * The engine's other programs take the tile size and nothing else. So it changes only while all
 * else is at its default, and whatever fits here fits them.
 */
static bool resize_tiles(const struct move *move, struct configuration *configuration)
{
    const struct slicing_choices *choices = &configuration->choices;
    uint64_t bytes = configuration->tile_bytes = shifted(configuration->tile_bytes, move->amount);
    return bytes >= SMALLEST_TILE_BYTES && bytes <= LARGEST_TILE_BYTES &&
           !configuration->flipped_rules && !choices->stage_shift && !choices->count;
}

static bool resize_stages(const struct move *move, struct configuration *configuration)
{
    return abs(configuration->choices.stage_shift += move->amount) <= MAX_SHIFT;
}

static bool resize_piece(const struct move *move, struct piece_choice *choice)
{
    return abs(choice->tile_shift += move->amount) <= MAX_SHIFT;
}

static bool swap_loops(const struct move *move, struct piece_choice *choice)
{
    (void)move;
    choice->swaps_loops = !choice->swaps_loops;
    return true;
}

static bool flip_rule(const struct move *move, struct configuration *configuration)
{
    configuration->flipped_rules ^= UINT32_C(1) << move->amount;
    return true;
}

static const struct move slicing_moves[] = {
    /* the effects are on CPU, RAM, reads and writes */
    {"use larger tiles",
     {-1, +1, -1, 0},
     .apply = resize_tiles,
     .amount = +1,
     .cheapens_replays = true},
    {"use smaller tiles", {+1, -1, 0, -1}, .apply = resize_tiles, .amount = -1},
    {"slice more coarsely", {-1, +1, -1, 0}, .apply_to_piece = resize_piece, .amount = +1},
    {"slice more finely", {0, -1, +1, -1}, .apply_to_piece = resize_piece, .amount = -1},
    {"keep a block of weights while the slices pass it",
     {+1, 0, -1, 0},
     .apply_to_piece = swap_loops},
    {"run slice by slice through more layers",
     {+1, -1, 0, -1},
     true,
     resize_stages,
     .amount = +2,
     .cheapens_replays = true},
    {"run layer by layer, with the weights resident",
     {+1, +1, -1, 0},
     true,
     resize_stages,
     .amount = -2},
};

size_t moves_list(const struct graph *graph, struct move moves[MAX_MOVES])
{
    _Static_assert(COUNT_OF(slicing_moves) + 32 <= MAX_MOVES, "a graph has a bit for each rule");
    size_t count = COUNT_OF(slicing_moves);
    memcpy(moves, slicing_moves, sizeof slicing_moves);
    for (int i = 0; rule_at((size_t)i); i++) {
        const struct rule *rule = rule_at((size_t)i);
        const struct rule_effect *effect = &rule->effect;
        if (graph->matched_rules >> i & 1)
            moves[count++] =
                (struct move){rule->flip_phrase,
                              {effect->cpu, effect->ram, effect->storage, effect->storage},
                              .apply = flip_rule,
                              .amount = i};
    }
    return count;
}
