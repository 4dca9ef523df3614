/* Requests by libcurl, and checksums by libcrypto. Redirects are followed here, for the token's
 * sake. */
#include "model/formats/hub/download/http.h"

#include <curl/curl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MOST_REDIRECTS 10
#define CONNECT_SECONDS 20L
#define SILENT_SECONDS 60L
#define MOST_IGNORED_BYTES (1 << 20) /* of the body of a redirect or of an error */

struct exchange {
    const struct http_request *request;
    struct http_reply *reply;
    size_t ignored_bytes;
};

/* ---- Answers ---- */

/* Copies a header's value without its quotes, or the "W/" of a weak etag, unless `to` has one. */
static void take_text(const char *line, const char *name, char *to, size_t capacity)
{
    if (*to || strncasecmp(line, name, strlen(name)) != 0)
        return;
    const char *value = line + strlen(name);
    value += strspn(value, " \t");
    value += strncmp(value, "W/", 2) == 0 ? 2 : 0;
    value += *value == '"';
    snprintf(to, capacity, "%.*s", (int)strcspn(value, "\" \r\n"), value);
}

static void take_number(const char *line, const char *name, int64_t *to)
{
    char digits[19] = "";
    take_text(line, name, digits, sizeof digits);
    if (*to < 0 && *digits >= '0' && *digits <= '9')
        *to = strtoll(digits, NULL, 10);
}

static size_t take_header(char *bytes, size_t size, size_t count, void *context)
{
    struct http_reply *reply = ((struct exchange *)context)->reply;
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)(size * count), bytes);
    if (strncmp(line, "HTTP/", 5) == 0) {
        reply->status = strtol(line + strcspn(line, " "), NULL, 10);
        reply->bytes = reply->range_start = reply->retry_seconds = -1;
        *reply->etag = '\0';
    }
    take_text(line, "x-repo-commit:", reply->commit, sizeof reply->commit);
    take_text(line, "x-linked-etag:", reply->linked_etag, sizeof reply->linked_etag);
    take_text(line, "x-error-code:", reply->error_code, sizeof reply->error_code);
    take_text(line, "etag:", reply->etag, sizeof reply->etag);
    take_number(line, "x-linked-size:", &reply->linked_bytes);
    take_number(line, "content-length:", &reply->bytes);
    take_number(line, "content-range: bytes", &reply->range_start);
    take_number(line, "retry-after:", &reply->retry_seconds);
    return size * count;
}

static size_t take_body(char *bytes, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    const struct http_request *request = exchange->request;
    size_t length = size * count;
    if (exchange->reply->status / 100 != 2)
        return (exchange->ignored_bytes += length) <= MOST_IGNORED_BYTES ? length : 0;
    return request->receive(request->context, exchange->reply, bytes, length) ? length : 0;
}

static int tick(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    const struct http_request *request = ((struct exchange *)context)->request;
    return !request->goes_on(request->context);
}

/* ---- Requests ---- */

struct origin {
    char text[320]; /* scheme://host:port, or "" */
};

static struct origin origin_of(const char *text)
{
    struct origin origin = {""};
    char *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *url = curl_url();
    if (url && !curl_url_set(url, CURLUPART_URL, text, 0) &&
        !curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) &&
        !curl_url_get(url, CURLUPART_HOST, &host, 0) &&
        !curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) && strlen(host) < 256)
        snprintf(origin.text, sizeof origin.text, "%s://%s:%s", scheme, host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(url);
    return origin;
}

static bool has_scheme(const struct origin *origin, const char *scheme)
{
    return strncmp(origin->text, scheme, strlen(scheme)) == 0;
}

