#include "options/lists.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Reads one number, and the comma after it if another follows. NULL if there is no number. */
static const char *read_item(const char *text, double *number, bool *has_more)
{
    char *end;
    *number = strtod(text, &end);
    *has_more = *end == ',';
    return end == text || !isfinite((float)*number) ? NULL : end + *has_more;
}

ebb_status parse_class_weights(const char *text, float *weights, size_t *count, ebb_error *error)
{
    *count = 0;
    if (strcmp(text, "balanced") == 0 || strcmp(text, "none") == 0)
        return EBB_OK;
    const char *rest = text;
    double weight = 0, sum = 0;
    for (bool has_more = true; has_more && rest && weight >= 0; ++*count) {
        rest = read_item(rest, &weight, &has_more);
        sum += weight;
        if (weights)
            weights[*count] = (float)weight;
    }
    if (rest && !*rest && weight >= 0 && sum > 0)
        return EBB_OK;
    return fail(
        error, EBB_INVALID,
        "--class-weights %.100s: expected balanced, none, or a weight of 0 or more for each "
        "class, such as 1,2.5,8",
        text);
}

static const char *read_list(const char *text, double *numbers, size_t capacity, size_t *count)
{
    bool has_more = true;
    for (*count = 0; text && has_more && *count < capacity; ++*count)
        text = read_item(text, &numbers[*count], &has_more);
    return has_more ? NULL : text;
}

ebb_status parse_label_scale(const char *text, double *means, double *deviations, size_t capacity,
                             size_t *count, ebb_error *error)
{
    *count = 0;
    if (strcmp(text, "none") == 0)
        return EBB_OK;
    size_t second_count = 0;
    const char *rest = read_list(text, means, capacity, count);
    rest = rest && *rest == '/' ? read_list(rest + 1, deviations, capacity, &second_count) : NULL;
    bool is_valid = rest && !*rest && second_count == *count;
    for (size_t i = 0; is_valid && i < *count; i++)
        is_valid = deviations[i] > 0;
    if (is_valid)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "--label-scale %.100s: expected none, or as many means as positive deviations and "
                "at most %zu, such as 1013/7.5 or 20,55/4,12",
                text, capacity);
}
