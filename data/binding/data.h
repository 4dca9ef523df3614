/* A data set: one column for each input of a model, and one for each target. */
#ifndef DATA_BINDING_DATA_H
#define DATA_BINDING_DATA_H

#include "data/catalog.h"
#include "data/column.h"
#include "data/sources/source.h"
#include "data/table/recipe.h"
#include "model/handle.h"

#include <ebbtrain/data.h>

/* Many batch sizes divide it: 2^10 · 3^2 · 5^3. */
#define SYNTHETIC_SAMPLES 1152000

/* What the model's saved preprocessing does to an array. All zeros does nothing. */
struct scaling {
    VECTOR(struct feature) features; /* columns or channels, which repeat through a sample */
    uint64_t run;                    /* elements in a row that belong to one feature */
    bool reverses_channels;          /* from RGB to BGR */
    bool scales_labels;              /* they are an autoencoder's copy of the samples */
};

/* What one output is trained against. */
struct data_target {
    struct model_tensor *output;
    enum ebb_loss loss;
    struct member *member; /* that holds the labels, or NULL */
    struct column *labels; /* `own_labels`, the main input, or NULL */
    struct column own_labels;
    int64_t classes;       /* 0 for a loss without them */
    uint64_t class_stride; /* in the output, from one class's score to the next */
};

struct ebb_data {
    struct catalog catalog;
    const struct source_request *request; /* while it is being opened */
    enum ebb_data_kind kind;
    bool is_synthetic;
    uint64_t seed;
    uint64_t identity; /* no other data set has it; 0 if its samples differ from epoch to epoch */
    struct span batch; /* the latest */
    uint64_t epoch;    /* of that batch */

    const struct member *main_member; /* feeds the main input; NULL in synthetic data */
    size_t main_slot;                 /* the first input that the data itself feeds */
    int64_t vocabulary;               /* if the main input takes token ids, or else 0 */
    struct scaling scaling;           /* of the main input */

    struct data_target targets[EBB_MAX_TARGETS]; /* in the order of the model's */
    size_t target_count;
    struct column *padding_mask;   /* hides padding from labels that are the main input; or NULL */
    struct column *attention_mask; /* if the data has one, of the main input's shape; or NULL */
    struct column *positions;      /* if they are supplied, and follow that mask; or NULL */
    struct column own_mask;        /* that mask, for a decoder that has no input for it */
    size_t input_count;
    struct column inputs[];
};

/* Fills `inputs`, and fixes the model's open dimensions. */
ebb_status data_bind_inputs(ebb_data *data, ebb_model *model, ebb_error *error);

/* After the inputs, sets `targets`, and gives the model those that it lacks. */
ebb_status data_bind_targets(ebb_data *data, struct model *model, ebb_error *error);

/* Sets a target's `labels`, and its `loss` if that is EBB_LOSS_AUTO. */
ebb_status data_bind_labels(ebb_data *data, struct data_target *target, const struct model *model,
                            ebb_error *error);

/* The same for a detector, which learns how many rows its labels have. */
ebb_status data_bind_boxes(ebb_data *data, struct data_target *target, struct model *model,
                           ebb_error *error);

/* After the inputs, sets `scaling`, and notes what training will change in the model's metadata. */
ebb_status data_bind_scaling(ebb_data *data, const struct model *model, ebb_error *error);

/* As data_read_padded(), and scales the elements if the column is one to be scaled. */
ebb_status data_read_scaled(ebb_data *data, struct column *column,
                            const struct data_target *as_target, uint64_t first, size_t count,
                            void *elements, ebb_error *error);

/* Mixes into a fingerprint whatever scaling changes the values. */
uint64_t data_mix_scaling(const ebb_data *data, uint64_t seed);

/* As column_read() on the latest batch, with the positions and labels that its padding calls for.
 */
ebb_status data_read_padded(ebb_data *data, struct column *column,
                            const struct data_target *as_target, uint64_t first, size_t count,
                            void *elements, ebb_error *error);

/* Opens a member as a column's array, and checks that it is as long as those opened before. */
ebb_status data_take(ebb_data *data, struct member *member, struct column *column,
                     ebb_error *error);

/* Completes the caller's options, which `request` then points to. `model` may be NULL. */
ebb_status data_make_request(const char *path, const struct model *model,
                             const struct ebb_data_options *given, struct ebb_data_options *options,
                             struct source_request *request, ebb_error *error);

/* After the inputs, sets the order's part. */
ebb_status data_choose_part(ebb_data *data, const struct model *model, ebb_error *error);

/* Refuses a stored input that holds a NaN or an infinity, unless the model may expect one. */
ebb_status data_check_finite(const ebb_data *data, const struct model *model, ebb_error *error);

/* Verifies and seals a member's array, and sets its fingerprint, unless its source has. */
ebb_status data_seal_array(ebb_data *data, const struct member *member, struct array *array,
                           ebb_error *error);
uint64_t data_fingerprint(const ebb_data *data);

/* Gives a generated array its shape, and puts it in a column. */
void data_generate(const ebb_data *data, struct array array, const struct shape *sample,
                   struct column *column);

/* A shape less its axis 0. */
struct shape sample_shape(const struct shape *shape);

/*
 * Whether elements laid out as `given` can be taken for `wanted`: the two agree but for axes of
 * length 1, or one of them is flat. If so, the open dimensions of `wanted` are filled in.
 */
bool sample_fits(const struct shape *given, struct shape *wanted);

/* Whether it would fit with its last axis, the channels of an image, moved to the front or back. */
bool sample_fits_rotated(const struct shape *given, const struct shape *wanted, bool to_front);

#endif
