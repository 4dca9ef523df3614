"""A loop of the caller's own."""

import copy
import json
import os
import signal
import threading
import warnings

import ebbtrain
import numpy as np
from support import FIXTURES, SMALL, InFolder, command, points

MLP = "zoo:mlp,length=1,channels=6,classes=3"
SGD = {"batch": 8, "optimizer": "sgd", "lr": 0.1, **SMALL}


def batches(x, y):
    return [(x[i : i + 8], y[i : i + 8]) for i in range(0, len(x), 8)]


class Steps(InFolder):
    def test_its_steps_are_the_commands(self):
        x, y = points()
        np.savez("points.npz", x=x, y=y)
        command(
            "train", MLP, "--data", "points.npz", "--out", "c.safetensors", "--epochs", "1",
            "--batch", "8", "--optimizer", "sgd", "--lr", "0.1", "--no-shuffle",
        )  # fmt: skip
        with ebbtrain.Trainer(MLP, **SGD) as trainer:
            for inputs, labels in batches(np.asfortranarray(x, np.float64), y.astype(np.uint8)):
                trainer.step(inputs, labels)
            trainer.save("p.safetensors")
            score = trainer.evaluate(x, y)
            self.assertEqual(score.correct, (trainer.predict(x).argmax(1) == y).sum())
        self.assert_same_file("c.safetensors", "p.safetensors")

    def test_a_loss_of_the_callers_trains_as_the_built_in_one(self):
        x, y = points(8)

        def cross_entropy(logits):
            chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
            return -np.log(chances[range(8), y]).mean(), (chances - np.eye(3)[y]) / 8

        with ebbtrain.Trainer(MLP, **SGD) as own, ebbtrain.Trainer(MLP, **SGD) as built_in:
            name = next(iter(own.weights))
            before = own.get_weight(name)
            self.assertAlmostEqual(
                own.step(x, loss=cross_entropy).loss, built_in.step(x, y).loss, 5
            )
            self.assertGreater(np.abs(own.get_weight(name) - before).max(), 1e-4)
            for name in own.weights:
                np.testing.assert_allclose(
                    own.get_weight(name), built_in.get_weight(name), atol=1e-6
                )

    def test_weights_and_checkpoints_go_from_one_to_another(self):
        x, y = points(8)
        with ebbtrain.Trainer(MLP, **SMALL) as a, ebbtrain.Trainer(MLP, seed=5, **SMALL) as b:
            a.step(x, y)
            a.save_checkpoint("a.checkpoint")
            self.assertFalse(np.array_equal(a.predict(x), b.predict(x)))
            for name in a.weights:
                b.set_weight(name, a.get_weight(name))
            np.testing.assert_array_equal(a.predict(x), b.predict(x))
            losses = [a.step(x, y).loss for _ in range(2)]
            a.restore_checkpoint("a.checkpoint")
            self.assertEqual([a.step(x, y).loss for _ in range(2)], losses)
            a.set_learning_rate(0)
            self.assertEqual(a.step(x, y).loss, a.step(x, y).loss)

    def test_several_outputs_take_labels_by_name(self):
        folder = FIXTURES / "two_heads"
        arrays = {name: array[:4] for name, array in np.load(folder / "data.npz").items()}
        x = arrays.pop("x")
        flags, targets = {**SGD, "batch": 4}, {"steering": "mse", "gear": "cross-entropy"}
        with ebbtrain.Trainer(folder / "model.onnx", targets=targets, **flags) as trainer:
            expected = json.loads((folder / "expected.json").read_text())["losses"][0]
            self.assertAlmostEqual(trainer.step(x, arrays).loss, expected, 4)

    def test_open_sizes_come_from_the_first_batch(self):
        ids = np.arange(20).reshape(2, 10) % 12
        model = FIXTURES / "folders" / "llama"
        with ebbtrain.Trainer(model, lora=2, loss="causal-lm", batch=2, **SMALL) as trainer:
            self.assertEqual(trainer.step(ids, ids).labels, 18)
            trainer.save_adapter("adapter")
            with self.assertRaisesRegex(ValueError, r"needs \(2, 10\)"):
                trainer.step(ids[:, :5], ids[:, :5])

    def test_threads_take_turns(self):
        x, y = points(8)
        with ebbtrain.Trainer(MLP, **SGD) as shared, ebbtrain.Trainer(MLP, **SGD) as alone:
            threads = [
                threading.Thread(target=lambda: [shared.step(x, y) for _ in range(20)])
                for _ in range(3)
            ]
            for thread in threads:
                thread.start()
            for _ in range(60):
                alone.step(x, y)
            for thread in threads:
                thread.join()
            np.testing.assert_array_equal(shared.predict(x), alone.predict(x))

    def test_a_forked_child_is_refused_and_leaves_the_parents_trainer_alone(self):
        x, y = points(8)
        with ebbtrain.Trainer(MLP, **{**SGD, "threads": 2}) as trainer, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
            first = trainer.step(x, y).loss
            if not (child := os.fork()):
                signal.alarm(60)
                try:
                    trainer.step(x, y)
                except ebbtrain.Error:
                    trainer.close()
                    os._exit(0)
                finally:
                    os._exit(1)
            self.assertEqual(os.waitpid(child, 0)[1], 0)
            self.assertLess(trainer.step(x, y).loss, first)

    def test_what_is_wrong_raises_and_changes_nothing(self):
        x, y = points(8)
        trainer = ebbtrain.Trainer(MLP, **SGD)
        name, before = next(iter(trainer.weights)), trainer.predict(x)
        cases = [
            (ValueError, "shape", lambda: trainer.step(x[:, :5], y)),
            (ValueError, "shape", lambda: trainer.step(x.T, y)),
            (ValueError, "shape", lambda: trainer.step(x, y[:7])),
            (ValueError, "shape", lambda: trainer.predict(x[0])),
            (ValueError, "no samples", lambda: trainer.predict(x[:0])),
            (ValueError, "no samples", lambda: trainer.predict(1.0)),
            (TypeError, "int64", lambda: trainer.step(x, y + 0.5)),
            (TypeError, "real numbers", lambda: trainer.step("x", y)),
            (ValueError, "labels are missing", lambda: trainer.step(x)),
            (ValueError, "keys", lambda: trainer.step({"other": x}, y)),
            (ebbtrain.InvalidInput, "label", lambda: trainer.step(x, y + 3)),
            (ebbtrain.InvalidInput, "96", lambda: trainer.step(*points())),
            (ebbtrain.Error, "not finite", lambda: trainer.step(x * np.nan, y)),
            (ebbtrain.InvalidInput, "follow", lambda: trainer.backward(before)),
            (ValueError, "shape", lambda: trainer.step(x, loss=lambda out: (0, out[:4]))),
            (ValueError, "finite", lambda: trainer.step(x, loss=lambda out: (0, out * np.nan))),
            (ValueError, "shape", lambda: trainer.set_weight(name, np.zeros(3))),
            (KeyError, "no weight", lambda: trainer.get_weight("absent")),
            (TypeError, "copied", lambda: copy.copy(trainer)),
            (ebbtrain.InvalidInput, "does not apply", lambda: ebbtrain.Trainer(MLP, epochs=1)),
            (ebbtrain.InvalidInput, "does not apply", lambda: ebbtrain.Trainer(MLP, augment=True)),
        ]
        for number, (kind, message, call) in enumerate(cases):
            with self.subTest(number), self.assertRaisesRegex(kind, message):
                call()
        np.testing.assert_array_equal(trainer.predict(x), before)
        trainer.close()
        with self.assertRaisesRegex(ValueError, "closed"):
            trainer.predict(x)
