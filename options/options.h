/*
 * The options of a job: the command's flags, and the library's settings. The table in table.c gives
 * parsing, help and who takes what.
 */
#ifndef OPTIONS_OPTIONS_H
#define OPTIONS_OPTIONS_H

#include "base/vector.h"

#include <ebbtrain/fit.h>

#define MAX_FLAGS 128

#define NO_CONTROL UINT64_MAX

enum lr_shape { LR_CONSTANT, LR_COSINE, LR_LINEAR, LR_STEP };
enum target { TARGET_LABELS, TARGET_INPUT };
enum best_by { BEST_BY_AUTO, BEST_BY_BALANCED_ERROR, BEST_BY_LOSS, BEST_BY_MAP };
enum loss_on { LOSS_ON_ANSWERS, LOSS_ON_ALL };
enum decimal { DECIMAL_AUTO, DECIMAL_POINT, DECIMAL_COMMA };

typedef VECTOR(const char *) word_list;

/* A flag as it was typed. A switch's value is "". */
struct given_flag {
    const struct flag *flag;
    const char *value;
};

/* The whole board at rest and with every thread computing, and what a transfer adds. */
struct watts {
    double idle, load, storage;
};

/* One of the two, or neither. */
struct interval {
    uint64_t steps;
    double seconds;
};

enum checkpoint_choice { CHECKPOINT_AUTO, CHECKPOINT_LAST, CHECKPOINT_BEST };

/* The values of the flags. One that was not given is zero, unless its comment says otherwise. */
struct arguments {
    const char *model;
    const char *data;
    VECTOR(struct ebb_array) arrays; /* a program's; `data` is then EBB_ARRAYS_PATH */
    bool help;
    bool is_of_library; /* a program gave them, and not a command line */

    const char *prompt, *system;
    bool raw;
    uint64_t max_tokens, top_k;
    double temperature, top_p;

    uint64_t budget_bytes;
    bool budget_includes_host;
    uint64_t io_limit_bytes;
    uint64_t max_writes_bytes;
    double step_deadline_seconds;
    double max_seconds;
    uint64_t threads;
    const char *numa;
    bool background;
    double max_celsius;
    uint64_t control; /* or NO_CONTROL */
    const char *write_ledger;
    bool wait_for_writes, sustained;
    const char *sensor_root;

    int objective;
    struct watts power;
    const char *plan;
    const char *solver;
    uint64_t plan_effort;
    int search;
    double search_seconds;
    bool explain;
    bool no_paging;
    bool no_remat;
    uint64_t tile_bytes;
    const char *profile;

    const char *page_dir;
    const char *cache_dir;
    bool no_front_cache;
    int io_backend;
    int prefetch;
    uint64_t max_trips;
    double io_timeout_seconds;

    uint64_t batch;
    uint64_t steps;
    uint64_t epochs;
    int loss;
    int precision;
    int optimizer;        /* or -1 */
    double learning_rate; /* or -1 */
    double momentum;      /* or -1 */
    double weight_decay;  /* or -1 */
    int lr_schedule;
    double warmup;
    double clip_norm;
    uint64_t accumulate; /* or 1 */
    uint64_t seed;
    bool no_shuffle;
    bool no_buckets;
    const char *val;
    bool stratify;
    uint64_t patience;
    int best_by; /* an enum best_by */
    const char *class_weights;
    const char *label_scale;
    const char *image_size;
    const char *normalize;
    bool augment;
    bool no_augment;
    bool no_flip;
    double mosaic;

    const char *label;
    int target; /* an enum target */
    const char *columns;
    const char *time_column;
    uint64_t window;
    uint64_t stride;
    int decimal; /* an enum decimal */
    bool fill_missing;
    bool no_standardize;
    const char *tokenizer;
    uint64_t sequence_length;
    const char *text_keys;
    int loss_on; /* an enum loss_on */
    const char *text;

    word_list train;
    word_list freeze;
    bool freeze_norm;
    bool new_head, keep_head;
    uint64_t train_last;
    uint64_t head_epochs;
    double head_learning_rate;
    const char *adapter;
    uint64_t lora_rank;
    double lora_alpha;
    const char *lora_targets;

    const char *out;
    const char *adapter_out;
    const char *run_dir;
    struct interval checkpoint_every;
    int checkpoint;
    const char *base_model;
    const char *trace;
    const char *html;
    const char *scores;
    double min_score, max_overlap; /* or -1 */
    bool json;

    bool cluster;
    const char *layout, *shares, *boards;
    uint64_t micro_batches;
    double cluster_timeout_seconds;

    VECTOR(struct given_flag) in_order;
    bool given[MAX_FLAGS];  /* by row of the table */
    uint64_t settings_hash; /* of the flags that decide what is learned, as typed, in any order */
};

/* Indexed by the enums that they name. Each ends in NULL. */
extern const char *const loss_names[];
extern const char *const objective_names[];
extern const char *const optimizer_names[];
extern const char *const lr_schedule_names[];
extern const char *const solver_names[];

/* With no flag given. */
struct arguments flags_defaults(void);

/* `words` ends in NULL, and must outlive the arguments. Free them after a failure too. */
ebb_status flags_parse(char **words, struct arguments *arguments, ebb_error *error);
void flags_free(struct arguments *arguments);

/*
 * Refuses all that can be told from the flags alone, without the model, the data or the board.
 * `use` is one of enum ebb_use, and messages call it `what`.
 */
ebb_status flags_check(const struct arguments *arguments, unsigned use, const char *what,
                       ebb_error *error);

/* Sets the members of `options` that the flags decide. */
void flags_fill_options(const struct arguments *arguments, struct ebb_options *options);

/* Whether all of `text` is a plain decimal number that is not negative. */
bool parse_number(const char *text, double *number);

/* Whether it is such a number, or a percentage that is not also the name of a file. */
bool parse_share(const char *text, double *share);

uint64_t hash_text(uint64_t key, const char *text);

/* For a phrase that respelling cannot mend, such as one that quotes a command line. */
static inline const char *by_caller(const char *for_command, const char *for_program)
{
    return ebb_get_spelling() == EBB_SPELL_AS_FLAGS ? for_command : for_program;
}

#endif
