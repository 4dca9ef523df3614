/* WebP's two bitstreams, through libwebp. */
#include "data/images/webp.h"

#include <webp/decode.h>

static bool measure(const uint8_t *chunk, size_t bytes, int *width, int *height)
{
    return WebPGetInfo(chunk, bytes, width, height);
}

static enum webp_outcome decode(const uint8_t *chunk, size_t bytes, int width, int height,
                                uint8_t *pixels)
{
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config) ||
        WebPGetFeatures(chunk, bytes, &config.input) != VP8_STATUS_OK)
        return WEBP_DAMAGED;
    config.options.use_scaling = width != config.input.width || height != config.input.height;
    config.options.scaled_width = width;
    config.options.scaled_height = height;
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){pixels, 3 * width, 3 * (size_t)width * (size_t)height};
    VP8StatusCode code = WebPDecode(chunk, bytes, &config);
    WebPFreeDecBuffer(&config.output);
    return code == VP8_STATUS_OK              ? WEBP_DECODED
           : code == VP8_STATUS_OUT_OF_MEMORY ? WEBP_NO_MEMORY
                                              : WEBP_DAMAGED;
}

__attribute__((visibility("default"))) const struct webp_codec ebb_webp = {measure, decode};
