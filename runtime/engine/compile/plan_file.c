#include "runtime/engine/compile/plan_file.h"

#include "base/sizes.h"

#include "base/output.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#define FORMAT_NAME "ebbtrain plan"
#define FORMAT_VERSION 1
#define HEADER_BYTES (32 * KIB)

/* ---- Reading ---- */

static bool read_pieces(json_t *pieces, struct slicing_choices *choices)
{
    size_t index;
    json_t *item;
    json_array_foreach (pieces, index, item) {
        const char *name;
        int shift, swaps;
        if (json_unpack(item, "[sib]", &name, &shift, &swaps) != 0 || shift < -MAX_SHIFT ||
            shift > MAX_SHIFT ||
            !choices_set(choices, (struct piece_choice){strtoull(name, NULL, 16), shift, swaps}))
            return false;
    }
    return choices->stage_shift >= -MAX_SHIFT && choices->stage_shift <= MAX_SHIFT;
}

static bool read_story(json_t *lines, struct search_story *story)
{
    for (; story->count < MIN(json_array_size(lines), COUNT_OF(story->lines)); story->count++) {
        const char *line = json_string_value(json_array_get(lines, story->count));
        if (!line)
            return false;
        snprintf(story->lines[story->count], sizeof *story->lines, "%s", line);
    }
    return true;
}

static bool read_fields(struct plan_file *file, json_t *header)
{
    struct configuration *configuration = &file->configuration;
    const char *tasks, *job;
    int pages, state_pages, trained_in_ram = false, avoids_writes = false;
    json_int_t batch, tile_bytes, threads, alignment, rules;
    json_t *pieces, *story;
    if (json_unpack(
            header, "{s:I, s:I, s:I, s:s, s:s, s:b, s:b, s:I, s:I, s:i, s:o, s:F, s:o, s?b, s?b}",
            "batch", &batch, "threads", &threads, "alignment", &alignment, "tasks", &tasks, "job",
            &job, "pages", &pages, "state_pages", &state_pages, "tile_bytes", &tile_bytes,
            "flipped_rules", &rules, "stage_shift", &configuration->choices.stage_shift, "pieces",
            &pieces, "search_seconds", &file->story.allowed_seconds, "story", &story,
            "trained_in_ram", &trained_in_ram, "avoids_writes", &avoids_writes) != 0)
        return false;
    file->batch = (uint64_t)batch;
    file->threads = (uint64_t)threads;
    file->alignment = (uint64_t)alignment;
    file->tasks_fingerprint = strtoull(tasks, NULL, 16);
    file->job_key = strtoull(job, NULL, 16);
    file->pages = pages;
    file->state_pages = state_pages;
    configuration->placement = trained_in_ram ? PLACE_TRAINED_IN_RAM : PLACE_PAGED;
    configuration->avoids_writes = avoids_writes;
    configuration->tile_bytes = (uint64_t)tile_bytes;
    configuration->flipped_rules = (uint32_t)rules;
    return batch >= 1 && batch <= MAX_BATCH && tile_bytes >= MIN_TILE_BYTES &&
           tile_bytes <= MAX_TILE_BYTES && (pages || !state_pages) &&
           read_pieces(pieces, &configuration->choices) && read_story(story, &file->story);
}

static ebb_status read_header(struct plan_file *file, json_t *header, ebb_error *error)
{
    const char *format;
    int version;
    if (json_unpack(header, "{s:s, s:i}", "format", &format, "version", &version) != 0 ||
        strcmp(format, FORMAT_NAME) != 0)
        return fail(error, EBB_INVALID, "%s is not a plan: %s makes one", file->path,
                    ebb_get_spelling() == EBB_SPELL_AS_FLAGS ? "`ebbtrain plan MODEL --out FILE`"
                                                             : "ebb_trainer_save_plan()");
    if (version != FORMAT_VERSION)
        return fail(error, EBB_INVALID,
                    "%s is a plan of version %d, and this release reads version %d", file->path,
                    version, FORMAT_VERSION);
    if (!read_fields(file, header))
        return fail(error, EBB_INVALID, "the first line of the plan %s is damaged", file->path);
    return EBB_OK;
}

ebb_status plan_file_open(struct plan_file *file, const char *path, ebb_error *error)
{
    *file = (struct plan_file){path, fopen(path, "re")};
    if (!file->stream)
        return fail_errno(error, EBB_INVALID, errno, "cannot open the plan %s", path);
    char *line = malloc(HEADER_BYTES);
    if (!line)
        return fail_memory(error);
    json_t *header = fgets(line, HEADER_BYTES, file->stream) ? json_loads(line, 0, NULL) : NULL;
    file->plan_offset = ftell(file->stream);
    ebb_status status = read_header(file, header, error);
    json_decref(header);
    free(line);
    return status;
}

