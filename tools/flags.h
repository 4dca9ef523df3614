/* The command line. The table in flags/ gives parsing, help and which subcommand takes what. */
#ifndef TOOLS_FLAGS_H
#define TOOLS_FLAGS_H

#include "base/vector.h"

#include <ebbtrain/ebbtrain.h>

#define MAX_FLAGS 128

/* What a flag can be given to. */
enum use {
    FOR_INSPECT = 1 << 0,
    FOR_PROFILE = 1 << 1,
    FOR_PLAN = 1 << 2,
    FOR_PROBLEM = 1 << 3, /* `plan`, on a problem file */
    FOR_TRAIN = 1 << 4,
    FOR_EVAL = 1 << 5,
    FOR_PREDICT = 1 << 6,
    FOR_EXPORT = 1 << 7,
};

#define NO_CONTROL UINT64_MAX

enum target { TARGET_LABELS, TARGET_INPUT };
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
    bool help;

    uint64_t budget_bytes;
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
    int io_backend;
    int prefetch;
    uint64_t max_trips;
    double io_timeout_seconds;

    uint64_t batch;
    uint64_t steps;
    uint64_t epochs;
    int loss;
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
    uint64_t patience;
    const char *image_size;
    const char *normalize;
    bool augment;
    bool no_flip;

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

    word_list train;
    word_list freeze;
    bool freeze_norm;
    bool new_head;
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

/* `words` ends in NULL, and must outlive the arguments. Free them after a failure too. */
ebb_status flags_parse(char **words, struct arguments *arguments, ebb_error *error);
void flags_free(struct arguments *arguments);

/* Refuses a flag that is not for `use`, which messages call `what`, or that lacks its partner. */
ebb_status flags_check(const struct arguments *arguments, unsigned use, const char *what,
                       ebb_error *error);

/* The table itself names nothing of the library, which the daemon does not link. */
void flags_print_help(unsigned use, const char *(*solver_name)(size_t index));

/* Whether all of `text` is a plain decimal number that is not negative. */
bool parse_number(const char *text, double *number);

/* Whether it is such a number, or a percentage that is not also the name of a file. */
bool parse_share(const char *text, double *share);

uint64_t hash_text(uint64_t key, const char *text);

#endif
