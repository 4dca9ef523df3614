/* The ebbtrain command: finds the subcommand, runs it, and turns its status into an exit status. */
#include "base/libraries.h"
#include "base/tally.h"
#include "runtime/fit/jobs/jobs.h"
#include "tools/client/client.h"
#include "tools/cluster.h"
#include "tools/commands/commands.h"
#include "tools/console.h"
#include "tools/help.h"
#include "tools/process.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum needs { NEEDS_MODEL = 1, NEEDS_DATA = 2 };

struct command {
    const char *name;
    const char *operands;
    const char *summary;
    unsigned use;
    unsigned needs;
    ebb_status (*run)(struct setup *setup, ebb_error *error);
};

static const struct command commands[] = {
    {"inspect", "MODEL", "inputs, parameters, unsupported nodes, least budget", EBB_FOR_INSPECT,
     NEEDS_MODEL, command_inspect},
    {"profile", "[MODEL]", "measure this board, and this model's tasks", EBB_FOR_PROFILE, 0,
     command_profile},
    {"plan", "MODEL | PROBLEM.json", "solve for a schedule and report its cost", EBB_FOR_PLAN,
     NEEDS_MODEL, command_plan},
    {"train", "MODEL --data PATH", "train inside the budget, and keep the result", EBB_FOR_TRAIN,
     NEEDS_MODEL | NEEDS_DATA, command_train},
    {"eval", "MODEL --data PATH", "measure loss and accuracy", EBB_FOR_EVAL,
     NEEDS_MODEL | NEEDS_DATA, eval_run},
    {"predict", "MODEL --data PATH [--out FILE]",
     "print classes, or write the first output as .npy", EBB_FOR_PREDICT, NEEDS_MODEL | NEEDS_DATA,
     predict_run},
    {"generate", "MODEL --prompt TEXT", "print a language model's answer", EBB_FOR_GENERATE,
     NEEDS_MODEL, generate_run},
    {"export", "RUN_DIR --out FILE", "make a model from a run's checkpoint", EBB_FOR_EXPORT, 0,
     command_export},
};

static void print_overview(FILE *stream)
{
    fputs("ebbtrain trains a neural network inside a RAM budget.\n\n", stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  ebbtrain %-8s %-30s %s\n", commands[i].name, commands[i].operands,
                commands[i].summary);
    fprintf(stream, "  ebbtrain %-8s %-30s %s\n", "pull", PULL_OPERANDS, PULL_SUMMARY);
    fprintf(stream, "  ebbtrain %-8s %-30s %s\n", "job", "submit | list | status | ...",
            "train in the background, through ebbtraind");
    fputs("\nMODEL is a Hugging Face or timm folder, a GGUF or ONNX file, hf:ORG/NAME for one\n"
          "on the hub, or zoo:NAME for a built-in architecture with fresh weights.\n"
          "`ebbtrain COMMAND --help` lists a command's flags. To try it:\n\n"
          "  ebbtrain train zoo:resnet18 --data synthetic --budget 256M\n",
          stream);
}

static ebb_status find_command(const char *name, const struct command **command, ebb_error *error)
{
    error_set(error, EBB_INVALID, "unknown command %s; the commands are", name);
    for (*command = commands; *command < commands + COUNT_OF(commands); ++*command) {
        if (strcmp((*command)->name, name) == 0)
            return EBB_OK;
        error_append(error, "%s %s", *command == commands ? "" : ",", (*command)->name);
    }
    error_append(error, ", pull, job");
    return EBB_INVALID;
}

static ebb_status print_help(const struct command *command)
{
    printf("ebbtrain %s %s [FLAGS]\n  %s\n", command->name, command->operands, command->summary);
    help_print_flags(command->use);
    return EBB_OK;
}

/*
 * Warns of MPI ranks that run without --cluster. On separate boards nothing else would show that
 * each trains a model of its own.
 */
static void note_unjoined_ranks(void)
{
    const char *rank = getenv("PMIX_RANK");
    if (rank && strcmp(rank, "1") == 0)
        print_line(stderr, "note: mpirun started several ranks, and each works alone. They share a "
                           "run only with train --cluster");
}

static ebb_status run_command(const struct command *command, const struct arguments *arguments,
                              ebb_error *error)
{
    TRY(flags_check(arguments, command->use, command->name, error));
    const char *missing = command->needs & NEEDS_MODEL && !arguments->model ? "a model"
                          : command->needs & NEEDS_DATA && !arguments->data && !arguments->text
                              ? "--data"
                              : NULL;
    if (missing)
        return fail(error, EBB_INVALID, "%s needs %s: ebbtrain %s %s", command->name, missing,
                    command->name, command->operands);

    struct printer printer;
    printer_start(&printer, arguments);
    if (arguments->cluster) {
        process_drop_stalled_output_on_signal(); /* on Ctrl-C, mpirun stops reading at once */
        return cluster_run(arguments, &printer.listener, command->run, error);
    }
    note_unjoined_ranks();
    if (arguments->sensor_root)
        TRY(process_use_sensor_root(arguments->sensor_root, error));
    struct setup setup;
    setup_start(&setup, arguments, &printer.listener);
    ebb_status status = command->run(&setup, error);
    setup_close(&setup);
    return status;
}

static ebb_status dispatch(char **words, ebb_error *error)
{
    if (strcmp(words[0], "--version") == 0) {
        printf("ebbtrain %s\n", ebb_version());
        return EBB_OK;
    }
    bool help = strcmp(words[0], "help") == 0 || strcmp(words[0], "--help") == 0 ||
                strcmp(words[0], "-h") == 0;
    if (help && !*++words) {
        print_overview(stdout);
        return EBB_OK;
    }

    if (strcmp(words[0], "job") == 0)
        return command_job(words + 1, help, error);
    if (strcmp(words[0], "pull") == 0)
        return command_pull(words + 1, help, error);

    const struct command *command;
    TRY(find_command(words[0], &command, error));
    struct arguments arguments;
    ebb_status status = flags_parse(words + 1, &arguments, error);
    arguments.budget_includes_host = true;
    if (status == EBB_OK)
        status =
            help || arguments.help ? print_help(command) : run_command(command, &arguments, error);
    flags_free(&arguments);
    return status;
}

int main(int argc, char **argv)
{
    ebb_set_spelling(EBB_SPELL_AS_FLAGS);
    /* A closed pipe or a limit on file size then fails one write, and the run can tidy up. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    console_open();
    tally_adopt_process();
    process_refuse_forced_huge_pages();
    release_library_pages(0);
    if (argc < 2) {
        print_overview(stderr);
        return EBB_INVALID;
    }

    ebb_error error = {0};
    ebb_status status = dispatch(argv + 1, &error);
    if (status == EBB_OK)
        status = console_finish(&error);
    if (status == EBB_OK)
        return 0;
    if (error.message[0])
        print_line(stderr, "ebbtrain: %s", error.message);
    return status == EBB_INVALID || status == EBB_NO_PLAN ? (int)status : EBB_FAILED;
}
