#include "data/images/resize.h"

#include "base/sizes.h"
#include "model/preprocessing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One axis of the file's image, and where the picture lies on it. */
struct placement {
    double extent;  /* in the decoder's pixels, of which the last may be partial */
    double resized; /* its length before cropping */
    uint32_t results;
    bool is_flipped, is_bicubic;
};

struct picture_area picture_content(const struct picture *picture, uint32_t width, uint32_t height)
{
    if (picture->fit != FIT_LETTERBOX)
        return (struct picture_area){0, 0, picture->width, picture->height};
    double scale = fmin((double)picture->width / width, (double)picture->height / height);
    int across = (int)fmax(nearbyint(width * scale), 1);
    int down = (int)fmax(nearbyint(height * scale), 1);
    return (struct picture_area){(picture->width - across) / 2, (picture->height - down) / 2,
                                 across, down};
}

/* As torchvision does it: the side that is cropped has its resized length rounded down. */
static void place(const struct raster *raster, const struct picture *picture,
                  struct placement *across, struct placement *down)
{
    bool is_transposed = raster_is_transposed(raster);
    struct picture_area area = is_transposed
                                   ? picture_content(picture, raster->height, raster->width)
                                   : picture_content(picture, raster->width, raster->height);
    int width = is_transposed ? area.height : area.width;
    int height = is_transposed ? area.width : area.height;
    double crop_pct = picture->crop_pct ? picture->crop_pct : 1;
    uint64_t least_width = (uint64_t)side_before_crop(width, crop_pct), full_width = least_width;
    uint64_t least_height = (uint64_t)side_before_crop(height, crop_pct),
             full_height = least_height;
    if (picture->fit == FIT_CROP) {
        full_width = MAX(least_width, least_height * raster->width / raster->height);
        full_height = MAX(least_height, least_width * raster->height / raster->width);
    }
    int turn = raster->orientation;
    *across = (struct placement){(double)raster->width / raster->reduction, (double)full_width,
                                 (uint32_t)width, turn == 2 || turn == 3 || turn == 7 || turn == 8};
    *down = (struct placement){(double)raster->height / raster->reduction, (double)full_height,
                               (uint32_t)height, turn == 3 || turn == 4 || turn == 6 || turn == 7};
    if (raster->has_whole_pixels) {
        across->extent = ceil(across->extent);
        down->extent = ceil(down->extent);
    }
    across->is_bicubic = down->is_bicubic = picture->is_bicubic && !picture->is_mask;
}

double resize_ratio(const struct raster *raster, const struct picture *picture)
{
    struct placement across, down;
    place(raster, picture, &across, &down);
    return fmin(raster->width / across.resized, raster->height / down.resized);
}

static double filter_radius(const struct placement *placement)
{
    return fmax(placement->extent / placement->resized, 1) * (placement->is_bicubic ? 2 : 1);
}

/* At a distance in radii: a triangle, or Keys's cubic with a = -1/2. */
static double filter_weight(bool is_bicubic, double distance)
{
    double x = 2 * distance;
    if (!is_bicubic || distance >= 1)
        return fmax(1 - distance, 0);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (x - 1) * (x - 2) * (x - 2);
}

static struct resize_axis size_axis(const struct placement *placement, bool is_nearest)
{
    uint32_t sources = (uint32_t)ceil(placement->extent);
    uint32_t taps = is_nearest ? 1 : (uint32_t)ceil(2 * filter_radius(placement)) + 1;
    return (struct resize_axis){sources, placement->results, MIN(taps, sources)};
}

static void weigh(const struct resize_axis *axis, uint32_t result, double centre, double radius,
                  bool is_bicubic)
{
    double start = fmin(fmax(floor(centre - radius + 0.5), 0), axis->sources - axis->taps);
    float *weights = axis->weights + (size_t)result * axis->taps, total = 0;
    axis->first[result] = (uint32_t)start;
    for (uint32_t tap = 0; tap < axis->taps; tap++) {
        weights[tap] = (float)filter_weight(is_bicubic, fabs(start + tap + 0.5 - centre) / radius);
        total += weights[tap];
    }
    for (uint32_t tap = 0; tap < axis->taps; tap++)
        weights[tap] /= total;
}

static bool open_axis(struct resize_axis *axis, const struct placement *placement, bool is_nearest)
{
    *axis = size_axis(placement, is_nearest);
    axis->first = calloc(axis->results, sizeof *axis->first);
    axis->weights = calloc((size_t)axis->results * axis->taps, sizeof *axis->weights);
    if (!axis->first || !axis->weights)
        return false;
    double cropped = nearbyint((placement->resized - axis->results) / 2);
    for (uint32_t i = 0; i < axis->results; i++) {
        double centre = (cropped + i + 0.5) * placement->extent / placement->resized;
        if (is_nearest)
            centre = floor(centre) + 0.5;
        weigh(axis, i, placement->is_flipped ? placement->extent - centre : centre,
              is_nearest ? 0.5 : filter_radius(placement), placement->is_bicubic);
    }
    return true;
}

