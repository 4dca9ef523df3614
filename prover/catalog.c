/*
 * In each equation the left side is what the model says, or its derivative, and the right side is
 * what the rewritten or sliced graph computes, in the form that its kernels use. An axis of length
 * 3 is cut unevenly.
 */
#include "prover/catalog.h"

#include "base/sizes.h"

#include <string.h>

#define CONV "x[3,5,2], w[3,3,2], dy[3,3,3]; y = conv(x, w, 1);"
#define MATMUL "a[3,3], b[3,3], dy[3,3]; y = a @ b;"

// clang-format off
static const struct listed_claim claims[] = {
    /* ---- Rules ---- */
    {"fuse-norm", "RMSNorm",
     "x[2,3], g[3], dy[2,3], e[] > 0;"
     "y = g * (x * (1 / sqrt(mean(x * x, 1) + e)));"
     "f = 1 / sqrt(sum(x * x, 1) / 3 + e); t = dy * g;"
     "y == x * f * g;"
     "grad(y, x, dy) == f * (t - x * sum(t * x, 1) * f * f / 3)"},
    {"fuse-norm", "LayerNorm",
     "x[1,3], g[1,3], b[3], dy[1,3], e[] > 0;"
     "y = layernorm(x, e) * g + b;"
     "c = x - sum(x, 1) / 3; f = 1 / sqrt(sum(c * c, 1) / 3 + e); t = dy * g;"
     "y == c * f * g + b;"
     "grad(y, g, dy) == sum(dy * c * f, 0);"
     "grad(y, x, dy) == f * (t - sum(t, 1) / 3 - c * sum(t * c, 1) * f * f / 3)"},
    {"fuse-gelu", "with Erf",
     "x[1], dy[1];"
     "y = x * (erf(x / sqrt(2)) + 1) / 2;"
     "cdf = 1 / 2 + erf(x * (1 / sqrt(2))) / 2;"
     "y == x * cdf;"
     "grad(y, x, dy) == dy * (cdf + x * exp(-x * x / 2) / sqrt(pi) / sqrt(2))"},
    {"fuse-gelu", "with Tanh, for any two constants",
     "x[1], dy[1], r[], k[];"
     "y = x / 2 * (1 + tanh(r * (x + k * x * x * x)));"
     "s = sigmoid(x * 2 * r * (1 + k * x * x));"
     "y == x * s;"
     "grad(y, x, dy) == dy * (s + x * s * (1 - s) * 2 * r * (1 + 3 * k * x * x))"},
    {"fuse-swish", "for any factor",
     "x[2], dy[2], k[];"
     "y = sigmoid(x * k) * x; s = 1 / (1 + exp(-(k * x)));"
     "y == x * s;"
     "grad(y, x, dy) == dy * (s + x * s * (1 - s) * k)"},
    {"fuse-gate", "with SiLU",
     "x[2], g[2], dy[2];"
     "s = sigmoid(x); y = g * (x * s);"
     "y == x * s * g;"
     "grad(y, g, dy) == x * s * dy;"
     "grad(y, x, dy) == dy * (s + x * s * (1 - s)) * g"},
    {"fuse-bias", "added once, after the last range of the sum",
     "x[2,3], w[3,2], b[1,2], dy[2,2];"
     "y = b + x @ w; p = pipeline(x, 1) @ pipeline(w, 0);"
     "y == turn(p, 0) + turn(p, 1) + b;"
     "grad(y, b, dy) == sum(dy, 0)"},
    {"fuse-softmax", "scale and added mask",
     "x[1,3], m[1,3], dy[1,3], k[];"
     "y = softmax(m + x / k, 1);"
     "z = x * (1 / k) + m; p = exp(z - top(z, 1)); p = p * (1 / sum(p, 1));"
     "y == p;"
     "dz = y * (dy - sum(y * dy, 1));"
     "grad(y, x, dy) == dz * (1 / k);"
     "grad(y, m, dy) == dz"},
    {"fuse-softmax", "mask by choice, with a finite fill",
     "x[1,3], c[1,3], dy[1,3], k[], fill[];"
     "y = softmax(where(c, x * k, fill), 1);"
     "z = where(c, k * x, fill); p = exp(z - top(z, 1));"
     "y == p * (1 / sum(p, 1));"
     "grad(y, x, dy) == where(c, y * (dy - sum(y * dy, 1)) * k, 0)"},
    {"fold-batch-norm", "into a convolution with a bias",
     "x[1,3,2], w[2,2,2], b[2], g[1,1,2], beta[2], m[2], v[2] > 0, e[] > 0, dy[1,2,2];"
     "y = (conv(x, w, 1) + b - m) / sqrt(v + e) * g + beta;"
     "f = g / sqrt(v + e);"
     "z = conv(x, w * transpose(f, 0, 2), 1) + (beta - (m - b) * f);"
     "y == z;"
     "grad(y, x, dy) == grad(z, x, dy); grad(y, w, dy) == grad(z, w, dy)"},
    {"split-concat", "before a convolution",
     "p[1,3,1], q[1,3,2], w[2,2,3], b[2];"
     "conv(pad(concat(p, q, 2), 1, 1), w, 2) + b == conv(pad(q, 1, 1), slice(w, 2, 1, 3), 2)"
     " + (conv(pad(p, 1, 1), slice(w, 2, 0, 1), 2) + b)"},
    {"split-concat", "before a product",
     "p[2,1], q[2,2], w[3,2], b[2];"
     "concat(p, q, 1) @ w + b == q @ slice(w, 0, 1, 3) + (p @ slice(w, 0, 0, 1) + b)"},
    {"fuse-adapter", "as more depth, forwards and for the input's gradient",
     "x[1,2], w[2,2], a[2,1], b[1,2], s[], dy[1,2]; y = x @ w + (s * (x @ a)) @ b;"
     "y == concat(x, s * (x @ a), 1) @ concat(w, b, 0); dt = s * (dy @ transpose(b, 0, 1));"
     "grad(y, x, dy) == concat(dy, dt, 1) @ transpose(concat(w, a, 1), 0, 1);"
     "grad(y, a, dy) == transpose(x, 0, 1) @ dt;"
     "grad(y, b, dy) == s * transpose(transpose(dy, 0, 1) @ (x @ a), 0, 1)"},
    {"join-layers", "of different widths, whose input's gradient is one sum",
     "x[2,2], u[2,2], v[2,1], du[2,2], dv[2,1]; y = x @ concat(u, v, 1);"
     "slice(y, 1, 0, 2) == x @ u; slice(y, 1, 2, 3) == x @ v;"
     "grad(x @ u, x, du) + grad(x @ v, x, dv) == concat(du, dv, 1) @ transpose(concat(u, v, 1), 0, 1)"},
    {"fuse-gradient-sum", "of a tensor that a product and a residual read",
     "x[2,2], w[2,2], dy[2,2]; grad(x @ w + x, x, dy) == dy @ transpose(w, 0, 1) + dy"},
    {"narrow-rows", "through a product, an activation, a residual and a norm",
     "x[3,2], w[2,2], e[] > 0; r = slice(x, 0, 1, 2);"
     "slice(layernorm(relu(x @ w) + x, e), 0, 1, 2) == layernorm(relu(r @ w) + r, e)"},
    {"fuse-rotary", "with the halves swapped by a concatenation, and its gradient",
     "x[2], c[2], s[2], dy[2]; a = slice(x, 0, 0, 1); b = slice(x, 0, 1, 2);"
     "y = x * c + concat(-b, a, 0) * s;"
     "t = concat(-slice(s, 0, 0, 1), slice(s, 0, 1, 2), 0);"
     "y == x * c + flip(x, 0) * t;"
     "grad(y, x, dy) == dy * c + flip(dy, 0) * flip(t, 0)"},
    {"fuse-residual", "added once, after the last range of the sum",
     "x[2,3], w[3,2], b[2], r[2,2], dy[2,2];"
     "y = r + (x @ w + b); p = pipeline(x, 1) @ pipeline(w, 0);"
     "y == turn(p, 0) + turn(p, 1) + b + r;"
     "grad(y, r, dy) == dy"},
    {"fuse-clamp", "after the last range of the sum",
     "x[2,3], w[3,2], low[], high[]; p = pipeline(x, 1) @ pipeline(w, 0);"
     "clamp(x @ w, low, high) == clamp(turn(p, 0) + turn(p, 1), low, high)"},
    {"fuse-clamp", "its gradient, from the result alone",
     "z[1], dy[1], low[], high[]; y = clamp(z, low, high);"
     "grad(y, z, dy) == dy * step(y - low) * step(high - y)"},
    {"fuse-attention", "a block of queries at a time, with scales, a mask and dropout",
     "q[2,1], k[2,1], v[2,1], m[2,2], d[2,2], a[], b[]; t = transpose(k, 0, 1);"
     "w = softmax(pipeline(q, 0) @ t * (a * b) + pipeline(m, 0), 1) * pipeline(d, 0);"
     "(softmax((q * a) @ (t * b) + m, 1) * d) @ v == batch(w @ v, 0)"},
    {"fuse-attention", "its gradients, from the weights computed again",
     "q[1,1], k[2,1], v[2,1], d[1,2], dy[1,1], a[];"
     "p = softmax(q @ transpose(k, 0, 1) * a, 1); y = (p * d) @ v;"
     "dp = dy @ transpose(v, 0, 1) * d; ds = p * (dp - sum(p * dp, 1));"
     "grad(y, v, dy) == transpose(p * d, 0, 1) @ dy;"
     "grad(y, q, dy) == ds @ k * a;"
     "grad(y, k, dy) == transpose(ds, 0, 1) @ q * a"},
    {"fuse-norm-activation", "the slope of SiLU, from the norm's input",
     "x[1], m[1], f[1], b[1], dy[1]; z = (x - m) * f + b; s = sigmoid(z);"
     "grad(z * s, x, dy) == dy * (s + z * s * (1 - s)) * f"},
    {"fuse-conv-gradient", "a clamp's gate after each range of the filters, and the residual once",
     "z[1,1], w[1,2], r[1,1], dy[1,2]; y = relu(z); g = step(y);"
     "p = pipeline(dy, 1) @ pipeline(transpose(w, 0, 1), 0);"
     "grad(y @ w, z, dy) + grad(y, z, r) == ((turn(p, 0) + r) * g + turn(p, 1)) * g"},
    {"fuse-norm-sums", "by bands, each from the distances to one of its rows",
     "x[3,1], a[]; d = partition(x - a, 0); s = reduce(sum(d, 0)); t = 3 * a + s;"
     "sum(x, 0) == t; sum(x * x, 0) == (t + s) * a + reduce(sum(d * d, 0))"},
    {"fuse-prologue", "on each range of rows with its halo",
     "x[1,3,1], w[1,2,1], f[], b[]; p = halo(x, 1, 2, 1);"
     "conv(relu(x * f + b), w, 1) == "
     "combine(conv(relu(p * replicate(f) + replicate(b)), replicate(w), 1), 1)"},

    /* ---- Unity's pairs ---- */
    {"partition/combine", "each undoes the other, and is its gradient",
     "x[3,2], d[3,2]; p = partition(x, 0); dp = partition(d, 0);"
     "combine(p, 0) == x;"
     "grad(p, x, dp) == combine(dp, 0); grad(combine(p, 0), p, d) == dp"},
    {"replicate/reduce", "each is the other's gradient",
     "x[2,2], d[4,2]; p = partition(d, 0);"
     "grad(replicate(x), x, p) == reduce(p); grad(reduce(p), p, x) == replicate(x)"},
    {"pipeline/batch", "each undoes the other, and is its gradient",
     "x[3,2], d[3,2]; p = pipeline(x, 0); dp = pipeline(d, 0);"
     "batch(p, 0) == x;"
     "grad(p, x, dp) == batch(dp, 0); grad(batch(p, 0), p, d) == dp"},

    /* ---- Slicing ---- */
    {"by batch", "a convolution, and both gradients",
     CONV "p = partition(x, 0); dp = partition(dy, 0); ws = replicate(w);"
     "y == combine(conv(p, ws, 1), 0);"
     "grad(y, x, dy) == combine(conv(pad(dp, 1, 2), flip(transpose(ws, 0, 2), 1), 1), 0);"
     "grad(y, w, dy) == reduce(transpose(conv(transpose(p, 0, 2), transpose(dp, 0, 2), 1), 0, 2))"},
    {"by batch", "a product, and both gradients",
     MATMUL "p = partition(a, 0); dp = partition(dy, 0);"
     "y == combine(p @ replicate(b), 0);"
     "grad(y, a, dy) == combine(dp @ replicate(transpose(b, 0, 1)), 0);"
     "grad(y, b, dy) == reduce(transpose(p, 0, 1) @ dp)"},
    {"by batch", "slice after slice through two layers",
     "x[3,2], u[2,2], w[2,2], dy[3,2]; y = relu(x @ u) @ w; h = relu(pipeline(x, 0) @ u);"
     "y == batch(h @ w, 0);"
     "grad(y, w, dy) == accumulate(transpose(h, 0, 1) @ pipeline(dy, 0))"},
    {"by batch", "LayerNorm and Softmax",
     "x[3,2], e[] > 0;"
     "layernorm(x, e) == combine(layernorm(partition(x, 0), e), 0);"
     "softmax(x, 1) == combine(softmax(partition(x, 0), 1), 0)"},
    {"by rows", "a convolution with a halo, and both gradients",
     CONV "p = halo(x, 1, 3, 1); dp = partition(dy, 1); ws = replicate(w);"
     "y == combine(conv(p, ws, 1), 1);"
     "grad(y, x, dy) == "
     "combine(conv(halo(pad(dy, 1, 2), 1, 3, 1), flip(transpose(ws, 0, 2), 1), 1), 1);"
     "grad(y, w, dy) == reduce(transpose(conv(transpose(p, 0, 2), transpose(dp, 0, 2), 1), 0, 2))"},
    {"by rows", "with padding and a stride",
     "x[1,6,2], w[2,3,2]; x = pad(x, 1, 1);"
     "conv(x, w, 2) == combine(conv(halo(x, 1, 3, 2), replicate(w), 2), 1)"},
    {"by channels", "a convolution, and both gradients",
     CONV "xs = replicate(x); p = partition(w, 0); dp = partition(dy, 2);"
     "y == combine(conv(xs, p, 1), 2);"
     "grad(y, x, dy) == reduce(conv(pad(dp, 1, 2), flip(transpose(p, 0, 2), 1), 1));"
     "grad(y, w, dy) == "
     "combine(transpose(conv(transpose(xs, 0, 2), transpose(dp, 0, 2), 1), 0, 2), 0)"},
    {"by channels", "a product, and both gradients",
     MATMUL "p = partition(b, 1); dp = partition(dy, 1);"
     "y == combine(replicate(a) @ p, 1);"
     "grad(y, a, dy) == reduce(dp @ transpose(p, 0, 1));"
     "grad(y, b, dy) == combine(replicate(transpose(a, 0, 1)) @ dp, 1)"},
    {"by channels", "a training BatchNorm",
     "x[2,3], e[] > 0; batchnorm(x, e) == combine(batchnorm(partition(x, 1), e), 1)"},
    {"by the summed axis", "a product, and both gradients",
     MATMUL "p = partition(a, 1); q = partition(b, 0);"
     "y == reduce(p @ q);"
     "grad(y, a, dy) == combine(replicate(dy) @ transpose(q, 0, 1), 1);"
     "grad(y, b, dy) == combine(transpose(p, 0, 1) @ replicate(dy), 0)"},
    {"by heads", "attention",
     "q[3,2,2], k[3,2,2], v[3,2,2], m[2,2];"
     "s = partition(q, 0) @ transpose(partition(k, 0), 1, 2) + replicate(m);"
     "softmax(q @ transpose(k, 1, 2) + m, 2) @ v == combine(softmax(s, 2) @ partition(v, 0), 0)"},
    {"by vocabulary", "the running maximum and sum of log-sum-exp",
     "x[1,3]; p = pipeline(x, 1); a = turn(p, 0); b = turn(p, 1);"
     "m = top(a, 1); s = sum(exp(a - m), 1);"
     "n = max(top(b, 1), m); s = s * exp(m - n) + sum(exp(b - n), 1);"
     "top(x, 1) == n;"
     "sum(exp(x - top(x, 1)), 1) == s;"
     "softmax(x, 1) == batch(exp(p - n) / s, 1)"},
    {"BatchNorm in two passes", "sums over slices of the batch, then their use",
     "x[3,1], g[1], b[1], e[] > 0; p = partition(x, 0);"
     "m = reduce(sum(p, 0)) / 3; v = reduce(sum(p * p, 0)) / 3 - m * m;"
     "batchnorm(x, e) * g + b == "
     "combine((p - replicate(m)) * replicate(g / sqrt(v + e)) + replicate(b), 0)"},
    {"BatchNorm in two passes", "the same for its gradients",
     "x[3,1], g[1,1], dy[3,1], e[] > 0; y = batchnorm(x, e) * g;"
     "c = x - mean(x, 0); f = 1 / sqrt(mean(c * c, 0) + e);"
     "p = pipeline(c, 0); dp = pipeline(dy, 0);"
     "db = accumulate(sum(dp, 0)); dg = accumulate(sum(dp * p, 0)) * f;"
     "grad(y, g, dy) == dg;"
     "grad(y, x, dy) == batch(dp * g * f - g * f * db / 3 - p * g * f * dg * f / 3, 0)"},
};
// clang-format on

const struct listed_claim *catalog_at(size_t index)
{
    return index < COUNT_OF(claims) ? &claims[index] : NULL;
}

ebb_status catalog_check_rule(struct prover *prover, const struct rule *rule, ebb_error *error)
{
    enum rule_proof delivered = PROOF_NONE;
    for (size_t i = 0; i < COUNT_OF(claims); i++) {
        struct finding finding;
        if (strcmp(claims[i].subject, rule->name) != 0)
            continue;
        TRY(prove(prover, claims[i].text, &finding, error));
        if (finding.verdict != PROVED)
            return fail(error, EBB_INVALID, "%s (%s) is %s", rule->name, claims[i].aspect,
                        verdict_name(finding.verdict));
        delivered = PROOF_SMALL_SHAPES;
    }
    if (delivered == rule->proof)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                delivered == PROOF_NONE
                    ? "%s is marked as proved, and has no claim in prover/catalog.c"
                    : "%s is proved, and its descriptor does not say so",
                rule->name);
}
