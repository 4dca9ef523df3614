/* Runs a template's statements, and evaluates its expressions. */
#include "data/jinja/syntax.h"

/* Each trip of a loop and each call of a macro has its own. */
struct jinja_scope {
    struct jinja_scope *outer;
    struct datum_list variables; /* as a dictionary's */
};

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

static struct datum evaluate(struct rendering *run, struct jinja_scope *scope,
                             const struct syntax *node);
static enum flow execute(struct rendering *run, struct jinja_scope *scope,
                         const struct syntax *statements, struct text_builder *out);

/* In the region, since a macro may outlive the block that defines it. */
static struct jinja_scope *open_scope(struct rendering *run, struct jinja_scope *outer)
{
    struct jinja_scope *scope = rendering_alloc(run, 1, sizeof *scope);
    if (!scope)
        return outer;
    scope->outer = outer;
    return scope;
}

static struct datum look_up(struct rendering *run, const struct jinja_scope *scope,
                            struct text name)
{
    for (; scope && rendering_spends(run, 1); scope = scope->outer) {
        const struct datum *found = dict_find(run, &scope->variables, datum_string(name));
        if (found)
            return *found;
    }
    return (struct datum){jinja_has_function(name) ? DATUM_FUNCTION : DATUM_UNDEFINED,
                          .text = name};
}

/* ---- Expressions ---- */

static void spread(struct rendering *run, struct datum value, bool as_keywords,
                   struct jinja_call *call)
{
    const struct datum_list *members = datum_members(run, value);
    for (size_t i = 0; i < members->count; i++) {
        if (as_keywords)
            dict_put(run, &call->keywords, members->at[i], datum_item(run, value, members->at[i]));
        else
            list_push(run, &call->positional, members->at[i]);
    }
}

static struct jinja_call evaluate_arguments(struct rendering *run, struct jinja_scope *scope,
                                            struct text name, const struct syntax *arguments)
{
    struct jinja_call call = {name};
    for (; arguments && run->status == EBB_OK; arguments = arguments->next) {
        if (arguments->kind == SYNTAX_KEYWORD)
            dict_put(run, &call.keywords, datum_string(arguments->name),
                     evaluate(run, scope, arguments->a));
        else if (arguments->kind == SYNTAX_SPREAD)
            spread(run, evaluate(run, scope, arguments->a), arguments->name.length == 2, &call);
        else
            list_push(run, &call.positional, evaluate(run, scope, arguments));
    }
    return call;
}

static struct datum capture(struct rendering *run, struct jinja_scope *scope,
                            const struct syntax *statements)
{
    struct text_builder out = {0};
    execute(run, scope, statements, &out);
    return builder_string(&out);
}

static struct datum call_macro(struct rendering *run, struct datum macro, struct jinja_call *call)
{
    struct jinja_scope *scope = open_scope(run, macro.macro.scope);
    const struct syntax *definition = macro.macro.definition;
    for (const struct syntax *parameter = definition->a; parameter && run->status == EBB_OK;
         parameter = parameter->next) {
        struct datum name = datum_string(parameter->name);
        struct datum value = {DATUM_UNDEFINED, .text = parameter->name};
        const struct datum *named = dict_find(run, &call->keywords, name);
        if (call->most_positional < call->positional.count) {
            value = call->positional.at[call->most_positional++];
        } else if (named) {
            value = *named;
            call->keywords_taken++;
        } else if (parameter->a) {
            value = evaluate(run, scope, parameter->a);
        }
        dict_put(run, &scope->variables, name, value);
    }
    call_finish(run, call);
    return capture(run, scope, definition->b);
}

static struct datum evaluate_call(struct rendering *run, struct jinja_scope *scope,
                                  const struct syntax *node)
{
    bool is_method = node->a->kind == SYNTAX_ATTRIBUTE;
    struct datum callee = evaluate(run, scope, is_method ? node->a->a : node->a);
    struct jinja_call call = evaluate_arguments(run, scope, node->a->name, node->b);
    if (is_method)
        return jinja_method(run, callee, &call);
    if (callee.kind == DATUM_MACRO) {
        call.name = callee.macro.definition->name;
        return call_macro(run, callee, &call);
    }
    if (callee.kind != DATUM_FUNCTION)
        return rendering_misuse(run, "call", callee);
    call.name = callee.text;
    return jinja_function(run, &call);
}

