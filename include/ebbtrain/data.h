/* Batches, and data sets that stream them from files. */
#ifndef EBBTRAIN_DATA_H
#define EBBTRAIN_DATA_H

#include <ebbtrain/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each is a mean, on one output of the model. Label -100 is ignored. */
enum ebb_loss {
    EBB_LOSS_AUTO,          /* a data set chooses by its labels; a trainer takes cross-entropy */
    EBB_LOSS_CROSS_ENTROPY, /* integer labels: the output's shape without its class axis */
    EBB_LOSS_CAUSAL_LM, /* integer labels, one a position; each is predicted from the one before */
    EBB_LOSS_MSE,       /* this and those below take float labels of the output's shape */
    EBB_LOSS_L1,
    EBB_LOSS_BCE, /* on logits */
    /* Float labels of shape [boxes, 5]: class, or -1 in an unused row; left, top, right, bottom. */
    EBB_LOSS_DETECTION,
};

/*
 * Has cross-entropy on that output take floats of the output's shape: a probability for each class.
 * ebb_data_open() does so itself for labels of that shape.
 */
EBB_API ebb_status ebb_model_take_soft_labels(ebb_model *model, const char *output,
                                              ebb_error *error);

/* The slot of the labels. The model's inputs are slots 0, 1 and so on. */
#define EBB_LABELS (-1)

/* The slot of a target, in the order in which they were added. EBB_TARGET(0) is EBB_LABELS. */
#define EBB_TARGET(index) (EBB_LABELS - 128 * (int)(index))
#define EBB_MAX_TARGETS 16

/*
 * Has the output of that name trained against a target of its own, by `loss`. The losses of all
 * targets add. EBB_LOSS_AUTO leaves the choice to the data set, or else to the trainer's options.
 * Call it before opening data or making a trainer. A model that is given no target minimizes its
 * float scalar output named "loss", if it has one, and else trains its first output; but
 * ebb_data_open() adds a target for each output that has an array or a column of its name.
 */
EBB_API ebb_status ebb_model_add_target(ebb_model *model, const char *output, enum ebb_loss loss,
                                        ebb_error *error);

/*
 * Copies elements [first, first + count) of one array of the batch, counted in row-major order from
 * the start of its first sample. A step reads in pieces, and may read a piece more than once: it
 * fails if the values then differ.
 */
typedef ebb_status (*ebb_batch_reader)(void *context, int slot, uint64_t first, size_t count,
                                       void *elements, ebb_error *error);

/* Either arrays in memory, or a reader for a batch that is never in memory whole. */
struct ebb_batch {
    size_t size; /* set to sizeof the struct */
    size_t samples;
    const void *const *inputs; /* one array for each input of the model, in ONNX's layout */
    const void *labels;        /* not needed to predict */
    ebb_batch_reader read;     /* if set, used in place of the arrays */
    void *context;
    const void *const *targets; /* if set, one array for each target, in place of `labels` */
    /*
     * Optional, with `repeated_samples`. A sample that gets the same number as an earlier one has
     * the same inputs, which then need not be read again. 0 promises nothing.
     */
    uint64_t (*identify)(void *context, size_t sample);
};

typedef struct ebb_data ebb_data;

/* An array in memory, in row-major order. It is not copied, and must not change while in use. */
struct ebb_array {
    const char *name; /* as in an .npz: "x", "y", "test_x", or an input's or an output's */
    const char *type; /* as NumPy names it: "float32", "uint8", "int64", "bool" and so on */
    int rank;
    int64_t dims[EBB_MAX_RANK]; /* the first counts the samples */
    const void *elements;
};

/* The path of the options' `arrays`. */
#define EBB_ARRAYS_PATH "the arrays"

struct ebb_data_options {
    size_t size;
    enum ebb_loss loss;
    bool unlabelled; /* for prediction: labels are neither needed nor checked */
    bool held_out;   /* of data with a training and a test split, take the test split */
    bool no_shuffle;
    uint64_t seed;
    const char *scratch_dir; /* for unpacking compressed files; NULL is the default page folder */
    /*
     * Take the samples whose places lie between these fractions. 0 and 0 is all. A place follows
     * from a sample's contents, or from its time in a series, and never from the seed. So two parts
     * that meet at a fraction share nothing, and no sample moves to the later one as the data
     * grows. A part's size is near its share, and not exact.
     */
    double part_from, part_to;
    bool validation; /* with `held_out`: take the validation split, if there is a test split too */

