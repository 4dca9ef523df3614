/*
 * `ebbtrain job submit`. The client reads every input itself, with its own rights, and the job gets
 * names in place of paths: --data /home/pi/photos becomes --data=data/photos.
 */
#include "base/region.h"
#include "options/paths.h"
#include "runtime/fit/setup/hub.h"
#include "tools/client/client.h"
#include "tools/printer.h"
#include "tools/service/job_flags.h"
#include "tools/service/transfer.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct input {
    const char *path, *name;
    bool is_of_flag; /* and not a file that comes with another */
};

struct submission {
    struct region strings;
    VECTOR(struct input) inputs;
    json_t *words;
    const char *folder; /* in the job, of the input that is being added */
};

static ebb_status add_word(struct submission *submission, json_t *word, const char *text,
                           ebb_error *error)
{
    if (json_array_append_new(submission->words, word) != 0)
        return fail(error, EBB_INVALID, "'%s' is not UTF-8", text);
    return EBB_OK;
}

static ebb_status add_input(struct submission *submission, const char *path, const char *name,
                            ebb_error *error)
{
    struct input input = {region_string(&submission->strings, path),
                          region_format(&submission->strings, "%s/%s", submission->folder, name)};
    if (!input.path || !input.name || !vector_push(&submission->inputs, input))
        return fail_memory(error);
    return EBB_OK;
}

static ebb_status add_companion(void *submission, const char *path, ebb_error *error)
{
    return add_input(submission, path, basename(path), error);
}

/* ---- The model ---- */

/* "./weights//0.bin" names the same file as "weights/0.bin". */
static struct path without_empty_parts(const char *location)
{
    struct path parts = path_format("%s", location), name = {""};
    char *rest = parts.text;
    for (const char *part; (part = strtok_r(rest, "/", &rest));)
        if (strcmp(part, ".") != 0)
            name = *name.text ? path_join(name.text, part) : path_format("%s", part);
    return name;
}

static ebb_status add_folder_file(void *submission, const char *path, const char *name,
                                  ebb_error *error)
{
    return add_input(submission, path, without_empty_parts(name).text, error);
}

/* The folder keeps the last part of its name, which a job without a name of its own is shown by. */
static ebb_status add_model_folder(struct submission *submission, const struct setup *setup,
                                   ebb_error *error)
{
    struct path name = without_empty_parts(setup_model_name(setup));
    const char *leaf = basename(name.text);
    submission->folder =
        region_format(&submission->strings, "model/%s", leaf[strspn(leaf, ".")] ? leaf : "folder");
    if (!submission->folder)
        return fail_memory(error);
    TRY(visit_model_folder(setup->model, add_folder_file, submission, error));
    return add_word(submission, json_string(submission->folder), leaf, error);
}

static ebb_status add_model(struct submission *submission, const char *path, const ebb_model *model,
                            ebb_error *error)
{
    bool is_file = strncmp(path, "zoo:", 4) != 0;
    submission->folder = "model";
    ebb_status status = is_file ? add_input(submission, path, basename(path), error) : EBB_OK;
    const char *location;
    for (size_t i = 0; status == EBB_OK && (location = ebb_model_data_file(model, i)); i++)
        status = add_input(submission, path_join(path_parent(path).text, location).text,
                           without_empty_parts(location).text, error);
    TRY(status);
    return add_word(submission, json_string(is_file ? submission->inputs.items[0].name : path),
                    path, error);
}

/* ---- Flags ---- */

/* The values of a flag for an input that are not paths. */
static bool is_keyword(const struct given_flag *given)
{
    double share;
    return strcmp(given->value, "synthetic") == 0 ||
           (strstr(given->flag->value, "FRACTION") && parse_share(given->value, &share));
}

/* Gives the input's name in the job. A file keeps its own, whose ending tells its format. */
static ebb_status add_path(struct submission *submission, const struct given_flag *given,
                           const char **name, ebb_error *error)
{
    struct stat about;
    if (stat(given->value, &about) != 0)
        return fail_errno(error, EBB_INVALID, errno, "%s: cannot read %s", given->flag->name,
                          given->value);
    /* What is named twice is sent once, so that the job too sees one file and not a copy. */
    FOR_EACH (input, &submission->inputs) {
        if (input->is_of_flag && same_file(input->path, given->value)) {
            *name = input->name;
            return EBB_OK;
        }
    }
    size_t first = submission->inputs.count;
    submission->folder =
        region_format(&submission->strings, "%s-%zu", given->flag->name + 2, first);
    if (!submission->folder)
        return fail_memory(error);
    const char *leaf = basename(given->value);
    bool has_own_name = leaf[strspn(leaf, ".")];
    TRY(add_input(submission, given->value, has_own_name ? leaf : "folder", error));
    *name = submission->inputs.items[first].name;
    submission->inputs.items[first].is_of_flag = true;
    return S_ISREG(about.st_mode)
               ? ebb_data_visit_companions(given->value, add_companion, submission, error)
               : EBB_OK;
}