static struct datum evaluate_container(struct rendering *run, struct jinja_scope *scope,
                                       const struct syntax *node, enum datum_kind kind)
{
    struct datum result = datum_container(run, kind);
    for (const struct syntax *member = node->a; member && run->status == EBB_OK;
         member = member->next) {
        struct datum value = evaluate(run, scope, member);
        if (kind == DATUM_DICT)
            dict_put(run, result.items, value, evaluate(run, scope, member = member->next));
        else
            list_push(run, result.items, value);
    }
    return result;
}

/* Of the kinds that first take the value of their `a`. */
static struct datum evaluate_on(struct rendering *run, struct jinja_scope *scope,
                                const struct syntax *node, struct datum subject)
{
    const struct datum none = {DATUM_NONE};
    switch (node->kind) {
    case SYNTAX_ATTRIBUTE:
        return datum_item(run, subject, datum_string(node->name));
    case SYNTAX_ITEM:
        return datum_item(run, subject, evaluate(run, scope, node->b));
    case SYNTAX_SLICE:
        return datum_slice(run, subject,
                           (struct datum[]){node->b ? evaluate(run, scope, node->b) : none,
                                            node->c ? evaluate(run, scope, node->c) : none,
                                            node->d ? evaluate(run, scope, node->d) : none});
    case SYNTAX_NOT:
        return datum_bool(!datum_is_true(subject));
    case SYNTAX_AND:
        return datum_is_true(subject) ? evaluate(run, scope, node->b) : subject;
    case SYNTAX_OR:
        return datum_is_true(subject) ? subject : evaluate(run, scope, node->b);
    case SYNTAX_OPERATOR:
        return datum_operate(run, node->name, subject, evaluate(run, scope, node->b));
    case SYNTAX_CHOICE:
        return evaluate(run, scope, datum_is_true(subject) ? node->b : node->c);
    default: {
        struct jinja_call call = evaluate_arguments(run, scope, node->name, node->b);
        return node->kind == SYNTAX_FILTER ? jinja_filter(run, subject, &call)
                                           : datum_bool(jinja_test(run, subject, &call));
    }
    }
}

static struct datum evaluate_kind(struct rendering *run, struct jinja_scope *scope,
                                  const struct syntax *node)
{
    switch (node->kind) {
    case SYNTAX_CONSTANT:
        return node->constant;
    case SYNTAX_NAME:
        return look_up(run, scope, node->name);
    case SYNTAX_LIST:
        return evaluate_container(run, scope, node, DATUM_LIST);
    case SYNTAX_TUPLE:
        return evaluate_container(run, scope, node, DATUM_TUPLE);
    case SYNTAX_DICT:
        return evaluate_container(run, scope, node, DATUM_DICT);
    case SYNTAX_CALL:
        return evaluate_call(run, scope, node);
    case SYNTAX_CAPTURE:
        return capture(run, open_scope(run, scope), node->a);
    default:
        return evaluate_on(run, scope, node, evaluate(run, scope, node->a));
    }
}

static struct datum evaluate(struct rendering *run, struct jinja_scope *scope,
                             const struct syntax *node)
{
    if (!node || !rendering_descends(run))
        return DATUM_OF(DATUM_UNDEFINED);
    run->line = node->line;
    struct datum result = evaluate_kind(run, scope, node);
    run->depth--;
    return run->status == EBB_OK ? result : DATUM_OF(DATUM_UNDEFINED);
}

/* ---- Statements ---- */

static void assign(struct rendering *run, struct jinja_scope *scope, const struct syntax *target,
                   struct datum value)
{
    if (target->kind == SYNTAX_NAME) {
        dict_put(run, &scope->variables, datum_string(target->name), value);
    } else if (target->kind == SYNTAX_ATTRIBUTE) {
        struct datum owner = evaluate(run, scope, target->a);
        if (owner.kind == DATUM_NAMESPACE)
            dict_put(run, owner.items, datum_string(target->name), value);
        else
            rendering_misuse(run, "set a member of", owner);
    } else {
        const struct datum_list *members = datum_members(run, value);
        size_t i = 0;
        for (target = target->a; target && i < members->count; target = target->next)
            assign(run, scope, target, members->at[i++]);
        if (target || i < members->count)
            rendering_fail(run, "%zu values do not fit the names to be set", members->count);
    }
}

