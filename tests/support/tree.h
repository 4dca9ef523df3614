/* File trees that stand for /sys, /proc and /dev. */
#ifndef TESTS_SUPPORT_TREE_H
#define TESTS_SUPPORT_TREE_H

#include "tests/support/test.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Starts an empty tree, and has the library look there. */
static inline const char *tree_start(const char *name)
{
    REQUIRE(setenv("EBB_SENSOR_ROOT", test_path(name), 1) == 0);
    return test_path(name);
}

/* The path of `name` in a folder of the tree, with the folders above it made. */
static inline const char *tree_path(const char *folder, const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", getenv("EBB_SENSOR_ROOT"), folder, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return path;
}

/* `files` is like "name=package-0,energy_uj=12". */
static inline void tree_write(const char *folder, const char *files)
{
    char name[64], text[64];
    for (int used; sscanf(files, "%63[^=]=%63[^,]%n", name, text, &used) == 2;) {
        FILE *file = fopen(tree_path(folder, name), "w");
        REQUIRE(file);
        fprintf(file, "%s\n", text);
        fclose(file);
        files += used + (files[used] == ',');
    }
}

#endif
