/* `ebbtrain pull` and hf: names, against a hub that the test serves; and the daemon's part. */
#include "model/architectures/architecture.h"
#include "tests/tools/daemon.h"
#include "tests/tools/hub_server.h"
#include "tests/tools/runs.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LLAMA "fixtures/folders/llama/"
#define GGUF "fixtures/gguf_files/llama.gguf"
#define TOKENS " --data " LLAMA "data.npz --threads 1 --search off --tile 1M"
#define CACHED "home/hub/models--org--tiny/"
#define SNAPSHOT CACHED "snapshots/" FIRST_COMMIT "/"

static size_t size_of(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 ? (size_t)about.st_size : 0;
}

/* Returns the path of the weights' partial file. */
static const char *serve_llama(void)
{
    static char partial[160];
    hub_reset();
    hub_publish("config.json", LLAMA "config.json");
    hub_publish("pytorch_model.bin", LLAMA "data.npz");
    snprintf(partial, sizeof partial, CACHED "blobs/%s.incomplete",
             hub_publish("model.safetensors", LLAMA "model.safetensors"));
    return partial;
}

static bool has_the_weights(void)
{
    return exists(SNAPSHOT "model.safetensors") &&
           same_contents(SNAPSHOT "model.safetensors", LLAMA "model.safetensors");
}

#ifdef EBB_SANITIZED
#define LEAST_BUDGET " --budget 256M"
#else
#define LEAST_BUDGET " --budget 28M"
#endif

static void a_model_is_downloaded_once_into_the_hubs_layout(void)
{
    serve_llama();
    const struct outcome *outcome = ebbtrain_ok("eval hf:org/tiny --json" LEAST_BUDGET TOKENS);
    check_peak_rss(outcome, 28 * MIB);
    double loss = number_of(outcome->last, "loss");
    CU_ASSERT(loss == number_of(ebbtrain_ok("eval " LLAMA " --json" TOKENS)->last, "loss"));
    CU_ASSERT(has_the_weights() && count_matches(CACHED "blobs/[0-9a-f]*") == 2);
    CU_ASSERT(file_has(CACHED "refs/main", FIRST_COMMIT) && size_of(CACHED "refs/main") == 40);
    CU_ASSERT(exists(CACHED ".no_exist/" FIRST_COMMIT "/tokenizer.json"));

    hub.requests = 0;
    ebb_model *model;
    REQUIRE_OK(ebb_model_open("hf:org/tiny", &model, &test_error));
    ebb_model_close(model);
    setenv("HF_HUB_OFFLINE", "1", 1);
    CU_ASSERT(strstr(ebbtrain_ok("pull org/tiny")->out, "/snapshots/" FIRST_COMMIT "\n") != NULL);
    CHECK_REFUSED(ebbtrain("inspect hf:org/other"), 2, "HF_HUB_OFFLINE");
    unsetenv("HF_HUB_OFFLINE");
    CHECK_REFUSED(ebbtrain("eval hf:org/other --budget 16M" TOKENS), 3, "ebbtrain pull");
    CU_ASSERT(hub.requests == 0);
}

static void a_broken_transfer_goes_on_from_what_arrived(void)
{
    serve_llama();
    hub.cuts = 1;
    ebbtrain_ok("pull org/tiny");
    CU_ASSERT(has_the_weights() && hub.ranges == 1);
    CU_ASSERT(hub.weight_bytes == size_of(LLAMA "model.safetensors"));

    serve_llama();
    hub.cuts = 1;
    hub.ignores_ranges = true;
    ebbtrain_ok("pull org/tiny");
    CU_ASSERT(has_the_weights());
}

static void an_interrupted_pull_hands_over_to_one_that_waits(void)
{
    const char *partial = serve_llama();
    hub.stalls = true;
    pid_t first = launch_start(&(struct launch){0}, "pull org/tiny");
    EVENTUALLY(size_of(partial) == size_of(LLAMA "model.safetensors") / 2);
    FILE *log = fopen("second.log", "we");
    REQUIRE(log);
    pid_t second = launch_start(&(struct launch){.err_descriptor = fileno(log)}, "pull org/tiny");
    EVENTUALLY(file_has("second.log", "waiting for another download"));
    CU_ASSERT(!exists(CACHED "refs/main"));
    kill(first, SIGINT);
    CU_ASSERT(launch_finish(first)->status == 1);
    hub.stalls = false;
    CU_ASSERT(launch_finish(second)->status == 0 && has_the_weights() && hub.ranges == 1);
    fclose(log);
}

