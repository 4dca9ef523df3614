/*
 * The blocks of the quantized types, as GGUF stores them, and their plain decoders. Every member is
 * bytes, so a block may lie at any address. Each product in a decoder is exact in a float, so the
 * result has the same bits whether or not the processor fuses it with the sum.
 */
#ifndef GRAPH_TYPES_QUANTIZED_H
#define GRAPH_TYPES_QUANTIZED_H

#include <stdint.h>

/* Elements. A block is one group or eight, and a group's codes share a scale (in Q6_K, two). */
#define GROUP_ELEMENTS 32

/* `scale` and `offset` are float16. Byte i of `nibbles` has code i, and code i + 16 above it. */
struct block_q4_0 {
    uint8_t scale[2], nibbles[16];
};

struct block_q4_1 {
    uint8_t scale[2], offset[2], nibbles[16];
};

struct block_q5_0 {
    uint8_t scale[2], fifth_bits[4], nibbles[16];
};

struct block_q5_1 {
    uint8_t scale[2], offset[2], fifth_bits[4], nibbles[16];
};

struct block_q8_0 {
    uint8_t scale[2];
    int8_t codes[32];
};

/* Group j has `scale` and `offset` times a six-bit factor each. The offset is subtracted. */
struct group_factors {
    uint8_t scale[2], offset[2], packed[12];
};

/* Row j / 2 of `nibbles` has group j, in the low halves if j is even. */
struct block_q4_k {
    struct group_factors factors;
    uint8_t nibbles[4][32];
};

struct block_q5_k {
    struct group_factors factors;
    uint8_t fifth_bits[32]; /* bit j is group j's */
    uint8_t nibbles[4][32];
};

/* Group j has half j / 2 % 2 of nibbles[j / 4][j % 2], and bit pair j % 4 of top_bits[j / 4]. */
struct block_q6_k {
    uint8_t nibbles[2][2][32], top_bits[2][32];
    int8_t factors[16];
    uint8_t scale[2];
};

/* What the codes of IQ4_NL stand for. Its block is that of Q4_0. */
#define IQ4_NL_LEVELS -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113

void decode_q4_0(const void *bytes, float *values);
void decode_q4_1(const void *bytes, float *values);
void decode_q5_0(const void *bytes, float *values);
void decode_q5_1(const void *bytes, float *values);
void decode_q8_0(const void *bytes, float *values);
void decode_iq4_nl(const void *bytes, float *values);
void decode_q4_k(const void *bytes, float *values);
void decode_q5_k(const void *bytes, float *values);
void decode_q6_k(const void *bytes, float *values);

/* ONNX's: two integers in a byte, the first in its low half. */
void decode_u4(const void *bytes, float *values);
void decode_i4(const void *bytes, float *values);

void encode_q8_0(const float *values, void *bytes);

#endif
