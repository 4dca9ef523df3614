"""Arrays in memory, beside the table or the file that holds the same numbers."""

import ebbtrain
import numpy as np
from support import FIXTURES, SMALL, InFolder, command, points, write_photos

MLP = "zoo:mlp"
CLASSIFIER = FIXTURES / "resnet" / "model.onnx"


class Arrays(InFolder):
    def test_arrays_are_scaled_as_the_models_table_or_photos_were(self):
        x = points()[0] * 10 + 50
        y = 1000 + x[:, 0]
        np.savetxt("t.csv", np.c_[x, y], delimiter=",", header="a,b,c,d,e,f,y")
        ebbtrain.train(MLP, "t.csv", label="y", out="t.onnx", epochs=2, **SMALL)
        of_table = ebbtrain.predict("t.onnx", "t.csv", **SMALL).outputs
        np.testing.assert_allclose(ebbtrain.predict("t.onnx", x, **SMALL).outputs, of_table, 1e-6)
        printed = [line["value"] for line in command("predict", "t.onnx", "--data", "t.csv")[:-1]]
        np.testing.assert_allclose(printed, of_table[:, 0], 1e-6)

        write_photos("photos", 2)
        ebbtrain.train(CLASSIFIER, "photos", out="p.onnx", new_head=True, epochs=1, **SMALL)
        frames = np.random.default_rng(0).integers(0, 256, (2, 3, 12, 12), np.uint8)
        np.save("frames.npy", frames)
        of_file = ebbtrain.predict("p.onnx", "frames.npy", outputs=True, **SMALL).outputs
        np.testing.assert_array_equal(ebbtrain.predict("p.onnx", frames, **SMALL).outputs, of_file)

    def test_a_regression_on_arrays_needs_no_flags(self):
        x = points(200)[0]
        y = 1000 + 50 * x[:, 0]
        done = ebbtrain.train(MLP, (x, y), out="m.onnx", **SMALL)
        self.assertLess(done.validation_loss, y.var() / 20)
        with self.assertRaisesRegex(ebbtrain.InvalidInput, "too many classes.*mse"):
            ebbtrain.train(MLP, (x, y.astype(int)), out="m.onnx", **SMALL)
