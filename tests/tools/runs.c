#include "tests/tools/runs.h"

#include "base/random.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FEATURES 11

json_t *read_metrics(const char *path)
{
    char *text = read_file(path, NULL);
    json_t *lines = json_array();
    for (const char *line = text, *end; *line; line = end + 1) {
        REQUIRE((end = strchr(line, '\n')) != NULL);
        json_t *value = json_loadb(line, (size_t)(end - line), 0, NULL);
        REQUIRE(json_object_del(value, "seconds") == 0);
        json_array_append_new(lines, value);
    }
    free(text);
    return lines;
}

bool same_metrics(const char *path, const char *other_path)
{
    json_t *lines = read_metrics(path), *others = read_metrics(other_path);
    bool is_same = json_array_size(lines) > 0 && json_equal(lines, others);
    json_decref(lines);
    json_decref(others);
    return is_same;
}

bool file_holds(const char *path, const char *words)
{
    char *text = read_file(path, NULL);
    bool holds = strstr(text, words) != NULL;
    free(text);
    return holds;
}

pid_t launch_until(const char *arguments, const char *words, int *out_descriptor)
{
    int ends[2];
    REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
    /* With a small pipe, the run cannot get far ahead of its reader. */
    fcntl(ends[0], F_SETPIPE_SZ, 4096);
    pid_t child = launch_start(&(struct launch){.out_descriptor = ends[1]}, arguments);
    close(ends[1]);
    *out_descriptor = ends[0];
    char line[2048] = "";
    for (size_t length = 0; !strstr(line, words) && read(ends[0], line + length, 1) == 1;) {
        length = line[length] == '\n' ? 0 : (length + 1) % (sizeof line - 1);
        line[length] = '\0';
    }
    return child;
}

const struct outcome *launch_drain(pid_t child, int out_descriptor)
{
    char rest[4096];
    while (read(out_descriptor, rest, sizeof rest) > 0)
        continue;
    close(out_descriptor);
    return launch_finish(child);
}

void write_noise(const char *folder, size_t samples, int64_t classes, uint64_t seed)
{
    float *x = calloc(samples * FEATURES, sizeof *x);
    int64_t *y = calloc(samples, sizeof *y);
    REQUIRE(x && y);
    for (size_t i = 0; i < samples * FEATURES; i++)
        x[i] = random_normal(seed, i);
    for (size_t i = 0; i < samples; i++)
        y[i] = (int64_t)((i ? random_bits(~seed, i) : (uint64_t)classes - 1) % (uint64_t)classes);
    char path[256], shape[64];
    mkdir(test_path(folder), 0777);
    snprintf(path, sizeof path, "%s/x.npy", folder);
    snprintf(shape, sizeof shape, "%zu, %d", samples, FEATURES);
    write_npy(path, "<f4", shape, x, samples * FEATURES * sizeof *x);
    snprintf(path, sizeof path, "%s/y.npy", folder);
    snprintf(shape, sizeof shape, "%zu,", samples);
    write_npy(path, "<i8", shape, y, samples * sizeof *y);
    free(x);
    free(y);
}

void copy_fixture(const char *from_and_to)
{
    char line[128];
    enter_test_folder();
    snprintf(line, sizeof line, "-r fixtures/%s", from_and_to);
    REQUIRE(!launch_finish(launch_start(&(struct launch){"cp", .is_system = true}, line))->status);
}
