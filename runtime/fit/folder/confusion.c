#include "runtime/fit/folder/confusion.h"

#include "base/sizes.h"
#include "base/status.h"
#include "runtime/fit/folder/labels.h"

#include <math.h>

#define MOST_MISTAKES 6000
#define MOST_GUESSES 16384 /* in one batch, unless it has more samples */

struct guess {
    float score;
    uint32_t label;
};

/*
 * The output is [rows, classes, row_places]. A place is a pixel, a position, or the one of a plain
 * classifier. A sample has `places` of them, in one row if its classes come first.
 */
struct guessing {
    uint64_t classes, places, row_places, stride;
    struct guess *guesses; /* for every stride-th place of the batch */
};

static ebb_status take_scores(void *context, uint64_t first, size_t count, const float *scores,
                              ebb_error *error)
{
    (void)error;
    const struct guessing *guessing = context;
    for (uint64_t i = 0; i < count;) {
        uint64_t plane = (first + i) / guessing->row_places;
        uint64_t within = (first + i) % guessing->row_places;
        uint64_t place = plane / guessing->classes * guessing->row_places + within;
        uint64_t skipped = round_up(place, guessing->stride) - place;
        if (skipped > 0) {
            i += MIN(skipped, guessing->row_places - within);
            continue;
        }
        struct guess *guess = &guessing->guesses[place / guessing->stride];
        uint32_t label = (uint32_t)(plane % guessing->classes);
        if (scores[i] > guess->score || (scores[i] == guess->score && label < guess->label))
            *guess = (struct guess){scores[i], label};
        i++;
    }
    return EBB_OK;
}

static uint64_t pair_key(uint64_t truth, uint64_t guess)
{
    return fingerprint((uint64_t[]){truth, guess}, 2 * sizeof(uint64_t), 0);
}

uint64_t confusion_count(const struct confusion *confusion, uint64_t truth, uint64_t guess)
{
    uint64_t count;
    if (truth == guess)
        return confusion->tallies[truth].correct;
    return table_get(&confusion->mistakes, pair_key(truth, guess), &count) ? count : 0;
}

static ebb_status tally(struct confusion *confusion, uint64_t truth, uint64_t guess,
                        ebb_error *error)
{
    confusion->tallies[truth].labels++;
    confusion->tallies[truth].correct += truth == guess;
    if (truth == guess)
        return EBB_OK;
    uint64_t count = confusion_count(confusion, truth, guess);
    if (count == 0 && confusion->mistakes.count >= MOST_MISTAKES)
        confusion->lacks_mistakes = true;
    else if (!table_put(&confusion->mistakes, pair_key(truth, guess), count + 1))
        return fail_memory(error);
    return EBB_OK;
}

static ebb_status tally_batch(struct confusion *confusion, struct guessing *guessing,
                              ebb_trainer *trainer, const struct ebb_batch *batch, ebb_error *error)
{
    uint64_t count =
        round_up(batch->samples * guessing->places, guessing->stride) / guessing->stride;
    for (uint64_t i = 0; i < count; i++)
        guessing->guesses[i] = (struct guess){-INFINITY, 0};
    TRY(ebb_predict_pieces(trainer, batch, take_scores, guessing, error));
    for (uint64_t i = 0; i < count; i++) {
        int64_t truth;
        TRY(batch->read(batch->context, EBB_LABELS, i * guessing->stride, 1, &truth, error));
        if (truth >= 0 && (uint64_t)truth < confusion->classes)
            TRY(tally(confusion, (uint64_t)truth, guessing->guesses[i].label, error));
    }
    return EBB_OK;
}

static ebb_status tally_data(struct confusion *confusion, struct guessing *guessing,
                             const struct setup *setup, ebb_data *data, uint64_t samples,
                             ebb_error *error)
{
    struct ebb_event progress =
        setup_start_progress(setup, "classifying", 0, setup_batches(setup, samples));
    for (uint64_t position = 0; position < samples; position += setup->forecast.batch) {
        struct ebb_batch batch = {.size = sizeof batch};
        TRY(ebb_data_batch(data, 0, position, setup->forecast.batch, &batch, error));
        TRY(tally_batch(confusion, guessing, setup->trainer, &batch, error));
        setup_advance(setup, &progress, NULL);
    }
    return EBB_OK;
}

ebb_status confusion_measure(struct confusion *confusion, const struct setup *setup, ebb_data *data,
                             uint64_t samples, ebb_error *error)
{
    uint64_t classes = labels_count(setup);
    *confusion = (struct confusion){0};
    if (classes == 0 || classes > MOST_CONFUSED_CLASSES)
        return EBB_OK;
    struct guessing guessing = {classes, setup->forecast.output_elements / classes, 1, 1};
    for (int axis = setup->forecast.class_axis + 1; axis < setup->forecast.output_rank; axis++)
        guessing.row_places *= (uint64_t)setup->forecast.output_dims[axis];
    uint64_t places = setup->forecast.batch * guessing.places;
    /* An odd stride does not keep to the same columns of an image. */
    if (guessing.places > 1)
        guessing.stride = (round_up(places, MOST_GUESSES) / MOST_GUESSES) | 1;
    guessing.guesses = calloc(places / guessing.stride + 1, sizeof *guessing.guesses);
    *confusion = (struct confusion){classes, calloc(classes, sizeof *confusion->tallies),
                                    .stride = guessing.stride};
    ebb_status status = guessing.guesses && confusion->tallies
                            ? tally_data(confusion, &guessing, setup, data, samples, error)
                            : fail_memory(error);
    free(guessing.guesses);
    if (status != EBB_OK)
        confusion_free(confusion);
    return status;
}

void confusion_free(struct confusion *confusion)
{
    free(confusion->tallies);
    table_free(&confusion->mistakes);
    *confusion = (struct confusion){0};
}