uint64_t resizer_bytes(const struct raster *raster, const struct picture *picture)
{
    struct placement across, down;
    place(raster, picture, &across, &down);
    uint64_t numbers = (uint64_t)across.results * (down.results + 1) * (uint64_t)raster->channels +
                       (uint64_t)across.results * (size_axis(&across, picture->is_mask).taps + 1) +
                       (uint64_t)down.results * (size_axis(&down, picture->is_mask).taps + 1);
    return numbers * sizeof(float);
}

bool resizer_open(struct resizer *resizer, const struct raster *raster,
                  const struct picture *picture)
{
    struct placement across, down;
    place(raster, picture, &across, &down);
    size_t row_values = (size_t)across.results * (size_t)raster->channels;
    *resizer = (struct resizer){.channels = raster->channels,
                                .is_transposed = raster_is_transposed(raster),
                                .is_16_bit = raster->is_16_bit,
                                .row = calloc(row_values, sizeof(float)),
                                .sums = calloc(row_values * down.results, sizeof(float))};
    return resizer->row && resizer->sums &&
           open_axis(&resizer->across, &across, picture->is_mask) &&
           open_axis(&resizer->down, &down, picture->is_mask);
}

void resizer_close(struct resizer *resizer)
{
    free(resizer->across.first);
    free(resizer->across.weights);
    free(resizer->down.first);
    free(resizer->down.weights);
    free(resizer->row);
    free(resizer->sums);
    *resizer = (struct resizer){0};
}

static inline float value_at(const uint8_t *row, size_t index, bool is_16_bit)
{
    return (float)(is_16_bit ? row[2 * index] << 8 | row[2 * index + 1] : row[index]);
}

/* Inlined for each kind of row. */
static inline void filter_row(const struct resize_axis *axis, size_t channels, bool is_16_bit,
                              const uint8_t *row, float *out)
{
    for (size_t i = 0; i < axis->results; i++) {
        const uint8_t *from = row + axis->first[i] * channels * (is_16_bit ? 2 : 1);
        const float *weights = axis->weights + i * axis->taps;
        float sums[3] = {0};
        for (size_t tap = 0; tap < axis->taps; tap++)
            for (size_t channel = 0; channel < channels; channel++)
                sums[channel] += weights[tap] * value_at(from, tap * channels + channel, is_16_bit);
        for (size_t channel = 0; channel < channels; channel++)
            out[i * channels + channel] = sums[channel];
    }
}

static void filter_across(struct resizer *resizer, const uint8_t *row)
{
    if (resizer->is_16_bit)
        filter_row(&resizer->across, resizer->channels == 3 ? 3 : 1, true, row, resizer->row);
    else if (resizer->channels == 3)
        filter_row(&resizer->across, 3, false, row, resizer->row);
    else
        filter_row(&resizer->across, 1, false, row, resizer->row);
}

void resizer_add(struct resizer *resizer, uint32_t y, const uint8_t *row)
{
    const struct resize_axis *down = &resizer->down;
    size_t values = (size_t)resizer->across.results * (size_t)resizer->channels;
    bool is_filtered = false;
    for (size_t i = 0; i < down->results; i++) {
        if (y < down->first[i] || y - down->first[i] >= down->taps)
            continue;
        if (!is_filtered)
            filter_across(resizer, row);
        is_filtered = true;
        float weight = down->weights[i * down->taps + (y - down->first[i])];
        for (size_t k = 0; k < values; k++)
            resizer->sums[i * values + k] += weight * resizer->row[k];
    }
}

static void store(const struct resizer *resizer, const struct picture *picture, float value,
                  uint8_t *to)
{
    unsigned level =
        (unsigned)MIN(MAX(value, 0) + 0.5f, resizer->is_16_bit ? UINT16_MAX : UINT8_MAX);
    *to = (uint8_t)(resizer->is_16_bit ? level >> 8 : level);
    if (resizer->is_16_bit)
        to[picture_bytes(picture)] = (uint8_t)level;
}

void resizer_finish(const struct resizer *resizer, const struct picture *picture, uint8_t *pixels)
{
    size_t width = resizer->across.results, channels = (size_t)resizer->channels;
    size_t across = resizer->is_transposed ? resizer->down.results : width;
    size_t down = resizer->is_transposed ? width : resizer->down.results;
    size_t left = ((size_t)picture->width - across) / 2, top = ((size_t)picture->height - down) / 2;
    if (picture->fit == FIT_LETTERBOX)
        memset(pixels, LETTERBOX_GREY, picture_bytes(picture) * (resizer->is_16_bit ? 2 : 1));
    for (size_t y = 0; y < down; y++) {
        uint8_t *to =
            pixels + ((top + y) * (size_t)picture->width + left) * (size_t)picture->channels;
        for (size_t x = 0; x < across; x++) {
            const float *sum =
                resizer->sums + (resizer->is_transposed ? x * width + y : y * width + x) * channels;
            if (channels == 3 && picture->channels == 1) /* the luma of ITU-R 601 */
                store(resizer, picture, 0.299f * sum[0] + 0.587f * sum[1] + 0.114f * sum[2], to++);
            else
                for (int channel = 0; channel < picture->channels; channel++)
                    store(resizer, picture, sum[channels == 3 ? channel : 0], to++);
        }
    }
}