static void wrong_bytes_are_never_kept(void)
{
    const char *partial = serve_llama();
    hub.corrupts = true;
    CHECK_REFUSED(ebbtrain("pull org/tiny"), 1, "does not match its checksum");
    CU_ASSERT(!exists(partial) && !exists(SNAPSHOT "model.safetensors"));
    hub.corrupts = false;
    write_text(partial, "what a power cut left");
    ebbtrain_ok("pull org/tiny");
    CU_ASSERT(has_the_weights());
}

static void the_token_follows_no_redirect(void)
{
    serve_llama();
    hub.redirects = true;
    hub.cuts = 1;
    REQUIRE(mkdir("home", 0777) == 0);
    write_text("home/token", "secret\n");
    ebbtrain_ok("pull org/tiny");
    CU_ASSERT(has_the_weights() && hub.elsewhere == 2 && hub.tokens[1] == 0);
    CU_ASSERT(hub.tokens[0] == hub.requests - hub.elsewhere);
}

static void refusals_say_what_to_do(void)
{
    serve_llama();
    CHECK_REFUSED(ebbtrain("pull org/tinny"), 2, "Check the spelling");
    CHECK_REFUSED(ebbtrain("pull tiny"), 2, "ORG/NAME");
    CHECK_REFUSED(ebbtrain("pull org/tiny absent.gguf"), 2, "no file absent.gguf");
    hub.status = 401;
    hub.refusals = 1;
    hub.error_code = "GatedRepo";
    CHECK_REFUSED(ebbtrain("pull org/tiny"), 2, "Accept its terms");
    hub.status = 429;
    hub.refusals = 100;
    hub.error_code = "";
    CHECK_REFUSED(ebbtrain("pull org/tiny"), 1, "too many requests");
    hub.refusals = 0;
    hub.redirects = true;
    hub.claimed_bytes = GIB << 25;
    CHECK_REFUSED(ebbtrain("pull org/tiny"), 1, "no space");
    hub.commit = SECOND_COMMIT;

    copy_replacing(LLAMA "config.json", "other.json", "\"llama\"", "\"mamba\"");
    hub_publish("config.json", "other.json");
    CHECK_REFUSED(ebbtrain("pull org/tiny"), 2, "'mamba'");
    CHECK_REFUSED(ebbtrain("pull org/tiny"), 2, "resnet18");
    CU_ASSERT(hub.weight_bytes == 0);
}

