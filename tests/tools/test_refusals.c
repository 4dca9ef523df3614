/* A refusal stays within the budget that it refuses, and names one that does for the whole job. */
#include "tests/support/photo_files.h"
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <inttypes.h>
#include <jpeglib.h>
#include <malloc.h>
#include <stdlib.h>

#define QUICKLY " --threads 1 --search off --cache-dir cache"

/* Sanitizers take memory of their own, so with them no stage is stopped, and nothing estimated. */
#ifdef EBB_SANITIZED
#define UNLESS_SANITIZED(words) "Try --budget"
#else
#define UNLESS_SANITIZED(words) words
#endif

/* Returns the one budget that the refusal names, in MiB. */
static uint64_t refuse(const char *job, uint64_t budget_mib, const char *words)
{
    static const char advice[] = "Try --budget ";
    malloc_trim(0); /* a child's peak starts from what this process holds */
    const struct outcome *refusal =
        ebbtrain("%s" QUICKLY " --budget %" PRIu64 "M", job, budget_mib);
    CHECK_REFUSED(refusal, EBB_NO_PLAN, words);
    if (budget_mib > 1)
        check_peak_rss(refusal, budget_mib * MIB);
    const char *named = strcasestr(refusal->err, advice);
    REQUIRE(named && !strcasestr(named + 1, advice));
    return strtoull(named + strlen(advice), NULL, 10);
}

static void check_works(const char *job, uint64_t budget_mib)
{
    check_peak_rss(ebbtrain_ok("%s" QUICKLY " --budget %" PRIu64 "M", job, budget_mib),
                   budget_mib * MIB);
}

/* ---- Models ---- */

static void save_deep_model(int layers)
{
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "t0", EBB_FLOAT, 1, (int64_t[]){8}, error));
    char weight[32], operands[64], product[32], output[32];
    for (int i = 0; i < layers; i++) {
        snprintf(weight, sizeof weight, "l%d.weight", i);
        snprintf(operands, sizeof operands, "t%d,%s", i, weight);
        snprintf(product, sizeof product, "p%d", i);
        snprintf(output, sizeof output, "t%d", i + 1);
        REQUIRE_OK(ebb_model_add_weight(model, weight, 2, (int64_t[]){8, 8}, 0, 0.5f, error));
        REQUIRE_OK(ebb_model_add_node(model, "MatMul", operands, product, NULL, error));
        REQUIRE_OK(ebb_model_add_node(model, "Tanh", product, output, NULL, error));
    }
    REQUIRE_OK(ebb_model_add_output(model, output, error));
    save_model(model, "deep.onnx");
    ebb_model_close(model);
}

/* The budgets stop it while it opens the file, lowers the graph, and slices it. */
static void a_large_graph_is_refused_within_the_budget(void)
{
    static const char job[] = "train deep.onnx --data synthetic --steps 1 --optimizer adamw";
    save_deep_model(2500);
    uint64_t least_mib = refuse(job, 1, "needs at least"), lowest_mib = UINT64_MAX;
    for (uint64_t budget_mib = 11; budget_mib < 28; budget_mib += 4) {
        uint64_t named_mib = refuse(job, budget_mib, UNLESS_SANITIZED("needs up to"));
        CHECK(named_mib < 4 * least_mib, "%" PRIu64 " MiB are named, and %" PRIu64 " would do",
              named_mib, least_mib);
        lowest_mib = MIN(lowest_mib, named_mib);
    }
    check_works(job, lowest_mib);
}

static void inference_on_a_large_graph_is_refused_once(void)
{
    static const char *const jobs[] = {"eval deep.onnx --data synthetic --steps 1",
                                       "predict deep.onnx --data synthetic --steps 1 --out y.npy"};
    save_deep_model(2500);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        check_works(jobs[i], refuse(jobs[i], 12 + 4 * i, "Try --budget"));
}

