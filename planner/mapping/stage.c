/* What one stage takes: its boards' passes, what they exchange, and what they cannot hold. */
#include "base/sizes.h"
#include "planner/mapping/cost.h"

/* Adam keeps a weight and two moments for each gradient. Any further state is frozen. */
#define MOST_STATE_PER_GRADIENT 3

#define SECONDS_PER_DAY 86400.0

/* ---- Seating ---- */

static void share_rows(const struct chain *chain, struct seating *seating)
{
    uint32_t batch = chain->problem->batch;
    uint64_t total = 0;
    for (size_t row = 0; row < seating->rows; row++)
        total += seating->members[row * seating->columns].data_share;
    seating->counts[1] = batch % seating->micro_batches;
    seating->counts[0] = seating->micro_batches - seating->counts[1];
    for (int size = 0; size < MICRO_SIZES; size++) {
        int64_t samples = (int64_t)(batch / seating->micro_batches) + size, before = 0;
        uint64_t through = 0;
        seating->widest_row[size] = 0;
        for (size_t row = 0; row < seating->rows; row++) {
            through += seating->members[row * seating->columns].data_share;
            int64_t end = mapping_boundary(samples, through, MAX(total, 1));
            double fraction = (double)(end - before) / batch;
            seating->row_fractions[size][row] = fraction;
            seating->widest_row[size] = MAX(seating->widest_row[size], fraction);
            before = end;
        }
    }
}

void stage_arrange(const struct chain *chain, const struct mapping_stage *stage,
                   const struct mapping_member *members, uint32_t micro_batches,
                   struct seating *seating)
{
    uint32_t columns = stage->columns, count = stage_size(stage);
    seating->members = members;
    seating->rows = stage->rows;
    seating->columns = columns;
    seating->micro_batches = micro_batches;
    share_rows(chain, seating);

    double total = 0;
    for (uint32_t column = 0; column < columns; column++)
        total += members[column].tensor_share;
    seating->widest_column = 0;
    for (uint32_t column = 0; column < columns; column++) {
        seating->column_fractions[column] = members[column].tensor_share / total;
        seating->widest_column = MAX(seating->widest_column, seating->column_fractions[column]);
    }

    seating->between_rows = seating->between_columns = IDEAL_LINK;
    for (uint32_t a = 0; a < count; a++) {
        for (uint32_t b = a + columns; b < count; b += columns)
            chain_worsen_link(chain, members[a].board, members[b].board, &seating->between_rows);
        for (uint32_t b = a - a % columns; b < a; b++)
            chain_worsen_link(chain, members[a].board, members[b].board, &seating->between_columns);
    }
}

/* ---- One board ---- */

/* What a stage's boards have in common. */
struct duty {
    const struct chain *chain;
    const struct seating *seating;
    struct span span;
    double forward_bytes, backward_bytes; /* across both of its boundaries, for the whole batch */
    double tied_bytes, micro_batches_held;
};

struct board_cost {
    double forward_seconds[MICRO_SIZES], backward_seconds[MICRO_SIZES];
    double update_seconds, sum_seconds, passes_seconds, memory_seconds, missing_bytes;
};

/* What each of `count` boards sends, and also receives, to sum so many bytes. */
static double sum_traffic(double bytes, uint32_t count)
{
    return 2 * bytes * (count - 1) / count;
}

static double sum_seconds(double bytes, double sums, uint32_t count, struct mapping_link link)
{
    return sum_traffic(bytes, count) / link.bytes_per_second + 2 * sums * link.latency_seconds;
}

/* The least that a step takes if it writes so much. */
static double paced_seconds(const struct mapping_problem *problem,
                            const struct mapping_board *board, double written_bytes)
{
    double allowed_bytes = (double)board->allowed_bytes_per_day;
    bool is_short = problem->steps > 0 && written_bytes * (double)problem->steps <= allowed_bytes;
    return allowed_bytes == 0 || is_short ? 0 : written_bytes / allowed_bytes * SECONDS_PER_DAY;
}

/*
 * Activations leave first, each recomputed or paged so that the CPU and the storage end together.
 * State that leaves is read for every pass, and written when it changes. A board that would wait
 * for its write allowance may do better to recompute all activations.
 */
