#include "options/photos.h"

#include "base/sizes.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ONE_LEVEL "0.00392156862745098" /* of 255 */
#define BGR_PREFIX "bgr:"

static const struct {
    const char *name, *numbers;
} presets[] = {
    {"imagenet", "0.485,0.456,0.406/0.229,0.224,0.225"},
    {"half", "0.5/0.5"},
    {"none", "0/1"},
    {"bytes", "0/" ONE_LEVEL},
    {"caffe", "0.407603922,0.457956863,0.485019608/" ONE_LEVEL}, /* 103.939, 116.779, 123.68 */
};
#define GREY_IMAGENET "0.449/0.226"
#define BGR_IMAGENET "0.406,0.456,0.485/0.225,0.224,0.229"

ebb_status parse_image_size(const char *text, int *width_pixels, int *height_pixels,
                            ebb_error *error)
{
    char *end;
    long width = strtol(text, &end, 10), height = width;
    if (*end == 'x' || *end == 'X')
        height = strtol(end + 1, &end, 10);
    if (*end || MIN(width, height) < 1 || MAX(width, height) > MAX_SIDE)
        return fail(error, EBB_INVALID, "--image-size %s: expected N or WIDTHxHEIGHT, from 1 to %d",
                    text, MAX_SIDE);
    *width_pixels = (int)width;
    *height_pixels = (int)height;
    return EBB_OK;
}

/* One number for all channels, or one for each. Returns what follows them, or NULL. */
static const char *parse_numbers(const char *text, int channels, double *numbers)
{
    int count = 0;
    do {
        text += strspn(text, count ? ", " : " ");
        size_t length = strcspn(text, ",/");
        char number[32]; /* as JSON, whose point does not follow the host's locale */
        snprintf(number, sizeof number, "%s%.*s", text[0] == '.' ? "0" : "", (int)length, text);
        json_t *value = json_loads(number, JSON_DECODE_ANY, NULL);
        bool is_number = json_is_number(value);
        numbers[count++] = json_number_value(value);
        json_decref(value);
        if (!is_number)
            return NULL;
        text += length;
    } while (*text == ',' && count < channels);
    if (count == 1)
        numbers[1] = numbers[2] = numbers[0];
    return count == 1 || count == channels ? text : NULL;
}

bool normalization_is_in_range(int channels, const double *mean, const double *deviation)
{
    for (int channel = 0; channel < channels; channel++)
        if (fabs(mean[channel]) > 1 || deviation[channel] < 1e-6)
            return false;
    return true;
}

ebb_status parse_normalization(const char *given, int channels, double *mean, double *deviation,
                               bool *is_bgr, ebb_error *error)
{
    bool has_prefix = !strncasecmp(given, BGR_PREFIX, strlen(BGR_PREFIX));
    const char *text = given + (has_prefix ? strlen(BGR_PREFIX) : 0);
    *is_bgr = channels == 3 && (has_prefix || !strcasecmp(text, "caffe"));
    if (!strcasecmp(text, "imagenet"))
        text = channels == 1 ? GREY_IMAGENET : has_prefix ? BGR_IMAGENET : text;
    for (size_t i = 0; i < COUNT_OF(presets); i++)
        if (!strcasecmp(text, presets[i].name))
            text = presets[i].numbers;
    text = parse_numbers(text, channels, mean);
    text = text && *text == '/' ? parse_numbers(text + 1, channels, deviation) : NULL;
    if (!text || *text || !normalization_is_in_range(channels, mean, deviation))
        return fail(error, EBB_INVALID,
                    "--normalize %s: expected imagenet, half, none, bytes, caffe, or means and "
                    "deviations of "
                    "values from 0 to 1, as in %s",
                    given, channels == 1 ? GREY_IMAGENET : presets[0].numbers);
    return EBB_OK;
}
