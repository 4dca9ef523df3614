/*
 * Each scalar becomes a fraction of two polynomials, and an equation the cross product of two
 * fractions. Z3 first expands that, which settles most, and otherwise searches for a point where it
 * is not zero.
 *
 * exp, erf and sqrt become unknowns. Z3 is told that equal arguments give equal values, that
 * exp(a + b) = exp(a) exp(b) > 0, that sqrt(a) >= 0 squares to a, and that pi > 0. So what it
 * proves is true, but a point that it finds may be spurious, and counts only once it has been
 * computed.
 */
#include "prover/prove.h"

#include "prover/claim.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <z3.h>

#define QUERY_MILLISECONDS "10000"
#define SPLIT_DEPTH 8 /* of the sums that exp is spread over */

struct prover {
    Z3_context z3;
    Z3_params expansion;
    Z3_ast zero, one;
};

struct fraction {
    Z3_ast above, below;
};

/* An unknown that stands for `op` of `argument`. */
struct atom {
    enum scalar_op op;
    const struct scalar *argument;
    Z3_ast value;
};

struct proof {
    struct prover *prover;
    Z3_context z3;
    struct fraction *fractions; /* by scalar index, once translated */
    VECTOR(struct atom) atoms;
    VECTOR(Z3_ast) facts;
    Z3_model model; /* of the last query, if that found a point */
    bool ran_out_of_memory;
};

struct prover *prover_new(void)
{
    struct prover *prover = calloc(1, sizeof *prover);
    if (!prover)
        return NULL;
    Z3_config config = Z3_mk_config();
    Z3_set_param_value(config, "timeout", QUERY_MILLISECONDS);
    Z3_context z3 = prover->z3 = Z3_mk_context(config);
    Z3_del_config(config);
    Z3_set_error_handler(z3, NULL);
    prover->zero = Z3_mk_real(z3, 0, 1);
    prover->one = Z3_mk_real(z3, 1, 1);
    prover->expansion = Z3_mk_params(z3);
    Z3_params_inc_ref(z3, prover->expansion);
    Z3_params_set_bool(z3, prover->expansion, Z3_mk_string_symbol(z3, "som"), true);
    Z3_params_set_uint(z3, prover->expansion, Z3_mk_string_symbol(z3, "som_blowup"), UINT32_MAX);
    Z3_params_set_uint(z3, prover->expansion, Z3_mk_string_symbol(z3, "max_steps"), 2000000);
    return prover;
}

void prover_free(struct prover *prover)
{
    if (!prover)
        return;
    Z3_params_dec_ref(prover->z3, prover->expansion);
    Z3_del_context(prover->z3);
    free(prover);
}

const char *verdict_name(enum verdict verdict)
{
    return verdict == PROVED ? "proved" : verdict == REFUTED ? "refuted" : "undecided";
}

/* ---- Fractions ---- */

static Z3_ast times(const struct proof *proof, Z3_ast a, Z3_ast b)
{
    if (a == proof->prover->one || b == proof->prover->one)
        return a == proof->prover->one ? b : a;
    return Z3_mk_mul(proof->z3, 2, (Z3_ast[]){a, b});
}

static struct fraction whole(const struct proof *proof, Z3_ast value)
{
    return (struct fraction){value, proof->prover->one};
}

static struct fraction negated(const struct proof *proof, struct fraction a)
{
    return (struct fraction){Z3_mk_unary_minus(proof->z3, a.above), a.below};
}

static struct fraction inverted(struct fraction a)
{
    return (struct fraction){a.below, a.above};
}

static struct fraction product(const struct proof *proof, struct fraction a, struct fraction b)
{
    return (struct fraction){times(proof, a.above, b.above), times(proof, a.below, b.below)};
}

static struct fraction sum(const struct proof *proof, struct fraction a, struct fraction b)
{
    if (a.below == b.below)
        return (struct fraction){Z3_mk_add(proof->z3, 2, (Z3_ast[]){a.above, b.above}), a.below};
    Z3_ast terms[] = {times(proof, a.above, b.below), times(proof, b.above, a.below)};
    return (struct fraction){Z3_mk_add(proof->z3, 2, terms), times(proof, a.below, b.below)};
}

static struct fraction difference(const struct proof *proof, struct fraction a, struct fraction b)
{
    return sum(proof, a, negated(proof, b));
}

/* As a sum of monomials, if that is not too long. */
static Z3_ast expanded(const struct proof *proof, Z3_ast polynomial)
{
    Z3_ast result = Z3_simplify_ex(proof->z3, polynomial, proof->prover->expansion);
    return result ? result : polynomial;
}

static Z3_ast is_not_zero(const struct proof *proof, Z3_ast value)
{
    return Z3_mk_not(proof->z3, Z3_mk_eq(proof->z3, value, proof->prover->zero));
}

/* ---- Queries ---- */

