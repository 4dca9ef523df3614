#include "tools/boards/plan.h"

#include "tools/boards/file.h"
#include "tools/console.h"

#include <math.h>

static json_t *part_json(const struct ebb_board_part *part)
{
    const struct json_member members[] = {
        {"name", json_text(part->name)},
        {"speed", json_number(part->speed)},
        {"used", json_boolean(part->is_used)},
        {"stage", json_count(part->stage)},
        {"first_layer", json_count(part->first_layer)},
        {"layers", json_count(part->layer_count)},
        {"samples", json_count(part->samples)},
        {"weight_share", json_number(part->weight_share)},
    };
    return json_with(json_object(), members, COUNT_OF(members));
}

static json_t *plan_json(const ebb_boards *boards, const struct ebb_boards_forecast *forecast)
{
    json_t *parts = json_array(), *sentences = json_array();
    struct ebb_board_part part = {.size = sizeof part};
    for (size_t i = 0; ebb_boards_part(boards, i, &part); i++)
        parts = json_appended(parts, part_json(&part));
    for (size_t i = 0; ebb_boards_explanation(boards, i); i++)
        sentences = json_appended(sentences, json_text(ebb_boards_explanation(boards, i)));
    const struct json_member members[] = {
        {"predicted_step_seconds", json_number(forecast->step_seconds)},
        {"alone_step_seconds", json_number(forecast->alone_seconds)},
        {"speedup", json_number(forecast->alone_seconds / forecast->step_seconds)},
        {"batch", json_count(forecast->batch)},
        {"layers", json_count(forecast->layers)},
        {"boards_used", json_count(forecast->boards_used)},
        {"stages", json_count(forecast->stages)},
        {"micro_batches", json_count(forecast->micro_batches)},
        {"boards", parts},
        {"explanation", sentences},
    };
    return json_with(json_object(), members, COUNT_OF(members));
}

static void print_plan(const ebb_boards *boards, const struct ebb_boards_forecast *forecast,
                       bool explains)
{
    print_line(stdout, "board  speed  stage  layers      samples  weights  name");
    struct ebb_board_part part = {.size = sizeof part};
    size_t count = 0;
    for (; ebb_boards_part(boards, count, &part); count++) {
        char layers[32], share[96] = "left out";
        snprintf(layers, sizeof layers, "%u-%u", part.first_layer + 1,
                 part.first_layer + part.layer_count);
        if (part.is_used)
            snprintf(share, sizeof share, "%5u  %-10s %8u  %6.0f%%", part.stage + 1, layers,
                     part.samples, 100 * part.weight_share);
        print_line(stdout, "%5zu  %5.2f  %-35s  %s", count, part.speed, share, part.name);
    }
    putchar('\n');
    print_line(stdout, "Predicted: %s a step on %u of %zu board%s, at batch %u in %u micro-batch%s",
               format_seconds(forecast->step_seconds).text, forecast->boards_used, count,
               plural(count), forecast->batch, forecast->micro_batches,
               forecast->micro_batches == 1 ? "" : "es");
    if (isinf(forecast->alone_seconds))
        print_line(stdout, "No one of these boards could train it alone");
    else if (forecast->boards_used > 1)
        print_line(stdout, "That is %.2f times as fast as the best board alone (%s)",
                   forecast->alone_seconds / forecast->step_seconds,
                   format_seconds(forecast->alone_seconds).text);
    if (explains)
        putchar('\n');
    else if (forecast->boards_used < count)
        print_line(stdout, "--explain says why a board is left out");
    for (size_t i = 0; explains && ebb_boards_explanation(boards, i); i++)
        print_line(stdout, "%s", ebb_boards_explanation(boards, i));
}

static ebb_status predict(const struct arguments *arguments, const struct boards_file *file,
                          ebb_boards *boards, ebb_error *error)
{
    for (size_t i = 0; i < file->count; i++) {
        ebb_status status = ebb_boards_add(boards, &file->boards[i], error);
        if (status != EBB_OK) {
            error_prefix(error, "board %zu (%s)", i, file->boards[i].name);
            return status;
        }
    }
    struct ebb_boards_forecast forecast = {.size = sizeof forecast};
    TRY(ebb_boards_plan(boards, &forecast, error));
    if (arguments->json)
        return print_json(plan_json(boards, &forecast), error);
    print_plan(boards, &forecast, arguments->explain);
    return EBB_OK;
}

ebb_status boards_plan(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    if (arguments->out || arguments->html || arguments->trace || arguments->plan ||
        arguments->profile || arguments->threads)
        return fail(error, EBB_INVALID,
                    "--out, --html, --trace, --plan, --profile and --threads are for one board, "
                    "and do not go with --boards");
    if (arguments->step_deadline_seconds > 0 || arguments->objective == EBB_OBJECTIVE_ENERGY)
        return fail(error, EBB_INVALID,
                    "--boards finds the fastest layout, and takes neither --step-deadline nor "
                    "--objective energy");
    if (arguments->no_remat)
        return fail(error, EBB_INVALID,
                    "--boards takes it that boards may recompute, so it has no --no-remat");
    struct boards_file file;
    ebb_boards *boards = NULL;
    ebb_status status = boards_file_read(arguments->boards, arguments->budget_bytes, &file, error);
    if (status == EBB_OK)
        status = setup_open_model(setup, error);
    if (status == EBB_OK)
        status = setup_open_data(setup, DATA_TO_PLAN, error);
    if (status == EBB_OK) {
        setup_set_length(setup);
        status = ebb_boards_create(setup->model, &setup->options, &boards, error);
    }
    if (status == EBB_OK)
        status = predict(arguments, &file, boards, error);
    ebb_boards_destroy(boards);
    region_free(&file.strings);
    return status;
}
