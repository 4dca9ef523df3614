#include "runtime/fit/setup/hub.h"

#include "io/accounts.h"
#include "model/formats/hub/resolve.h"
#include "model/handle.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* A download is booked this often, so that a kill hides little of it. */
#define BOOKED_EVERY_BYTES (16 * MIB)

struct hub_input {
    char *latest; /* NULL if the input is not from the hub */
    char *in_use; /* as long as `latest`, from which it differs in its commit at most */
};

struct hub_names {
    struct arguments arguments;
    const struct arguments *given;
    struct hub_input model, adapter;
};

/* ---- Downloading ---- */

static void note(void *setup, const char *text)
{
    tell_note(((struct setup *)setup)->listener, "%s", text);
}

static void progress(void *context, uint64_t first, uint64_t done, uint64_t total)
{
    struct setup *setup = context;
    struct ebb_event event = event_of(EBB_EVENT_PROGRESS);
    event.text = "downloading";
    event.first = first;
    event.done = done;
    event.total = total;
    tell(setup->listener, &event);
    if (tally_untaken_bytes() >= BOOKED_EVERY_BYTES)
        accounts_settle(&setup->options);
}

static bool is_cancelled(void *setup)
{
    return ((struct setup *)setup)->listener->stop->is_requested;
}

static struct hub_request request_of(struct setup *setup, unsigned kinds)
{
    return (struct hub_request){kinds,        false, setup->options.budget_bytes, note, progress,
                                is_cancelled, setup};
}

ebb_status setup_pull(struct setup *setup, const char *name, char **path, ebb_error *error)
{
    struct hub_request request = request_of(setup, HUB_MODEL | HUB_ADAPTER);
    request.updates = true;
    return hub_resolve(name, &request, path, error);
}

/* ---- Names ---- */

static ebb_status resolve(struct setup *setup, enum hub_kind kind, const char **name,
                          struct hub_input *input, ebb_error *error)
{
    if (!is_hub_name(*name))
        return EBB_OK;
    struct hub_request request = request_of(setup, kind);
    TRY(hub_resolve(*name, &request, &input->latest, error));
    if (!(input->in_use = strdup(input->latest)))
        return fail_memory(error);
    *name = input->in_use;
    return EBB_OK;
}

ebb_status setup_resolve_names(struct setup *setup, ebb_error *error)
{
    const struct arguments *given = setup->arguments;
    if (setup->hub || (!is_hub_name(given->model) && !is_hub_name(given->adapter)))
        return EBB_OK;
    struct hub_names *hub = setup->hub = malloc(sizeof *hub);
    if (!hub)
        return fail_memory(error);
    *hub = (struct hub_names){*given, given};
    /* The adapter is the smaller, so a mistake in its name shows first. */
    TRY(resolve(setup, HUB_ADAPTER, &hub->arguments.adapter, &hub->adapter, error));
    TRY(resolve(setup, HUB_MODEL, &hub->arguments.model, &hub->model, error));
    setup->arguments = &hub->arguments;
    return EBB_OK;
}

void setup_forget_names(struct setup *setup)
{
    struct hub_names *hub = setup->hub;
    if (!hub)
        return;
    setup->arguments = hub->given;
    free(hub->model.latest);
    free(hub->model.in_use);
    free(hub->adapter.latest);
    free(hub->adapter.in_use);
    free(hub);
    setup->hub = NULL;
}

const char *setup_model_name(const struct setup *setup)
{
    return setup->hub ? setup->hub->given->model : setup->arguments->model;
}

char *setup_lasting_path(const struct setup *setup, const char *path)
{
    const struct hub_names *hub = setup->hub;
    bool is_of_hub = hub && (path == hub->model.in_use || path == hub->adapter.in_use);
    return !path ? NULL : is_of_hub ? strdup(path) : realpath(path, NULL);
}

static bool pin(struct setup *setup, struct hub_input *input, const char *recorded)
{
    if (!input->latest)
        return false;
    bool is_earlier =
        recorded && hub_is_other_commit(input->latest, recorded) && access(recorded, F_OK) == 0;
    const char *wanted = is_earlier ? recorded : input->latest;
    if (strcmp(wanted, input->in_use) == 0)
        return false;
    memcpy(input->in_use, wanted, strlen(wanted) + 1);
    if (is_earlier)
        tell_note(setup->listener, "the run began with an earlier commit, and keeps to it: %s",
                  recorded);
    return true;
}

bool setup_pin_commits(struct setup *setup, const char *model, const char *adapter)
{
    if (!setup->hub)
        return false;
    bool has_other_model = pin(setup, &setup->hub->model, model);
    return pin(setup, &setup->hub->adapter, adapter) || has_other_model;
}

/* ---- A folder's files ---- */

/* The configuration, the tokenizer and the like. Other weights and .git may be gigabytes. */
static bool is_description(const char *name)
{
    return name[0] != '.' && (has_suffix(name, ".json") || has_suffix(name, ".jinja") ||
                              has_suffix(name, ".txt") || has_suffix(name, ".model"));
}

ebb_status visit_model_folder(const ebb_model *model,
                              ebb_status (*visit)(void *context, const char *path, const char *name,
                                                  ebb_error *error),
                              void *context, ebb_error *error)
{
    const char *location = model->model.location;
    FOR_EACH (file, &model->model.files) {
        const char *name = file->path + strlen(location) + 1;
        if (!is_description(name))
            TRY(visit(context, file->path, name, error));
    }
    DIR *folder = opendir(location);
    if (!folder)
        return fail_errno(error, EBB_INVALID, errno, "cannot read %s", location);
    ebb_status status = EBB_OK;
    for (const struct dirent *entry; status == EBB_OK && (entry = readdir(folder));) {
        char path[PATH_MAX];
        struct stat about;
        snprintf(path, sizeof path, "%s/%s", location, entry->d_name);
        if (is_description(entry->d_name) && stat(path, &about) == 0 && S_ISREG(about.st_mode))
            status = visit(context, path, entry->d_name, error);
    }
    closedir(folder);
    return status;
}
