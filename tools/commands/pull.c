/* `ebbtrain pull`: brings a model from the hub into the cache, and prints its path. */
#include "options/table.h"
#include "runtime/fit/setup/hub.h"
#include "tools/commands/commands.h"
#include "tools/process.h"

#include <stdlib.h>
#include <string.h>

#define USAGE "ebbtrain pull " PULL_OPERANDS

static ebb_status print_help(void)
{
    puts(USAGE
         " [FLAGS]\n  " PULL_SUMMARY "\n\n"
         "Results\n"
         "  --json                  print {\"path\": ...} in place of the path\n\n"
         "It then opens as hf:ORG/NAME, or hf:ORG/NAME/FILE. HF_HOME moves the cache, HF_TOKEN\n"
         "opens gated and private models, and HF_ENDPOINT names a mirror.");
    return EBB_OK;
}

static ebb_status pull(const struct arguments *arguments, ebb_error *error)
{
    struct printer printer;
    struct setup setup;
    char *path = NULL;
    printer_start(&printer, arguments);
    setup_start(&setup, arguments, &printer.listener);
    process_stop_on_signal();
    ebb_status status = setup_pull(&setup, arguments->model, &path, error);
    setup_close(&setup);
    if (status == EBB_OK && arguments->json)
        status = print_json(
            json_with(json_object(), &(struct json_member){"path", json_text(path)}, 1), error);
    else if (status == EBB_OK)
        print_line(stdout, "%s", path);
    free(path);
    return status;
}

ebb_status command_pull(char **words, bool help, ebb_error *error)
{
    struct arguments arguments = flags_defaults();
    const char *operands[2] = {NULL, NULL};
    for (size_t count = 0; *words; words++) {
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)
            help = true;
        else if (strcmp(*words, "--json") == 0)
            arguments.json = true;
        else if (**words == '-' || count == COUNT_OF(operands))
            return fail(error, EBB_INVALID, "unexpected argument %s: " USAGE, *words);
        else
            operands[count++] = *words;
    }
    if (help)
        return print_help();
    if (!operands[0])
        return fail(error, EBB_INVALID, "pull needs a model: " USAGE);
    char *name;
    if (asprintf(&name, "%s%s%s", operands[0], operands[1] ? "/" : "",
                 operands[1] ? operands[1] : "") < 0)
        return fail_memory(error);
    arguments.model = name;
    ebb_status status = pull(&arguments, error);
    free(name);
    return status;
}
