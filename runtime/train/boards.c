/* Poses the mapping problem from saved profiles, as choose.c does from live boards. */
#include "base/sizes.h"
#include "runtime/cluster/split/mesh.h"
#include "runtime/cluster/survey.h"
#include "runtime/train/trainer.h"

#include <ebbtrain/boards.h>
#include <math.h>
#include <string.h>

_Static_assert(EBB_MAX_BOARDS == MAPPING_MAX_BOARDS, "the public limit is the search's");

/* What Open MPI and the links' buffers take of a budget. A real run measures it. */
#define MPI_BYTES (16 * MIB)

/* The tile sizes that a profile may have been made with. */
#define LARGEST_TILE_BYTES (64 * MIB)
#define SMALLEST_TILE_BYTES (16 * KIB)

/* What a profile and a budget come to. */
struct appraisal {
    const char *profile_path;
    uint64_t budget_bytes;
    double seconds; /* of the whole step, with memory to spare */
    struct mapping_board board;
};

struct ebb_boards {
    const ebb_model *model;
    struct ebb_options options;
    struct region strings;
    struct survey survey; /* the first board's */
    uint32_t batch;
    uint64_t steps;
    struct appraisal last; /* boards that are alike follow one another */
    size_t count;
    struct mapping_board boards[EBB_MAX_BOARDS];
    struct mapping_link ports[EBB_MAX_BOARDS];
    struct mapping mapping; /* without stages until it is planned */
};

ebb_status ebb_boards_create(const ebb_model *model, const struct ebb_options *options,
                             ebb_boards **result, ebb_error *error)
{
    struct ebb_boards *boards = *result = calloc(1, sizeof *boards);
    if (!boards)
        return fail_memory(error);
    boards->model = model;
    boards->options = ebb_default_options();
    if (options)
        sized_struct_read(&boards->options, sizeof boards->options, options);
    boards->options.budget_includes_host = boards->options.remeasure = false;
    boards->options.page_dir = boards->options.numa = NULL;
    return EBB_OK;
}

void ebb_boards_destroy(ebb_boards *boards)
{
    if (!boards)
        return;
    survey_free(&boards->survey);
    region_free(&boards->strings);
    free(boards);
}

/* A trainer that has not planned, with the thread count of its profile. The caller destroys it. */
static ebb_status stand_in(const struct ebb_boards *boards, const struct appraisal *appraisal,
                           ebb_trainer **trainer, ebb_error *error)
{
    struct ebb_options options = boards->options;
    options.profile_path = appraisal->profile_path;
    options.budget_bytes = appraisal->budget_bytes;
    options.threads = 1;
    TRY(trainer_start(boards->model, &options, trainer, error));
    ebb_status status = profile_load(&(*trainer)->engine.profile, &(*trainer)->engine.board, error);
    options.threads = (*trainer)->engine.profile.threads;
    if (status == EBB_OK && options.threads < 1)
        return fail(error, EBB_INVALID, "there is no profile %s", appraisal->profile_path);
    if (options.threads > 1) {
        ebb_trainer_destroy(*trainer);
        TRY(trainer_start(boards->model, &options, trainer, error));
        status = profile_load(&(*trainer)->engine.profile, &(*trainer)->engine.board, error);
    }
    (*trainer)->engine.profile.is_foreign =
        true; /* even this board's own: nothing is added to it */
    (*trainer)->engine.board.fixed_bytes += MPI_BYTES;
    (*trainer)->engine.main_request.is_for_cluster = true;
    return status;
}

/* Tasks depend on the tile size, and that on the budget, which may not be the profile's. */
static ebb_status survey_any_tiles(ebb_trainer *trainer, struct survey *survey, ebb_error *error)
{
    struct board *board = &trainer->engine.board;
    ebb_status status = survey_make(survey, &trainer->engine.main_request, board,
                                    &trainer->engine.profile, NULL, error);
    if (status != EBB_INVALID || board->options->tile_bytes)
        return status;
    struct ebb_options options = *board->options;
    struct board roomy = *board;
    roomy.options = &options;
    roomy.budget_bytes = MAX_TILE_BYTES;
    for (uint64_t bytes = LARGEST_TILE_BYTES; bytes >= SMALLEST_TILE_BYTES && status != EBB_OK;
         bytes /= 2) {
        ebb_error problem;
        survey_free(survey);
        options.tile_bytes = bytes;
        if (survey_make(survey, &trainer->engine.main_request, &roomy, &trainer->engine.profile,
                        NULL, &problem) == EBB_OK)
            status = EBB_OK;
    }
    if (status != EBB_OK && trainer->engine.profile.tasks.count == 0)
        error_append(error, ". This one was made without a model");
    return status;
}

static void note_limits(const ebb_trainer *trainer, const struct survey *survey,
                        struct mapping_board *board)
{
    const struct ebb_options *options = trainer->engine.board.options;
    const struct profile *profile = &trainer->engine.profile;
    uint64_t room_bytes = board_room_bytes(&trainer->engine.board);
    board->room_bytes = room_bytes - MIN(survey_ring_bytes(survey, room_bytes), room_bytes);
    if (options->no_paging || profile->storage.count == 0)
        return;
    const struct storage_profile *storage = &profile->storage.items[profile->storage.count - 1];
    double limit =
        options->io_limit_bytes_per_second ? options->io_limit_bytes_per_second : INFINITY;
    board->read_bytes_per_second =
        fmin(storage->bytes_per_second[READING][EBB_TRANSFER_SIZES - 1], limit);
    board->write_bytes_per_second =
        fmin(storage->bytes_per_second[WRITING][EBB_TRANSFER_SIZES - 1], limit);
    board->allowed_bytes_per_day =
        allowance_bytes_per_day(options, storage->write_allowance_bytes_per_day);
}

