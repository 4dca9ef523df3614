/* `ebbtrain COMMAND --help`, from which the manual page and completion are made too. */
#ifndef TOOLS_HELP_H
#define TOOLS_HELP_H

/* `use` is one of enum ebb_use. */
void help_print_flags(unsigned use);

#endif
