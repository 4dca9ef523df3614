/* The subcommands. Each is a file in this folder and a row of the table in main.c. Those that the
 * library runs too are in runtime/fit/jobs/. */
#ifndef TOOLS_COMMANDS_COMMANDS_H
#define TOOLS_COMMANDS_COMMANDS_H

#include "runtime/fit/setup/setup.h"
#include "tools/console.h"
#include "tools/printer.h"

/* The setup has its options, and nothing open. The caller closes it. */
ebb_status command_inspect(struct setup *setup, ebb_error *error);
ebb_status command_profile(struct setup *setup, ebb_error *error);
ebb_status command_plan(struct setup *setup, ebb_error *error);
ebb_status command_train(struct setup *setup, ebb_error *error);
ebb_status command_export(struct setup *setup, ebb_error *error);

/* This one has operands of its own, and takes the words after its name. */
#define PULL_OPERANDS "ORG/NAME [FILE]"
#define PULL_SUMMARY "download a model or an adapter from Hugging Face"
ebb_status command_pull(char **words, bool help, ebb_error *error);

#endif
