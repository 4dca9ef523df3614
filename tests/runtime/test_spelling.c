/* Messages name options as settings, and as flags only for a program that asks for that. */
#include "base/sizes.h"
#include "tests/support/photo_files.h"

#include <ebbtrain/data.h>
#include <ebbtrain/ebbtrain.h>

#define OPTIONS(...) ((struct ebb_data_options){sizeof(struct ebb_data_options), __VA_ARGS__})

static char said[8192];

static void keep(void *context, const char *message)
{
    (void)context;
    snprintf(said + strlen(said), sizeof said - strlen(said), "%s\n", message);
}

/* Checks what the library has said since the last call, in the current spelling. */
static void check_said(const char *as_flags, const char *as_settings)
{
    bool has_flags = ebb_get_spelling() == EBB_SPELL_AS_FLAGS;
    const char *wanted = has_flags ? as_flags : as_settings;
    CHECK(strstr(said, wanted), "wanted \"%s\" in \"%s\"", wanted, said);
    CHECK(has_flags || !(strstr(said, "--") || strstr(said, "flag")), "a flag in \"%s\"", said);
    said[0] = '\0';
}

static void in_both_spellings(void (*check)(void))
{
    ebb_set_spelling(EBB_SPELL_AS_FLAGS);
    check();
    ebb_set_spelling(EBB_SPELL_AS_SETTINGS);
    check();
}

static void options_become_settings(void)
{
    static const char *const cases[][2] = {
        {"Try --budget 41M", "Try budget=41M"},
        {"with --no-paging and --no-remat.", "with no_paging and no_remat."},
        {"--target input needs --loss mse, l1", "target=input needs loss=mse, l1"},
        {"--train '*' --label COLUMN", "train='*' label=COLUMN"},
        {"save it with --out", "save it with `out`"},
        {"--columns inputs (--io-timeout)", "`columns` inputs (io_timeout)"},
        {"that flag, other flags, a flagship", "that setting, other settings, a flagship"},
        {"1 -- 2, -100, --", "1 -- 2, -100, --"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK(!strcmp(SPELLED(cases[i][0]), cases[i][1]), "%s", SPELLED(cases[i][0]));
    char small[8];
    CU_ASSERT_STRING_EQUAL(spell_options("a flag", small, sizeof small), "a flag");
}

static void arguments_stay_as_they_are(void)
{
    error_set(&test_error, EBB_INVALID, "%s: try --budget %dM", "my --batch 2 flag", 3);
    error_prefix(&test_error, "--plan %s", "a--b");
    error_append(&test_error, ", or --no-remat");
    CU_ASSERT_STRING_EQUAL(test_error.message,
                           "plan=a--b: my --batch 2 flag: try budget=3M, or no_remat");
}

static void open_data(const char *source, const char *name, struct ebb_data_options options)
{
    ebb_model *model;
    ebb_data *data = NULL;
    options.notify = keep;
    REQUIRE_OK(ebb_model_open(source, &model, &test_error));
    if (ebb_data_open(model, test_path(name), &options, &data, &test_error) != EBB_OK)
        keep(NULL, test_error.message);
    ebb_data_close(data);
    ebb_model_close(model);
}

static void open_table(const char *text, struct ebb_data_options options)
{
    write_bytes("table.csv", text, strlen(text));
    open_data("zoo:mlp,length=1,channels=1,classes=2", "table.csv", options);
}

static void check_tables(void)
{
    static const char good[] = "a,y\n1,0\n2,1\n";
    open_table(good, OPTIONS());
    check_said("--label COLUMN", "label=COLUMN");
    open_table(good, OPTIONS(.label_column = "z"));
    check_said("which --label names", "which `label` names");
    open_table(good, OPTIONS(.label_column = "y", .time_column = "z"));
    check_said("which --time names", "which `time` names");
    open_table(good, OPTIONS(.label_column = "y", .columns = "z"));
    check_said("which --columns names", "which `columns` names");
    open_table(good, OPTIONS(.label_column = "y", .image_size = "8"));
    check_said("--image-size is for", "image_size is for");
    open_table("a,y\n1,0\n,1\n", OPTIONS(.label_column = "y"));
    check_said("with --fill-missing", "with fill_missing");
    open_table("a,y\n1,0\n2,1\n3,2\n", OPTIONS(.label_column = "y"));
    check_said("--new-head", "new_head");
}

static void check_photos(void)
{
    static const char model[] = "zoo:smallcnn,channels=3,size=12,classes=2";
    write_shade("pets/cat/1.png", 1);
    write_shade("pets/dog/1.png", 2);
    open_data(model, "pets", OPTIONS());
    check_said("give that flag", "normalize=imagenet");
    open_data(model, "pets", OPTIONS(.normalize = "odd"));
    check_said("--normalize odd:", "normalize=odd:");
    open_data(model, "pets", OPTIONS(.image_size = "0"));
    check_said("--image-size 0:", "image_size=0:");
    open_data(model, "pets/cat/1.png", OPTIONS());
    check_said("--target input", "target=input");
}

static void create_trainer(struct ebb_options options)
{
    ebb_model *model;
    ebb_trainer *trainer = NULL;
    options.threads = 1;
    options.notify = keep;
    REQUIRE_OK(ebb_model_open("zoo:mlp,width=8", &model, &test_error));
    if (ebb_trainer_create(model, &options, &trainer, &test_error) != EBB_OK)
        keep(NULL, test_error.message);
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

static void check_limits(void)
{
    struct ebb_options options = ebb_default_options();
    options.budget_bytes = MIB;
    options.no_paging = options.no_remat = true;
    create_trainer(options);
    check_said("with --no-paging and --no-remat", "with no_paging and no_remat");

    options = ebb_default_options();
    options.numa = "far";
    create_trainer(options);
    check_said("--numa is", "`numa` is");

    options = ebb_default_options();
    write_bytes("plan", "{}\n", 3);
    options.plan_path = test_path("plan");
    create_trainer(options);
    check_said("`ebbtrain plan MODEL --out FILE` makes", "ebb_trainer_save_plan() makes");
}

static void tables_are_refused_in_either_spelling(void)
{
    in_both_spellings(check_tables);
}

static void photos_are_noted_in_either_spelling(void)
{
    in_both_spellings(check_photos);
}

static void limits_are_refused_in_either_spelling(void)
{
    in_both_spellings(check_limits);
}

TEST_MAIN(TEST(options_become_settings), TEST(arguments_stay_as_they_are),
          TEST(tables_are_refused_in_either_spelling), TEST(photos_are_noted_in_either_spelling),
          TEST(limits_are_refused_in_either_spelling))