static void no_family_is_refused_by_its_configuration_alone(void)
{
    glob_t found;
    REQUIRE(glob(fixture_path("folders/*/config.json"), 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        json_t *config = json_load_file(found.gl_pathv[i], 0, NULL);
        ebb_status status = architecture_check(config, &test_error);
        CHECK(status == EBB_OK, "%s: %s", found.gl_pathv[i], test_error.message);
        json_decref(config);
    }
    globfree(&found);
}

static void names_from_the_server_stay_in_the_cache(void)
{
    serve_llama();
    CHECK_REFUSED(ebbtrain("pull org/tiny ../../../../out"), 2, "not the name of a file");
    hub.etag = "../../../../out";
    CHECK_REFUSED(ebbtrain("pull org/tiny"), 1, "no valid checksum");
    hub.etag = NULL;
    hub.commit = "../../../../out";
    CHECK_REFUSED(ebbtrain("pull org/tiny"), 1, "no valid commit");

    hub_reset();
    hub_publish("config.json", LLAMA "config.json");
    write_text("index.json", "{\"weight_map\": {\"a\": \"../../../../../out\"}}");
    hub_publish("model.safetensors.index.json", "index.json");
    CHECK_REFUSED(ebbtrain("pull org/tiny"), 2, "in no file of the repository");
    CU_ASSERT(!exists("out") && count_matches("home/[a-z]*") == 1);

    hub.commit = SECOND_COMMIT;
    write_text("index.json", "{\"weight_map\": {\"model.norm.weight\": \"in/1.safetensors\"}}");
    hub_publish("model.safetensors.index.json", "index.json");
    hub_publish("in/1.safetensors", LLAMA "model.safetensors");
    hub.status = 503;
    hub.refusals = 2;
    ebbtrain_ok("inspect hf:org/tiny");
}

static void one_of_several_gguf_files_must_be_named(void)
{
    hub_reset();
    hub_publish("a.gguf", GGUF);
    CU_ASSERT(strstr(ebbtrain_ok("pull org/tiny")->out, "/a.gguf\n") != NULL);
    hub.requests = 0;
    ebbtrain_ok("inspect hf:org/tiny");
    ebbtrain_ok("inspect hf:org/tiny/a.gguf");
    CU_ASSERT(hub.requests == 0);

    copy_replacing(GGUF, "b.gguf", "llama", "mamba");
    hub_publish("b.gguf", "b.gguf");
    const struct outcome *outcome = ebbtrain("pull org/tiny");
    CU_ASSERT(outcome->status == 2 && strstr(outcome->err, "KiB  b.gguf\n") &&
              strstr(outcome->err, "hf:org/tiny/a.gguf"));
    CHECK_REFUSED(ebbtrain("pull org/tiny b.gguf"), 2, "'mamba'");
}

static void a_model_goes_by_its_name_on_the_hub(void)
{
    serve_llama();
    CHECK_REFUSED(ebbtrain("inspect org/tiny"), 2, "write hf:org/tiny");
    CHECK_REFUSED(
        ebbtrain("inspect https://huggingface.co/org/tiny/blob/main/a.gguf?download=true"), 2,
        "write hf:org/tiny/a.gguf");
    CU_ASSERT(!strstr(ebbtrain("inspect absent/model.onnx")->err, "hf:"));
    ebbtrain_ok("pull https://huggingface.co/org/tiny/tree/main");
    CU_ASSERT(has_the_weights());
    const struct outcome *run =
        ebbtrain_ok("train hf:org/tiny --lora 2 --steps 1 --run-dir named" TOKENS);
    CHECK(strstr(run->err, "model    hf:org/tiny: "), "%s", run->err);
    ebbtrain_ok("export named --adapter-out exported");
    CU_ASSERT(file_has("exported/adapter_config.json", "\"org/tiny\""));
    CU_ASSERT(file_has("exported/adapter_config.json", "CAUSAL_LM"));
    CU_ASSERT(same_contents("exported/adapter_config.json", "named/adapter/adapter_config.json"));
}

static void a_run_keeps_to_its_commit(void)
{
    serve_llama();
    ebbtrain_ok("train hf:org/tiny --steps 2" TOKENS);
    ebbtrain_ok("train hf:org/tiny --lr 0.01 --steps 2 --run-dir run" TOKENS);
    ebbtrain_ok("train " LLAMA " --lr 0.01 --steps 4 --out straight/" TOKENS);
    hub.commit = SECOND_COMMIT;
    hub_publish("model.safetensors", "straight/model.safetensors");
    CU_ASSERT(strstr(ebbtrain_ok("pull org/tiny")->out, SECOND_COMMIT) != NULL);
    CU_ASSERT(strstr(ebbtrain_ok("train hf:org/tiny --steps 2" TOKENS)->err, FIRST_COMMIT) != NULL);
    CU_ASSERT(count_matches("ebbtrain-runs/tiny-*") == 1);
    ebbtrain_ok("train hf:org/tiny --lr 0.01 --steps 4 --run-dir run --out resumed/" TOKENS);
    CU_ASSERT(same_contents("resumed/model.safetensors", "straight/model.safetensors"));
}

/* ---- The daemon ---- */

static void the_daemon_gets_copies_from_the_clients_cache(void)
{
    serve_llama();
    ebbtrain_ok("train hf:org/tiny --lora 2 --steps 1 --adapter-out first" TOKENS);
    hub_publish("adapter_config.json", "first/adapter_config.json");
    hub_publish("adapter_model.safetensors", "first/adapter_model.safetensors");
    daemon_start("'budget': '128M'");
    CHECK_DENIED(daemon_ask(-1, "'op':'submit', 'args':['hf:org/tiny', '--data=synthetic']"),
                 "no network");
    int id = submit("hf:org/tiny --adapter hf:org/tiny --steps 2 --out some/tuned/" TOKENS);
    ebbtrain_ok("job wait %d", id);
    ebbtrain_ok("job fetch %d --out fetched", id);
    ebbtrain_ok("train " LLAMA " --adapter first --steps 2 --out direct/" TOKENS);
    CU_ASSERT(job_has(id, "name", "tiny"));
    CU_ASSERT(same_contents("fetched/tuned/model.safetensors", "direct/model.safetensors"));
    id = submit("hf:org/tiny --adapter hf:org/tiny --steps 2" TOKENS);
    int whole = submit("hf:org/tiny --train model.norm.weight --steps 1" TOKENS);
    ebbtrain_ok("job wait %d", whole);
    ebbtrain_ok("job fetch %d --out plain", id);
    ebbtrain_ok("job fetch %d --out whole", whole);
    ebbtrain_ok("eval whole/model --adapter plain/adapter" TOKENS);
    daemon_stop(SIGTERM);
}

#define STANDING(name, more, flags)                                                                \
    "{'name':'" name "', 'watch':'@new', 'data':'input_ids.npy', 'validation':'@held.npy', " more  \
    ", 'settle_seconds':0.02, 'args':['--steps=3','--lr=0.003','--threads=1','--search=off'" flags \
    "]}"

static void write_tokens(const char *path, int64_t last)
{
    const int64_t tokens[] = {1, 2, 3, 4, 1, 2, 3, last};
    write_npy(path, "<i8", "2, 4", tokens, sizeof tokens);
}

static void standing_jobs_deploy_folders_gguf_files_and_adapters(void)
{
    enter_test_folder();
    REQUIRE(mkdir("new", 0777) == 0 && mkdir("live", 0777) == 0 && mkdir("lora", 0777) == 0);
    write_tokens("new/input_ids.npy", 4);
    write_tokens("held.npy", 5);
    copy_file(LLAMA "config.json", "live/config.json");
    copy_file(LLAMA "model.safetensors", "live/model.safetensors");
    copy_file(GGUF, "live.gguf");
    daemon_start("'standing': [" STANDING("folder", "'deploy':'@live'", "") "," STANDING(
        "file", "'deploy':'@live.gguf'",
        ",'--lora=2'") "," STANDING("adapter",
                                    "'model':'@" LLAMA "', 'deploy':'@lora', 'deploy_adapter':true",
                                    ",'--lora=2'") "]");
    for (int id = 1; id <= 3; id++) {
        EVENTUALLY(job_now(id));
        const json_t *job = ebbtrain_ok("job wait %d --json", id)->last;
        CHECK(json_is_true(json_object_get(job, "promoted")), "%s", text_of(job, "message"));
    }
    CU_ASSERT(!same_contents("live/model.safetensors", LLAMA "model.safetensors"));
    CU_ASSERT(!same_contents("live.gguf", GGUF) && exists("lora/adapter_model.safetensors"));
    CU_ASSERT(count_matches(".*staged") == 0);

    write_text("live/notes", "the user's own");
    copy_file(LLAMA "model.safetensors", "live/model.safetensors");
    daemon_freeze();
    write_tokens("new/input_ids.npy", 4);
    daemon_thaw();
    for (int id = 4; id <= 6; id++) {
        EVENTUALLY(job_now(id));
        if (job_has(id, "name", "folder"))
            CHECK_REFUSED(ebbtrain("job wait %d", id), 1, "notes would be lost");
    }
    daemon_stop(SIGTERM);
    CU_ASSERT(exists("live/notes"));
}

TEST_MAIN(TEST(a_model_is_downloaded_once_into_the_hubs_layout),
          TEST(a_broken_transfer_goes_on_from_what_arrived),
          TEST(an_interrupted_pull_hands_over_to_one_that_waits), TEST(wrong_bytes_are_never_kept),
          TEST(the_token_follows_no_redirect), TEST(refusals_say_what_to_do),
          TEST(no_family_is_refused_by_its_configuration_alone),
          TEST(names_from_the_server_stay_in_the_cache),
          TEST(one_of_several_gguf_files_must_be_named), TEST(a_model_goes_by_its_name_on_the_hub),
          TEST(a_run_keeps_to_its_commit), TEST(the_daemon_gets_copies_from_the_clients_cache),
          TEST(standing_jobs_deploy_folders_gguf_files_and_adapters))
