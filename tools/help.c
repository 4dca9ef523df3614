#include "tools/help.h"

#include "options/table.h"

#include <stdio.h>
#include <string.h>

static const char *const group_titles[] = {"Input",       "Generating",     "Limits",
                                           "Planning",    "Storage",        "Training",
                                           "Fine-tuning", "Several boards", "Results"};

static void print_flag(const struct flag *flag)
{
    printf("  %s %-*s %s", flag->name, 22 - (int)strlen(flag->name), flag->value ? flag->value : "",
           flag->help);
    for (size_t i = 0; flag->choices == solver_names && solver_names[i]; i++)
        printf("%s %s", i ? "," : "", solver_names[i]);
    if (flag->default_text)
        printf("%s(default: %s)", *flag->help ? " " : "", flag->default_text);
    putchar('\n');
}

void help_print_flags(unsigned use)
{
    const struct flag *previous = NULL;
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!(flag->uses & use))
            continue;
        if (!previous || previous->group != flag->group)
            printf("\n%s\n", group_titles[flag->group]);
        print_flag(flag);
        previous = flag;
    }
    puts("\nSizes take K, M or G, which are binary.");
}