static void price_memory(const struct duty *duty, const struct mapping_board *board, uint32_t row,
                         double column, struct board_cost *cost)
{
    const struct seating *seating = duty->seating;
    double micro_batches = seating->micro_batches;
    double samples = seating->counts[0] * seating->row_fractions[0][row] +
                     seating->counts[1] * seating->row_fractions[1][row];
    double made = samples * column_part(duty->span.activation_bytes, column);
    double held = made * duty->micro_batches_held / micro_batches;
    double gradients = column_part(duty->span.gradient_bytes, column);
    double state = column_part(duty->span.state_bytes, column) + duty->tied_bytes;
    double sums = micro_batches > 1 ? gradients : 0;
    double excess = state + sums + held - (double)board->room_bytes;
    if (excess <= 0)
        return;
    double evicted = excess < held ? excess / held : 1, excess_state = MAX(excess - held, 0);
    double replay_seconds =
        evicted * samples * column_part(duty->span.forward_seconds, column) / board->speed;
    cost->memory_seconds = replay_seconds;
    if (board->read_bytes_per_second == 0 || board->write_bytes_per_second == 0) {
        cost->missing_bytes = excess_state;
        return;
    }
    double read = 1 / board->read_bytes_per_second, write = 1 / board->write_bytes_per_second;
    double changing = MIN(state, MOST_STATE_PER_GRADIENT * gradients);
    double weights = state - changing + MIN(changing, gradients);
    double leaving = excess_state / MAX(state + sums, 1), resummed = (micro_batches - 1) * sums;
    double state_written = leaving * (changing + resummed);
    double state_seconds = leaving * (state + (2 * micro_batches - 1) * weights + resummed) * read +
                           state_written * write;
    double paging_seconds = evicted * made * (read + write);
    double cpu_seconds = cost->passes_seconds + cost->update_seconds;
    double paged = (cpu_seconds + replay_seconds - state_seconds) /
                   MAX(paging_seconds + replay_seconds, 1e-30);
    paged = MIN(MAX(paged, 0), 1);
    const double choices[] = {paged, 0};
    cost->memory_seconds = INFINITY;
    for (const double *paged_fraction = choices; paged_fraction < choices + COUNT_OF(choices);
         paged_fraction++) {
        double storage_seconds =
            fmax(state_seconds + *paged_fraction * paging_seconds,
                 paced_seconds(duty->chain->problem, board,
                               state_written + *paged_fraction * evicted * made));
        cost->memory_seconds = MIN(cost->memory_seconds, MAX((1 - *paged_fraction) * replay_seconds,
                                                             storage_seconds - cpu_seconds));
    }
}

static void price_board(const struct duty *duty, uint32_t row, uint32_t column_number,
                        struct board_cost *cost)
{
    const struct seating *seating = duty->seating;
    uint32_t number = seating->members[row * seating->columns + column_number].board;
    const struct mapping_board *board = &duty->chain->problem->boards[number];
    double column = seating->column_fractions[column_number], pace = 1 / board->speed;
    double per_byte = duty->chain->cpu_seconds_per_byte[number];
    double forward = pace * column_part(duty->span.forward_seconds, column);
    double backward = pace * column_part(duty->span.backward_seconds, column);
    double fixed = pace * column_part(duty->span.micro_batch_seconds, column);
    double fixed_forward = fixed * forward / MAX(forward + backward, 1e-30);
    forward += per_byte * duty->forward_bytes;
    backward += per_byte * duty->backward_bytes;

    *cost = (struct board_cost){.update_seconds =
                                    pace * column_part(duty->span.update_seconds, column)};
    cost->sum_seconds =
        2 * per_byte * sum_traffic(column_part(duty->span.gradient_bytes, column), seating->rows);
    for (int size = 0; size < MICRO_SIZES; size++) {
        double samples = seating->row_fractions[size][row];
        /* The other rows' samples; the fixed cost does not shrink with them. */
        double rest = samples > 0 ? 1 - samples : 0;
        cost->forward_seconds[size] = samples * forward + rest * fixed_forward;
        cost->backward_seconds[size] = samples * backward + rest * (fixed - fixed_forward);
        cost->passes_seconds +=
            seating->counts[size] * (cost->forward_seconds[size] + cost->backward_seconds[size]);
    }
    price_memory(duty, board, row, column, cost);
}

/* ---- The stage ---- */

static void add_boards(const struct duty *duty, struct stage_cost *cost)
{
    const struct seating *seating = duty->seating;
    double worst = -1;
    for (uint32_t row = 0; row < seating->rows; row++) {
        for (uint32_t column = 0; column < seating->columns; column++) {
            struct board_cost own;
            price_board(duty, row, column, &own);
            double stall = own.memory_seconds / seating->micro_batches;
            for (int size = 0; size < MICRO_SIZES; size++) {
                cost->forward_seconds[size] =
                    MAX(cost->forward_seconds[size], own.forward_seconds[size]);
                cost->backward_seconds[size] =
                    MAX(cost->backward_seconds[size], own.backward_seconds[size] + stall);
            }
            cost->update_seconds = MAX(cost->update_seconds, own.update_seconds + own.sum_seconds);
            cost->missing_bytes += own.missing_bytes;
            double score = own.passes_seconds + own.update_seconds + own.memory_seconds +
                           misfit_score(own.missing_bytes);
            if (score <= worst)
                continue;
            worst = score;
            cost->slowest_member = row * seating->columns + column;
            cost->expenses[EXPENSE_PASSES] = own.passes_seconds;
            cost->expenses[EXPENSE_UPDATE] = own.update_seconds;
            cost->expenses[EXPENSE_MEMORY] = own.memory_seconds;
            cost->expenses[EXPENSE_GRADIENT_SUM] = own.sum_seconds;
        }
    }
}

