#include "runtime/dynamic/pilot.h"

#include "base/random.h"
#include "base/sizes.h"

#include <math.h>

#define MEASURED_FEATURES (SAMPLE_FEATURES + HIDDEN_FEATURES)
#define PATH_FEATURES 32
#define FEATURES (MEASURED_FEATURES + PATH_FEATURES + 2 * IDIOM_COUNT)

#define RING_ROWS 1024
#define ROWS_PER_UPDATE 4 /* so each row is trained on about eight times */
#define TABLE_STEPS 256   /* how long the table remembers */
#define SCALE_STEPS 512
#define JUDGED_STEPS 64
#define FEATURE_LIMIT 4.0f     /* deviations */
#define TRUSTED_FRACTION 0.95f /* of the table's error */

static size_t row_floats(const struct pilot *pilot)
{
    return FEATURES + pilot->network.outputs;
}

static float *row_at(const struct pilot *pilot, uint64_t number)
{
    return pilot->rows + number % RING_ROWS * row_floats(pilot);
}

ebb_status pilot_open(struct pilot *pilot, const struct board *board,
                      const struct blocks_of_model *blocks, ebb_error *error)
{
    size_t count = MAX(blocks->list.count, 1);
    pilot->blocks = blocks;
    TRY(network_open(&pilot->network, board, FEATURES, MIN(count, PILOT_BLOCKS), error));
    pilot->frequencies = calloc(2 * count + RING_ROWS * row_floats(pilot), sizeof(float));
    if (!pilot->frequencies)
        return fail_memory(error);
    pilot->chances = pilot->frequencies + count;
    pilot->rows = pilot->chances + count;
    return EBB_OK;
}

void pilot_close(struct pilot *pilot)
{
    network_close(&pilot->network);
    free(pilot->frequencies);
}

uint64_t pilot_bytes(const struct pilot *pilot)
{
    return network_bytes(&pilot->network) +
           (2 * pilot->blocks->list.count + RING_ROWS * row_floats(pilot)) * sizeof(float);
}

void pilot_begin_step(struct pilot *pilot)
{
    pilot->queries = 0;
}

bool pilot_is_trusted(const struct pilot *pilot)
{
    return pilot->memory.own_error < TRUSTED_FRACTION * pilot->memory.table_error;
}

/* ---- Asking ---- */

static void standardise(struct pilot_scale *scale, const float *features, float *row)
{
    scale->count = fminf(scale->count + 1, SCALE_STEPS);
    float rate = 1 / scale->count;
#pragma omp simd
    for (int i = 0; i < MEASURED_FEATURES; i++) {
        /* One sample of NaN or of 1e30 must not spoil every later answer. */
        float deviation = (fabsf(features[i]) < 1e15f ? features[i] : 0) - scale->means[i];
        scale->means[i] += rate * deviation;
        scale->variances[i] += rate * (deviation * deviation - scale->variances[i]);
        float score = deviation / sqrtf(scale->variances[i] + 1e-12f);
        row[i] = MAX(MIN(score, FEATURE_LIMIT), -FEATURE_LIMIT);
    }
}

/* The path so far, the idioms of the block that is entered, and those of the candidates. */
static void describe_position(const struct pilot *pilot, const struct observation *observation,
                              float *row)
{
    const struct block *blocks = pilot->blocks->list.items;
    float *entered = row + PATH_FEATURES, *ahead = entered + IDIOM_COUNT;
    memset(row, 0, (PATH_FEATURES + 2 * IDIOM_COUNT) * sizeof *row);
    for (uint32_t b = 0; b < MIN(pilot->blocks->list.count, PILOT_BLOCKS); b++) {
        row[b % PATH_FEATURES] += (float)(observation->has_run[b] && !blocks[b].is_certain);
        for (int i = 0; i < IDIOM_COUNT && b >= observation->first_ahead; i++)
            ahead[i] += blocks[b].idioms[i];
    }
    for (int i = 0; i < IDIOM_COUNT; i++) {
        if (observation->entered != NO_BLOCK)
            entered[i] = logf(1 + blocks[observation->entered].idioms[i]) / 8;
        ahead[i] = logf(1 + ahead[i]) / 8;
    }
}

ebb_status pilot_ask(struct pilot *pilot, const struct observation *observation, ebb_error *error)
{
    uint32_t query = MIN(pilot->queries, PILOT_QUERIES - 1);
    float *row = row_at(pilot, pilot->rows_made + query);
    pilot->first_ahead[query] = observation->first_ahead;
    pilot->queries = query + 1;
    standardise(&pilot->memory.scales[query], observation->features, row);
    describe_position(pilot, observation, row + MEASURED_FEATURES);
    TRY(network_predict(&pilot->network, row, row + FEATURES, error));
    for (size_t b = 0; b < pilot->blocks->list.count; b++)
        pilot->chances[b] = b < PILOT_BLOCKS ? row[FEATURES + b] : pilot->frequencies[b];
    return EBB_OK;
}

/* ---- Learning ---- */

/*
 * Scores the network's answers and the table's against the path, before either has learned from it.
 * Each answer is then replaced by the truth, as a target for training.
 */
static void judge_answers(struct pilot *pilot, const uint8_t *has_run)
{
    struct pilot_memory *memory = &pilot->memory;
    float own = 0, table = 0;
    for (uint32_t query = 0; query < pilot->queries; query++) {
        float *answers = row_at(pilot, pilot->rows_made + query) + FEATURES;
        for (size_t b = 0; b < MIN(pilot->blocks->list.count, PILOT_BLOCKS); b++) {
            bool counts =
                b >= pilot->first_ahead[query] && !pilot->blocks->list.items[b].is_certain;
            float truth = counts ? (float)has_run[b] : 0;
            if (counts) {
                own += (answers[b] - truth) * (answers[b] - truth);
                table += (pilot->frequencies[b] - truth) * (pilot->frequencies[b] - truth);
            }
            answers[b] = truth;
        }
    }
    memory->own_error += (own - memory->own_error) / JUDGED_STEPS;
    memory->table_error += (table - memory->table_error) / JUDGED_STEPS;
}

/* The newest rows, and the rest from anywhere in the ring. */
static ebb_status train(struct pilot *pilot, ebb_error *error)
{
    float *rows[NETWORK_BATCH];
    uint64_t update = ++pilot->memory.updates, held = MIN(pilot->rows_made, RING_ROWS);
    for (uint64_t i = 0; i < NETWORK_BATCH; i++) {
        uint64_t age = i < ROWS_PER_UPDATE ? i : random_bits(update, i) % held;
        rows[i] = row_at(pilot, pilot->rows_made - 1 - age);
    }
    pilot->rows_trained = pilot->rows_made;
    return network_train(&pilot->network, rows, update, error);
}

ebb_status pilot_learn(struct pilot *pilot, const uint8_t *has_run, ebb_error *error)
{
    judge_answers(pilot, has_run);
    pilot->rows_made += pilot->queries;
    pilot->queries = 0;
    pilot->memory.steps++;
    float rate = 1 / (float)MIN(pilot->memory.steps, TABLE_STEPS);
    for (size_t b = 0; b < pilot->blocks->list.count; b++) {
        float *frequency = &pilot->frequencies[b];
        *frequency += rate * ((float)has_run[b] - *frequency);
        *frequency = *frequency < 1e-9f ? 0 : *frequency;
    }
    return pilot->rows_made >= pilot->rows_trained + ROWS_PER_UPDATE ? train(pilot, error) : EBB_OK;
}
