/* Every flag: what it is called, which subcommands take it, and where its value goes. */
#include "options/table.h"

#include "base/sizes.h"

const char *const loss_names[] = {
    [EBB_LOSS_AUTO] = "auto",
    [EBB_LOSS_CROSS_ENTROPY] = "cross-entropy",
    [EBB_LOSS_CAUSAL_LM] = "causal-lm",
    [EBB_LOSS_MSE] = "mse",
    [EBB_LOSS_L1] = "l1",
    [EBB_LOSS_BCE] = "bce",
    NULL,
};
const char *const optimizer_names[] = {
    [EBB_SGD] = "sgd", [EBB_ADAM] = "adam", [EBB_ADAMW] = "adamw", NULL};
const char *const lr_schedule_names[] = {[LR_CONSTANT] = "constant",
                                         [LR_COSINE] = "cosine",
                                         [LR_LINEAR] = "linear",
                                         [LR_STEP] = "step",
                                         NULL};
const char *const objective_names[] = {
    [EBB_OBJECTIVE_TIME] = "time", [EBB_OBJECTIVE_ENERGY] = "energy", NULL};
static const char *const search_names[] = {
    [EBB_SEARCH_JOINT] = "joint", [EBB_SEARCH_STAGED] = "staged", [EBB_SEARCH_OFF] = "off", NULL};
/* The planner's, which the daemon does not link. A test keeps the two lists alike. */
const char *const solver_names[] = {"default", "milp",     "lp-round", "chen-sqrt", "chen-greedy",
                                    "dtr",     "capuchin", "lru",      "search",    NULL};
static const char *const target_names[] = {
    [TARGET_LABELS] = "labels", [TARGET_INPUT] = "input", NULL};
static const char *const decimal_names[] = {
    [DECIMAL_AUTO] = "auto", [DECIMAL_POINT] = "point", [DECIMAL_COMMA] = "comma", NULL};
static const char *const prefetch_names[] = {
    [EBB_PREFETCH_PILOT] = "pilot", [EBB_PREFETCH_FREQUENT] = "frequent",
    [EBB_PREFETCH_LAST] = "last",   [EBB_PREFETCH_NONE] = "none",
    [EBB_PREFETCH_ALL] = "all",     NULL};
static const char *const io_backend_names[] = {
    [EBB_IO_AUTO] = "auto", [EBB_IO_URING] = "uring", [EBB_IO_THREADS] = "threads", NULL};
static const char *const checkpoint_names[] = {
    [CHECKPOINT_AUTO] = "auto", [CHECKPOINT_LAST] = "last", [CHECKPOINT_BEST] = "best", NULL};

#define FOR_JOB (EBB_FOR_TRAIN | EBB_FOR_FIT)
#define FOR_STEP                                                                                   \
    (EBB_FOR_INSPECT | EBB_FOR_PROFILE | EBB_FOR_PLAN | FOR_JOB) /* these describe a step */
#define FOR_DATA (FOR_JOB | EBB_FOR_EVAL | EBB_FOR_PREDICT)      /* these run the model */
#define FOR_MODEL (FOR_STEP | EBB_FOR_EVAL | EBB_FOR_PREDICT)
#define FOR_TIMED (FOR_MODEL & ~EBB_FOR_INSPECT)
#define FOR_RUN (EBB_FOR_PLAN | FOR_JOB) /* these plan a run of training */
#define FOR_ALL (FOR_MODEL | EBB_FOR_PROBLEM)

#define FIELD(parser, field) parser, offsetof(struct arguments, field)