/* As `train` does, this takes the last of the values that a flag was given. */
static bool is_overridden(const struct arguments *arguments, const struct given_flag *given)
{
    FOR_EACH (other, &arguments->in_order)
        if (other > given && other->flag == given->flag && given->flag->parse != as_list)
            return true;
    return false;
}

static struct path last_part(const char *path)
{
    struct path whole = without_empty_parts(path);
    return path_format("%s", basename(whole.text));
}

static ebb_status add_flag(struct submission *submission, const struct given_flag *given,
                           ebb_error *error)
{
    const struct flag *flag = given->flag;
    const char *value = given->value;
    enum flag_role role = flag_role(flag);
    if (role == FLAG_RESERVED) {
        print_line(stderr, "note: %s is the daemon's to decide, and is left out", flag->name);
        return EBB_OK;
    }
    struct path result = last_part(value);
    if (strcmp(flag->name, "--out") == 0 && has_suffix(value, "/"))
        result = path_format("%s/", last_part(value).text);
    if (role == FLAG_RESULT)
        value = result.text;
    if (role == FLAG_INPUT && !is_keyword(given))
        TRY(add_path(submission, given, &value, error));
    return add_word(submission, flag_word(flag, value), given->value, error);
}

/* The client resolves hf: names in its user's cache, since the daemon has no network. */
static ebb_status pack_resolved(struct submission *submission, struct setup *setup,
                                ebb_error *error)
{
    TRY(setup_resolve_names(setup, error));
    const struct arguments *arguments = setup->arguments;
    TRY(ebb_model_open(arguments->model, &setup->model, error));
    struct stat about;
    TRY(stat(arguments->model, &about) == 0 && S_ISDIR(about.st_mode)
            ? add_model_folder(submission, setup, error)
            : add_model(submission, arguments->model, setup->model, error));
    /* Check now: the job gets copies, in which a shared file cannot be recognised. */
    TRY(setup_check_held_out(setup, error));
    FOR_EACH (given, &arguments->in_order) {
        struct given_flag resolved = *given;
        if (strcmp(given->flag->name, "--adapter") == 0)
            resolved.value = arguments->adapter;
        if (!is_overridden(arguments, given))
            TRY(add_flag(submission, &resolved, error));
    }
    return EBB_OK;
}

static ebb_status pack(struct submission *submission, const struct arguments *arguments,
                       ebb_error *error)
{
    TRY(job_flags_check(arguments, error));
    struct printer printer;
    printer_start(&printer, arguments);
    struct setup setup = {arguments, &printer.listener};
    ebb_status status = pack_resolved(submission, &setup, error);
    setup_close(&setup);
    return status;
}

/* ---- Sending ---- */

static ebb_status send_inputs(int socket, const struct submission *submission, ebb_error *error)
{
    FOR_EACH (input, &submission->inputs)
        TRY(transfer_send(socket, input->path, input->name, WALK_FOLLOWS_LINKS | WALK_SKIPS_HIDDEN,
                          error));
    return transfer_send_end(socket, error);
}

static ebb_status upload(int socket, const struct submission *submission, json_t **reply,
                         ebb_error *error)
{
    TRY(call_read_reply(socket, NULL, error));
    ebb_status status = send_inputs(socket, submission, error);
    /* If the sending broke off because the daemon refused something, its answer says what. */
    bool is_answered = status != EBB_OK && recv(socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
    return status == EBB_OK || is_answered ? call_read_reply(socket, reply, error) : status;
}

static ebb_status send_parcel(const struct call *call, const struct submission *submission,
                              ebb_error *error)
{
    json_t *request = JSON_OBJECT({"args", json_incref(submission->words)}), *reply;
    if (call->name)
        request = JSON_WITH(request, {"name", json_text(call->name)});
    int socket;
    TRY(call_open(call, request, &socket, error));
    ebb_status status = upload(socket, submission, &reply, error);
    close(socket);
    TRY(status);
    uint64_t id = member_count(reply, "id");
    json_decref(reply);
    if (call->json)
        return print_json(JSON_OBJECT({"id", json_count(id)}), error);
    print_line(stdout, "%" PRIu64, id);
    return EBB_OK;
}

ebb_status job_submit(const struct call *call, ebb_error *error)
{
    struct submission submission = {.words = json_array()};
    struct arguments arguments;
    ebb_status status = flags_parse(call->train_words, &arguments, error);
    if (status == EBB_OK)
        status = submission.words ? pack(&submission, &arguments, error) : fail_memory(error);
    if (status == EBB_OK)
        status = send_parcel(call, &submission, error);
    flags_free(&arguments);
    json_decref(submission.words);
    vector_free(&submission.inputs);
    region_free(&submission.strings);
    return status;
}
