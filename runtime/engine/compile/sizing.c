/*
 * Smaller tiles lower the largest task, and raise the number of tasks and the heap that describes
 * and plans them. The sizes are tried from the largest down, until the heap alone is too much
 * or they have stopped helping.
 */
#include "runtime/engine/compile/sizing.h"

#include "base/ceiling.h"
#include "base/sizes.h"
#include "runtime/engine/profile/measure.h"

#define LARGEST_TILE_BYTES (8 * MIB) /* kernels gain nothing from more */
#define SMALLEST_TILE_BYTES (16 * KIB)
#define LARGEST_TRIED_BYTES (64 * MIB) /* for a model so large that fewer tasks is what helps */

/* Room for this many tiles lets transfers run ahead of the tasks; smaller tiles slow the kernels.
 */
#define TILES_IN_ROOM 8

#define MAX_SETBACKS 2

uint64_t sizing_preferred_tile_bytes(uint64_t room_bytes)
{
    return floor_power_of_two(
        MAX(MIN(room_bytes / TILES_IN_ROOM, LARGEST_TILE_BYTES), SMALLEST_TILE_BYTES));
}

static ebb_status lay_out_for(const struct program *program, const struct step_request *request,
                              bool pages, struct state *state, ebb_error *error)
{
    state_free(state);
    return state_lay_out(state, request->model, request->portion,
                         request->kind == STEP_TRAIN ? &request->optimizer : NULL,
                         program->tasks.slicing.tile_bytes,
                         pages ? program->configuration.placement : PLACE_IN_RAM, error);
}

ebb_status sizing_lay_out_state(const struct program *program, bool pages, struct state *state,
                                ebb_error *error)
{
    return lay_out_for(program, &program->request, pages, state, error);
}

ebb_status sizing_room_beside(struct program *program, struct board *board,
                              const struct state *state, uint64_t heap_limit_bytes,
                              uint64_t *room_bytes, ebb_error *error)
{
    uint64_t tile_bytes = program->configuration.tile_bytes;
    uint64_t planning_bytes = program_planning_bytes(program);
    if (planning_bytes + state_ram_bytes(state) > heap_limit_bytes)
        return fail(error, EBB_NO_PLAN, "tiles of %s make too many tasks",
                    format_bytes(tile_bytes).text);
    /* Without paging the least room takes a solver to find, whose arrays nothing else watches. */
    if (board->options->no_paging && planning_bytes > board_room_bytes(board) &&
        !ceiling_allows(planning_bytes - program_kept_bytes(program)))
        return fail_memory(error);
    uint64_t spare_bytes = MIN(tile_bytes, measure_tasks_least_room(&program->tasks));
    uint64_t beside_bytes = state_ram_bytes(state) + spare_bytes;
    uint64_t enough_bytes = board_room_bytes(board);
    struct planning planning =
        planning_start(board, NULL, state, enough_bytes - MIN(beside_bytes, enough_bytes));
    TRY(planning_least_room(&planning, program, room_bytes, error));
    uint64_t saving_bytes =
        state_merging_bytes(state) + (state_away_bytes(state) ? state->largest_tile_bytes : 0);
    /* The spare tile is for the engine's other programs, whose largest task may differ a little.
     */
    *room_bytes += spare_bytes;
    *room_bytes = state_ram_bytes(state) + MAX(*room_bytes, saving_bytes);
    return EBB_OK;
}

/* `main` decides which slots the state has. */
static ebb_status room_of_program(struct program *program, const struct step_request *main,
                                  struct board *board, const struct configuration *configuration,
                                  uint64_t heap_limit_bytes, uint64_t *room_bytes, ebb_error *error)
{
    TRY(program_configure(program, board, configuration, heap_limit_bytes, error));
    struct state state = {0};
    ebb_status status = lay_out_for(program, main, !board->options->no_paging, &state, error);
    if (status == EBB_OK)
        status = sizing_room_beside(program, board, &state, heap_limit_bytes, room_bytes, error);
    state_free(&state);
    return status;
}

