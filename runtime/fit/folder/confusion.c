#include "runtime/fit/folder/confusion.h"

#include "base/sizes.h"
#include "base/status.h"
#include "runtime/fit/folder/labels.h"

#include <float.h>
#include <math.h>

#define MOST_MISTAKES 6000
#define MOST_GUESSES 16384 /* in one batch, unless it has more samples */

struct guess {
    float score, true_score;
    uint32_t label, truth; /* the truth of a place to ignore is no class */
};

/*
 * The output is [rows, classes, row_places]. A place is a pixel, a position, or the one of a plain
 * classifier. A sample has `places` of them, in one row if its classes come first.
 */
struct guessing {
    uint64_t classes, places, row_places, stride;
    struct guess *guesses;      /* for every stride-th place of the batch */
    struct worst_photos *worst; /* or NULL */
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
        if (label == guess->truth)
            guess->true_score = scores[i];
        if (scores[i] > guess->score || (scores[i] == guess->score && label < guess->label)) {
            guess->score = scores[i];
            guess->label = label;
        }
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

/* A photo is as wrong as its guess is ahead of its class, or as the share of its wrong pixels. */
static void offer_photo(const struct guessing *guessing, uint64_t position, uint64_t sample)
{
    uint64_t stride = guessing->stride;
    const struct guess *first =
        guessing->guesses + round_up(sample * guessing->places, stride) / stride;
    const struct guess *end =
        guessing->guesses + round_up((sample + 1) * guessing->places, stride) / stride;
    double labels = 0, wrong = 0;
    for (const struct guess *guess = first; guess < end; guess++) {
        labels += guess->truth < guessing->classes;
        wrong += guess->truth < guessing->classes && guess->truth != guess->label;
    }
    if (wrong == 0)
        return;
    double lead = fmaxf(first->score - first->true_score, FLT_MIN);
    struct worst_photo *photo =
        worst_offer(guessing->worst, position, guessing->places > 1 ? wrong / labels : lead);
    if (photo) {
        photo->truth = first->truth;
        photo->guess = first->label;
    }
}

static ebb_status tally_batch(struct confusion *confusion, struct guessing *guessing,
                              ebb_trainer *trainer, const struct ebb_batch *batch, ebb_error *error)
{
    uint64_t count =
        round_up(batch->samples * guessing->places, guessing->stride) / guessing->stride;
    for (uint64_t i = 0; i < count; i++) {
        int64_t truth;
        TRY(batch->read(batch->context, EBB_LABELS, i * guessing->stride, 1, &truth, error));
        guessing->guesses[i] =
            (struct guess){-INFINITY, .truth = (uint32_t)MIN((uint64_t)truth, confusion->classes)};
    }
    TRY(ebb_predict_pieces(trainer, batch, take_scores, guessing, error));
    for (const struct guess *guess = guessing->guesses; guess < guessing->guesses + count; guess++)
        if (guess->truth < confusion->classes)
            TRY(tally(confusion, guess->truth, guess->label, error));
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
        for (uint64_t i = 0; guessing->worst && i < batch.samples; i++)
            offer_photo(guessing, position + i, i);
        setup_advance(setup, &progress, NULL);
    }
    return EBB_OK;
}

static bool has_few_classes(const struct setup *setup)
{
    return labels_count(setup) > 0 && labels_count(setup) <= MOST_CONFUSED_CLASSES;
}

bool mistakes_take_a_pass(const struct setup *setup, bool is_of_test)
{
    return setup->options.loss == EBB_LOSS_DETECTION ? !is_of_test : has_few_classes(setup);
}

ebb_status confusion_measure(struct confusion *confusion, const struct setup *setup, ebb_data *data,
                             uint64_t samples, struct worst_photos *worst, ebb_error *error)
{
    uint64_t classes = labels_count(setup);
    *confusion = (struct confusion){0};
    if (!has_few_classes(setup))
        return EBB_OK;
    struct guessing guessing = {classes, setup->forecast.output_elements / classes, 1, 1};
    for (int axis = setup->forecast.class_axis + 1; axis < setup->forecast.output_rank; axis++)
        guessing.row_places *= (uint64_t)setup->forecast.output_dims[axis];
    uint64_t places = setup->forecast.batch * guessing.places;
    /* An odd stride does not keep to the same columns of an image. */
    if (guessing.places > 1)
        guessing.stride = (round_up(places, MOST_GUESSES) / MOST_GUESSES) | 1;
    guessing.guesses = calloc(places / guessing.stride + 1, sizeof *guessing.guesses);
    guessing.worst = ebb_data_sample_name(data, 0) ? worst : NULL;
    *confusion = (struct confusion){classes, calloc(classes, sizeof *confusion->tallies),
                                    .is_of_pixels = guessing.places > 1, .stride = guessing.stride};
    ebb_status status = guessing.guesses && confusion->tallies
                            ? tally_data(confusion, &guessing, setup, data, samples, error)
                            : fail_memory(error);
    free(guessing.guesses);
    if (status != EBB_OK) {
        confusion_free(confusion);
        worst_free(worst);
    }
    return status;
}

void confusion_free(struct confusion *confusion)
{
    free(confusion->tallies);
    table_free(&confusion->mistakes);
    *confusion = (struct confusion){0};
}
