/* fine_tune MODEL PHOTOS RUN_DIR: trains on a folder for each class. Run it again to resume. */
#include <ebbtrain/fit.h>
#include <stdio.h>

static const char *const recipe[][2] = {
    {"new-head", "true"}, {"val", "0.25"},    {"epochs", "4"},  {"lr-schedule", "cosine"},
    {"batch", "4"},       {"budget", "256M"}, {"threads", "1"}, {"tile", "1M"}};

static bool show(void *stream, const struct ebb_event *event)
{
    if (event->kind >= EBB_EVENT_NOTE && event->kind <= EBB_EVENT_SUMMARY)
        fprintf(stream, "%s\n", event->text);
    return true; /* false would save a checkpoint and stop */
}

int main(int argc, char **argv)
{
    ebb_settings *settings = NULL;
    ebb_error error = {EBB_INVALID, "usage: fine_tune MODEL PHOTOS RUN_DIR"};
    bool failed = argc != 4 || ebb_settings_create(&settings, &error) ||
                  ebb_settings_set(settings, "data", argv[2], &error) ||
                  ebb_settings_set(settings, "run-dir", argv[3], &error);
    for (size_t i = 0; !failed && i < sizeof recipe / sizeof *recipe; i++)
        failed = ebb_settings_set(settings, recipe[i][0], recipe[i][1], &error);
    failed = failed || ebb_fit(argv[1], settings, show, stdout, &error);
    if (failed)
        fprintf(stderr, "fine_tune: %s\n", error.message);
    ebb_settings_destroy(settings);
    return failed;
}
