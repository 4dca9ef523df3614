/*
 * A depthwise window over a group of pixels: see kernels.h. `taps` is a constant where neighbouring
 * taps read neighbouring pixels, so that one load serves them all; otherwise it is 0.
 */

#define MOST_SLIDING_TAPS 5

#define EACH_PIXEL(i)                                                                              \
    IN_REGISTERS                                                                                   \
    for (int64_t(i) = 0; (i) < PIXEL_GROUP; (i)++)

/* Tap j of pixel i - j reads the source's pixel i. */
#define EACH_TAP_ON(i, j)                                                                          \
    IN_REGISTERS                                                                                   \
    for (int(j) = 0; (j) < taps; (j)++)                                                            \
        if ((i) >= (j) && (i) - (j) < PIXEL_GROUP)

VECTOR_INLINE void fetch_group(const struct tap_line *line, int64_t first, int64_t c)
{
    for (int k = 0; k < 2 && c % LINE_CHANNELS == 0; k++) {
        uintptr_t step = line->upcoming_steps[k];
        uintptr_t at = line->upcoming[k] + (uintptr_t)first * step + (uintptr_t)c * sizeof(float);
        if (line->upcoming[k]) {
            EACH_PIXEL(i)
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the tensor. */
            __builtin_prefetch((const void *)(at + (uintptr_t)i * step), 0, 2);
        }
    }
}

VECTOR_INLINE void filter_row(const struct tap_line *line, int taps, const float *x, const float *w,
                              floats sums[PIXEL_GROUP])
{
    if (taps == 0) {
        ROLLED
        for (int64_t j = 0; j < line->taps; j++, x += line->tap_step, w += line->weight_step) {
            floats weight = load_floats(w);
            EACH_PIXEL(i)
            sums[i] += weight * load_floats(x + i * line->pixel_step);
        }
        return;
    }
    floats weights[MOST_SLIDING_TAPS];
    IN_REGISTERS
    for (int j = 0; j < taps; j++)
        weights[j] = load_floats(w + j * line->weight_step);
    IN_REGISTERS
    for (int i = 0; i < PIXEL_GROUP + taps - 1; i++, x += line->pixel_step) {
        floats pixel = load_floats(x);
        EACH_TAP_ON(i, j)
        sums[i - j] += weights[j] * pixel;
    }
}

TARGET __attribute__((noinline)) static void store_slowly(const struct tap_line *line,
                                                          const floats *sums, float *to,
                                                          int64_t pixels, int64_t lanes)
{
    for (int64_t i = 0; i < pixels; i++, to += line->result_step)
        store_part(to, line->accumulate ? sums[i] + load_part(to, lanes) : sums[i], lanes);
}

VECTOR_INLINE void filter_line(const struct tap_line *line, int taps)
{
    int64_t result_step = line->result_step;
    for (int64_t first = 0; first < line->pixels; first += PIXEL_GROUP) {
        int64_t pixels = MIN(line->pixels - first, PIXEL_GROUP);
        for (int64_t c = 0; c < line->channels; c += LANES) {
            fetch_group(line, first, c);
            floats sums[PIXEL_GROUP];
            EACH_PIXEL(i)
            sums[i] = (floats){0};
            ROLLED
            for (int64_t row = 0; row < line->rows; row++)
                filter_row(line, taps, line->sources[row] + first * line->pixel_step + c,
                           line->weights[row] + c, sums);
            float *to = line->result + first * result_step + c;
            if (c + LANES <= line->channels && !line->accumulate) {
                EACH_PIXEL(i)
                if (i < pixels)
                    store_floats(to + i * result_step, sums[i]);
            } else {
                floats spilled[PIXEL_GROUP];
                EACH_PIXEL(i)
                spilled[i] = sums[i];
                store_slowly(line, spilled, to, pixels, MIN(line->channels - c, LANES));
            }
        }
    }
}

VECTOR_INLINE void correlate_row(const struct tap_line *line, int taps, const float *x, float *w,
                                 const floats dy[PIXEL_GROUP])
{
    if (taps == 0) {
        ROLLED
        for (int64_t j = 0; j < line->taps; j++, x += line->tap_step, w += line->weight_step) {
            floats halves[2] = {{0}};
            EACH_PIXEL(i)
            halves[i % 2] += dy[i] * load_floats(x + i * line->pixel_step);
            store_floats(w, load_floats(w) + (halves[0] + halves[1]));
        }
        return;
    }
    floats sums[MOST_SLIDING_TAPS] = {{0}};
    IN_REGISTERS
    for (int i = 0; i < PIXEL_GROUP + taps - 1; i++, x += line->pixel_step) {
        floats pixel = load_floats(x);
        EACH_TAP_ON(i, j)
        sums[j] += dy[i - j] * pixel;
    }
    IN_REGISTERS
    for (int j = 0; j < taps; j++, w += line->weight_step)
        store_floats(w, load_floats(w) + sums[j]);
}

VECTOR_INLINE void correlate_line(const struct tap_line *line, int taps)
{
    for (int64_t first = 0; first < line->pixels; first += PIXEL_GROUP) {
        int64_t pixels = line->pixels - first;
        for (int64_t c = 0; c < line->channels; c += LANES) {
            fetch_group(line, first, c);
            const float *from = line->result + first * line->result_step + c;
            floats dy[PIXEL_GROUP];
            if (c + LANES <= line->channels) {
                EACH_PIXEL(i)
                dy[i] = i < pixels ? load_floats(from + i * line->result_step) : (floats){0};
            } else {
                floats parts[PIXEL_GROUP] = {{0}};
                ROLLED
                for (int64_t i = 0; i < MIN(pixels, PIXEL_GROUP); i++)
                    parts[i] = load_part(from + i * line->result_step, line->channels - c);
                EACH_PIXEL(i)
                dy[i] = parts[i];
            }
            ROLLED
            for (int64_t row = 0; row < line->rows; row++)
                correlate_row(line, taps, line->sources[row] + first * line->pixel_step + c,
                              line->weights[row] + c, dy);
        }
    }
}

#define LINE_KERNEL(name)                                                                          \
    UNCHECKED TARGET static void name(const struct tap_line *line)                                 \
    {                                                                                              \
        bool slides = line->tap_step == line->pixel_step;                                          \
        if (slides && line->taps == 3)                                                             \
            name##_line(line, 3);                                                                  \
        else if (slides && line->taps == 5)                                                        \
            name##_line(line, 5);                                                                  \
        else                                                                                       \
            name##_line(line, 0);                                                                  \
    }

LINE_KERNEL(filter)
LINE_KERNEL(correlate)
