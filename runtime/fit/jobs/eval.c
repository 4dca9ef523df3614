/* `ebbtrain eval`: the loss, and the accuracy or mAP, of a model, with nothing trained. */
#include "base/output.h"
#include "base/system.h"
#include "runtime/fit/jobs/jobs.h"
#include "runtime/fit/setup/score.h"

static ebb_status write_scores(const struct setup *setup, uint64_t samples, struct output *file,
                               struct score_details *details, struct score *score, ebb_error *error)
{
    TRY(output_open_stream(setup->arguments->scores, file, error));
    fputs("sample,loss\n", file->stream);
    details->losses = file->stream;
    TRY(score_measure_in_detail(setup, setup->data, samples, details, score, error));
    return output_commit(file, error);
}

static ebb_status measure(const struct setup *setup, struct score_details *details,
                          struct score *score, ebb_error *error)
{
    uint64_t samples = setup_inference_samples(setup);
    if (!setup->arguments->scores)
        return score_measure_in_detail(setup, setup->data, samples, details, score, error);
    struct output file = {0};
    ebb_status status = write_scores(setup, samples, &file, details, score, error);
    output_close(&file);
    return status;
}

static ebb_status tell_score(const struct setup *setup, const struct score_details *details,
                             const struct score *score, ebb_error *error)
{
    if (!setup->arguments->json) {
        score_tell(setup->listener, EBB_EVENT_SUMMARY, loss_names[setup->options.loss], score);
        if (!setup_is_synthetic(setup)) {
            score_tell_classes(setup, details);
            score_tell_if_trivial(setup->listener, "model's", score);
        }
    }
    const struct json_member members[] = {
        {"event", json_string("done")},
        {"samples", json_count(score->samples)},
        {"peak_rss_bytes", json_count(process_peak_rss_bytes())},
        {"classes", score_classes_json(setup, details)},
    };
    json_t *done = json_with(json_object(), members, COUNT_OF(members));
    return tell_done(setup->listener, json_with_score(done, "", score), error);
}

ebb_status eval_run(struct setup *setup, ebb_error *error)
{
    TRY(check_own_file(setup->arguments, "--scores", setup->arguments->scores, error));
    TRY(setup_prepare(setup, DATA_TO_EVALUATE, error));
    struct score_details details = {0};
    struct score score;
    ebb_status status = measure(setup, &details, &score, error);
    if (status == EBB_OK)
        status = tell_score(setup, &details, &score, error);
    score_details_free(&details);
    return status;
}
