/* `ebbtrain predict`: the model's first output for each sample, streamed into an .npy file. */
#include "tools/commands/commands.h"
#include "tools/console.h"
#include "tools/npy_writer.h"
#include "tools/process.h"
#include "tools/progress.h"

#include <inttypes.h>

struct destination {
    struct npy_writer writer;
    uint64_t batch_start; /* the element of the file at which this batch's output begins */
};

static ebb_status check_path(const struct arguments *arguments, ebb_error *error)
{
    const char *path = arguments->out;
    if (!has_suffix(path, ".npy"))
        return fail(error, EBB_INVALID, "--out %s: predictions go to a file named *.npy", path);
    return check_own_file(arguments, "--out", path, error);
}

static ebb_status write_piece(void *context, uint64_t first, size_t count, const float *elements,
                              ebb_error *error)
{
    struct destination *destination = context;
    return npy_writer_put(&destination->writer, destination->batch_start + first, count, elements,
                          error);
}

static ebb_status predict_all(const struct job *job, uint64_t samples,
                              struct destination *destination, ebb_error *error)
{
    const struct ebb_forecast *forecast = &job->forecast;
    TRY(npy_writer_open(&destination->writer, job->arguments->out, samples, forecast->output_rank,
                        forecast->output_dims, error));
    struct progress progress =
        progress_start("predicting", job_batches(job, samples), forecast->budget_bytes);
    for (uint64_t position = 0; position < samples; position += forecast->batch) {
        struct ebb_batch batch = {.size = sizeof batch};
        TRY(ebb_data_batch(job->data, 0, position, forecast->batch, &batch, error));
        destination->batch_start = position * forecast->output_elements;
        TRY(ebb_predict_pieces(job->trainer, &batch, write_piece, destination, error));
        progress_advance(&progress, NULL);
    }
    return whole_file_commit(&destination->writer.file, error);
}

ebb_status command_predict(struct job *job, ebb_error *error)
{
    TRY(check_path(job->arguments, error));
    TRY(job_prepare(job, DATA_TO_PREDICT, error));
    uint64_t samples = job_inference_samples(job);
    struct destination destination = {0};
    ebb_status status = predict_all(job, samples, &destination, error);
    whole_file_close(&destination.writer.file);
    TRY(status);

    print_line(stderr, "Wrote %" PRIu64 " prediction%s to %s", samples, plural(samples),
               job->arguments->out);
    if (!job->arguments->json)
        return EBB_OK;
    const struct json_member members[] = {
        {"event", json_string("done")},
        {"samples", json_count(samples)},
        {"out", json_text(job->arguments->out)},
        {"peak_rss_bytes", json_count(process_peak_rss_bytes())},
    };
    return print_json(json_with(json_object(), members, COUNT_OF(members)), error);
}
