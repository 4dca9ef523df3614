/* A libFuzzer target for chat templates. It parses one and renders a chat with it. */
#include "data/jinja/jinja.h"

static const char variables_text[] =
    "{\"chat\": [{\"role\": \"user\", \"content\": \" Gr\\u00fc\\u00dfe \\n\"},"
    " {\"role\": \"assistant\", \"content\": \"<a>b</a>c\", \"calls\": [{\"x\": 1e-7}]}],"
    " \"tool\": {\"z\": [1, 2.5, null, true], \"a\": {\"q\": \"\\ud83d\\ude00\\u0001\"}}}";

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    struct jinja *jinja;
    ebb_error error = {0};
    char *text = NULL;
    size_t length;
    ebb_status status = jinja_parse((struct text){(const char *)bytes, count}, &jinja, &error);
    if (status == EBB_OK) {
        json_t *variables = json_loads(variables_text, 0, NULL);
        struct jinja_request request = {variables, 20240229, 4 * MIB, .most_steps = 50000};
        status = jinja_render(jinja, &request, &text, &length, &error);
        json_decref(variables);
    }
    if (status == EBB_OK ? !text_is_utf8((struct text){text, length}) : !error.message[0])
        abort();
    free(text);
    jinja_free(jinja);
    return 0;
}