/* Raises `room_bytes` to what this variant of the main step needs. One that cannot be built is not
 * run. */
static ebb_status cover_variant(const struct step_request *request, const struct step_request *main,
                                struct board *board, const struct configuration *configuration,
                                uint64_t heap_limit_bytes, uint64_t *room_bytes, ebb_error *error)
{
    struct program *program;
    uint64_t bytes = 0;
    ebb_status status = program_create(request, &program, error);
    if (status == EBB_OK)
        status =
            room_of_program(program, main, board, configuration, heap_limit_bytes, &bytes, error);
    program_destroy(program);
    *room_bytes = MAX(*room_bytes, bytes);
    return status == EBB_INVALID ? EBB_OK : status;
}

/*
 * With paging, the largest task decides, and the main program's is the largest, unless it only
 * predicts and a loss is to follow, or a front runs before it. Without paging the least room is
 * that of a heuristic's schedule, and a short or accumulating step can need more.
 */
static ebb_status cover_variants(const struct step_request *main, struct board *board,
                                 const struct configuration *configuration,
                                 uint64_t heap_limit_bytes, uint64_t *room_bytes, ebb_error *error)
{
    bool no_paging = board->options->no_paging;
    uint64_t left_over = no_paging ? board->options->epoch_samples % (uint64_t)main->batch : 0;
    const int64_t batches[] = {main->batch, (int64_t)left_over};
    struct step_request other = *main;
    other.only_accumulates =
        no_paging && main->kind == STEP_TRAIN && main->optimizer.accumulate > 1;
    other.kind = board->evaluates ? STEP_EVALUATE : main->kind;
    for (size_t variant = 1; variant < 4; variant++) {
        struct step_request request = variant % 2 ? other : *main;
        request.batch = batches[variant / 2];
        if (request.batch > 0 && (variant % 2 == 0 || other.only_accumulates || board->evaluates))
            TRY(cover_variant(&request, main, board, configuration, heap_limit_bytes, room_bytes,
                              error));
    }
    if (!main->front)
        return EBB_OK;
    const struct step_request front = step_of_front(main);
    return cover_variant(&front, main, board, configuration, heap_limit_bytes, room_bytes, error);
}

bool sizing_leaves_room(const struct planning *planning, const struct program *main)
{
    if (planning->room_bytes <
        MAX(program_planning_bytes(main), state_merging_bytes(planning->state)))
        return false;
    if (!planning->board->evaluates && !main->request.front)
        return true;
    struct step_request request = main->request;
    request.kind = STEP_EVALUATE;
    if (request.front)
        request = step_of_front(&request);
    struct planning unpriced =
        planning_start(planning->board, NULL, planning->state, planning->room_bytes);
    struct program *program;
    uint64_t least_bytes;
    ebb_status status = program_create(&request, &program, NULL);
    if (status == EBB_OK)
        status = program_configure(program, planning->board,
                                   &(struct configuration){main->configuration.tile_bytes},
                                   UINT64_MAX, NULL);
    if (status == EBB_OK)
        status = planning_least_room(&unpriced, program, &least_bytes, NULL);
    /* Reading a front's weights again costs no wear, and paging its activations would. */
    bool fits =
        status != EBB_OK ||
        (main->request.front
             ? least_bytes <= unpriced.room_bytes && planning_fits_plainly(&unpriced, program)
             : least_bytes <= unpriced.room_bytes || planning_fits_plainly(&unpriced, program));
    program_destroy(program);
    return fits;
}

ebb_status sizing_room_needed(struct program *program, struct board *board,
                              const struct configuration *configuration, uint64_t heap_limit_bytes,
                              uint64_t *room_bytes, ebb_error *error)
{
    uint64_t variant_bytes = 0;
    program_unslice(program);
    const struct configuration plain = {configuration->tile_bytes,
                                        .placement = configuration->placement};
    TRY(cover_variants(&program->request, board, &plain, heap_limit_bytes, &variant_bytes, error));
    TRY(room_of_program(program, &program->request, board, configuration, heap_limit_bytes,
                        room_bytes, error));
    *room_bytes = MAX(*room_bytes, variant_bytes + program_partner_bytes(program));
    return EBB_OK;
}