static void assume(struct proof *proof, Z3_ast fact)
{
    proof->ran_out_of_memory |= !vector_push(&proof->facts, fact);
}

static void forget_model(struct proof *proof)
{
    if (proof->model)
        Z3_model_dec_ref(proof->z3, proof->model);
    proof->model = NULL;
}

static bool are_equal(struct proof *proof, struct fraction a, struct fraction b)
{
    Z3_context z3 = proof->z3;
    forget_model(proof);
    Z3_ast gap = expanded(proof, difference(proof, a, b).above);
    if (gap == proof->prover->zero)
        return true;
    Z3_solver solver = Z3_mk_solver_for_logic(z3, Z3_mk_string_symbol(z3, "QF_NRA"));
    Z3_solver_inc_ref(z3, solver);
    FOR_EACH (fact, &proof->facts)
        Z3_solver_assert(z3, solver, *fact);
    Z3_solver_assert(z3, solver, is_not_zero(proof, gap));
    Z3_lbool answer = Z3_solver_check(z3, solver);
    if (answer == Z3_L_TRUE && (proof->model = Z3_solver_get_model(z3, solver)))
        Z3_model_inc_ref(z3, proof->model);
    Z3_solver_dec_ref(z3, solver);
    return answer == Z3_L_FALSE;
}

static bool is_near(double a, double b)
{
    return !(fabs(a - b) > 1e-9 * (1 + fabs(a) + fabs(b)));
}

/* ---- Translation ---- */

static struct fraction translate(struct proof *proof, const struct scalar *scalar);

static Z3_ast unknown(struct proof *proof, bool is_positive)
{
    Z3_ast value = Z3_mk_fresh_const(proof->z3, "v", Z3_mk_real_sort(proof->z3));
    if (is_positive)
        assume(proof, Z3_mk_gt(proof->z3, value, proof->prover->zero));
    return value;
}

/* Whether a is `sign` times b. The samples only rule out cases before Z3 is asked. */
static bool is_multiple(struct proof *proof, const struct scalar *a, int sign,
                        const struct scalar *b)
{
    for (int i = 0; a != b && i < SAMPLES; i++)
        if (!is_near(a->samples[i], sign * b->samples[i]))
            return false;
    if (a == b)
        return sign > 0;
    struct fraction left = translate(proof, a), right = translate(proof, b);
    return are_equal(proof, left, sign > 0 ? right : negated(proof, right));
}

static struct fraction atom_of(struct proof *proof, enum scalar_op op,
                               const struct scalar *argument)
{
    struct fraction inner = argument ? translate(proof, argument) : whole(proof, NULL);
    for (size_t i = 0; i < proof->atoms.count; i++) {
        struct atom known = proof->atoms.items[i];
        if (known.op == op && (!argument || is_multiple(proof, argument, 1, known.argument)))
            return whole(proof, known.value);
        if (known.op == op && op == SCALAR_EXP && is_multiple(proof, argument, -1, known.argument))
            return inverted(whole(proof, known.value));
    }
    Z3_ast value = unknown(proof, op == SCALAR_EXP || op == SCALAR_PI);
    if (op == SCALAR_SQRT) {
        Z3_ast square = times(proof, times(proof, value, value), inner.below);
        assume(proof, Z3_mk_ge(proof->z3, value, proof->prover->zero));
        assume(proof, Z3_mk_eq(proof->z3, square, inner.above));
    }
    proof->ran_out_of_memory |= !vector_push(&proof->atoms, (struct atom){op, argument, value});
    return whole(proof, value);
}

static struct fraction exp_of(struct proof *proof, const struct scalar *power, int depth)
{
    if (depth > 0 && power->op == SCALAR_NEGATE)
        return inverted(exp_of(proof, power->a, depth - 1));
    if (depth == 0 || power->op != SCALAR_ADD)
        return atom_of(proof, SCALAR_EXP, power);
    struct fraction first = exp_of(proof, power->a, depth - 1);
    return product(proof, first, exp_of(proof, power->b, depth - 1));
}

static struct fraction step_of(const struct proof *proof, struct fraction a)
{
    Z3_ast sign = expanded(proof, times(proof, a.above, a.below));
    Z3_ast is_above = Z3_mk_gt(proof->z3, sign, proof->prover->zero);
    return whole(proof, Z3_mk_ite(proof->z3, is_above, proof->prover->one, proof->prover->zero));
}

