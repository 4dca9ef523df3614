#include "runtime/generate/sampling.h"

#include <math.h>

static bool find_likeliest(const float *logits, size_t count, uint32_t *id)
{
    bool has_nan = false;
    float largest = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        has_nan |= isnan(logits[i]);
        if (logits[i] > largest) {
            largest = logits[i];
            *id = (uint32_t)i;
        }
    }
    return !has_nan && isfinite(largest);
}

static void sift_down(struct candidate *heap, size_t count, size_t place)
{
    struct candidate moved = heap[place];
    for (size_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && heap[child + 1].weight > heap[child].weight;
        if (heap[child].weight <= moved.weight)
            break;
        heap[place] = heap[child];
    }
    heap[place] = moved;
}

/*
 * Moves the heaviest to the end, the very heaviest last, until there are `most` or they weigh
 * `enough`. A heap finds a few among a whole vocabulary without sorting it. Returns their number.
 */
static size_t take_heaviest(struct candidate *candidates, size_t count, size_t most, double enough,
                            double *total)
{
    for (size_t place = count / 2; place-- > 0;)
        sift_down(candidates, count, place);
    size_t left = count;
    for (*total = 0; left > 0 && count - left < most && *total < enough;) {
        struct candidate heaviest = candidates[0];
        candidates[0] = candidates[--left];
        sift_down(candidates, left, 0);
        candidates[left] = heaviest;
        *total += heaviest.weight;
    }
    return count - left;
}

bool sample_token(const struct sampling *sampling, const float *logits, size_t count, double chance,
                  struct candidate *candidates, uint32_t *id)
{
    if (!find_likeliest(logits, count, id))
        return false;
    if (sampling->temperature == 0)
        return true;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        float weight = expf((float)((logits[i] - logits[*id]) / sampling->temperature));
        candidates[i] = (struct candidate){weight, (uint32_t)i};
        total += weight;
    }
    const struct candidate *end = candidates + count;
    if (sampling->top_k > 0 && sampling->top_k < count) {
        size_t kept = take_heaviest(candidates, count, sampling->top_k, INFINITY, &total);
        candidates += count - kept;
        count = kept;
    }
    if (sampling->top_p > 0 && sampling->top_p < 1)
        candidates +=
            count - take_heaviest(candidates, count, count, sampling->top_p * total, &total);
    /* If rounding leaves some of it over, the likeliest token stands. */
    for (double left = chance * total; candidates < end; candidates++) {
        if ((left -= candidates->weight) < 0) {
            *id = candidates->id;
            break;
        }
    }
    return true;
}