static ebb_status appraise(struct ebb_boards *boards, const struct ebb_board_description *given,
                           ebb_error *error)
{
    if (boards->count > 0 && given->budget_bytes == boards->last.budget_bytes &&
        strcmp(given->profile_path, boards->last.profile_path) == 0)
        return EBB_OK;
    struct appraisal appraisal = {region_string(&boards->strings, given->profile_path),
                                  given->budget_bytes};
    if (!appraisal.profile_path)
        return fail_memory(error);
    ebb_trainer *trainer = NULL;
    struct survey survey = {0};
    ebb_status status = stand_in(boards, &appraisal, &trainer, error);
    if (status == EBB_OK)
        status = survey_any_tiles(trainer, &survey, error);
    if (status == EBB_OK) {
        appraisal.seconds = fmax(survey.seconds, 1e-9);
        note_limits(trainer, &survey, &appraisal.board);
        boards->last = appraisal;
        boards->batch = (uint32_t)trainer->engine.main_request.batch;
        boards->steps = board_planned_batches(&trainer->engine.board, boards->batch);
    }
    if (status == EBB_OK && boards->count == 0)
        boards->survey = survey;
    else
        survey_free(&survey);
    ebb_trainer_destroy(trainer);
    return status;
}

ebb_status ebb_boards_add(ebb_boards *boards, const struct ebb_board_description *description,
                          ebb_error *error)
{
    struct ebb_board_description given;
    sized_struct_read(&given, sizeof given, description);
    if (boards->count == EBB_MAX_BOARDS)
        return fail(error, EBB_INVALID, "a cluster has at most %d boards", EBB_MAX_BOARDS);
    if (!given.profile_path || given.budget_bytes == 0 || !(given.link_bytes_per_second > 0))
        return fail(error, EBB_INVALID, "a board needs a profile, a budget and a link's rate");
    TRY(check_amount("the speed", given.speed_factor, error));
    TRY(check_amount("the latency", given.link_latency_seconds, error));
    const char *name = given.name ? region_string(&boards->strings, given.name) : NULL;
    if (given.name && !name)
        return fail_memory(error);
    TRY(appraise(boards, &given, error));
    struct mapping_board *board = &boards->boards[boards->count];
    *board = boards->last.board;
    board->name = name;
    board->speed = fmax(boards->survey.seconds, 1e-9) / boards->last.seconds *
                   (given.speed_factor > 0 ? given.speed_factor : 1);
    boards->ports[boards->count++] =
        (struct mapping_link){given.link_bytes_per_second, given.link_latency_seconds};
    return EBB_OK;
}

ebb_status ebb_boards_plan(ebb_boards *boards, struct ebb_boards_forecast *forecast,
                           ebb_error *error)
{
    size_t count = boards->count;
    struct mapping_link *links = calloc(count * count + 1, sizeof *links);
    if (!links)
        return fail_memory(error);
    for (size_t i = 0; i < count * count; i++) {
        struct mapping_link from = boards->ports[i / count], to = boards->ports[i % count];
        links[i] = (struct mapping_link){fmin(from.bytes_per_second, to.bytes_per_second),
                                         fmax(from.latency_seconds, to.latency_seconds)};
    }
    const struct survey *survey = &boards->survey;
    const struct mapping *mapping = &boards->mapping;
    struct mapping_problem problem = {
        survey->pieces, survey->piece_count, boards->boards,      count,
        links,          boards->batch,       survey->split_units, boards->steps};
    ebb_status status = mapping_solve(&problem, &boards->mapping, error);
    free(links);
    TRY(status);
    if (isinf(mapping->seconds))
        return fail(error, EBB_NO_PLAN, "%s Add boards, raise their budgets, or allow paging",
                    mapping->sentences[0]);
    struct ebb_boards_forecast own = {
        sizeof own,
        mapping->seconds,
        mapping->alone_seconds,
        boards->batch,
        (uint32_t)survey->piece_count,
        mapping->layout.member_count,
        mapping->layout.stage_count,
        mapping->layout.micro_batches,
    };
    sized_struct_write(forecast, &own, sizeof own);
    return EBB_OK;
}

static void describe_seat(const struct ebb_boards *boards, struct seat seat,
                          struct ebb_board_part *part)
{
    const struct mapping_layout *layout = &boards->mapping.layout;
    const struct mapping_stage *stage = &layout->stages[seat.stage];
    part->stage = seat.stage;
    part->first_layer = stage->first_piece;
    part->layer_count =
        (seat.stage + 1 < layout->stage_count ? stage[1].first_piece
                                              : (uint32_t)boards->survey.piece_count) -
        stage->first_piece;
    part->samples = (uint32_t)mesh_sample_count(layout, seat, boards->batch);
    struct extent units = mesh_columns(layout, seat, boards->survey.split_units);
    part->weight_share = (double)(units.end - units.first) / boards->survey.split_units;
}

bool ebb_boards_part(const ebb_boards *boards, size_t index, struct ebb_board_part *part)
{
    if (index >= boards->count)
        return false;
    struct seat seat;
    struct ebb_board_part own = {sizeof own, boards->boards[index].name,
                                 boards->boards[index].speed / boards->boards[0].speed,
                                 mesh_seat_of(&boards->mapping.layout, (int)index, &seat)};
    if (own.is_used)
        describe_seat(boards, seat, &own);
    sized_struct_write(part, &own, sizeof own);
    return true;
}

const char *ebb_boards_explanation(const ebb_boards *boards, size_t index)
{
    return index < boards->mapping.sentence_count ? boards->mapping.sentences[index] : NULL;
}