void plan_file_close(struct plan_file *file)
{
    if (file->stream)
        fclose(file->stream);
    file->stream = NULL;
}

ebb_status plan_file_configure(const struct plan_file *file, struct program *program,
                               const struct board *board, ebb_error *error)
{
    const struct ebb_options *options = board->options;
    uint64_t tile_bytes = file->configuration.tile_bytes;
    const struct {
        const char *name;
        uint64_t planned, actual;
    } settings[] = {
        {"--batch", file->batch, (uint64_t)program->request.batch},
        {"--tile", tile_bytes, options->tile_bytes ? options->tile_bytes : tile_bytes},
        {"--threads", file->threads, (uint64_t)board->threads},
        {"a page size of", file->alignment, pager_alignment()},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].planned != settings[i].actual)
            return fail(error, EBB_INVALID, "the plan %s was made for %s %" PRIu64 ", not %" PRIu64,
                        file->path, SPELLED(settings[i].name), settings[i].planned,
                        settings[i].actual);
    TRY(program_configure(program, board, &file->configuration, UINT64_MAX, error));
    if (file->tasks_fingerprint == tasks_fingerprint(&program->tasks))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "the plan %s was made for another model, or for another loss, optimizer, "
                "--accumulate, --clip-norm, --precision or "
                "choice of weights to train. Plan again with this run's flags",
                file->path);
}

/* ---- Writing ---- */

static json_t *json_fingerprint(uint64_t fingerprint)
{
    return json_sprintf("%016" PRIx64, fingerprint);
}

/* NULL if memory ran out. */
static json_t *make_header(const struct program *program, const struct state *state,
                           const struct search_story *story, uint64_t job_key)
{
    const struct configuration *configuration = &program->configuration;
    json_t *pieces = json_array(), *lines = json_array();
    int failed = 0;
    for (size_t i = 0; i < configuration->choices.count; i++) {
        const struct piece_choice *choice = &configuration->choices.pieces[i];
        failed |= json_array_append_new(pieces, json_pack("[oib]", json_fingerprint(choice->piece),
                                                          choice->tile_shift, choice->swaps_loops));
    }
    for (size_t i = 0; i < story->count; i++)
        failed |= json_array_append_new(lines, json_string(story->lines[i]));
    json_t *header = json_pack(
        "{s:s, s:i, s:I, s:i, s:I, s:o, s:o, s:b, s:b, s:I, s:I, s:i, s:o, s:f, s:o, s:b, s:b}",
        "format", FORMAT_NAME, "version", FORMAT_VERSION, "batch",
        (json_int_t)program->request.batch, "threads", program->tasks.slicing.threads, "alignment",
        (json_int_t)pager_alignment(), "tasks",
        json_fingerprint(tasks_fingerprint(&program->tasks)), "job", json_fingerprint(job_key),
        "pages", program->may_page, "state_pages", state_away_bytes(state) > 0, "tile_bytes",
        (json_int_t)configuration->tile_bytes, "flipped_rules",
        (json_int_t)configuration->flipped_rules, "stage_shift", configuration->choices.stage_shift,
        "pieces", pieces, "search_seconds", story->allowed_seconds, "story", lines,
        "trained_in_ram", configuration->placement == PLACE_TRAINED_IN_RAM, "avoids_writes",
        configuration->avoids_writes);
    if (failed)
        json_decref(header);
    return failed ? NULL : header;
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

static ebb_status write_plan(struct sink *sink, const json_t *header, const ebb_plan *plan,
                             ebb_error *error)
{
    FILE *stream =
        header ? fopencookie(sink, "w", (cookie_io_functions_t){.write = write_to_sink}) : NULL;
    if (!stream)
        return fail_memory(error);
    bool has_header = json_dumpf(header, stream, JSON_COMPACT) == 0 && fputc('\n', stream) != EOF;
    ebb_status status = has_header ? ebb_plan_save(plan, stream, error) : fail_memory(error);
    fclose(stream);
    if (sink->failure.status != EBB_OK)
        return fail(error, sink->failure.status, "%s", sink->failure.message);
    return status == EBB_OK ? output_commit(&sink->output, error) : status;
}

ebb_status plan_file_write(const char *path, const struct program *program,
                           const struct state *state, const struct search_story *story,
                           uint64_t job_key, ebb_error *error)
{
    struct sink sink = {0};
    TRY(output_open(path, 0, &sink.output, error));
    json_t *header = make_header(program, state, story, job_key);
    ebb_status status = write_plan(&sink, header, program->plan, error);
    json_decref(header);
    output_close(&sink.output);
    return status;
}