const struct flag flags[] = {
    {"--data", "PATH", INPUT, FOR_MODEL, FIELD(as_text, data),
     "photos, CSV, text, an .npz, .npy or IDX files, or synthetic"},
    {"--checkpoint", "NAME", INPUT, EBB_FOR_EXPORT, FIELD(as_choice, checkpoint), "last or best",
     .default_text = "last, or best if the run has --patience", .choices = checkpoint_names},
    {"--model", "FILE", INPUT, EBB_FOR_EXPORT, FIELD(as_text, base_model),
     "the model that the run started from, if it has moved"},

    {"--budget", "SIZE", LIMITS, FOR_TIMED | EBB_FOR_PROBLEM | EBB_FOR_EXPORT,
     FIELD(as_size, budget_bytes), "cap on the process's peak RSS",
     .default_text = "half of what is free"},
    {"--budget-includes-host", NULL, LIMITS, EBB_FOR_FIT, FIELD(as_switch, budget_includes_host),
     "the budget also covers what the calling program holds"},
    {"--io-limit", "SIZE", LIMITS, FOR_TIMED, FIELD(as_size, io_limit_bytes),
     "cap on bytes paged a second, reads and writes together"},
    {"--max-writes", "SIZE", LIMITS, FOR_TIMED, FIELD(as_limit, max_writes_bytes),
     "cap on bytes written a day, or unlimited", .default_text = "by the storage"},
    {"--step-deadline", "SECONDS", LIMITS, FOR_RUN | EBB_FOR_PROBLEM,
     FIELD(as_number, step_deadline_seconds), "cap on a step's predicted time", .positive = true},
    {"--max-time", "DURATION", LIMITS, FOR_RUN, FIELD(as_duration, max_seconds),
     "validate, save and exit by then, such as 90s, 15m or 1h30m"},
    {"--max-trips", "N", LIMITS, FOR_MODEL, FIELD(as_count, max_trips),
     "a loop in the model that would make more fails", .default_text = "1024", .least = 1,
     .most = 1000000},
    {"--threads", "N", LIMITS, FOR_MODEL | EBB_FOR_EXPORT, FIELD(as_count, threads),
     "threads that compute", .default_text = "as profiled", .least = 1, .most = 256},
    {"--numa", "NODE", LIMITS, FOR_TIMED, FIELD(as_text, numa), "a node's number, or interleave",
     .default_text = "the system's policy"},
    {"--background", NULL, LIMITS, FOR_RUN, FIELD(as_switch, background),
     "give way: low priority, less RAM when it is short, a pause when hot"},
    {"--max-temperature", "C", LIMITS, FOR_RUN, FIELD(as_number, max_celsius),
     "degrees Celsius at which to pause", .default_text = "80", .positive = true,
     .needs = "--background"},
    {"--control", "FD", LIMITS, EBB_FOR_TRAIN, FIELD(as_count, control),
     "take lines {\"budget_bytes\":N} from it, and stop when it ends", .most = 1 << 20},
    {"--write-ledger", "FILE", LIMITS, FOR_MODEL | EBB_FOR_EXPORT, FIELD(as_text, write_ledger),
     "keeps the account of --max-writes", .default_text = "in the user's state folder"},
    {"--wait-for-writes", NULL, LIMITS, FOR_RUN, FIELD(as_switch, wait_for_writes),
     "start a run that will mostly wait for its write allowance"},
    {"--sustained", NULL, LIMITS, FOR_RUN, FIELD(as_switch, sustained),
     "for benchmarks: run as if the day's write allowance were spent"},
    {"--sensor-root", "DIR", LIMITS, FOR_TIMED & ~EBB_FOR_FIT, FIELD(as_text, sensor_root),
     "read DIR/sys and DIR/proc/meminfo in place of the board's own"},

    {"--objective", "NAME", PLANNING, FOR_RUN | EBB_FOR_PROBLEM, FIELD(as_choice, objective),
     "what the plan minimizes: time or energy", .default_text = "time", .choices = objective_names},
    {"--power", "WATTS", PLANNING, FOR_RUN | EBB_FOR_PROFILE, FIELD(as_watts, power),
     "IDLE,LOAD[,STORAGE]", .default_text = "from a sensor, or by the board"},
    {"--plan", "FILE", PLANNING, FOR_RUN, FIELD(as_text, plan),
     "a plan from `plan --out`, in place of solving"},
    {"--solver", "NAME", PLANNING, FOR_ALL, FIELD(as_text, solver), "one of",
     .choices = solver_names},
    {"--plan-effort", "N", PLANNING, FOR_TIMED | EBB_FOR_PROBLEM, FIELD(as_count, plan_effort),
     "more searches longer for a faster schedule", .most = 1000000},
    {"--search", "NAME", PLANNING, FOR_TIMED, FIELD(as_choice, search),
     "of rewrites and slicing: joint, staged or off", .default_text = "joint",
     .choices = search_names},
    {"--search-time", "SECONDS", PLANNING, FOR_TIMED, FIELD(as_number, search_seconds), "",
     .default_text = "a quarter of the run, and at most 14", .positive = true},
    {"--explain", NULL, PLANNING, FOR_RUN, FIELD(as_switch, explain),
     "name the bottleneck, and the moves that the search made"},
    {"--no-paging", NULL, PLANNING, FOR_ALL, FIELD(as_switch, no_paging), "never page to storage"},
    {"--no-remat", NULL, PLANNING, FOR_ALL, FIELD(as_switch, no_remat), "never recompute"},
    {"--tile", "SIZE", PLANNING, FOR_MODEL, FIELD(as_size, tile_bytes),
     "fixes the slicing: with --threads, the same bits at any budget"},
    {"--profile", "FILE", PLANNING, FOR_TIMED, FIELD(as_text, profile),
     "where measurements are kept", .default_text = "the user's cache folder"},

    {"--page-dir", "DIR", STORAGE, FOR_MODEL | EBB_FOR_EXPORT, FIELD(as_text, page_dir),
     "the folder of the page file", .default_text = "/var/tmp"},
    {"--cache-dir", "DIR", STORAGE, FOR_MODEL, FIELD(as_text, cache_dir),
     "where prepared data is kept", .default_text = "the user's cache folder"},
    {"--io-backend", "NAME", STORAGE, FOR_TIMED, FIELD(as_choice, io_backend),
     "auto, uring or threads", .choices = io_backend_names},
    {"--prefetch", "NAME", STORAGE, FOR_DATA | EBB_FOR_PLAN, FIELD(as_choice, prefetch),
     "pilot, frequent, last, none or all: for a dynamic model", .default_text = "pilot",
     .choices = prefetch_names},
    {"--io-timeout", "SECONDS", STORAGE, FOR_TIMED, FIELD(as_number, io_timeout_seconds),
     "give up on a page file that is silent this long", .default_text = "120", .positive = true},

    {"--batch", "N", TRAINING, FOR_MODEL, FIELD(as_count, batch), "samples in a batch",
     .default_text = "the model's own, or else 32", .least = 1, .most = 1 << 24},
    {"--steps", "N", TRAINING, FOR_DATA | EBB_FOR_PLAN, FIELD(as_count, steps),
     "stop after N steps; alone, it trains on through epochs", .least = 1, .most = 1000000000000},
    {"--epochs", "N", TRAINING, FOR_RUN, FIELD(as_count, epochs), "passes over the data",
     .default_text = "1", .least = 1, .most = 1000000, .needs = "--data"},
    {"--loss", "NAME", TRAINING, FOR_STEP | EBB_FOR_EVAL, FIELD(as_choice, loss),
     "cross-entropy, causal-lm, mse, l1 or bce", .default_text = "by the labels",
     .choices = loss_names},
    {"--optimizer", "NAME", TRAINING, FOR_STEP, FIELD(as_choice, optimizer), "sgd, adam or adamw",
     .default_text = "adamw, or sgd with --momentum", .choices = optimizer_names},
    {"--lr", "RATE", TRAINING, FOR_STEP, FIELD(as_number, learning_rate), "learning rate",
     .default_text = "adam 1e-4, sgd 1e-3; more for fresh weights"},
    {"--momentum", "X", TRAINING, FOR_STEP, FIELD(as_number, momentum), "of sgd",
     .default_text = "0"},
    {"--weight-decay", "X", TRAINING, FOR_STEP, FIELD(as_number, weight_decay), "",
     .default_text = "0.01 for adamw, else 0"},
    {"--lr-schedule", "NAME", TRAINING, FOR_RUN, FIELD(as_choice, lr_schedule),
     "constant, cosine, linear or step", .default_text = "constant", .choices = lr_schedule_names},
    {"--warmup", "N", TRAINING, FOR_RUN, FIELD(as_number, warmup),
     "steps over which the rate rises; below 1, a share of the run"},
    {"--clip-norm", "X", TRAINING, FOR_STEP, FIELD(as_number, clip_norm),
     "cap on the norm of all gradients together"},
    {"--accumulate", "N", TRAINING, FOR_STEP, FIELD(as_count, accumulate),
     "batches averaged into each step", .default_text = "1", .least = 1, .most = 1000000},
    {"--seed", "N", TRAINING, FOR_MODEL, FIELD(as_count, seed),
     "of fresh weights, shuffling, dropout, augmenting and synthetic data", .most = UINT64_MAX},
    {"--no-shuffle", NULL, TRAINING, FOR_DATA | EBB_FOR_PLAN, FIELD(as_switch, no_shuffle),
     "take samples in the file's order"},
    {"--no-buckets", NULL, TRAINING, FOR_RUN | EBB_FOR_EVAL, FIELD(as_switch, no_buckets),
     "run padded sequences at their full length"},
    {"--val", "PATH|FRACTION", TRAINING, FOR_RUN, FIELD(as_text, val),
     "data to validate on after each epoch, or a share of --data"},
    {"--image-size", "N|WxH", TRAINING, FOR_MODEL, FIELD(as_text, image_size),
     "what photos are resized to", .default_text = "the model's, or else 224", .needs = "--data"},
    {"--normalize", "NAME", TRAINING, FOR_MODEL, FIELD(as_text, normalize),
     "of photos and image arrays: imagenet, half, none or MEANS/DEVIATIONS", .needs = "--data"},
    {"--augment", NULL, TRAINING, FOR_STEP, FIELD(as_switch, augment),
     "crop, flip and shade photos at random", .needs = "--data"},
    {"--no-flip", NULL, TRAINING, FOR_STEP, FIELD(as_switch, no_flip),
     "augment without mirroring, as for text or arrows", .needs = "--augment"},
    {"--label", "COLUMN", TRAINING, FOR_MODEL, FIELD(as_text, label),
     "of a CSV: the classes or numbers to learn; a,b for several outputs", .needs = "--data"},
    {"--target", "NAME", TRAINING, FOR_MODEL, FIELD(as_choice, target),
     "labels, or input for an autoencoder", .default_text = "labels", .choices = target_names},
    {"--columns", "LIST", TRAINING, FOR_MODEL, FIELD(as_text, columns),
     "of a CSV: the inputs, with commas", .default_text = "those of numbers", .needs = "--data"},
    {"--time", "COLUMN", TRAINING, FOR_MODEL, FIELD(as_text, time_column),
     "of a CSV: the times, which are no input", .default_text = "by its looks", .needs = "--data"},
    {"--window", "N", TRAINING, FOR_MODEL, FIELD(as_count, window), "rows of a CSV in a sample",
     .default_text = "the model's, or else 1", .least = 1, .most = 1 << 24, .needs = "--data"},
    {"--stride", "N", TRAINING, FOR_MODEL, FIELD(as_count, stride),
     "rows from one window to the next", .default_text = "1", .least = 1, .most = 1 << 24,
     .needs = "--data"},
    {"--decimal", "NAME", TRAINING, FOR_MODEL, FIELD(as_choice, decimal),
     "a CSV's decimal mark: auto, point or comma", .choices = decimal_names, .needs = "--data"},
    {"--fill-missing", NULL, TRAINING, FOR_MODEL, FIELD(as_switch, fill_missing),
     "a CSV's input with no value repeats the one above it", .needs = "--data"},
    {"--no-standardize", NULL, TRAINING, FOR_MODEL, FIELD(as_switch, no_standardize),
     "give the model a CSV's or an array's values as they are", .needs = "--data"},
    {"--tokenizer", "PATH", TRAINING, FOR_MODEL, FIELD(as_text, tokenizer),
     "for text: the tokenizer.json of a byte-level BPE", .needs = "--data"},
    {"--seq-len", "N", TRAINING, FOR_MODEL, FIELD(as_count, sequence_length), "tokens in a sample",
     .default_text = "the model's, or else 128", .least = 2, .most = 1 << 24, .needs = "--data"},
    {"--text-key", "LIST", TRAINING, FOR_MODEL, FIELD(as_text, text_keys),
     "the keys of a JSON line that hold its text", .default_text = "text", .needs = "--tokenizer"},
    {"--patience", "N", TRAINING, FOR_RUN, FIELD(as_count, patience),
     "stop early after N epochs that validate no better; keep the best", .least = 1,
     .most = 1000000},

    {"--train", "GLOB", FINE_TUNING, FOR_STEP, FIELD(as_list, train),
     "train only the weights that match; may be repeated"},
    {"--freeze", "GLOB", FINE_TUNING, FOR_STEP, FIELD(as_list, freeze),
     "freeze the weights that match; may be repeated"},
    {"--freeze-norm", NULL, FINE_TUNING, FOR_STEP, FIELD(as_switch, freeze_norm),
     "freeze norms; BatchNorm uses its running statistics"},
    {"--new-head", NULL, FINE_TUNING, FOR_STEP, FIELD(as_switch, new_head),
     "replace the last layer by one that fits the labels", .needs = "--data"},
    {"--adapter", "PATH", FINE_TUNING, FOR_MODEL | EBB_FOR_EXPORT, FIELD(as_text, adapter),
     "start from a PEFT folder or a GGUF adapter"},
    {"--lora", "RANK", FINE_TUNING, FOR_STEP, FIELD(as_count, lora_rank),
     "freeze the model and train adapters of this rank", .least = 1, .most = 4096},
    {"--lora-alpha", "X", FINE_TUNING, FOR_STEP, FIELD(as_number, lora_alpha),
     "adapters are scaled by X / RANK", .default_text = "RANK", .positive = true,
     .needs = "--lora"},
    {"--lora-targets", "LIST", FINE_TUNING, FOR_STEP, FIELD(as_text, lora_targets),
     "module names or globs, with commas", .default_text = "all but the head", .needs = "--lora"},

    {"--boards", "FILE", CLUSTER, EBB_FOR_PLAN, FIELD(as_text, boards),
     "predict a cluster from the saved profiles that this file lists"},
    {"--cluster", NULL, CLUSTER, EBB_FOR_TRAIN, FIELD(as_switch, cluster),
     "train on all the boards that mpirun starts this command on"},
    {"--layout", "NAME", CLUSTER, EBB_FOR_TRAIN, FIELD(as_text, layout),
     "data, pipeline, tensor, or stages as in 2x1,1x2", .default_text = "search",
     .needs = "--cluster"},
    {"--shares", "LIST", CLUSTER, EBB_FOR_TRAIN, FIELD(as_text, shares),
     "of the work, by rank, as in 2,1,1, or auto", .default_text = "equal", .needs = "--layout"},
    {"--micro-batches", "N", CLUSTER, EBB_FOR_TRAIN, FIELD(as_count, micro_batches),
     "parts of a batch in a pipeline", .default_text = "4 a stage", .least = 1, .most = 64,
     .needs = "--layout"},
    {"--cluster-timeout", "SECONDS", CLUSTER, EBB_FOR_TRAIN,
     FIELD(as_number, cluster_timeout_seconds), "of silence, after which a board is lost",
     .default_text = "30", .positive = true, .needs = "--cluster"},

    {"--out", "FILE", RESULTS, FOR_RUN | EBB_FOR_PREDICT | EBB_FOR_EXPORT, FIELD(as_text, out),
     ".onnx, .safetensors, .gguf or DIR/; from predict, .npy; plan, a plan"},
    {"--adapter-out", "PATH", RESULTS, FOR_RUN | EBB_FOR_EXPORT, FIELD(as_text, adapter_out),
     "the adapters alone: a folder for PEFT, or .gguf for llama.cpp"},
    {"--run-dir", "DIR", RESULTS, FOR_RUN, FIELD(as_text, run_dir),
     "checkpoints, metrics and result (default without --out: in ./ebbtrain-runs)"},
    {"--checkpoint-every", "STEPS|DURATION", RESULTS, FOR_RUN, FIELD(as_interval, checkpoint_every),
     "such as 500 or 15m", .default_text = "as often as costs under 2%", .least = 1,
     .most = 1000000000000},
    {"--scores", "FILE", RESULTS, EBB_FOR_EVAL, FIELD(as_text, scores),
     "each sample's loss, as CSV: an autoencoder's anomaly scores"},
    {"--trace", "FILE", RESULTS, FOR_RUN | EBB_FOR_PROBLEM, FIELD(as_text, trace),
     "a step's timeline, for ui.perfetto.dev"},
    {"--html", "FILE", RESULTS, FOR_RUN | EBB_FOR_PROBLEM, FIELD(as_text, html),
     "a page on a step; from plan, with its cost at other budgets"},
    {"--json", NULL, RESULTS, (FOR_ALL | EBB_FOR_EXPORT) & ~EBB_FOR_FIT, FIELD(as_switch, json),
     "print JSON on standard output"},
};

const size_t flag_count = COUNT_OF(flags);

_Static_assert(COUNT_OF(flags) <= MAX_FLAGS, "struct arguments has a mark for each flag");
