/*
 * Makes a padded sequence mean the same wherever its padding lies. Supplied positions count the
 * tokens that the attention mask shows. Under causal-lm a sample is rotated so that its first token
 * comes first, which serves a model that counts positions itself, and padding predicts no token.
 */
#include "data/binding/data.h"

#include "base/sizes.h"
#include "ops/training/loss.h"

#define PIECE_ELEMENTS 256

/* One sample of the latest batch. Its position i is the file's (i + shift) % length. */
struct sequence {
    ebb_data *data;
    uint64_t start, length, shift;
};

static ebb_status read_positions(const struct sequence *sequence, struct column *column,
                                 uint64_t first, size_t count, void *elements, ebb_error *error)
{
    for (size_t done = 0, run; done < count; done += run) {
        uint64_t stored = (first + done + sequence->shift) % sequence->length;
        run = MIN(count - done, sequence->length - stored);
        TRY(column_read(column, &sequence->data->batch, sequence->start + stored, run,
                        (char *)elements + done * dtype_bytes(column->dtype), error));
    }
    return EBB_OK;
}

/* Of at most PIECE_ELEMENTS positions. */
static ebb_status read_mask(const struct sequence *sequence, uint64_t first, size_t count,
                            bool *is_token, ebb_error *error)
{
    struct column *mask = sequence->data->attention_mask;
    int64_t elements[PIECE_ELEMENTS];
    TRY(read_positions(sequence, mask, first, count, elements, error));
    dtype_convert(DTYPE_BOOL, is_token, mask->dtype, elements, count);
    return EBB_OK;
}

static ebb_status skip_leading_padding(struct sequence *sequence, ebb_error *error)
{
    for (uint64_t first = 0; first < sequence->length; first += PIECE_ELEMENTS) {
        bool is_token[PIECE_ELEMENTS];
        size_t count = MIN(PIECE_ELEMENTS, sequence->length - first);
        TRY(read_mask(sequence, first, count, is_token, error));
        for (size_t i = 0; i < count; i++) {
            if (is_token[i]) {
                sequence->shift = first + i;
                return EBB_OK;
            }
        }
    }
    return EBB_OK;
}

/* A token's is the number of tokens before it. Padding keeps its place as its position. */
static ebb_status count_positions(const struct sequence *sequence, uint64_t first, size_t count,
                                  char *elements, ebb_error *error)
{
    enum dtype dtype = sequence->data->positions->dtype;
    int64_t tokens = 0;
    for (uint64_t from = 0, end = first + count; from < end; from += PIECE_ELEMENTS) {
        bool is_token[PIECE_ELEMENTS];
        size_t run = MIN(PIECE_ELEMENTS, end - from);
        TRY(read_mask(sequence, from, run, is_token, error));
        for (uint64_t at = from; at < from + run; at++) {
            int64_t position = is_token[at - from] ? tokens++ : (int64_t)at;
            if (at >= first)
                dtype_convert(dtype, elements + (at - first) * dtype_bytes(dtype), DTYPE_I64,
                              &position, 1);
        }
    }
    return EBB_OK;
}

/* The loss predicts each label from the position before. */
static ebb_status ignore_padding(const struct sequence *sequence, uint64_t first, size_t count,
                                 int64_t *labels, ebb_error *error)
{
    bool follows_token = true;
    if (first > 0)
        TRY(read_mask(sequence, first - 1, 1, &follows_token, error));
    for (size_t done = 0; done < count; done += PIECE_ELEMENTS) {
        bool is_token[PIECE_ELEMENTS];
        size_t run = MIN(PIECE_ELEMENTS, count - done);
        TRY(read_mask(sequence, first + done, run, is_token, error));
        for (size_t i = 0; i < run; i++) {
            bool was_leading = first + done + i + sequence->shift >= sequence->length;
            if (is_token[i] ? !follows_token : was_leading || sequence->data->padding_mask)
                labels[done + i] = IGNORED_LABEL;
            follows_token = is_token[i];
        }
    }
    return EBB_OK;
}

ebb_status data_read_padded(ebb_data *data, struct column *column,
                            const struct data_target *as_target, uint64_t first, size_t count,
                            void *elements, ebb_error *error)
{
    uint64_t length =
        data->attention_mask ? array_sample_elements(&data->attention_mask->array) : 0;
    bool is_causal = data->attention_mask == &data->own_mask;
    for (const struct data_target *target = data->targets;
         target < data->targets + data->target_count; target++)
        is_causal |= length && target->labels && target->loss == EBB_LOSS_CAUSAL_LM &&
                     array_sample_elements(&target->labels->array) == length;
    if (!length || array_sample_elements(&column->array) != length ||
        (!is_causal && column != data->positions))
        return column_read(column, &data->batch, first, count, elements, error);
    for (size_t done = 0, run; done < count; done += run) {
        uint64_t position = (first + done) % length;
        struct sequence sequence = {data, first + done - position, length};
        void *out = (char *)elements + done * dtype_bytes(column->dtype);
        run = MIN(count - done, length - position);
        if (is_causal)
            TRY(skip_leading_padding(&sequence, error));
        TRY(column == data->positions
                ? count_positions(&sequence, position, run, out, error)
                : read_positions(&sequence, column, position, run, out, error));
        if (as_target && as_target->loss == EBB_LOSS_CAUSAL_LM)
            TRY(ignore_padding(&sequence, position, run, out, error));
    }
    return EBB_OK;
}
