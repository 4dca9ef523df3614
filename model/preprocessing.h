/* Where a model's metadata says how photos become its input. docs/reference/photos.md has the form.
 */
#ifndef MODEL_PREPROCESSING_H
#define MODEL_PREPROCESSING_H

#define PREPROCESSING_KEY "ebbtrain.preprocessing.v1"

/* A member of it, which is there only with this value. */
#define CHANNEL_ORDER_KEY "channel_order"
#define CHANNEL_ORDER_BGR "bgr"

#define LEAST_CROP_PCT 0.25

/* Pillow's numbers for its filters, which transformers stores as "resample". */
enum { PILLOW_BILINEAR = 2, PILLOW_BICUBIC = 3 };

/* The length that a side is scaled to, before `side` pixels are cropped from it, as in timm. */
static inline int side_before_crop(int side, double crop_pct)
{
    return (int)(side / crop_pct + 1e-6); /* the metadata rounds a ratio such as 224 / 255 */
}

#endif
