/* BERT, and the models that share its code, such as MiniLM. It classifies through a pooler. */
#include "model/architectures/families/families.h"

#include "model/architectures/encoder.h"

void family_bert(struct net *net)
{
    struct encoder encoder = encoder_read_bert(net, 30522, 0);
    struct flow x = encoder_build(net, &encoder);
    if (encoder_classify_tokens(net, x, encoder.classifier_dropout))
        return;
    int64_t classes = encoder_begin_classifier(net, "classifier.weight");

    /* A model without a classifier may still have a pooler, which is then kept. */
    bool adds_head = net->adds_head;
    net->adds_head = adds_head && !net_find(net, "bert.pooler.dense.weight");
    x = net_classifier(net, "bert.pooler.dense", net_first_token(net, x), x.width);
    net->adds_head = adds_head;
    x = net_dropout(net, net_apply(net, "Tanh", NULL, x), encoder.classifier_dropout);
    net_class_output(net, net_classifier(net, "classifier", x, classes));
}