static struct fraction translate_anew(struct proof *proof, const struct scalar *scalar)
{
    Z3_context z3 = proof->z3;
    switch (scalar->op) {
    case SCALAR_INTEGER:
        return whole(proof, Z3_mk_int64(z3, (int64_t)scalar->samples[0], Z3_mk_real_sort(z3)));
    case SCALAR_VARIABLE:
        return whole(proof, unknown(proof, scalar->is_positive));
    case SCALAR_EXP:
        return exp_of(proof, scalar->a, SPLIT_DEPTH);
    case SCALAR_PI:
    case SCALAR_SQRT:
    case SCALAR_ERF:
        return atom_of(proof, scalar->op, scalar->a);
    default:
        break;
    }
    struct fraction a = translate(proof, scalar->a),
                    b = scalar->b ? translate(proof, scalar->b) : a;
    switch (scalar->op) {
    case SCALAR_ADD:
        return sum(proof, a, b);
    case SCALAR_MULTIPLY:
        return product(proof, a, b);
    case SCALAR_MAX:
        a = difference(proof, a, b);
        return sum(proof, b, product(proof, step_of(proof, a), a));
    case SCALAR_NEGATE:
        return negated(proof, a);
    case SCALAR_INVERT:
        assume(proof, is_not_zero(proof, a.above));
        return inverted(a);
    case SCALAR_STEP:
        return step_of(proof, a);
    default:
        return a;
    }
}

static struct fraction translate(struct proof *proof, const struct scalar *scalar)
{
    if (!proof->fractions[scalar->index].above)
        proof->fractions[scalar->index] = translate_anew(proof, scalar);
    return proof->fractions[scalar->index];
}

/* ---- Counterexamples ---- */

/* Makes sample 0 the point that Z3 found. */
static void sample_model(const struct proof *proof, struct algebra *algebra)
{
    FOR_EACH (item, &algebra->scalars) {
        Z3_ast variable = proof->fractions[(*item)->index].above, value;
        if ((*item)->op != SCALAR_VARIABLE || !variable ||
            !Z3_model_eval(proof->z3, proof->model, variable, true, &value))
            continue;
        if (!Z3_is_numeral_ast(proof->z3, value))
            value = Z3_get_algebraic_number_upper(proof->z3, value, 12);
        (*item)->samples[0] = strtod(Z3_get_numeral_decimal_string(proof->z3, value, 12), NULL);
    }
    algebra_resample(algebra, 0);
}

static bool describe_gap(const struct claim *claim, const struct equation *equation, int sample,
                         struct finding *finding)
{
    double left = equation->left->samples[sample], right = equation->right->samples[sample];
    if (is_near(left, right) || !algebra_is_defined(&claim->algebra, sample))
        return false;
    FILE *text = fmemopen(finding->counterexample, sizeof finding->counterexample - 1, "w");
    if (!text)
        return true;
    (void)fprintf(text, "element %d of equation %d is %.10g on the left and %.10g on the right",
                  equation->element, equation->number, left, right);
    const char *name = NULL;
    FOR_EACH (item, &claim->algebra.scalars) {
        if ((*item)->op != SCALAR_VARIABLE)
            continue;
        if ((*item)->name != name)
            (void)fprintf(text, "%s %s =", name ? "," : ", where", (*item)->name);
        name = (*item)->name;
        (void)fprintf(text, " %.10g", (*item)->samples[sample]);
    }
    (void)fclose(text);
    return true;
}

static void decide(struct proof *proof, struct claim *claim, struct finding *finding)
{
    FOR_EACH (equation, &claim->equations) {
        struct fraction left = translate(proof, equation->left);
        if (are_equal(proof, left, translate(proof, equation->right)))
            continue;
        if (proof->model)
            sample_model(proof, &claim->algebra);
        finding->verdict = UNDECIDED;
        for (int sample = 0; sample < SAMPLES && finding->verdict == UNDECIDED; sample++)
            if (describe_gap(claim, equation, sample, finding))
                finding->verdict = REFUTED;
        return;
    }
    finding->verdict = PROVED;
}

/* Refuses a claim that is undefined at every sample, since Z3 could prove it vacuously. */
static ebb_status check_claim(const struct claim *claim, ebb_error *error)
{
    if (claim->equations.count == 0)
        return fail(error, EBB_INVALID, "the claim has no equation. Write one with ==");
    for (int sample = 0; sample < SAMPLES; sample++)
        if (algebra_is_defined(&claim->algebra, sample))
            return EBB_OK;
    return fail(error, EBB_INVALID,
                "at every point tried, the claim divides by zero, overflows or takes a negative "
                "root. Declare what must be positive, as in v[2] > 0");
}

ebb_status prove(struct prover *prover, const char *text, struct finding *finding, ebb_error *error)
{
    *finding = (struct finding){UNDECIDED};
    struct claim claim;
    ebb_status status = claim_read(&claim, text, error);
    if (status == EBB_OK)
        status = check_claim(&claim, error);
    if (status == EBB_OK) {
        struct proof proof = {prover, prover->z3};
        proof.fractions = calloc(claim.algebra.scalars.count, sizeof *proof.fractions);
        if (proof.fractions)
            decide(&proof, &claim, finding);
        if (!proof.fractions || proof.ran_out_of_memory)
            status = fail_memory(error);
        forget_model(&proof);
        vector_free(&proof.atoms);
        vector_free(&proof.facts);
        free(proof.fractions);
    }
    claim_free(&claim);
    return status;
}
