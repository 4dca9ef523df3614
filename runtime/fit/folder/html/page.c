/* The page's summary. */
#include "runtime/fit/folder/page.h"

#include "base/output.h"
#include "options/settings.h"
#include "runtime/fit/report/html/markup.h"
#include "runtime/fit/setup/hub.h"

#include <inttypes.h>
#include <math.h>

static const char style[] =
    ".answers{margin-bottom:20px}.answers th{width:7em;vertical-align:top}.answers "
    "td{text-align:left;"
    "white-space:pre-wrap;overflow-wrap:anywhere}\n"
    ".matrix{width:auto;font-size:13px}.matrix td,.matrix th{text-align:center;padding:4px 6px;"
    "min-width:20px}\n"
    ".matrix thead th{vertical-align:bottom}.matrix thead span{writing-mode:vertical-rl;"
    "transform:rotate(180deg);max-height:12em}\n"
    ".matrix span{display:inline-block;max-width:16em;overflow:hidden;text-overflow:ellipsis;"
    "vertical-align:bottom;unicode-bidi:isolate}\n"
    ".matrix tbody th{text-align:right}.matrix .right{background:rgba(44,156,125,var(--share))}"
    ".matrix .wrong{background:rgba(207,63,69,var(--share))}\n"
    ".mean{color:var(--ink)}polyline.mean{stroke-width:3}.true{color:#19c24d}.found{color:#ff7a00}"
    "\n"
    ".photos{display:grid;grid-template-columns:repeat(auto-fill,minmax(150px,1fr));gap:16px 12px;"
    "list-style:none;padding:0;overflow-wrap:anywhere}"
    ".boxed{grid-template-columns:repeat(auto-fill,minmax(280px,1fr))}\n"
    ".photos div{position:relative;aspect-ratio:4/3;background:var(--panel);margin-bottom:4px}"
    ".photos img,.photos svg{position:absolute;width:100%;height:100%;object-fit:contain}\n"
    ".photos rect{fill:transparent;stroke:currentColor;stroke-width:1.5;"
    "vector-effect:non-scaling-stroke}.crowd{stroke-dasharray:3 3}\n";

static void print_score(FILE *stream, const char *name, const struct score *score)
{
    if (!score->samples)
        return;
    bool has_accuracy = !isnan(score->accuracy);
    struct short_text value;
    if (score->boxes.labels) {
        snprintf(value.text, sizeof value.text, "%.3f", score->map50);
        html_open_fact(stream, name, value.text);
        fprintf(stream, "mAP50, with mAP %.3f and loss %.4g, on %" PRIu64 " photo%s%s", score->map,
                score->loss, score->samples, plural(score->samples),
                score->boxes.hits ? "" : ". The detector finds nothing");
        html_close_fact(stream);
        return;
    }
    snprintf(value.text, sizeof value.text, has_accuracy ? "%.2f%%" : "%.4g",
             has_accuracy ? 100 * score->accuracy : score->loss);
    html_open_fact(stream, name, value.text);
    fprintf(stream, has_accuracy ? "accuracy, and loss %.4g," : "loss", score->loss);
    fprintf(stream, " on %" PRIu64 " sample%s", score->samples, plural(score->samples));
    html_close_fact(stream);
}

static void print_facts(FILE *stream, const struct run_page *page)
{
    const struct run_progress *progress = page->progress;
    struct short_text value;
    fputs("<dl>\n", stream);
    snprintf(value.text, sizeof value.text, "%" PRIu64, progress->steps_done);
    html_open_fact(stream, "Steps", value.text);
    fprintf(stream, "of %" PRIu64 ", in epoch %" PRIu64 "; last loss %.4g", page->steps,
            progress->last_epoch, progress->last_loss);
    html_close_fact(stream);
    print_score(stream, "Validation", &progress->validation);
    if (progress->best_step) {
        struct best_score best = run_progress_best(progress);
        char title[48];
        snprintf(title, sizeof title, "%s %s", best.rises ? "Highest" : "Lowest", best.name);
        snprintf(value.text, sizeof value.text, "%.4g", best.value);
        html_open_fact(stream, title, value.text);
        fprintf(stream, "after step %" PRIu64, progress->best_step);
        html_close_fact(stream);
    }
    print_score(stream, "Test", page->test);
    fputs("</dl>\n", stream);
}

static ebb_status print_page(FILE *stream, const struct run_page *page, ebb_error *error)
{
    const struct arguments *arguments = page->setup->arguments;
    size_t bytes;
    char *settings = flags_settings(arguments, &bytes);
    if (!settings)
        return fail_memory(error);
    html_open_page(stream, setup_model_name(page->setup), style);
    fputs("<p class=\"name\">Trained on ", stream);
    html_text(stream, label_of(arguments->data));
    FOR_EACH_SETTING(word, settings)
    {
        fputs(word == settings ? " with <code>" : " <code>", stream);
        html_text(stream, label_of(word));
        fputs("</code>", stream);
    }
    free(settings);
    fputs("</p>\n", stream);
    print_facts(stream, page);
    TRY(run_page_print_curves(stream, page, error));
    run_page_print_answers(stream, page);
    run_page_print_matrix(stream, page);
    run_page_print_precision(stream, page);
    run_page_print_worst(stream, page);
    fputs("</body>\n</html>\n", stream);
    return EBB_OK;
}

ebb_status run_page_write(const struct run_page *page, const char *path, ebb_error *error)
{
    struct output file;
    ebb_status status = output_open_stream(path, &file, error);
    if (status == EBB_OK)
        status = print_page(file.stream, page, error);
    if (status == EBB_OK)
        status = output_commit(&file, error);
    output_close(&file);
    return status;
}
