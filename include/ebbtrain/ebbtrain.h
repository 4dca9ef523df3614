/*
 * ebbtrain trains a neural network inside a RAM budget. This header and those that it includes are
 * the reference; examples/train_loop.c is a whole program.
 *
 * Structs that start with `size` can grow: set it to sizeof the struct, those that the library
 * fills too. A handle is for one thread at a time, ebb_cancel() apart. The library installs no
 * signal handler, prints nothing and has no global state, with two exceptions: it counts what it
 * writes to each disk, and it sets OpenBLAS's process-wide thread count to 1, because it runs
 * OpenBLAS inside a thread pool of its own.
 */
#ifndef EBBTRAIN_EBBTRAIN_H
#define EBBTRAIN_EBBTRAIN_H

#include <ebbtrain/checkpoint.h>
#include <ebbtrain/cluster.h>
#include <ebbtrain/data.h>
#include <ebbtrain/model.h>
#include <ebbtrain/planner.h>

#ifdef __cplusplus
extern "C" {
#endif

EBB_API const char *ebb_version(void);

/* ---- Options ---- */

/* Each computes what its namesake in torch.optim does. */
enum ebb_optimizer {
    EBB_SGD,
    EBB_ADAM,
    EBB_ADAMW,
    EBB_ADAMW_8BIT, /* AdamW with each moment in a byte */
    EBB_ADAFACTOR,  /* its learning rate is relative to each weight's size; torch's is 0.01 */
};

enum ebb_io_backend { EBB_IO_AUTO, EBB_IO_URING, EBB_IO_THREADS };

/* How rewrites, slicing and order are chosen when the step does not simply fit. */
enum ebb_search {
    EBB_SEARCH_JOINT,  /* each candidate is priced after its paging and recomputation are planned */
    EBB_SEARCH_STAGED, /* by the tasks' time alone, and planned afterwards */
    EBB_SEARCH_OFF,
};

/* What becomes of a step that cannot do without writes, in a run that would wait hours for them. */
enum ebb_waiting_plans {
    EBB_WAITING_SEARCHED,   /* it is planned like any other */
    EBB_WAITING_UNSEARCHED, /* it gets no search, since the caller only wants its forecast */
    EBB_WAITING_REFUSED,    /* EBB_NO_PLAN, before its tasks are measured */
};

/* Which weights a dynamic model fetches before its decisions are known. None changes a result. */
enum ebb_prefetch {
    EBB_PREFETCH_PILOT,    /* those that the pilot expects, or the next while it does no better */
    EBB_PREFETCH_FREQUENT, /* those of the most frequent path */
    EBB_PREFETCH_LAST,     /* those of the last path */
    EBB_PREFETCH_NONE,
    EBB_PREFETCH_ALL, /* those of every path, as far as there is room */
};

/* Of the products with frozen weight matrices. All else is computed in float32. */
enum ebb_precision {
    EBB_PRECISION_FLOAT32,
    EBB_PRECISION_INT8, /* both factors are rounded to 8 bits, in groups with a scale each */
};

#define EBB_UNLIMITED UINT64_MAX
#define EBB_DEFAULT_BATCH 32
#define EBB_ADAMW_WEIGHT_DECAY 0.01

/* Start from ebb_default_options(). Strings are copied. */
struct ebb_options {
    size_t size;

    /* Limits */
    uint64_t budget_bytes; /* caps what the library adds to the RSS; 0 is half of what is free */
    bool budget_includes_host;        /* the budget also covers what the process holds already */
    int threads;                      /* 0 is as profiled; 1 is the caller's thread alone */
    double io_limit_bytes_per_second; /* reads and writes together; 0 is no limit */
    const char *numa; /* NULL inherits the system's policy; else "interleave" or a node's number */

    /* Wear: bytes written a day, saves included. 0 is the default for the kind of storage. */
    uint64_t max_writes_bytes; /* or EBB_UNLIMITED */
    /* How long the run is: whichever of these ends it first. With both 0 it is taken as endless. */
    uint64_t planned_batches, planned_samples;
    uint64_t epoch_samples; /* in one pass, if known: the least budget then covers its last batch */

    /* Planning */
    enum ebb_objective objective;
    enum ebb_search search;
    double search_seconds;        /* 0 is a quarter of the run, and at most 14 s */
    double step_deadline_seconds; /* 0 is none */
    const char *plan_path;        /* a plan from ebb_trainer_save_plan(), in place of solving */
    bool records_timeline;        /* see ebb_trainer_timeline() */
    uint64_t tile_bytes; /* 0 chooses by the budget. With it and `threads` fixed, so are the bits */
    bool no_paging;
    bool no_remat;
    const char *solver;
    unsigned plan_effort;
    const char *profile_path; /* NULL is a file in the user's cache folder */
    bool remeasure;           /* measure again what the profile already holds */

    /* Power. With `load_watts` at 0 it is measured, or else taken from a table of boards. */
    double idle_watts;
    double load_watts;    /* the whole board's, with every thread computing */
    double storage_watts; /* what a transfer adds */

    /* Storage */
    const char *page_dir; /* NULL is /var/tmp */
    enum ebb_io_backend io_backend;

    /* Training */
    size_t batch; /* the most samples in a step; 0 is the model's own, or else the default */
    enum ebb_loss loss;
    enum ebb_optimizer optimizer;
    double learning_rate;
    double momentum;     /* SGD's */
    double weight_decay; /* negative is the optimizer's default: AdamW's above, else 0 */
    double clip_norm;    /* of all gradients together; 0 does not clip */
    unsigned accumulate; /* batches in one update, each weighed by its labels; 0 is 1 */
    uint64_t seed;
    bool inference_only; /* plan for ebb_evaluate() and ebb_predict() alone */

    /* Hears what is worth telling a user and is no error, such as a change of I/O back end. */
    void (*notify)(void *context, const char *message);
    void *notify_context;

    /* Keeps the account of `max_writes_bytes`. NULL is a file in the user's state folder. */
    const char *write_ledger_path;
    double io_timeout_seconds; /* a page file that answers nothing for so long fails; 0 is 120 */

    /* Runs every batch at its full length, though an attention_mask says that it ends in padding.
     */
    bool no_buckets;

    ebb_cluster *cluster; /* NULL is this board alone; see cluster.h */
    /* Dynamic models */
    uint64_t max_trips; /* a loop that would make more fails its step; 0 is 1024 */
    enum ebb_prefetch prefetch;

    /* More on wear */
    bool sustained;               /* plan and pace as if the day's allowance were already spent */
    uint64_t planned_checkpoints; /* how many the run will save, for the plan to leave room */
    /*
     * Hears twice a second how long a call has yet to wait for the write
     * allowance. Returning false ends the wait, as ebb_cancel() does.
     */
    bool (*waiting)(void *context, double seconds_left);
    void *waiting_context;

    /*
     * One for each class of the first target, as `weight` in PyTorch's cross-entropy. They apply to
     * ebb_step(), and ebb_evaluate() weighs all labels alike. They are copied.
     */
    const float *class_weights;
    size_t class_weight_count;
    bool scores_classes; /* see ebb_trainer_class_metrics() */

    /*
     * How many different samples the trainer will see, if they come back unchanged; else 0. Frozen
     * first layers then run once for each, where that pays. The forecast is of the other layers.
     */
    uint64_t repeated_samples;
    /* Keeps their outputs for later trainers, in files with this name and a key. May be NULL. */
    const char *front_cache_path;
    bool no_front_cache; /* runs those layers at every visit, with the same results */

    enum ebb_precision precision;
    enum ebb_waiting_plans waiting_plans;
};

static inline struct ebb_options ebb_default_options(void)
{
    static struct ebb_options zero;
    struct ebb_options options = zero;
    options.size = sizeof options;
    options.learning_rate = 1e-3;
    options.weight_decay = -1;
    return options;
}

/* ---- Trainers ---- */

/* A model's weights and optimizer state, with the schedules that train and run it. */
typedef struct ebb_trainer ebb_trainer;

/*
 * Slices the model, measures what the profile lacks, and plans a step. Returns EBB_NO_PLAN, naming
 * the least budget that works, if the budget is too small. No weight is read until first needed.
 */
EBB_API ebb_status ebb_trainer_create(const ebb_model *model, const struct ebb_options *options,
                                      ebb_trainer **trainer, ebb_error *error);
EBB_API void ebb_trainer_destroy(ebb_trainer *trainer);

/* Loads the weights and allocates any page file now, so that the first step is like the others. */
EBB_API ebb_status ebb_trainer_load(ebb_trainer *trainer, ebb_error *error);

/* The least budget with which ebb_trainer_create() succeeds. Measures nothing. */
EBB_API ebb_status ebb_least_budget(const ebb_model *model, const struct ebb_options *options,
                                    uint64_t *bytes, ebb_error *error);

/* What the numbers of a model's first output are, as far as its graph tells. */
enum ebb_output_kind {
    EBB_OUTPUT_LOGITS,            /* any scores, or the logarithm of a softmax */
    EBB_OUTPUT_DISTRIBUTION,      /* a softmax, or a blend of several: one class is right */
    EBB_OUTPUT_PROBABILITIES,     /* each by itself, as after a sigmoid */
    EBB_OUTPUT_LOG_PROBABILITIES, /* the logarithms of those */
};

/* What one update, of `accumulate` full batches, is predicted to cost. */
struct ebb_forecast {
    size_t size;
    size_t batch;
    int threads;
    uint64_t budget_bytes;
    uint64_t ram_bytes; /* counted as the budget is, and never above it */
    uint64_t arena_bytes;
    uint64_t page_file_bytes;
    uint64_t tile_bytes;
    uint64_t tasks;
    uint64_t recomputed_tasks;
    uint64_t paged_out_bytes;
    uint64_t paged_in_bytes;
    double step_seconds;  /* with `paced_seconds` */
    double paced_seconds; /* waited, so that the run stays within its write allowance */
    double stall_seconds;
    double compute_seconds; /* of every task once: the step with no limit on memory */
    double lower_bound_seconds;
    double joules;
    bool joules_are_measured; /* from this board's sensor; else they are modelled */
    const char *power_source;
    const char *bottleneck;    /* "CPU", "RAM", "reads" or "writes" */
    uint64_t max_writes_bytes; /* the daily allowance in force; 0 is none */
    const char *io_backend;    /* "uring", "threads", or "none" when nothing pages */
    uint64_t output_elements;  /* of one sample of the model's first output */
    int output_rank;
    int64_t output_dims[EBB_MAX_RANK]; /* of one sample */
    bool is_worst_case;                /* the model is dynamic, and a step may cost much less */
    enum ebb_output_kind output_kind;
    int class_axis; /* among `output_dims`, where cross-entropy takes the classes; or -1 */
};
EBB_API void ebb_trainer_forecast(const ebb_trainer *trainer, struct ebb_forecast *forecast);

/*
 * The arrays of a batch, and the first output. Their axis 0 counts the samples, and is -1 here;
 * only a scalar input has none. The first returns false past the last input. Past the last target,
 * or if the model computes its own loss, a target's `name` is NULL.
 */
EBB_API bool ebb_trainer_input(const ebb_trainer *trainer, size_t index,
                               struct ebb_tensor_info *info);
EBB_API ebb_status ebb_trainer_target(const ebb_trainer *trainer, size_t index,
                                      struct ebb_tensor_info *info, ebb_error *error);
EBB_API void ebb_trainer_output(const ebb_trainer *trainer, struct ebb_tensor_info *info);

/* What a frozen front costs beside the steps; see `repeated_samples`. All zeros without one. */
struct ebb_front {
    size_t size;
    uint64_t output_bytes, stored_bytes; /* of one sample; the second is 0 if none is written */
    uint64_t cached_samples; /* that earlier trainers have left; some may be of no use */
    bool is_in_ram;
    bool is_kept; /* so it runs once for each sample, and not at each visit */
    double sample_seconds;
    uint64_t sample_paged_out_bytes;
};

/* Reads the front's weights, to look for its file. */
EBB_API ebb_status ebb_trainer_front(ebb_trainer *trainer, struct ebb_front *front,
                                     ebb_error *error);

/* The step's time by operator, the costliest first. Returns false past the last. */
struct ebb_operator_cost {
    size_t size;
    const char *name;
    uint64_t tasks;
    double seconds;
    double flops; /* 0 for an operator that is bound by memory */
};
EBB_API bool ebb_trainer_operator_cost(const ebb_trainer *trainer, size_t index,
                                       struct ebb_operator_cost *cost);

/* The step's bottleneck, and the search's chain of moves, in sentences. NULL past the last. */
EBB_API const char *ebb_trainer_explanation(const ebb_trainer *trainer, size_t index);

/*
 * Plans for another budget between two steps, and keeps the weights and the optimizer's state,
 * which may pass through the page folder. If the new budget is refused, the old one stays in force.
 */
EBB_API ebb_status ebb_set_budget(ebb_trainer *trainer, uint64_t budget_bytes, ebb_error *error);

/* The least budget that ebb_set_budget() accepts. The next step is planned afresh. */
EBB_API ebb_status ebb_trainer_least_budget(ebb_trainer *trainer, uint64_t *bytes,
                                            ebb_error *error);

struct ebb_writes {
    size_t size;
    uint64_t written_bytes; /* by this trainer so far: paging, checkpoints and results */
    uint64_t bytes_per_day; /* the allowance in force; 0 is none */
    double wait_seconds;    /* for which a step that began now would wait for the allowance */
};

/* Also brings the disks' accounts up to date, and fails only if that does. */
EBB_API ebb_status ebb_trainer_writes(ebb_trainer *trainer, struct ebb_writes *writes,
                                      ebb_error *error);

/* Writes the plan of a full batch's step, for `plan_path`. The file appears whole or not at all. */
EBB_API ebb_status ebb_trainer_save_plan(ebb_trainer *trainer, const char *path, ebb_error *error);

/* A full batch's step, action by action. Valid until the next call that runs the model. */
struct ebb_timeline {
    size_t size;
    const ebb_plan *plan;
    const struct ebb_action_time *planned;
    const struct ebb_action_time *measured; /* in the latest such step, or NULL before one */
    uint64_t outside_bytes;                 /* the RAM that is in use beside the plan's arena */
};

/*
 * Needs `records_timeline`. False unless that step is the last that ran, or nothing has run yet.
 * The step of a decoder's packed batch counts as such a step.
 */
EBB_API bool ebb_trainer_timeline(const ebb_trainer *trainer, struct ebb_timeline *timeline);

/* For an action of that timeline: the operator or kind of tile, and the model's node or weight. */
EBB_API void ebb_trainer_action_names(const ebb_trainer *trainer, const struct ebb_action *action,
                                      const char **kind, const char **subject);

/* ---- Training ---- */

/*
 * What a call measured. Every function accepts NULL in its place. With several targets, `loss` is
 * the sum of their means, and `labels` and `correct` are the first one's.
 */
struct ebb_report {
    size_t size;
    double loss;      /* a mean over `labels` */
    uint64_t labels;  /* those not ignored */
    uint64_t correct; /* labels whose class had the top score, by cross-entropy or bce */
    double seconds;
    double stall_seconds;
    uint64_t paged_out_bytes;
    uint64_t paged_in_bytes;
    uint64_t recomputed_tasks;
    double paced_seconds;       /* part of `seconds` */
    uint64_t wasted_read_bytes; /* fetched ahead for a path that was not taken */
    double pilot_seconds;       /* part of `seconds`: predicting the path, and learning from it */
    bool pilot_is_trusted; /* it was asked, and has lately done better than a frequency table */
    double update_loss; /* of ebb_step(): the mean over all labels that its update has had so far */
};

/*
 * Trains on one batch, of up to `batch` samples. A step that fails before its first update, as on a
 * bad label or a loss that is not finite, changes nothing. After a failure of storage, or any other
 * in mid-update, the trainer refuses all further work until a checkpoint is restored.
 */
EBB_API ebb_status ebb_step(ebb_trainer *trainer, const struct ebb_batch *batch,
                            struct ebb_report *report, ebb_error *error);

/* One target's part of a report. A model's own loss without a cross-entropy counts samples. */
struct ebb_metrics {
    size_t size;
    const char *output; /* its name, which lives with the model */
    double loss;
    uint64_t labels, correct;
};

/* Of the latest ebb_step() or ebb_evaluate() that succeeded, by target. False past the last. */
EBB_API bool ebb_trainer_metrics(const ebb_trainer *trainer, size_t index,
                                 struct ebb_metrics *metrics);

/* One class's part of an ebb_evaluate(). A soft label counts for its likeliest class. */
struct ebb_class_metrics {
    size_t size;
    uint64_t labels, correct;
    double probability; /* that the model gave to the class, as a mean over `labels` */
};

#define EBB_MOST_SCORED_CLASSES 4096

/*
 * Of the latest ebb_evaluate(). False past the last class. There are none without `scores_classes`,
 * in a cluster, with more classes than the above, or if the first target's loss is not
 * cross-entropy.
 */
EBB_API bool ebb_trainer_class_metrics(const ebb_trainer *trainer, size_t label,
                                       struct ebb_class_metrics *metrics);

/* Makes the next batch the last of its update, though fewer than `accumulate` have come. */
EBB_API void ebb_end_update(ebb_trainer *trainer);

/*
 * A step with the caller's own loss. ebb_forward() writes the model's first output; ebb_backward()
 * takes the gradient of the loss with respect to it, and updates. The batch is not read after
 * ebb_forward() returns. Any other work in between abandons the step. Under `accumulate`, such
 * batches all weigh the same.
 */
EBB_API ebb_status ebb_forward(ebb_trainer *trainer, const struct ebb_batch *batch, float *output,
                               ebb_error *error);
EBB_API ebb_status ebb_backward(ebb_trainer *trainer, const float *output_gradient,
                                struct ebb_report *report, ebb_error *error);

EBB_API ebb_status ebb_set_learning_rate(ebb_trainer *trainer, double rate, ebb_error *error);

/*
 * Makes the call in progress, or else the next one that runs the model, return EBB_CANCELLED. A
 * step that has begun to update finishes first, and the one after it is cancelled, so the weights
 * are never half updated. Safe from any thread and from a signal handler.
 */
EBB_API void ebb_cancel(ebb_trainer *trainer);

/*
 * A dynamic model's weights fall into blocks, which a path takes or leaves. This sets one byte for
 * each, up to `capacity`, to whether the latest batch took it. Returns their number: 0 if static.
 */
EBB_API size_t ebb_trainer_path(const ebb_trainer *trainer, uint8_t *has_run, size_t capacity);

/* Says which blocks the next batch will take, in place of `prefetch`. Being wrong costs only time.
 */
EBB_API void ebb_trainer_foretell(ebb_trainer *trainer, const uint8_t *will_run, size_t count);

/* ---- Inference: Dropout off, running statistics on, any number of samples ---- */

EBB_API ebb_status ebb_evaluate(ebb_trainer *trainer, const struct ebb_batch *batch,
                                struct ebb_report *report, ebb_error *error);

/* Each sample's own loss, such as an autoencoder's anomaly score. They run one at a time. */
EBB_API ebb_status ebb_evaluate_samples(ebb_trainer *trainer, const struct ebb_batch *batch,
                                        double *losses, ebb_error *error);

/* `output` takes batch->samples times the forecast's `output_elements`. */
EBB_API ebb_status ebb_predict(ebb_trainer *trainer, const struct ebb_batch *batch, float *output,
                               ebb_error *error);

/*
 * As ebb_predict(), for the float output of that name; ebb_model_output() gives its shape. Fails if
 * the batch's part of it has more than `capacity` elements. Wherever else this header speaks of the
 * first output, it passes over a model's own loss.
 */
EBB_API ebb_status ebb_predict_output(ebb_trainer *trainer, const struct ebb_batch *batch,
                                      const char *name, float *output, size_t capacity,
                                      ebb_error *error);

/* For an output too large to hold: it arrives in pieces, in any order, each element once. */
typedef ebb_status (*ebb_output_writer)(void *context, uint64_t first, size_t count,
                                        const float *elements, ebb_error *error);
EBB_API ebb_status ebb_predict_pieces(ebb_trainer *trainer, const struct ebb_batch *batch,
                                      ebb_output_writer write, void *context, ebb_error *error);

/* ---- Weights ---- */

/* Elements [first, first + count) of a parameter or running statistic, in the file's layout. */
EBB_API ebb_status ebb_get_weight(ebb_trainer *trainer, const char *name, uint64_t first,
                                  size_t count, float *values, ebb_error *error);
EBB_API ebb_status ebb_set_weight(ebb_trainer *trainer, const char *name, uint64_t first,
                                  size_t count, const float *values, ebb_error *error);

/*
 * Writes an inference model (.onnx), the weights (.safetensors), or a model in the form that it
 * came in (.gguf, or a folder if `path` ends in a slash), with any LoRA adapters merged. The file
 * appears whole or not at all. A weight that training has left not finite is EBB_FAILED. What was
 * trained is saved as float32 at least. EBB_INVALID if the file of the model has changed since it
 * was loaded.
 */
EBB_API ebb_status ebb_save(ebb_trainer *trainer, const char *path, ebb_error *error);

/*
 * Writes the LoRA adapters, and whatever else training changes, as a folder that PEFT loads; or the
 * adapters for llama.cpp, if `path` ends in .gguf.
 */
EBB_API ebb_status ebb_save_adapter(ebb_trainer *trainer, const char *path, ebb_error *error);

/* Whether ebb_save() could write `path` now: its suffix, its folder and the free space. */
EBB_API ebb_status ebb_check_output(const ebb_model *model, const char *path, ebb_error *error);

/* ---- The board ---- */

struct ebb_condition {
    size_t size;
    double celsius;           /* of the hottest thermal zone; NaN without one */
    bool is_under_voltage;    /* a Raspberry Pi's alarm */
    uint64_t memory_bytes;    /* these two are within a container's limit, and 0 if unknown */
    uint64_t available_bytes; /* what could be taken without swapping */
};

/* Reads the board's sensors, cheaply enough for every step. Safe from any thread. */
EBB_API void ebb_board_condition(struct ebb_condition *condition);

#define EBB_TRANSFER_SIZES 3

struct ebb_board {
    size_t size;
    char cpu[128];
    char blas[128];
    char profile_path[1024];
    const char *instruction_set;
    const char *io_backend;
    int threads;
    int numa_nodes;     /* 0 without NUMA */
    bool numa_emulated; /* several nodes that share their cores, as on a Pi */
    double sgemm_flops_per_second;
    double read_latency_seconds;
    double write_latency_seconds;
    uint64_t transfer_bytes[EBB_TRANSFER_SIZES];
    double read_bytes_per_second[EBB_TRANSFER_SIZES];
    double write_bytes_per_second[EBB_TRANSFER_SIZES];
    char storage_kind[32];                        /* such as "SD card" */
    uint64_t write_allowance_bytes_per_day;       /* the default for that kind; 0 is no limit */
    double idle_watts, load_watts, storage_watts; /* as in the options */
    bool power_is_measured;
    char power_source[96];
};

/* Measures the cores, the page folder and the power, unless the profile has them, and saves it. */
EBB_API ebb_status ebb_profile_board(const struct ebb_options *options, struct ebb_board *board,
                                     ebb_error *error);

#ifdef __cplusplus
}
#endif
#endif
