/* `ebbtrain profile`: measures the board afresh, and with a model shows where a step's time goes.
 */
#include "runtime/fit/setup/forecast.h"
#include "tools/commands/commands.h"

#include <inttypes.h>

static void print_board(const struct ebb_board *board)
{
    print_line(stdout, "cpu      %s (%s)", board->cpu, board->instruction_set);
    print_line(stdout, "blas     %s", board->blas);
    print_line(stdout, "sgemm    %.1f GFLOP/s on %d thread%s", board->sgemm_flops_per_second / 1e9,
               board->threads, plural((uint64_t)board->threads));
    if (board->numa_nodes)
        print_line(stdout, "numa     %d node%s%s", board->numa_nodes,
                   plural((uint64_t)board->numa_nodes),
                   board->numa_emulated ? ", emulated: leave --numa unset" : "");
    else
        print_line(stdout, "numa     none");
    print_line(stdout, "power    %.3g W idle, %.3g W under load, %.3g W more for storage",
               board->idle_watts, board->load_watts, board->storage_watts);
    print_line(stdout, "         %s (%s)", board->power_is_measured ? "measured" : "modelled",
               board->power_source);
    if (board->write_allowance_bytes_per_day)
        print_line(stdout, "wear     %s: %s of writes a day", board->storage_kind,
                   format_bytes(board->write_allowance_bytes_per_day).text);
    else
        print_line(stdout, "wear     %s: no limit on writes", board->storage_kind);
    print_line(stdout, "profile  %s", board->profile_path);

    putchar('\n');
    print_line(stdout, "storage, by %-8s %14s %14s", board->io_backend, "read", "write");
    print_line(stdout, "  %-18s %14s %14s", "latency",
               format_seconds(board->read_latency_seconds).text,
               format_seconds(board->write_latency_seconds).text);
    for (int i = 0; i < EBB_TRANSFER_SIZES; i++)
        print_line(stdout, "  %-18s %12s/s %12s/s", format_bytes(board->transfer_bytes[i]).text,
                   format_bytes((uint64_t)board->read_bytes_per_second[i]).text,
                   format_bytes((uint64_t)board->write_bytes_per_second[i]).text);
}

static void print_operators(const struct setup *setup, double sgemm_flops_per_second)
{
    putchar('\n');
    forecast_tell(&standard_output, setup);
    putchar('\n');
    print_line(stdout, "%-28s %7s %10s %6s %9s %9s", "operator", "tasks", "time", "share",
               "GFLOP/s", "of SGEMM");
    struct ebb_operator_cost cost = {.size = sizeof cost};
    for (size_t i = 0; ebb_trainer_operator_cost(setup->trainer, i, &cost); i++) {
        char rate[48] = "";
        if (cost.flops > 0 && cost.seconds > 0)
            snprintf(rate, sizeof rate, " %9.1f %8.0f%%", cost.flops / cost.seconds / 1e9,
                     100 * cost.flops / cost.seconds / sgemm_flops_per_second);
        print_line(stdout, "%-28s %7" PRIu64 " %10s %5.1f%%%s", cost.name, cost.tasks,
                   format_seconds(cost.seconds).text,
                   100 * cost.seconds / setup->forecast.compute_seconds, rate);
    }
}

static json_t *board_json(const struct ebb_board *board)
{
    json_t *transfers = json_array();
    for (int i = 0; i < EBB_TRANSFER_SIZES; i++) {
        const struct json_member rates[] = {
            {"bytes", json_count(board->transfer_bytes[i])},
            {"read_bytes_per_second", json_number(board->read_bytes_per_second[i])},
            {"write_bytes_per_second", json_number(board->write_bytes_per_second[i])},
        };
        transfers = json_appended(transfers, json_with(json_object(), rates, COUNT_OF(rates)));
    }
    const struct json_member members[] = {
        {"cpu", json_text(board->cpu)},
        {"instruction_set", json_text(board->instruction_set)},
        {"blas", json_text(board->blas)},
        {"threads", json_integer(board->threads)},
        {"sgemm_flops_per_second", json_number(board->sgemm_flops_per_second)},
        {"numa_nodes", json_integer(board->numa_nodes)},
        {"numa_emulated", json_boolean(board->numa_emulated)},
        {"profile_path", json_text(board->profile_path)},
        {"io_backend", json_text(board->io_backend)},
        {"read_latency_seconds", json_number(board->read_latency_seconds)},
        {"write_latency_seconds", json_number(board->write_latency_seconds)},
        {"transfers", transfers},
        {"storage_kind", json_text(board->storage_kind)},
        {"write_allowance_bytes_per_day", json_count(board->write_allowance_bytes_per_day)},
        {"idle_watts", json_number(board->idle_watts)},
        {"load_watts", json_number(board->load_watts)},
        {"storage_watts", json_number(board->storage_watts)},
        {"power_is_measured", json_boolean(board->power_is_measured)},
        {"power_source", json_text(board->power_source)},
    };
    return json_with(json_object(), members, COUNT_OF(members));
}

static json_t *with_operators(json_t *board, const struct setup *setup)
{
    json_t *operators = json_array();
    struct ebb_operator_cost cost = {.size = sizeof cost};
    for (size_t i = 0; ebb_trainer_operator_cost(setup->trainer, i, &cost); i++) {
        const struct json_member row[] = {
            {"name", json_text(cost.name)},
            {"tasks", json_count(cost.tasks)},
            {"seconds", json_number(cost.seconds)},
            {"flops", json_number(cost.flops)},
        };
        operators = json_appended(operators, json_with(json_object(), row, COUNT_OF(row)));
    }
    const struct json_member members[] = {{"forecast", forecast_json(setup)},
                                          {"operators", operators}};
    return json_with(board, members, COUNT_OF(members));
}

ebb_status command_profile(struct setup *setup, ebb_error *error)
{
    setup->options.remeasure = true;
    if (setup->arguments->model) {
        TRY(setup_open_model(setup, error));
        TRY(setup_open_data(setup, DATA_TO_PLAN, error));
    }
    struct ebb_board board = {.size = sizeof board};
    TRY(ebb_profile_board(&setup->options, &board, error));
    if (setup->model)
        TRY(setup_create_trainer(setup, error));

    if (setup->arguments->json) {
        json_t *report = board_json(&board);
        return print_json(setup->trainer ? with_operators(report, setup) : report, error);
    }
    print_board(&board);
    if (setup->trainer)
        print_operators(setup, board.sgemm_flops_per_second);
    return EBB_OK;
}
