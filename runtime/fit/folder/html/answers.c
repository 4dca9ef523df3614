/* The page's prompts, with a language model's answers before and after. */
#include "runtime/fit/folder/page.h"
#include "runtime/fit/report/html/markup.h"

#include <string.h>

/* A label is one short line, so a text goes out as many. */
static void print_lines(FILE *stream, const char *text)
{
    while (*text) {
        struct label piece;
        size_t length = MIN(strcspn(text, "\n"), sizeof piece.text - 1);
        while (((unsigned char)text[length] & 0xc0) == 0x80)
            length--;
        snprintf(piece.text, sizeof piece.text, "%.*s", (int)length, text);
        html_text(stream, label_of(piece.text));
        text += length;
        if (*text == '\n')
            fputc(*text++, stream);
    }
}

void run_page_print_answers(FILE *stream, const struct run_page *page)
{
    static const char *const titles[ANSWER_COLUMNS] = {"Prompt", "In the data", "Before", "After"};
    const struct answers *answers = page->answers;
    if (!answers->texts[0][ANSWER_AFTER])
        return;
    fprintf(stream,
            "<h2>Answers</h2>\n<p>Prompts from the %s data, answered greedily by the model that "
            "the run started from and by the saved one.</p>\n",
            answers->data_name);
    for (size_t row = 0; row < answers->count && answers->texts[row][ANSWER_AFTER]; row++) {
        fputs("<table class=\"answers\">\n", stream);
        for (enum answer_column column = 0; column < ANSWER_COLUMNS; column++) {
            if (!answers->texts[row][column])
                continue;
            fprintf(stream, "<tr><th scope=\"row\">%s</th><td dir=\"auto\">", titles[column]);
            print_lines(stream, answers->texts[row][column]);
            fputs("</td></tr>\n", stream);
        }
        fputs("</table>\n", stream);
    }
}
