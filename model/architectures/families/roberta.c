/* RoBERTa and XLM-R: BERT with positions that skip padding, and a classifier of two layers. */
#include "model/architectures/families/families.h"

#include "model/architectures/encoder.h"

void family_roberta(struct net *net)
{
    struct encoder encoder = encoder_read_bert(net, 50265, 1);
    encoder.counts_from_padding = true;
    net_require(net, encoder.padding_row != NO_ROW, "its configuration has no valid pad_token_id");
    struct flow x = encoder_build(net, &encoder);
    if (encoder_classify_tokens(net, x, encoder.classifier_dropout))
        return;
    net_ignore(net, "*pooler.dense.*");
    int64_t classes = encoder_begin_classifier(net, "classifier.out_proj.weight");
    x = net_dropout(net, net_first_token(net, x), encoder.classifier_dropout);
    x = net_apply(net, "Tanh", NULL, net_classifier(net, "classifier.dense", x, x.width));
    x = net_dropout(net, x, encoder.classifier_dropout);
    net_class_output(net, net_classifier(net, "classifier.out_proj", x, classes));
}
