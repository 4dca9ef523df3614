/* `ebbtrain eval`: the loss and the accuracy of a model, with nothing trained. */
#include "tools/commands/commands.h"
#include "tools/process.h"
#include "tools/score.h"

ebb_status command_eval(struct job *job, ebb_error *error)
{
    TRY(job_prepare(job, DATA_TO_EVALUATE, error));
    struct score score;
    TRY(score_measure(job, job->data, job_inference_samples(job), &score, error));
    if (!job->arguments->json) {
        score_print(stdout, loss_names[job->options.loss], &score);
        return EBB_OK;
    }
    const struct json_member members[] = {
        {"event", json_string("done")},
        {"samples", json_count(score.samples)},
        {"peak_rss_bytes", json_count(process_peak_rss_bytes())},
    };
    json_t *done = json_with(json_object(), members, COUNT_OF(members));
    return print_json(json_with_score(done, "", &score), error);
}
