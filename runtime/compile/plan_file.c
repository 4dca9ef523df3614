#include "runtime/compile/plan_file.h"

#include "base/sizes.h"
#include "base/table.h"
#include "io/files.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#define FORMAT_NAME "ebbtrain plan"
#define FORMAT_VERSION 1
#define HEADER_BYTES 512

static uint64_t fingerprint_tasks(const struct tasks *tasks)
{
    uint64_t result = 0;
    FOR_EACH (task, &tasks->list) {
        uint64_t signature = task_signature(tasks, task);
        result = fingerprint(&signature, sizeof signature, result);
    }
    return result;
}

static ebb_status read_header(struct plan_file *file, json_t *header, ebb_error *error)
{
    const char *format, *tasks;
    int version, pages, state_pages;
    json_int_t batch, tile_bytes, threads, alignment;
    if (json_unpack(header, "{s:s, s:i}", "format", &format, "version", &version) != 0 ||
        strcmp(format, FORMAT_NAME) != 0)
        return fail(error, EBB_INVALID,
                    "%s is not a plan: `ebbtrain plan MODEL --out FILE` makes one", file->path);
    if (version != FORMAT_VERSION)
        return fail(error, EBB_INVALID,
                    "%s is a plan of version %d, and this release reads version %d", file->path,
                    version, FORMAT_VERSION);
    if (json_unpack(header, "{s:I, s:I, s:I, s:I, s:s, s:b, s:b}", "batch", &batch, "tile_bytes",
                    &tile_bytes, "threads", &threads, "alignment", &alignment, "tasks", &tasks,
                    "pages", &pages, "state_pages", &state_pages) != 0 ||
        batch < 1 || batch > MAX_BATCH || tile_bytes < MIN_TILE_BYTES)
        return fail(error, EBB_INVALID, "the first line of the plan %s is damaged", file->path);
    *file = (struct plan_file){
        file->path,        file->stream,        (uint64_t)batch,           (uint64_t)tile_bytes,
        (uint64_t)threads, (uint64_t)alignment, strtoull(tasks, NULL, 16), pages,
        state_pages};
    return EBB_OK;
}

ebb_status plan_file_open(struct plan_file *file, const char *path, ebb_error *error)
{
    *file = (struct plan_file){path, fopen(path, "re")};
    if (!file->stream)
        return fail_errno(error, EBB_INVALID, errno, "cannot open the plan %s", path);
    char line[HEADER_BYTES];
    json_t *header = fgets(line, sizeof line, file->stream) ? json_loads(line, 0, NULL) : NULL;
    ebb_status status = read_header(file, header, error);
    json_decref(header);
    return status;
}

void plan_file_close(struct plan_file *file)
{
    if (file->stream)
        fclose(file->stream);
    file->stream = NULL;
}

ebb_status plan_file_adopt_settings(struct ebb_options *options, ebb_error *error)
{
    struct plan_file file;
    ebb_status status = plan_file_open(&file, options->plan_path, error);
    plan_file_close(&file);
    if (options->batch == 0)
        options->batch = file.batch;
    if (options->tile_bytes == 0)
        options->tile_bytes = file.tile_bytes;
    return status;
}

ebb_status plan_file_check(const struct plan_file *file, const struct program *program,
                           ebb_error *error)
{
    const struct slicing *slicing = &program->tasks.slicing;
    const struct {
        const char *name;
        uint64_t planned, actual;
    } settings[] = {
        {"--batch", file->batch, (uint64_t)program->request.batch},
        {"--tile", file->tile_bytes, slicing->tile_bytes},
        {"--threads", file->threads, (uint64_t)slicing->threads},
        {"a page size of", file->alignment, pager_alignment()},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].planned != settings[i].actual)
            return fail(error, EBB_INVALID, "the plan %s was made for %s %" PRIu64 ", not %" PRIu64,
                        file->path, settings[i].name, settings[i].planned, settings[i].actual);
    if (file->tasks_fingerprint == fingerprint_tasks(&program->tasks))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "the plan %s was made for another model, or for another loss, optimizer or choice "
                "of weights to "
                "train. Plan again with this run's flags",
                file->path);
}

struct sink {
    struct output output;
    uint64_t bytes;
    ebb_error failure;
};

static ssize_t write_to_sink(void *context, const char *buffer, size_t bytes)
{
    struct sink *sink = context;
    if (file_write(&sink->output.file, sink->bytes, buffer, bytes, &sink->failure) != EBB_OK)
        return 0;
    sink->bytes += bytes;
    return (ssize_t)bytes;
}

static ebb_status write_plan(struct sink *sink, const struct program *program,
                             const struct state *state, ebb_error *error)
{
    FILE *stream = fopencookie(sink, "w", (cookie_io_functions_t){.write = write_to_sink});
    if (!stream)
        return fail_memory(error);
    const struct slicing *slicing = &program->tasks.slicing;
    fprintf(stream,
            "{\"format\":\"" FORMAT_NAME "\",\"version\":%d,\"batch\":%" PRId64
            ",\"tile_bytes\":%" PRIu64 ",\"threads\":%d,\"alignment\":%" PRIu64
            ",\"tasks\":\"%016" PRIx64 "\",\"pages\":%s,\"state_pages\":%s}\n",
            FORMAT_VERSION, program->request.batch, slicing->tile_bytes, slicing->threads,
            pager_alignment(), fingerprint_tasks(&program->tasks),
            program->may_page ? "true" : "false", state->file_bytes ? "true" : "false");
    ebb_status status = ebb_plan_save(program->plan, stream, error);
    fclose(stream);
    if (sink->failure.status != EBB_OK)
        return fail(error, sink->failure.status, "%s", sink->failure.message);
    return status == EBB_OK ? output_commit(&sink->output, error) : status;
}

ebb_status plan_file_write(const char *path, const struct program *program,
                           const struct state *state, ebb_error *error)
{
    struct sink sink = {0};
    TRY(output_open(path, 0, &sink.output, error));
    ebb_status status = write_plan(&sink, program, state, error);
    output_close(&sink.output);
    return status;
}