static enum http_outcome perform(CURL *curl, const char *url, const char *token,
                                 struct exchange *exchange)
{
    char range[32], reason[CURL_ERROR_SIZE] = "";
    const struct http_request *request = exchange->request;
    snprintf(range, sizeof range, "%llu-", (unsigned long long)request->offset);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!request->receive);
    curl_easy_setopt(curl, CURLOPT_RANGE, request->offset ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, exchange);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    if (code == CURLE_OK)
        return HTTP_ANSWERED;
    snprintf(exchange->reply->failure, sizeof exchange->reply->failure, "%s",
             *reason ? reason : curl_easy_strerror(code));
    bool is_broken = code == CURLE_PARTIAL_FILE || code == CURLE_RECV_ERROR ||
                     code == CURLE_SEND_ERROR || code == CURLE_GOT_NOTHING ||
                     code == CURLE_OPERATION_TIMEDOUT || code == CURLE_HTTP2 ||
                     code == CURLE_HTTP2_STREAM;
    return is_broken ? HTTP_BROKEN : HTTP_FAILED;
}

static enum http_outcome refuse(struct http_reply *reply, const char *reason)
{
    snprintf(reply->failure, sizeof reply->failure, "%s", reason);
    return HTTP_FAILED;
}

static enum http_outcome send_request(struct http_session *session,
                                      const struct http_request *request, struct http_reply *reply)
{
    CURL *curl = session;
    *reply = (struct http_reply){.linked_bytes = -1, .retry_seconds = -1};
    struct exchange exchange = {request, reply};
    const struct origin home = origin_of(request->url);
    const char *token = request->token;
    char *url = (char *)request->url;
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        struct origin origin = origin_of(url);
        if (!has_scheme(&origin, "https:") &&
            !(has_scheme(&origin, "http:") && has_scheme(&home, "http:")))
            return refuse(reply, redirects ? "it redirects to an address that is not https"
                                           : "that is no http or https address");
        if (strcasecmp(origin.text, home.text) != 0)
            token = NULL;
        enum http_outcome outcome = perform(curl, url, token, &exchange);
        bool is_described = !request->receive && *reply->linked_etag && reply->linked_bytes >= 0;
        if (outcome != HTTP_ANSWERED || reply->status / 100 != 3 || is_described ||
            curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &url) != CURLE_OK || !url)
            return outcome;
    }
    return refuse(reply, "it redirects too often");
}

/* libcurl reads the variables for proxies itself, but leaves those for certificates to programs. */
static void trust_as_told(CURL *curl)
{
    static const char *const names[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};
    const char *value;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if ((value = getenv(names[i])) && *value)
            curl_easy_setopt(curl, CURLOPT_CAINFO, value);
    if ((value = getenv("SSL_CERT_DIR")) && *value)
        curl_easy_setopt(curl, CURLOPT_CAPATH, value);
}

static struct http_session *open_session(void)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        return NULL;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ebbtrain/" EBB_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    /* HTTP/2 would buffer many MiB while the card is slow. */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, SILENT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, tick);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    trust_as_told(curl);
    return curl;
}

static void close_session(struct http_session *session)
{
    curl_easy_cleanup(session);
}

/* ---- Checksums ---- */

static struct checksum *checksum_start(bool is_sha256)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (context && EVP_DigestInit_ex(context, is_sha256 ? EVP_sha256() : EVP_sha1(), NULL))
        return (struct checksum *)context;
    EVP_MD_CTX_free(context);
    return NULL;
}

static void checksum_add(struct checksum *checksum, const void *bytes, size_t count)
{
    EVP_DigestUpdate((EVP_MD_CTX *)checksum, bytes, count);
}

static void checksum_finish(struct checksum *checksum, char text[CHECKSUM_CHARS])
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned count = 0;
    EVP_DigestFinal_ex((EVP_MD_CTX *)checksum, bytes, &count);
    EVP_MD_CTX_free((EVP_MD_CTX *)checksum);
    *text = '\0';
    for (size_t i = 0; i < count && i < CHECKSUM_CHARS / 2; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

__attribute__((visibility("default"))) const struct http ebb_http = {
    open_session, close_session, send_request, checksum_start, checksum_add, checksum_finish};
