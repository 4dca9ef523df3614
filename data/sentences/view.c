/* The cached sentences as arrays. Each is cut, framed and padded as it is read. */
#include "base/sizes.h"
#include "data/sentences/sentences.h"

#include <string.h>

#define PIECE_ELEMENTS 512

struct view {
    enum sentence_column column;
    struct sentence_frame frame;
    struct cache_section ids, entries;
    uint64_t class_count;
    int64_t numbers[];
};

ebb_status sentences_read_entries(const struct sentence_set *set, uint64_t first, size_t count,
                                  struct sentence_entry *entries, ebb_error *error)
{
    return cache_read(&set->cache, SENTENCE_ENTRIES, first * sizeof *entries, entries,
                      count * sizeof *entries, error);
}

/* Positions [first, first + count) of one sample. */
static ebb_status read_positions(const struct array *array, const struct sentence_entry *entry,
                                 uint64_t first, size_t count, int64_t *values, ebb_error *error)
{
    const struct view *view = array->context;
    const struct sentence_frame *frame = &view->frame;
    uint64_t room = array_sample_elements(array) - frame->opening_count - frame->closing_count;
    uint64_t text_start = frame->opening_count, text_end = text_start + MIN(entry->length, room);
    uint64_t end = text_end + frame->closing_count;
    uint64_t from = MAX(first, text_start), to = MIN(first + count, text_end);
    uint32_t ids[PIECE_ELEMENTS] = {0};
    if (view->column == SENTENCE_TOKENS && from < to)
        TRY(file_read(&array->file,
                      view->ids.offset + (entry->first_id + from - text_start) * sizeof *ids, ids,
                      (to - from) * sizeof *ids, error));
    for (uint64_t at = first; at < first + count; at++)
        values[at - first] = view->column == SENTENCE_MASK ? at < end
                             : at < text_start             ? frame->opening[at]
                             : at < text_end               ? ids[at - from]
                             : at < end                    ? frame->closing[at - text_end]
                                                           : frame->pad_id;
    return EBB_OK;
}

static ebb_status read_elements(const struct array *array, uint64_t first, size_t count,
                                enum dtype dtype, void *elements, ebb_error *error)
{
    const struct view *view = array->context;
    uint64_t length = array_sample_elements(array);
    for (size_t done = 0, run; done < count; done += run) {
        uint64_t sample = (first + done) / length, position = (first + done) % length;
        struct sentence_entry entry;
        int64_t values[PIECE_ELEMENTS];
        run = MIN(MIN(count - done, length - position), PIECE_ELEMENTS);
        TRY(file_read(&array->file, view->entries.offset + sample * sizeof entry, &entry,
                      sizeof entry, error));
        if (view->column == SENTENCE_LABELS)
            *values = entry.label < view->class_count ? view->numbers[entry.label] : entry.label;
        else
            TRY(read_positions(array, &entry, position, run, values, error));
        dtype_convert(dtype, (char *)elements + done * dtype_bytes(dtype), DTYPE_I64, values, run);
    }
    return EBB_OK;
}

static void advise(const struct array *array, uint64_t first, uint64_t count, file_advice advice)
{
    const struct view *view = array->context;
    uint64_t length = array_sample_elements(array);
    struct sentence_entry start, last;
    uint64_t from = view->entries.offset + first / length * sizeof start;
    uint64_t to = view->entries.offset + (first + MAX(count, 1) - 1) / length * sizeof last;
    if (view->column == SENTENCE_TOKENS &&
        file_read(&array->file, from, &start, sizeof start, NULL) == EBB_OK &&
        file_read(&array->file, to, &last, sizeof last, NULL) == EBB_OK)
        advice(&array->file, view->ids.offset + start.first_id * sizeof(uint32_t),
               (last.first_id - start.first_id + length) * sizeof(uint32_t));
    advice(&array->file, from, to + sizeof last - from);
}

ebb_status sentences_array(const struct sentence_set *set, enum sentence_column column,
                           const int64_t *numbers, struct array *array, ebb_error *error)
{
    uint64_t class_count = numbers ? set->summary.class_count : 0;
    size_t numbers_bytes = class_count * sizeof *numbers;
    int64_t count = (int64_t)set->summary.count;
    *array = (struct array){
        .dtype = DTYPE_I64,
        .shape = column == SENTENCE_LABELS ? SHAPE(count) : SHAPE(count, (int64_t)set->length),
        .read = read_elements,
        .advise = advise,
        .context = malloc(sizeof(struct view) + numbers_bytes),
        .release = free,
    };
    struct view *view = array->context;
    if (!view)
        return fail_memory(error);
    *view = (struct view){column, set->summary.frame, set->cache.sections[SENTENCE_IDS],
                          set->cache.sections[SENTENCE_ENTRIES], class_count};
    if (numbers_bytes)
        memcpy(view->numbers, numbers, numbers_bytes);
    uint64_t facts[] = {column, view->ids.fingerprint, view->entries.fingerprint,
                        fingerprint(view->numbers, numbers_bytes, 0)};
    array->fingerprint = fingerprint(facts, sizeof facts, 0);
    return file_share(&set->cache.file, &array->file, error);
}
