#include "data/photos/pictures.h"

#include "base/random.h"
#include "data/photos/guard.h"

#include <math.h>

#define BAND_BYTES (64 * KIB)
_Static_assert(BAND_BYTES >= 2 * 3 * MAX_PICTURE_SIDE, "a band holds two rows");

/* Marks the slot of a picture of 16 bits. */
#define SLOT_16_BIT (UINT32_C(1) << 31)

/* A part of the pack. */
struct band {
    uint64_t offset, length;
    uint8_t bytes[BAND_BYTES];
};

struct pictures {
    struct picture stored;
    struct band *bands;
    struct band *low_bands; /* NULL unless a picture has 16 bits */
    struct pack_guard *guard;
    uint32_t slots[];
};

ebb_status pictures_open(const struct pack *pack, const uint32_t *slots, size_t count, int bands,
                         struct pictures **result, struct array *array, ebb_error *error)
{
    struct pictures *pictures = *result = calloc(1, sizeof *pictures + count * sizeof *slots);
    if (!pictures)
        return fail_memory(error);
    pictures->stored = pack->picture;
    bool has_16_bits = false;
    for (size_t i = 0; i < count; i++) {
        const struct pack_entry *entry = &pack->entries.items[slots[i]];
        pictures->slots[i] = slots[i] | (entry->is_16_bit ? SLOT_16_BIT : 0);
        has_16_bits |= entry->is_16_bit;
        array->fingerprint = random_bits(array->fingerprint, entry->fingerprint);
    }
    pictures->bands = calloc((size_t)bands * (has_16_bits ? 2 : 1), sizeof *pictures->bands);
    if (!pictures->bands)
        return fail_memory(error);
    pictures->low_bands = has_16_bits ? pictures->bands + bands : NULL;
    TRY(pack_guard_open(pack, &pictures->guard, error));
    return file_share(&pack->file, &array->file, error);
}

void pictures_close(struct pictures *pictures)
{
    if (!pictures)
        return;
    pack_guard_close(pictures->guard);
    free(pictures->bands);
    free(pictures);
}

bool picture_is_16_bit(const struct pictures *pictures, size_t sample)
{
    return pictures->slots[sample] & SLOT_16_BIT;
}

static ebb_status fetch(const struct pictures *pictures, const struct file *file, struct band *band,
                        uint32_t slot, size_t y, const uint8_t **rows, ebb_error *error)
{
    const struct picture *stored = &pictures->stored;
    uint64_t row_bytes = (uint64_t)stored->width * (uint64_t)stored->channels;
    uint64_t offset = pack_offset(stored, slot) + y * row_bytes;
    uint64_t left_bytes = picture_bytes(stored) - y * row_bytes;
    if (offset < band->offset ||
        offset + MIN(2 * row_bytes, left_bytes) > band->offset + band->length) {
        band->length = 0;
        TRY(file_read(file, offset, band->bytes, MIN(left_bytes, BAND_BYTES), error));
        TRY(pack_guard_check(pictures->guard, file, slot, error));
        band->offset = offset;
        band->length = MIN(left_bytes, BAND_BYTES);
    }
    *rows = band->bytes + (offset - band->offset);
    return EBB_OK;
}

ebb_status pictures_fetch(struct pictures *pictures, const struct file *file, int band,
                          size_t sample, size_t y, struct picture_rows *rows, ebb_error *error)
{
    uint32_t slot = pictures->slots[sample] & ~SLOT_16_BIT;
    rows->low_bytes = NULL;
    TRY(fetch(pictures, file, &pictures->bands[band], slot, y, &rows->bytes, error));
    return picture_is_16_bit(pictures, sample) ? fetch(pictures, file, &pictures->low_bands[band],
                                                       slot - 1, y, &rows->low_bytes, error)
                                               : EBB_OK;
}

ebb_status pictures_read_runs(run_renderer *render, const struct array *array, uint64_t first,
                              size_t count, enum dtype dtype, void *elements, ebb_error *error)
{
    for (size_t done = 0, run; done < count; done += run) {
        float values[RUN_ELEMENTS];
        void *out = (char *)elements + done * dtype_bytes(dtype);
        run = MIN(count - done, RUN_ELEMENTS);
        TRY(render(array, first + done, &run, dtype == DTYPE_F32 ? out : values, error));
        if (dtype == DTYPE_F32)
            continue;
        for (size_t i = 0; !dtype_is_float(dtype) && i < run; i++)
            values[i] = floorf(values[i] + 0.5f);
        dtype_convert(dtype, out, DTYPE_F32, values, run);
    }
    return EBB_OK;
}

void pictures_advise(const struct pictures *pictures, const struct file *file, size_t sample,
                     file_advice advice)
{
    const struct picture *stored = &pictures->stored;
    uint32_t slot = pictures->slots[sample] & ~SLOT_16_BIT;
    advice(file, pack_offset(stored, slot), picture_bytes(stored));
    if (picture_is_16_bit(pictures, sample))
        advice(file, pack_offset(stored, slot - 1), picture_bytes(stored));
}

/* Each channel reads all of a picture, so none of it is dropped before its last element. */
uint64_t pictures_advised_end(const struct array *array, uint64_t first, uint64_t count,
                              file_advice advice)
{
    uint64_t sample_elements = array_sample_elements(array), end = count ? first + count : 0;
    return (advice == file_drop_cache ? end : round_up(end, sample_elements)) / sample_elements;
}