    /* For raw data, such as photos, which is prepared once and then kept on storage. */
    uint64_t budget_bytes;     /* as in ebb_options */
    bool budget_includes_host; /* likewise */
    const char *cache_dir;     /* NULL is ebbtrain/data in the user's cache folder */
    void (*notify)(void *context, const char *message); /* may be NULL */
    void *notify_context;

    bool targets_input; /* the labels are the samples themselves, as for an autoencoder */

    /* For CSV. What is left at zero comes from the model's metadata, or else from the file. */
    const char *label_column; /* or several, with commas: for outputs of their names, or in turn */
    const char *columns;      /* the inputs, with commas; by default, the columns of numbers */
    const char *time_column;  /* never an input by default, and checked for its order */
    uint64_t window, stride;  /* rows in a sample, and from the start of one to the next */
    char decimal_mark;        /* '.' or ',' */
    bool fills_missing;       /* a cell without a value repeats the one above it */
    bool no_standardize;      /* for arrays too */

    /* For text, and for an .npy of token ids in one dimension. */
    const char *tokenizer;    /* a tokenizer.json, its folder or a GGUF file; NULL is the model's */
    const char *text_keys;    /* of JSON Lines or CSV, with commas; NULL is "text" */
    uint64_t sequence_length; /* 0 is the model's own, or else 128 */

    /* For photos. What is left out comes from the model's metadata, or else has a default. */
    const char *image_size; /* "224", or "WIDTHxHEIGHT" */
    const char *normalize;  /* as --normalize has it, such as "imagenet"; for arrays too */
    bool augment;           /* crop, flip and shade at random, by seed, epoch and sample */
    bool no_flip;           /* but never mirror */

    /* For ebb_data_count_classes(): the model whose metadata names a CSV's columns. May be NULL. */
    const ebb_model *counting_for;

    /*
     * Place samples by their positions and names, which gives arrays a part of the exact size. It
     * is only for data that never changes, and for a run that was begun that way.
     */
    bool splits_by_position;

    /*
     * Give arrays none of the model's saved preprocessing, and pass over another program's list of
     * classes. It is for a run that was begun that way. Training saves what was really done.
     */
    bool ignores_metadata_hints;

    /*
     * A class that has no sample past a part's fraction gives it the one with the highest place,
     * unless that is its only one. Series are still cut by time.
     */
    bool stratifies;

    /* For chats. `sequence_length` is the most tokens in one, and 0 is the model's context. */
    bool trains_prompts; /* the loss is on every token, and not on the answers alone */
    uint32_t date;       /* that the template prints, such as 20250131; 0 is today */
    /* Chats that will be opened with the same model, whose length must hold them too. */
    const char *validation_path;

    /* With `unlabelled`: the one sentence to classify. `path` then only names it in messages. */
    const char *text;

    const struct ebb_array *arrays; /* the data at EBB_ARRAYS_PATH */
    size_t array_count;

    double mosaic;  /* with `augment`, for boxes: the share of samples that show four photos */
    bool stretches; /* photos are never cropped, as those with masks are not */

    /* Place chats by all their messages, not by the first exchange: for a run begun that way. */
    bool splits_whole_chats;
};

enum ebb_data_kind {
    EBB_DATA_ARRAYS, /* and synthetic data */
    EBB_DATA_PHOTOS,
    EBB_DATA_MASKS, /* photos, each with a mask */
    EBB_DATA_TABLE,
    EBB_DATA_TEXT,
    EBB_DATA_CHATS,
    EBB_DATA_SENTENCES, /* texts, each with a class */
    EBB_DATA_BOXES,     /* photos, each with a box around every object */
};

/*
 * Prepares nothing. `model` may be NULL. A path that cannot be read counts as arrays, and opening
 * it says what is wrong.
 */
EBB_API enum ebb_data_kind
ebb_data_kind_of(const char *path, const struct ebb_data_options *options, const ebb_model *model);

