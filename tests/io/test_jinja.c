/* The subset of Jinja: what it prints, what it refuses, and its limits. */
#include "data/jinja/jinja.h"
#include "tests/support/test.h"

static ebb_status render(const char *source, json_t *variables, char **text)
{
    struct jinja *jinja;
    *text = NULL;
    TRY(jinja_parse((struct text){source, strlen(source)}, &jinja, &test_error));
    struct jinja_request request = {variables, 20240229, 16 * MIB, .most_steps = 1000000};
    ebb_status status = jinja_render(jinja, &request, text, &(size_t){0}, &test_error);
    jinja_free(jinja);
    return status;
}

static void check_prints(const char *source, json_t *variables, const char *wanted)
{
    char *text;
    ebb_status status = render(source, variables, &text);
    CHECK(status == EBB_OK && !strcmp(text, wanted), "%s\ngives %s\nand not %s", source,
          text ? text : test_error.message, wanted);
    free(text);
}

static void templates_print_what_jinja_prints(void)
{
    json_t *fixture = json_load_file(fixture_path("chats/jinja.json"), 0, NULL);
    const json_t *cases = json_object_get(fixture, "cases");
    REQUIRE(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *pair = json_array_get(cases, i);
        check_prints(json_string_value(json_array_get(pair, 0)),
                     json_object_get(fixture, "variables"),
                     json_string_value(json_array_get(pair, 1)));
    }
    json_decref(fixture);
}

static void the_date_is_the_requests(void)
{
    json_t *none = json_object();
    check_prints("{{ strftime_now('%a %d %b %Y %H:%M') }}", none, "Thu 29 Feb 2024 00:00");
    json_decref(none);
}

static void check_refused(const char *source, ebb_status status, const char *words)
{
    char *text;
    json_t *none = json_object();
    CHECK_FAILS(render(source, none, &text), status, words);
    free(text);
    json_decref(none);
}

static void the_rest_is_refused_by_name_and_line(void)
{
    static const char *const cases[][2] = {
        {"\n{% include 'x' %}", "line 2: the tag 'include' is not supported"},
        {"\n\n{{ 1 | wordwrap }}", "line 3: the filter 'wordwrap' is not supported"},
        {"{{ 1 is escaped }}", "the test 'escaped'"},
        {"{{ 'a'.zfill(3) }}", "the string method 'zfill'"},
        {"{{ [].append(1) }}", "the method 'append' of a list"},
        {"{{ 'a'.startswith('a', 1) }}", "'startswith' has an argument"},
        {"{{ 1 | tojson(colour=1) }}", "'tojson' has an argument"},
        {"{{ '%5.2f' % 1 }}", "the format '%5.2f'"},
        {"{{ lipsum() }}", "'lipsum' is undefined"},
        {"{{ 'a' + missing }}", "'missing' is undefined"},
        {"{{ 'a' + 1 }}", "an integer"},
        {"{{ raise_exception('no such role') }}", "it says \"no such role\""},
        {"{{ 1 // 0 }}", "divides by zero"},
        {"{{ 2 ** 64 }}", "more than 64 bits"},
        {"{% for a in [] recursive %}{% endfor %}", "'recursive'"},
        {"{% break %}", "outside a loop"},
        {"{% if 1 %}{% endfor %}", "'endfor' where it needs endif"},
        {"{% if 1 %}", "ends where it needs endif"},
        {"{{ 'a }}", "a string has no end"},
        {"\xff", "not UTF-8"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_refused(cases[i][0], EBB_INVALID, cases[i][1]);
}

static void time_depth_and_size_have_limits(void)
{
    check_refused(
        "{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        EBB_INVALID, "too many steps");
    check_refused("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", EBB_INVALID, "256 deep");
    check_refused("{% set n = namespace(s='a') %}{% for a in range(99) %}{% set n.s = n.s + n.s %}"
                  "{% endfor %}",
                  EBB_NO_PLAN, "more than 16 MiB");
    check_refused("{{ range(999999) }}", EBB_INVALID, "more than 100000");
    static char source[JINJA_MAX_SOURCE_BYTES + 2] = "{{";
    memset(source + 2, '(', 1000);
    memcpy(source + 1002, "}}", 3);
    check_refused(source, EBB_INVALID, "64 deep");
    memset(source, 'a', sizeof source - 1);
    check_refused(source, EBB_INVALID, "longer than 256 KiB");
}

TEST_MAIN(TEST(templates_print_what_jinja_prints), TEST(the_date_is_the_requests),
          TEST(the_rest_is_refused_by_name_and_line), TEST(time_depth_and_size_have_limits))
