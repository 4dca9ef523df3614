/* Where a model's metadata says how photos become its input. docs/reference/photos.md has the form.
 */
#ifndef MODEL_PREPROCESSING_H
#define MODEL_PREPROCESSING_H

#define PREPROCESSING_KEY "ebbtrain.preprocessing.v1"

#endif
