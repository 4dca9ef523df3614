/* What a download needs of libcurl and libcrypto, which only the module that has this links. */
#ifndef MODEL_FORMATS_HUB_DOWNLOAD_HTTP_H
#define MODEL_FORMATS_HUB_DOWNLOAD_HTTP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HTTP_MODULE "libebbhttp.so"
#define HTTP_SYMBOL "ebb_http"

#define CHECKSUM_CHARS 65 /* SHA-256 in hexadecimal, and a zero */

struct http_session;
struct checksum;

/* A header that is absent is "" or -1. */
struct http_reply {
    long status;
    /* These come from the first answer that has them, which may be a redirect. */
    char commit[80], linked_etag[80], error_code[40];
    int64_t linked_bytes;
    /* These are the last answer's. */
    char etag[80];
    int64_t bytes, range_start, retry_seconds;
    char failure[256];
};

struct http_request {
    const char *url;
    const char *token; /* goes to the scheme, host and port of `url` alone; or NULL */
    uint64_t offset;   /* where the body is asked to start */
    /* Takes the body of a success. NULL asks for the headers alone. False ends the request. */
    bool (*receive)(void *context, const struct http_reply *reply, const void *bytes, size_t count);
    bool (*goes_on)(void *context); /* asked at least once a second */
    void *context;
};

enum http_outcome {
    HTTP_ANSWERED,
    HTTP_BROKEN, /* another try may succeed */
    HTTP_FAILED,
};

struct http {
    struct http_session *(*open)(void);
    void (*close)(struct http_session *session);
    enum http_outcome (*send)(struct http_session *session, const struct http_request *request,
                              struct http_reply *reply);

    /* SHA-256, or else SHA-1. Finishing frees it. */
    struct checksum *(*checksum_start)(bool is_sha256);
    void (*checksum_add)(struct checksum *checksum, const void *bytes, size_t count);
    void (*checksum_finish)(struct checksum *checksum, char text[CHECKSUM_CHARS]);
};

#endif