struct ebb_data_info {
    size_t size;
    uint64_t samples;
    enum ebb_loss loss;        /* of the first target; AUTO if the model computes its own */
    bool has_held_out;         /* opening the same path with `held_out` gives a test split */
    bool has_validation;       /* and with `validation` too, a split to score each epoch */
    bool has_unlabelled_split; /* a held-out split lacks labels, and counts for neither */
    /* Changes when the samples or labels do, and not when they are moved. Void if `unlabelled`. */
    uint64_t fingerprint;
    enum ebb_data_kind kind;
};

/*
 * `path` is an .npz, an .npy or IDX file or a folder of them, raw data such as a folder of photos,
 * or "synthetic". Fixes the dimensions that the model leaves open, and checks every shape, label
 * and token id against the model. Raw data takes its classes' order and its preprocessing from the
 * model's metadata, and records them there. Arrays get that preprocessing too. One thread at a time
 * uses a data set and its batch.
 */
EBB_API ebb_status ebb_data_open(ebb_model *model, const char *path,
                                 const struct ebb_data_options *options, ebb_data **data,
                                 ebb_error *error);
EBB_API void ebb_data_close(ebb_data *data);
EBB_API void ebb_data_describe(const ebb_data *data, struct ebb_data_info *info);

/*
 * Refuses held-out data that is read from a file that training on `path` reads too, by whatever
 * name or link, or from a copy of one. `validation` is another path, or NULL; the splits of `path`
 * itself are always checked. Naming `path` twice is taken as deliberate, and only notified. Nothing
 * is prepared.
 */
EBB_API ebb_status ebb_data_check_held_out(const char *path, const char *validation,
                                           const struct ebb_data_options *options,
                                           ebb_error *error);

/* From the data, or else the model's metadata. NULL past the last, or if there are no names. */
EBB_API const char *ebb_data_class_name(const ebb_data *data, size_t label);

/* The file of a sample, in data opened with `no_shuffle`. NULL but for photos. */
EBB_API const char *ebb_data_sample_name(const ebb_data *data, uint64_t position);

/* The text of a token has no terminator, and may start or end inside a character. */
typedef ebb_status (*ebb_token_visitor)(void *context, uint32_t id, const char *text, size_t length,
                                        bool is_trained, ebb_error *error);

/*
 * Calls `visit` for each token of a chat as the model sees it. `position` counts the data's chats
 * in their file's order. It loads the tokenizer for that, so call it before a trainer takes the
 * budget.
 */
EBB_API ebb_status ebb_data_visit_chat(const ebb_data *data, uint64_t position,
                                       ebb_token_visitor visit, void *context, ebb_error *error);

/*
 * Calls `visit` with the path of each file that must be copied with the file at `path`, such as the
 * labels beside an .npy, and stops at its first failure. They are all in that file's folder.
 */
EBB_API ebb_status ebb_data_visit_companions(const char *path,
                                             ebb_status (*visit)(void *context, const char *path,
                                                                 ebb_error *error),
                                             void *context, ebb_error *error);

/* As ebb_model_open(), but zoo:mlp and zoo:autoencoder take their sizes from the data at `path`. */
EBB_API ebb_status ebb_model_open_for_data(const char *source, const char *path,
                                           const struct ebb_data_options *options,
                                           ebb_model **model, ebb_error *error);

/* Metadata in JSON: the columns, window and statistics of the CSV that a model was trained on. */
#define EBB_TABLE_KEY "ebbtrain.table.v1"

/* Metadata in JSON: the columns, length and vocabulary of the text that a model classifies. */
#define EBB_SENTENCES_KEY "ebbtrain.sentences.v1"

/* Standardizes `values`, of shape [rows, columns], in place, by that metadata. */
EBB_API ebb_status ebb_standardize(const ebb_model *model, float *values, size_t rows,
                                   size_t columns, ebb_error *error);

/* The number of classes that the labels at `path` name: the largest, plus one. */
EBB_API ebb_status ebb_data_count_classes(const char *path, const struct ebb_data_options *options,
                                          int64_t *classes, ebb_error *error);

/*
 * The batch of up to `samples` samples that starts at `position` in the order of `epoch`. It is
 * short at the end of the data, and valid until the next call. Its reader fails if a file has been
 * written to since the data was opened, and so never delivers other samples than those.
 */
EBB_API ebb_status ebb_data_batch(ebb_data *data, uint64_t epoch, uint64_t position, size_t samples,
                                  struct ebb_batch *batch, ebb_error *error);

#ifdef __cplusplus
}
#endif
#endif