/* One node, whose body is unrolled for each of the input's 1,000 positions. */
static void an_unrolled_recurrence_is_refused_once(void)
{
    static const char job[] = "train scan.onnx --data synthetic --steps 1 --batch 2";
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 2, (int64_t[]){1000, 4}, error));
    REQUIRE_OK(ebb_model_add_weight(model, "weight", 2, (int64_t[]){4, 4}, 0, 0.5f, error));
    REQUIRE_OK(ebb_model_add_node(model, "ReduceMean", "x", "first", "axes=[1] keepdims=0", error));
    REQUIRE_OK(ebb_model_open_body(model, "cell", "before,item", error));
    REQUIRE_OK(ebb_model_add_node(model, "MatMul", "before,weight", "product", NULL, error));
    REQUIRE_OK(ebb_model_add_node(model, "Add", "product,item", "sum", NULL, error));
    REQUIRE_OK(ebb_model_add_node(model, "Tanh", "sum", "after", NULL, error));
    REQUIRE_OK(ebb_model_close_body(model, "after", error));
    REQUIRE_OK(ebb_model_add_node(model, "Scan", "first,x", "last",
                                  "body=cell num_scan_inputs=1 scan_input_axes=[1]", error));
    REQUIRE_OK(ebb_model_add_output(model, "last", error));
    save_model(model, "scan.onnx");
    ebb_model_close(model);
    check_works(job, refuse(job, 11, "Try --budget"));
}

static void a_job_without_paging_is_refused_once(void)
{
    static const char job[] = "plan zoo:unet,size=32 --batch 2 --momentum 0.9 --no-paging";
    check_works(job, refuse(job, 14, "with --no-paging"));
}

static void many_experts_are_refused_once(void)
{
    static const char job[] = "train zoo:moe,experts=16,layers=1 --data synthetic --steps 1";
    uint64_t least_mib = refuse(job, 15, "needs at least");
    check_works(job, least_mib);
}

/* ---- The programs after the main one ---- */

static void the_named_budget_covers_the_loss_of_an_evaluation(void)
{
    static const char job[] =
        "eval zoo:autoencoder,channels=30000,length=1,width=8,code=4 "
        "--data synthetic --loss mse --steps 1 --batch 128 --no-paging --no-remat";
    check_works(job, refuse(job, 1, "needs at least"));
}

/* The weights just fit in RAM, which leaves less than their largest tile. */
static void the_named_budget_covers_a_short_last_batch(void)
{
    static const char job[] = "predict zoo:mlp,width=2048 --data x.npy --out y.npy --tile 16M";
    static const float samples[45][784];
    write_npy("x.npy", "<f4", "45, 784", samples, sizeof samples);
    check_works(job, refuse(job, 1, "needs at least"));
}

static void the_named_budget_covers_merging_an_adapter(void)
{
    static const char job[] = "train zoo:mlp,length=1,channels=784,width=2048 --data synthetic "
                              "--steps 1 --batch 2 --lora 2 --tile 16M --out merged.onnx";
    check_works(job, refuse(job, 1, "needs at least"));
}

/* ---- Data ---- */

/* A sanitizer keeps what a reader has freed, which the reader's estimate cannot know. */
static void check_estimate(const char *job, uint64_t budget_mib)
{
#ifdef EBB_SANITIZED
    (void)job, (void)budget_mib;
    test_skip("RSS under sanitizers");
#else
    check_works(job, budget_mib);
#endif
}

static void write_progressive_photo(const char *name, unsigned width, unsigned height)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct encoder = {.err = jpeg_std_error(&errors)};
    FILE *file = fopen(photo_path(name), "wb");
    JSAMPROW row = calloc(width, 1);
    REQUIRE(file && row);
    jpeg_create_compress(&encoder);
    jpeg_stdio_dest(&encoder, file);
    encoder.image_width = width;
    encoder.image_height = height;
    encoder.input_components = 1;
    encoder.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&encoder);
    jpeg_simple_progression(&encoder);
    jpeg_start_compress(&encoder, TRUE);
    while (encoder.next_scanline < height)
        jpeg_write_scanlines(&encoder, &row, 1);
    jpeg_finish_compress(&encoder);
    jpeg_destroy_compress(&encoder);
    free(row);
    fclose(file);
}

