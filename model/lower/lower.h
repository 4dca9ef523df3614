/* Turning a model's ONNX nodes into a graph of our own operators, for one batch size and mode. */
#ifndef MODEL_LOWER_LOWER_H
#define MODEL_LOWER_LOWER_H

#include "graph/graph.h"
#include "model/model.h"

/* The rows of the operators' tables know what every opset up to this one changed. */
#define NEWEST_OPSET 29

struct boundary;
struct lowering_end;

/*
 * An ONNX tensor as the graph holds it: axis i of `value` is the tensor's axis order[i].
 * Transposing changes only the order, and costs nothing until a reader needs another one. That is
 * how activations stay channels-last from one convolution to the next.
 */
struct lowered {
    struct value *value; /* NULL for an absent optional input */
    int order[MAX_RANK];
};

/* Inputs whose axis 1 is open, and now `padded` long, are taken to be `length`. Zeros is no cut. */
struct sequence_cut {
    int64_t padded, length;
    /*
     * Not 0 for a decoder's packed batch. That is one sample, of `rows` rows of `length` tokens
     * that attend within their row, and it has logits for `labels` chosen tokens alone.
     */
    int64_t rows, labels;
};

/* What such a decoder receives beside its one input. See runtime/train/packing.h. */
enum packed_port {
    PACKED_POSITIONS = 2, /* after front_port() */
    PACKED_SEEN_UNTIL,    /* for each token: the end, in its row, of the tokens that see it */
    PACKED_SCORED,        /* for each label: the token that predicts it */
};

static inline bool sequence_cut_applies(struct sequence_cut cut, const struct model_tensor *input)
{
    return cut.length > 0 && input->shape.rank > 1 && model_dim_name(input, 1) &&
           model_dim_or_default(input, 1) == cut.padded;
}
#define DEFAULT_MAX_TRIPS 1024
#define MAX_TRIPS 1000000 /* the highest bound; a lowering also unrolls no more in all */

/* What to take for a decision that only running can tell, where any path will do. */
enum guess { GUESS_NEVER, GUESS_MOST, GUESS_LEAST };

struct lower_request {
    const struct model *model;
    int64_t batch;      /* 0 takes the inputs' shapes as they are declared */
    bool training;      /* else Dropout is off, BatchNorm uses running statistics, nothing trains */
    bool receives_once; /* see make_receive() */
    struct sequence_cut cut;
    int64_t real_samples;  /* if not 0, BatchNorm leaves out the repeats that follow them */
    bool skips_statistics; /* leaves the running statistics as they are */
    uint64_t max_trips;    /* of a loop; 0 is DEFAULT_MAX_TRIPS */
    enum guess guess;
    /* With these it lowers one segment, and sets the outputs only if it does not stop. */
    const struct boundary *entry;
    struct lowering_end *end;
    const struct model_node **lone_norm; /* if not NULL: set to one that sees one value a channel */
    struct model_tensor *const *outputs; /* to lower; NULL is the model's own list */
    const struct model_tensor *front;    /* if not NULL, it is received and not computed */
    struct lowered *tensors;             /* if not NULL: set to what each has become, by index */
};

/* A front's output arrives in ONNX's layout, like one more input. */
static inline int front_port(const struct model *model)
{
    return (int)model->inputs.count;
}

/* Lowers what the first `output_count` outputs need. Lists every unsupported node in one message.
 */
ebb_status lower_model(const struct lower_request *request, struct graph *graph,
                       struct lowered *outputs, size_t output_count, ebb_error *error);

/* The value with its axes in `order`, or in ONNX's own if that is NULL. */
struct value *lowered_in_order(struct graph *graph, const struct lowered *tensor, const int *order);

/* In ONNX's axis order. */
struct shape lowered_shape(const struct lowered *tensor);

bool lower_supports(const char *op_type);

/* Fails, and lists the right names, unless a supported operator has that attribute. */
ebb_status lower_check_attribute_name(const char *op_type, int opset, const char *name,
                                      size_t length, ebb_error *error);

/*
 * Fails if a training-mode BatchNorm would see one value a channel in every full batch. Where only
 * some steps give it so few, as a short last batch may, it uses its running statistics in those.
 */
ebb_status lower_check_batch_norms(const struct model *model, int64_t batch, ebb_error *error);

/* Sets `is_refused` of each node, for a lowering of the first output. */
ebb_status lower_mark_refused(struct model *model, ebb_error *error);

/* How a state tensor is held. */
struct stored_layout {
    enum dtype dtype;   /* F32 if it changes; a frozen weight stays 16-bit or quantized */
    bool channels_last; /* a convolution's weight: the file's axis 1 has become the last */
    struct shape shape;
    bool is_frozen; /* no step changes it */
};

/* Fills one for each of model->tensors. Those of tensors that are not state are zero. */
void lower_stored_layouts(const struct model *model, struct stored_layout *layouts);

#endif