struct descent {
    size_t tasks; /* at the size before */
    int setbacks; /* sizes in a row that made clearly more tasks, and did not help */
};

/*
 * Counts the halvings of the tile size that did not help. Each takes longer to size than all before
 * it, so the search stops after a few.
 */
static void descend(struct descent *descent, struct need need, uint64_t least_bytes,
                    uint64_t room_bytes)
{
    if (need.room_bytes <= MAX(room_bytes, least_bytes - least_bytes / 64))
        descent->setbacks = 0;
    else if (need.tasks > descent->tasks + descent->tasks / 2)
        descent->setbacks++;
    descent->tasks = need.tasks;
}

ebb_status sizing_search(room_finder find, void *context, const struct board *board,
                         uint64_t room_bytes, struct sizing *sizing, ebb_error *error)
{
    uint64_t fixed_bytes = board->options->tile_bytes;
    uint64_t preferred_bytes = sizing_preferred_tile_bytes(room_bytes);
    uint64_t last_bytes = fixed_bytes ? fixed_bytes : SMALLEST_TILE_BYTES;
    struct descent descent = {0};
    *sizing = (struct sizing){.least_room_bytes = UINT64_MAX};
    for (uint64_t tile_bytes = fixed_bytes ? fixed_bytes : LARGEST_TRIED_BYTES;
         tile_bytes >= last_bytes && descent.setbacks < MAX_SETBACKS; tile_bytes /= 2) {
        uint64_t limit_bytes = MAX(room_bytes, sizing->least_room_bytes);
        struct need need;
        ebb_error problem;
        ebb_status status = find(context, tile_bytes, limit_bytes, &need, &problem);
        if (sizing->least_room_bytes != UINT64_MAX &&
            (status == EBB_NO_PLAN || ceiling_stopped(status))) {
            sizing->is_cut_short = status != EBB_NO_PLAN && descent.setbacks == 0;
            break;
        }
        if (status != EBB_OK)
            return fail(error, status, "%s", problem.message);
        descend(&descent, need, sizing->least_room_bytes, room_bytes);
        sizing->least_room_bytes = MIN(sizing->least_room_bytes, need.room_bytes);
        if (need.room_bytes > room_bytes)
            continue;
        sizing->tile_bytes = tile_bytes;
        sizing->room_bytes = need.room_bytes;
        if (fixed_bytes || tile_bytes <= preferred_bytes)
            break;
    }
    /* A size fits, so from here on the budget is kept by the plan and needs no ceiling. */
    if (sizing->tile_bytes)
        ceiling_lift();
    return EBB_OK;
}

struct subject {
    struct program *program;
    struct board *board;
    uint64_t sliced_bytes; /* the tile size at which it was last sliced whole, or 0 */
};

static ebb_status room_of_subject(void *context, uint64_t tile_bytes, uint64_t heap_limit_bytes,
                                  struct need *need, ebb_error *error)
{
    struct subject *subject = context;
    subject->sliced_bytes = 0;
    TRY(sizing_room_needed(subject->program, subject->board, &(struct configuration){tile_bytes},
                           heap_limit_bytes, &need->room_bytes, error));
    need->tasks = subject->program->tasks.list.count;
    subject->sliced_bytes = tile_bytes;
    return EBB_OK;
}

ebb_status sizing_choose(struct program *program, struct board *board, uint64_t room_bytes,
                         struct sizing *sizing, ebb_error *error)
{
    /* Without paging, the search for what a step needs ends once it is within the budget. */
    struct board without_room = *board;
    without_room.budget_bytes = 0;
    struct subject subject = {program, room_bytes ? board : &without_room};
    TRY(sizing_search(room_of_subject, &subject, board, room_bytes, sizing, error));
    return sizing->tile_bytes && sizing->tile_bytes != subject.sliced_bytes
               ? program_configure(program, board, &(struct configuration){sizing->tile_bytes},
                                   UINT64_MAX, error)
               : EBB_OK;
}