static void write_photos(void)
{
    write_progressive_photo("photos/a/1.jpg", 2500, 2000);
    write_shade("photos/b/1.png", 9);
}

static void a_refused_photo_names_what_the_model_needs_too(void)
{
    static const char job[] =
        "plan zoo:mlp,width=2048 --data photos --image-size 32 --batch 2 --no-paging";
    write_photos();
    check_estimate(job, refuse(job, 16, UNLESS_SANITIZED("photos/a/1.jpg")));
}

static void a_refused_photo_names_what_validation_needs_too(void)
{
    static const char job[] = "train zoo:smallcnn,classes=2 --data photos --val later --steps 1";
    write_photos();
    write_progressive_photo("later/a/2.jpg", 4000, 3000);
    write_shade("later/b/2.png", 10);
    check_estimate(job, refuse(job, 16, UNLESS_SANITIZED("photos/a/1.jpg")));
}

static void many_class_names_are_refused_once(void)
{
    static const char job[] = "train zoo:mlp --data names.csv --label label --val 0.2 --steps 1 "
                              "--out names.onnx";
    enter_test_folder();
    FILE *table = fopen("names.csv", "w");
    REQUIRE(table);
    fputs("a,b,label\n", table);
    for (int row = 0; row < 8192; row++)
        fprintf(table, "%d,%d,class %0190d\n", row % 7, row % 5, row % 4096);
    fclose(table);
    static const uint64_t budgets_mib[] = {1, 11, 14};
    for (size_t i = 0; i < COUNT_OF(budgets_mib); i++)
        check_estimate(job, refuse(job, budgets_mib[i], "Try --budget"));
}

/* The text uses only the first two tokens, so that a small model takes it. */
static void write_large_tokenizer(int tokens)
{
    enter_test_folder();
    FILE *file = fopen("large.json", "w");
    REQUIRE(file);
    fputs("{\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false},"
          "\"model\":{\"type\":\"BPE\",\"merges\":[],\"vocab\":{\"a\":0,\"b\":1",
          file);
    for (int id = 2; id < tokens; id++)
        fprintf(file, ",\"t%x\":%d", id, id);
    fputs("}}}", file);
    fclose(file);
}

static void a_large_tokenizer_and_a_long_line_are_refused_once(void)
{
    static const char job[] = "eval fixtures/llama/model.onnx --data lines.jsonl --steps 1 "
                              "--tokenizer large.json";
    write_large_tokenizer(200000);
    FILE *file = fopen("lines.jsonl", "w");
    REQUIRE(file);
    fputs("{\"text\":\"", file);
    for (int word = 0; word < 400000; word++)
        fputs(word < 100 ? "ab ba " : "   c  ", file);
    fputs("\"}\n", file);
    fclose(file);
    check_estimate(job, refuse(job, 16, UNLESS_SANITIZED("the tokenizer")));
}

TEST_MAIN(TEST(a_large_graph_is_refused_within_the_budget),
          TEST(inference_on_a_large_graph_is_refused_once),
          TEST(an_unrolled_recurrence_is_refused_once), TEST(a_job_without_paging_is_refused_once),
          TEST(many_experts_are_refused_once),
          TEST(the_named_budget_covers_the_loss_of_an_evaluation),
          TEST(the_named_budget_covers_a_short_last_batch),
          TEST(the_named_budget_covers_merging_an_adapter),
          TEST(a_refused_photo_names_what_the_model_needs_too),
          TEST(a_refused_photo_names_what_validation_needs_too),
          TEST(many_class_names_are_refused_once),
          TEST(a_large_tokenizer_and_a_long_line_are_refused_once))
