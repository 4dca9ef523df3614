/* The confusion matrix. Of many classes it shows those with the most mistakes. */
#include "runtime/fit/folder/labels.h"
#include "runtime/fit/folder/page.h"
#include "runtime/fit/report/html/markup.h"

#include <inttypes.h>
#include <string.h>

#define MOST_SHOWN 40

struct shown {
    uint64_t labels[MOST_SHOWN]; /* ascending */
    size_t count;
    bool has_others;
};

/*
 * Ranks a class by its mistakes. A class that is not in the data ranks below one with no mistakes.
 */
static uint64_t claim_to_be_shown(const struct confusion *confusion, uint64_t label)
{
    const struct class_tally *tally = &confusion->tallies[label];
    return tally->labels - tally->correct + (tally->labels > 0);
}

static struct shown choose(const struct confusion *confusion)
{
    struct shown shown = {.has_others = confusion->classes > MOST_SHOWN};
    for (uint64_t label = 0; label < confusion->classes; label++) {
        size_t least = 0;
        for (size_t i = 1; i < shown.count; i++)
            if (claim_to_be_shown(confusion, shown.labels[i]) <=
                claim_to_be_shown(confusion, shown.labels[least]))
                least = i;
        if (shown.count == MOST_SHOWN &&
            claim_to_be_shown(confusion, label) > claim_to_be_shown(confusion, shown.labels[least]))
            memmove(shown.labels + least, shown.labels + least + 1,
                    (--shown.count - least) * sizeof *shown.labels);
        if (shown.count < MOST_SHOWN)
            shown.labels[shown.count++] = label;
    }
    return shown;
}

static void print_name(FILE *stream, const char *scope, struct label name)
{
    fprintf(stream, "<th scope=\"%s\" title=\"", scope);
    html_text(stream, name);
    fputs("\"><span>", stream);
    html_text(stream, name);
    fputs("</span></th>", stream);
}

static void print_cell(FILE *stream, uint64_t count, uint64_t total, bool is_right)
{
    if (count == 0)
        fputs("<td></td>", stream);
    else
        fprintf(stream, "<td class=\"%s\" style=\"--share:%.2f\">%" PRIu64 "</td>",
                is_right ? "right" : "wrong", 0.08 + 0.62 * (double)count / (double)total, count);
}

static void print_row(FILE *stream, const struct run_page *page, const struct shown *shown,
                      uint64_t truth)
{
    const struct class_tally *tally = &page->findings->confusion.tallies[truth];
    uint64_t others = tally->labels;
    fputs("<tr>", stream);
    print_name(stream, "row", labels_name(page->setup, truth));
    for (size_t i = 0; i < shown->count; i++) {
        uint64_t count = confusion_count(&page->findings->confusion, truth, shown->labels[i]);
        print_cell(stream, count, tally->labels, shown->labels[i] == truth);
        others -= count;
    }
    if (shown->has_others)
        print_cell(stream, others, tally->labels, false);
    if (tally->labels)
        fprintf(stream, "<td>%.0f%%</td></tr>\n",
                100 * (double)tally->correct / (double)tally->labels);
    else
        fputs("<td></td></tr>\n", stream);
}

static void print_caption(FILE *stream, const struct run_page *page, const struct shown *shown)
{
    const struct confusion *confusion = &page->findings->confusion;
    fprintf(stream,
            "<h2>Confusion matrix</h2>\n<p>The saved model on the %s data. A row is the true "
            "class, and a column the predicted one.",
            page->test->samples ? "test" : "validation");
    if (confusion->stride > 1)
        fprintf(stream, " One pixel in %" PRIu64 " is counted.", confusion->stride);
    if (shown->has_others)
        fprintf(stream, " Of %" PRIu64 " classes, these %d have the most mistakes.",
                confusion->classes, MOST_SHOWN);
    if (confusion->lacks_mistakes)
        fputs(" There are too many kinds of mistake to count each, so some are under the others.",
              stream);
    fputs("</p>\n", stream);
}

void run_page_print_matrix(FILE *stream, const struct run_page *page)
{
    if (page->findings->confusion.classes == 0)
        return;
    struct shown shown = choose(&page->findings->confusion);
    print_caption(stream, page, &shown);
    fputs("<div class=\"scroll\"><table class=\"matrix\">\n<thead><tr><th></th>", stream);
    for (size_t i = 0; i < shown.count; i++)
        print_name(stream, "col", labels_name(page->setup, shown.labels[i]));
    fprintf(stream, "%s<th scope=\"col\">Recall</th></tr></thead>\n<tbody>\n",
            shown.has_others ? "<th scope=\"col\">Others</th>" : "");
    for (size_t i = 0; i < shown.count; i++)
        print_row(stream, page, &shown, shown.labels[i]);
    fputs("</tbody></table></div>\n", stream);
}
