/*
 * Small ONNX files, valid or not, written as protobuf in text. After a field's number comes :5 for
 * an integer, 'text', {fields}, [1.5 2] for packed floats, or <1 2> for packed integers.
 */
#ifndef TESTS_IO_ONNX_TEXT_H
#define TESTS_IO_ONNX_TEXT_H

#include "model/model.h"

/* The parts of a graph. A node's `operands` are its inputs as 1'x', and its outputs as 2'y'. */
#define NODE(op_type, operands) " 1{" operands " 4'" op_type "'}"
#define FLOATS(name, dims, values) " 5{1<" dims "> 2:1 8'" name "' 9[" values "]}"
#define VALUE(name, type, dims) "{1'" name "' 2{1{1:" type " 2{" dims "}}}}"
#define INPUT(name) " 11" VALUE(name, "1", "1{2'batch'} 1{1:2}")
#define OUTPUT(name) " 12" VALUE(name, "1", "1{2'batch'} 1{1:2}")
#define SIGNATURE(lines) " 16{1'pkg.torch.export.ExportedProgram.graph_signature' 2'" lines "'}"

/* What PyTorch's newer exporter says of a parameter, of a node's call, and of what it folded. */
#define PARAMETER_LINE(placeholder, name) "p_" placeholder ": PARAMETER target=`" name "`\n"
#define BUFFER_LINE(placeholder, name) "b_" placeholder ": BUFFER target=`" name "`\n"
#define CALL(function, arguments)                                                                  \
    " 9{1'pkg.torch.onnx.fx_node' 2'[target=torch.ops.aten." function "](args = (" arguments       \
    "), kwargs = {})'}"
#define FOLDED(name, sources)                                                                      \
    " 13{1'" name "' 4{1'pkg.onnxscript.optimizer.folded_from' 2'[" sources "]'}}"

/* Comes last, since it closes the graph. */
#define PRODUCER(name) "} 2'" name "' 6{"

/* Writes a model of opset 17 around the graph, and returns its path. A ` in a text becomes a '. */
const char *write_graph(const char *name, const char *graph);

const char *write_bytes(const char *name, const void *bytes, size_t length);

/* The caller frees them. */
char *read_bytes(const char *path, size_t *length);

/* Each ends the test if it fails. */
struct model import_file(const char *path);
struct model import_graph(const char *graph);
struct model_tensor *tensor_named(const struct model *model, const char *name);
float element_of(const struct model *model, const char *name, uint64_t index);

bool has_note(const struct model *model, const char *words);

#endif