static void add_exchanges(const struct duty *duty, struct stage_cost *cost)
{
    const struct seating *seating = duty->seating;
    const struct span *span = &duty->span;
    double statistics = sum_seconds(span->mixed_bytes.whole, span->mixed_exchanges.whole,
                                    seating->rows, seating->between_rows);
    for (int size = 0; size < MICRO_SIZES; size++) {
        double columns =
            sum_seconds(span->split_bytes.whole * seating->widest_row[size],
                        span->split_exchanges.whole, seating->columns, seating->between_columns);
        cost->forward_seconds[size] += (columns + statistics) / 2;
        cost->backward_seconds[size] += (columns + statistics) / 2;
        cost->expenses[EXPENSE_COLUMN_EXCHANGES] += seating->counts[size] * columns;
        cost->expenses[EXPENSE_STATISTICS] += seating->counts[size] * statistics;
        cost->port_seconds += seating->counts[size] * (columns + statistics);
    }
}

/*
 * Gradients appear from the last piece to the first. When a piece's does, its own and all earlier
 * ones are still to be summed, beside the backward pass of the earlier pieces and beside all
 * updates but the last. The worst such piece decides; a long stage is sampled, densely at its
 * start.
 */
static void add_gradient_sum(const struct duty *duty, uint32_t first, uint32_t end,
                             struct stage_cost *cost)
{
    const struct seating *seating = duty->seating;
    const struct span *before = duty->chain->before;
    double column = seating->widest_column, late_seconds = 0, seconds = 0;
    double pace = cost->backward_seconds[0] / MAX(duty->span.backward_seconds.whole, 1e-30);
    double per_byte = sum_traffic(1, seating->rows) / seating->between_rows.bytes_per_second;
    for (uint32_t piece = first;; piece = MIN(piece + 1 + (piece - first) / 2, end - 1)) {
        seconds = per_byte * (column_part(before[piece + 1].gradient_bytes, column) -
                              column_part(before[first].gradient_bytes, column));
        double beside = before[piece].backward_seconds.whole - before[first].backward_seconds.whole;
        late_seconds = MAX(late_seconds, seconds - pace * beside);
        if (piece == end - 1)
            break;
    }
    double last_update = duty->chain->problem->pieces[first].update_seconds /
                         MAX(duty->span.update_seconds.whole, 1e-30);
    late_seconds += 2 * seating->between_rows.latency_seconds;
    late_seconds -= cost->update_seconds * (1 - MIN(last_update, 1));
    cost->sum_wait_seconds = MAX(late_seconds, 0);
    cost->expenses[EXPENSE_GRADIENT_SUM] += cost->sum_wait_seconds;
    cost->port_seconds += seconds;
}

void stage_price(const struct chain *chain, const struct seating *seating, uint32_t first,
                 uint32_t end, uint32_t later_stages, struct stage_cost *cost)
{
    const struct mapping_piece *pieces = chain->problem->pieces;
    struct duty duty = {chain, seating, chain_span(chain, first, end)};
    duty.micro_batches_held = MIN(stage_lead(later_stages) + 1, seating->micro_batches);
    const uint32_t cuts[] = {first, end};
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        if (cuts[i] > 0 && cuts[i] < chain->piece_count) {
            duty.forward_bytes += (double)pieces[cuts[i] - 1].boundary_bytes;
            duty.backward_bytes += (double)pieces[cuts[i] - 1].returned_bytes;
        }
    }
    for (const uint32_t *tied = chain->tied; tied < chain->tied + chain->tied_count; tied++)
        if (*tied >= first && *tied < end && pieces[*tied].tied_piece < first)
            duty.tied_bytes += (double)pieces[*tied].tied_bytes;

    *cost = (struct stage_cost){.tied_bytes = duty.tied_bytes};
    add_boards(&duty, cost);
    add_exchanges(&duty, cost);
    if (seating->rows > 1 && duty.span.gradient_bytes.whole > 0)
        add_gradient_sum(&duty, first, end, cost);
    cost->busy_seconds = cost->update_seconds + cost->sum_wait_seconds;
    for (int size = 0; size < MICRO_SIZES; size++)
        cost->busy_seconds +=
            seating->counts[size] * (cost->forward_seconds[size] + cost->backward_seconds[size]);
}
