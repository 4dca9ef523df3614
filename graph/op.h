/*
 * What an operator tells the passes and the executor. The passes know no particular operator.
 *
 * An operator is a nest of loops. Each axis of each operand follows one loop, or none and is then
 * needed whole. Slicing cuts the loops into ranges, and a task is the kernel run on the boxes that
 * one range of every loop touches. A loop that an output does not follow is a reduction for it.
 */
#ifndef GRAPH_OP_H
#define GRAPH_OP_H

#include "graph/tensor.h"

#define MAX_INPUTS 8
#define MAX_OUTPUTS 4
#define MAX_LOOPS 10

struct graph;
struct node;
struct value;
struct pool;

/* ---- Loops ---- */

/*
 * Iterations [first, last] touch the indices from (first * scale + offset) / divisor, rounded up,
 * to (last * scale + offset + span - 1) / divisor, rounded down, cut to the axis: a box may be
 * empty. Every axis of an output is whole, or has offset 0, divisor 1 and span equal to scale.
 */
struct axis_map {
    int loop;
    int64_t scale; /* 0 if the axis follows no loop */
    int64_t offset, span, divisor;
    bool is_uncut; /* of an input: boards may share the axis, but a task gets all that is there */
};

struct loop {
    int64_t extent;
    int64_t grain;     /* a range is never cut below this many iterations; a power of two */
    int order;         /* loops of a lower order are cut first; among equals, the longest */
    int64_t preferred; /* a range is cut below this only when no other loop is left to cut */
};

struct loop_nest {
    int count;
    struct loop loops[MAX_LOOPS]; /* outermost first: tasks run in this order */
    struct axis_map inputs[MAX_INPUTS][MAX_RANK];
    struct axis_map outputs[MAX_OUTPUTS][MAX_RANK];
};

/* Adds a loop of grain 1 that is cut after those before it, and returns its number. */
int nest_add_loop(struct loop_nest *nest, int64_t extent);

/* Iteration i touches index i. */
static inline struct axis_map axis_follows(int loop)
{
    return (struct axis_map){loop, 1, 0, 1, 1};
}

/* Iteration i touches the i-th group of `group` indices. */
static inline struct axis_map axis_in_groups(int loop, int64_t group)
{
    return (struct axis_map){loop, group, 0, group, 1};
}

/* Iteration i touches `span` indices from i * stride + offset: a window, with its halo. */
static inline struct axis_map axis_window(int loop, int64_t stride, int64_t offset, int64_t span)
{
    return (struct axis_map){loop, stride, offset, span, 1};
}

/* The reverse: iteration i touches each index whose window, given as above, covers i. */
static inline struct axis_map axis_window_reversed(int loop, int64_t stride, int64_t offset,
                                                   int64_t span)
{
    return (struct axis_map){loop, 1, -offset - span + 1, span, stride};
}

/* A loop for each axis of output 0, followed by every operand as broadcasting lines them up. */
void loops_elementwise(const struct node *node, struct loop_nest *nest);

/* ---- Kernels ---- */

enum instruction_set { ISA_BASELINE, ISA_AVX2, ISA_AVX512, ISA_COUNT };

/* The kinds of port beside the model's inputs, which are 0, 1 and so on. */
enum port {
    PORT_TARGET = -1,
    PORT_OUTPUT = -2,          /* the one that is predicted */
    PORT_OUTPUT_GRADIENT = -3, /* from a caller's own loss */
    PORT_METRICS = -4,         /* F64: a summary, as ops/training/loss.h has it */
    PORT_MODEL_LOSS = -5,      /* F32: the loss that the model computes itself */
    PORT_BATCH_FACTOR = -6,    /* F32: the gradient of that loss */
    PORT_CLASS_SUMS = -7,      /* F64 [classes, CLASS_SUMS_LENGTH] */
    PORT_SQUARED_NORM = -100,  /* F64: of gradients, sent in parts and received as their sum */
};

/* Each of the model's targets has a port of the kinds PORT_TARGET and PORT_METRICS. */
#define PORTS_OF_TARGET 128

static inline int target_port(enum port kind, size_t target)
{
    return kind - PORTS_OF_TARGET * (int)target;
}

/* An input is its own kind. */
static inline int port_kind(int port)
{
    return port < 0 ? port % PORTS_OF_TARGET : port;
}

static inline size_t port_target(int port)
{
    return port < 0 ? (size_t)(-port / PORTS_OF_TARGET) : 0;
}

/* A value that crosses between segments has port PORTS_OF_KIND * kind + its binding's number. */
#define PORTS_OF_KIND (1 << 20)
enum crossing {
    CROSSING_ENTRY = 1,
    CROSSING_EXIT,
    CROSSING_ENTRY_GRADIENT,
    CROSSING_EXIT_GRADIENT
};