static const struct datum_list *loop_members(struct rendering *run, struct jinja_scope *scope,
                                             const struct syntax *loop)
{
    const struct datum_list *all = datum_members(run, evaluate(run, scope, loop->b));
    if (!loop->c)
        return all;
    struct datum_list *chosen = datum_container(run, DATUM_LIST).items;
    struct jinja_scope *inner = open_scope(run, scope);
    for (size_t i = 0; i < all->count && run->status == EBB_OK; i++) {
        assign(run, inner, loop->a, all->at[i]);
        if (datum_is_true(evaluate(run, inner, loop->c)))
            list_push(run, chosen, all->at[i]);
    }
    return chosen;
}

static enum flow execute_loop(struct rendering *run, struct jinja_scope *scope,
                              const struct syntax *loop, struct text_builder *out)
{
    const struct datum_list *members = loop_members(run, scope, loop);
    struct jinja_scope *inner = open_scope(run, scope);
    for (size_t i = 0; i < members->count && run->status == EBB_OK; i++) {
        inner->variables.count = 0;
        assign(run, inner, loop->a, members->at[i]);
        dict_put(run, &inner->variables, datum_string(TEXT_OF("loop")),
                 (struct datum){DATUM_LOOP, .loop = {members, i}});
        if (execute(run, inner, loop->d, out) == FLOW_BREAK)
            break;
    }
    return members->count ? FLOW_ON : execute(run, inner, loop->e, out);
}

static enum flow execute_one(struct rendering *run, struct jinja_scope *scope,
                             const struct syntax *node, struct text_builder *out)
{
    switch (node->kind) {
    case SYNTAX_IF:
        return execute(run, scope, datum_is_true(evaluate(run, scope, node->a)) ? node->b : node->c,
                       out);
    case SYNTAX_FOR:
        return execute_loop(run, scope, node, out);
    case SYNTAX_SCOPE:
        return execute(run, open_scope(run, scope), node->a, out);
    case SYNTAX_BREAK:
        return FLOW_BREAK;
    case SYNTAX_CONTINUE:
        return FLOW_CONTINUE;
    case SYNTAX_SET:
        assign(run, scope, node->a, evaluate(run, scope, node->b));
        return FLOW_ON;
    case SYNTAX_MACRO:
        dict_put(run, &scope->variables, datum_string(node->name),
                 (struct datum){DATUM_MACRO, .macro = {node, scope}});
        return FLOW_ON;
    default:
        builder_add(run, out, datum_text(run, evaluate(run, scope, node->a)));
        return FLOW_ON;
    }
}

static enum flow execute(struct rendering *run, struct jinja_scope *scope,
                         const struct syntax *statements, struct text_builder *out)
{
    if (!statements || !rendering_descends(run))
        return FLOW_ON;
    enum flow flow = FLOW_ON;
    for (; statements && flow == FLOW_ON && run->status == EBB_OK; statements = statements->next)
        flow = execute_one(run, scope, statements, out);
    run->depth--;
    return flow;
}

ebb_status jinja_render(const struct jinja *jinja, const struct jinja_request *request, char **text,
                        size_t *length, ebb_error *error)
{
    struct rendering run = {request, .error = error};
    run.steps_left = request->most_steps ? request->most_steps : JINJA_MAX_STEPS;
    struct datum variables = datum_of_json(&run, request->variables);
    struct jinja_scope scope = {NULL,
                                variables.kind == DATUM_DICT ? *variables.items : run.no_items};
    struct text out = capture(&run, &scope, jinja->statements).text;
    *text = run.status == EBB_OK ? malloc(out.length + 1) : NULL;
    *length = *text ? out.length : 0;
    if (*text)
        *(char *)mempcpy(*text, out.bytes, out.length) = '\0';
    else if (run.status == EBB_OK)
        run.status = fail_memory(error);
    region_free(&run.region);
    return run.status;
}
