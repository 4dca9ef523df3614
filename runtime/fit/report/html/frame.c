/* The frame and the style that all pages share. */
#include "runtime/fit/report/html/markup.h"

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n";

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2430;--dim:#5b6675;--paper:#fff;--panel:#f2f4f7;"
    "--rule:#d9dee5;--compute:#3d7ec2;--replay:#eda52b;--stall:#cf3f45;--read:#2c9c7d;"
    "--write:#8c5cc4;--outside:#b7c0cc}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ee;--dim:#9aa6b5;--paper:#14181e;"
    "--panel:#1f252e;--rule:#333c48;--outside:#505b69}}\n"
    "body{font:15px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--paper);"
    "max-width:1040px;margin:0 auto;padding:12px 16px 40px}\n"
    "h1{font-size:24px;margin:12px 0 4px}h2{font-size:19px;margin:34px 0 4px}"
    "h3{font-size:15px;margin:14px 0 12px}h1,.name{overflow-wrap:anywhere}\n"
    "p{margin:4px 0 12px;color:var(--dim)}\n"
    "dl{display:grid;grid-template-columns:repeat(2,1fr);gap:8px}"
    "@media(min-width:560px){dl{grid-template-columns:repeat(3,1fr)}}"
    "dl div{background:var(--panel);border-radius:6px;padding:10px 12px}"
    "dt,small{color:var(--dim);font-size:13px}small{display:block}dd{margin:0}dd "
    "b{font-size:21px}\n"
    "figure{margin:16px 0 30px;padding:0 26px 0 64px}"
    "figure svg{display:block;overflow:visible}figure>svg+svg{margin-top:10px}\n"
    "text{font-size:12px;fill:var(--dim)}.left{text-anchor:end}.below{text-anchor:middle}"
    ".grid{stroke:var(--rule)}.lane{fill:var(--panel)}\n"
    "line.budget{stroke:var(--ink);stroke-dasharray:6 4}text.budget{fill:var(--ink)}\n"
    "path,circle,i{fill:currentColor}.compute{color:var(--compute)}.replay{color:var(--replay)}"
    ".stall{color:var(--stall)}.read{color:var(--read)}.write{color:var(--write)}"
    ".outside{color:var(--outside)}\n"
    ".tip{fill:transparent}.tip:hover{fill:#fff6}\n"
    "polyline{fill:none;stroke:currentColor;stroke-width:2;vector-effect:non-scaling-stroke}"
    "circle.chosen{fill:var(--paper);stroke:currentColor;stroke-width:3}\n"
    ".key{display:flex;flex-wrap:wrap;gap:2px 16px;font-size:13px;margin-top:-4px}"
    "i{display:inline-block;width:10px;height:10px;margin-right:5px;background:currentColor}\n"
    ".curves{display:grid;grid-template-columns:repeat(auto-fit,minmax(270px,1fr));gap:0 12px}\n"
    "summary{margin-top:20px;font-weight:600;cursor:pointer}.scroll{overflow-x:auto}table{border-"
    "collapse:collapse;width:100%;font-size:14px;"
    "font-variant-numeric:tabular-nums}\n"
    "th,td{padding:5px 8px;text-align:right;white-space:nowrap;border-bottom:1px solid var(--rule)}"
    "th{color:var(--dim);font-weight:500}th:first-child,td:first-child,.name{text-align:left}"
    "td.name{white-space:normal;width:70%;min-width:14em}tr.chosen{background:var(--panel);font-"
    "weight:600}\n";

void html_open_page(FILE *stream, const char *title, const char *more_style)
{
    fprintf(stream, "%s<style>\n%s%s</style>\n<title>ebbtrain: ", head, style, more_style);
    html_text(stream, label_of(title));
    fputs("</title>\n</head>\n<body>\n<h1>", stream);
    html_text(stream, label_of(title));
    fputs("</h1>\n", stream);
}

void html_open_fact(FILE *stream, const char *name, const char *value)
{
    fprintf(stream, "<div><dt>%s</dt><dd><b>%s</b><small>", name, value);
}

void html_close_fact(FILE *stream)
{
    fputs("</small></dd></div>\n", stream);
}