/*
 * Makes several updates of a running statistic give the same result when they run last to first.
 * The first to run keeps as much of the old value as all do together, and the others keep all of
 * it.
 */
struct reverse_blend {
    float keep;       /* in place of the next update's own */
    float later_keep; /* the product of the own keeps of those that have run; it scales the share */
};

/* What differs from one step to the next. */
struct step_context {
    uint64_t random_key; /* of the seed and the step; a kernel adds its node and the element */
    uint64_t update;     /* the number of this update, from 1 */
    double learning_rate;
    /* Moves elements [first, first + count) of a port's tensor in or out, as the port goes. */
    ebb_status (*transfer)(void *context, int port, uint64_t first, size_t count, void *elements,
                           ebb_error *error);
    void *context;
    /* Fills `rows` with those rows of a frozen matrix, by the model's index, in its stored type. */
    ebb_status (*read_rows)(void *reader, uint32_t tensor, const int64_t *numbers, size_t count,
                            void *rows, ebb_error *error);
    void *reader;
    struct links *links; /* to the other boards, or NULL */
    /* If not NULL, in place of `update`: how many each of the model's tensors has had so far. */
    const uint64_t *updates_done;
    /* If not NULL, by the model's index: how running statistics are updated, last call first. */
    const struct reverse_blend *reverse_blends;
    /* Factors on the loss's gradient, and on the sum of an update's gradients. 0 stands for 1. */
    double batch_factor, update_factor;
    int64_t real_samples; /* if not 0, those after them only fill the batch up, and have no loss */
};

/*
 * One task. Its result depends on the boxes, their contents, `threads` and `isa` alone: never on
 * addresses, on timing or on what the scratch held. Whatever the values, it stays inside its boxes.
 */
struct kernel_call {
    const struct node *node;
    struct tensor inputs[MAX_INPUTS];
    struct tensor outputs[MAX_OUTPUTS];
    /* The output holds the result of the earlier ranges of its reductions; else it holds garbage.
     */
    bool accumulate[MAX_OUTPUTS];
    void *scratch;       /* aligned to 64 bytes */
    uint64_t tile_bytes; /* what an operand is cut to; scratch should stay near or below it */
    int threads;
    struct pool *pool;
    enum instruction_set isa;
    const struct step_context *step; /* NULL when folding constants */
};

/* ---- The descriptor ---- */

struct op_def {
    const char *name;
    size_t attribute_bytes; /* plain data without pointers or padding: it is copied and hashed */

    /* Checks the inputs, and sets the type and shape of each output. */
    ebb_status (*infer)(struct node *node, ebb_error *error);

    /*
     * Adds nodes and computes nothing. Sets input_gradients[i], of that input's shape, for inputs
     * that have `needs_gradient`. One that is left NULL fails the graph, as does the lack of this
     * function. An output's gradient is NULL if the loss does not depend on it, but one at least is
     * not.
     */
    void (*gradient)(struct graph *graph, const struct node *node,
                     struct value *const *output_gradients, struct value **input_gradients);

    /*
     * Bit i excuses float input i from that: the true gradient is zero, as Floor's is, or it
     * arrives another way, as a norm's gradient includes that of its statistics.
     */
    unsigned inputs_without_gradient;

    /* `nest` arrives zeroed. Without this function the operator is never sliced. */
    void (*loops)(const struct node *node, struct loop_nest *nest);

    /* Both are optional, and see the boxes but no data. `flops` is for reports alone. */
    size_t (*scratch_bytes)(const struct kernel_call *call);
    double (*flops)(const struct kernel_call *call);

    /* Allocates nothing. Not called if all of its output boxes are empty. */
    ebb_status (*run)(const struct kernel_call *call, ebb_error *error);

    /*
     * Whether the results of separate ranges of its reductions add up to the whole result, so that
     * boards can share those loops. Without this function they do not.
     */
    bool (*sums)(const struct node *node);

    /* Boxes are cut to half a tile, since so many are large that a task would set the floor. */
    bool halves_tiles;

    /* However small its input's tiles are, it takes each at once rather than wait to merge them. */
    bool never_merges;

    bool is_view;    /* each box of output 0 has the bytes of input 0's box; needs no `run` */
    bool is_heavy;   /* gains from large boxes, so it gathers small tiles rather than follow them */
    bool is_update;  /* output i is the next version of state input i, in the same place */
    bool has_effect; /* sends something out: it runs once, and is kept though nothing reads it */
    bool runs_once;  /* never replayed, as updates and effects are not */
    bool reads_step; /* uses call->step, so it is never folded */
};

/* A `sums` for operators whose every reduction is a sum. */
bool always_sums(const struct node *node);

/* An `infer` for outputs of input 0's type and shape. */
ebb_status infer_like_input(struct node *node, ebb_error *error);

#endif
