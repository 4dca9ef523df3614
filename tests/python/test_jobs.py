"""train, evaluate, predict and generate, beside the command."""

import contextlib
import io
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import ebbtrain
import numpy as np
from ebbtrain import _display, _loading
from support import FIXTURES, ROOT, SMALL, InFolder, command, points, write_photos

MLP = "zoo:mlp"
TRAINING = {"epochs": 4, "batch": 8, "lr": 0.01, **SMALL}
TRAINING_FLAGS = ["--epochs", "4", "--batch", "8", "--lr", "0.01"]
CLASSIFIER = FIXTURES / "resnet" / "model.onnx"


def stop_at(step):
    return lambda event: not (event.kind == "step" and event.step == step)


class Training(InFolder):
    def test_paths_and_arrays_give_the_commands_weights(self):
        x, y = points()
        np.savez("points.npz", x=x, y=y)
        flags = ["--val", "0.25", "--stratify", *TRAINING_FLAGS]
        done = command("train", MLP, "--data", "points.npz", "--out", "c.safetensors", *flags)[-1]
        strided = np.asfortranarray(x).astype(">f4")
        for data in (Path("points.npz"), (x, y), {"y": y.tolist(), "x": strided}):
            result = ebbtrain.train(
                MLP, data, out="p.safetensors", val=0.25, stratify=True, **TRAINING
            )
            self.assert_same_file("c.safetensors", "p.safetensors")
            self.assertEqual(vars(result).keys(), done.keys())
            self.assertEqual(result.validation_loss, done["validation_loss"])
            self.assertEqual(result["steps"], done["steps"])
            Path("p.safetensors").unlink()

    def test_a_stopped_run_resumes_but_not_on_other_arrays(self):
        ebbtrain.train(MLP, points(), out="whole.safetensors", **TRAINING)
        job = {"out": "parts.safetensors", **TRAINING}
        stopped = ebbtrain.train(MLP, points(), callback=stop_at(7), **job)
        self.assertEqual(stopped.ending, "interrupted")

        events = []
        ebbtrain.train(MLP, points(seed=1), callback=events.append, **job)
        self.assertEqual(next(e.step for e in events if e.kind == "step"), 1)
        events.clear()
        ebbtrain.train(MLP, points(), callback=events.append, **job)
        self.assertEqual(next(e.step for e in events if e.kind == "step"), 8)
        self.assert_same_file("whole.safetensors", "parts.safetensors")

    def test_ctrl_c_and_a_failing_callback_save_before_they_raise(self):
        def interrupt(event):
            if event.kind == "step" and event.step == 5:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(10)

        def divide(event):
            return event.kind != "step" or 1 / (event.step - 9)

        # A shell starts its background jobs with this signal ignored.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, before)
        with self.assertRaises(KeyboardInterrupt):
            ebbtrain.train(MLP, points(), run_dir="run", callback=interrupt, **TRAINING)
        with self.assertRaises(ZeroDivisionError):
            ebbtrain.train(MLP, points(), run_dir="run", callback=divide, **TRAINING)
        events = []
        ebbtrain.train(MLP, points(), run_dir="run", callback=events.append, **TRAINING)
        self.assertEqual(next(e.step for e in events if e.kind == "step"), 10)

    def test_a_job_on_a_daemon_thread_saves_when_python_exits(self):
        x, y = points()
        np.savez("points.npz", x=x, y=y)
        flags = {**TRAINING, "epochs": 100000, "run_dir": "run"}
        program = f"""
import ebbtrain, threading
has_stepped = threading.Event()
flags = dict({flags}, callback=lambda event: has_stepped.set() if event.kind == "step" else None)
job = lambda: ebbtrain.train("{MLP}", "points.npz", **flags)
threading.Thread(target=job, daemon=True).start()
has_stepped.wait()
"""
        ran = subprocess.run(
            [sys.executable, "-B", "-c", program], capture_output=True, timeout=300
        )
        self.assertEqual((ran.returncode, ran.stderr), (0, b""))
        steps = []

        def first_step(event):
            steps.extend([event.step] if event.kind == "step" else [])
            return not steps

        ebbtrain.train(MLP, "points.npz", callback=first_step, **flags)
        self.assertGreater(steps[0], 1)

    def test_a_regression_reads_well(self):
        _display._recent_notes.clear()  # an earlier test may have had the same note
        x = np.random.default_rng(0).normal(size=(64, 2)).astype(np.float32)
        rows = np.column_stack([x, 1000.5 + 20 * x[:, 0]])
        np.savetxt("rows.csv", rows, "%.4f", ",", header="a,b,y", comments="")
        with self.assertLogs("ebbtrain", "INFO") as log:
            result = ebbtrain.train(
                MLP,
                "rows.csv",
                label="y",
                epochs=2,
                val=0.25,
                out="m.onnx",
                progress=False,
                **SMALL,
            )
            for _ in range(2):
                ebbtrain.predict("m.onnx", x, progress=False, **SMALL)
        text = "\n".join(log.output)
        self.assertAlmostEqual(result.validation_rmse, result.validation_loss**0.5, places=3)
        self.assertIn("; root mean squared error ", text)
        self.assertRegex(text, r" lr=0\.01 ")
        self.assertEqual(text.count("is standardized as"), 1)

    def test_callbacks_run_on_the_callers_thread_whose_priority_stays(self):
        threads, before = set(), os.getpriority(os.PRIO_PROCESS, 0)
        ebbtrain.train(
            MLP, points(), out="m.onnx", background=True,
            callback=lambda _: threads.add(threading.current_thread()), **TRAINING,
        )  # fmt: skip
        self.assertEqual(threads, {threading.current_thread()})
        self.assertEqual(os.getpriority(os.PRIO_PROCESS, 0), before)

    def test_only_a_terminal_or_progress_shows_a_bar(self):
        for progress in (None, True):
            with contextlib.redirect_stderr(io.StringIO()) as shown:
                ebbtrain.train(MLP, points(), out="m.onnx", progress=progress, **TRAINING)
            self.assertEqual("] 48/48  loss" in shown.getvalue(), bool(progress))

    def test_what_is_wrong_is_named(self):
        x, y = points()
        with_nan = np.where(np.arange(96)[:, None] == 5, np.nan, x)
        cases = [
            (TypeError, "no keyword 'epoch'", (x, y), {"epoch": 3}),
            (TypeError, "True or False", (x, y), {"augment": "no"}),
            (TypeError, "not bool", (x, y), {"epochs": True}),
            (TypeError, "not dict", (x, y), {"lr": {}}),
            (TypeError, "callback", (x, y), {"callback": 3}),
            (TypeError, "real numbers", (x.astype(complex), y), {}),
            (TypeError, "real numbers", (x, y.astype(str)), {}),
            (TypeError, "real numbers", None, {}),
            (ValueError, "a pair", (x, y, y), {}),
            (ValueError, "no arrays", {}, {}),
            (ValueError, "null character", "a\0b", {}),
            (ValueError, "masked", (np.ma.masked_less(x, 0), y), {}),
            (ValueError, "9 axes", (np.zeros((1,) * 9), y), {}),
            (ebbtrain.InvalidInput, "epochs", (x, y), {"epochs": 2.5}),
            (ebbtrain.InvalidInput, "does not apply", (x, y), {"prompt": "hello"}),
            (ebbtrain.InvalidInput, "command alone", (x, y), {"json": True}),
            (ebbtrain.InvalidInput, "96", (x, y[:50]), {}),
            (ebbtrain.InvalidInput, "no samples", (x[:0], y[:0]), {}),
            (ebbtrain.InvalidInput, "0 axes", (1.0, 2), {}),
            (ebbtrain.InvalidInput, "sample 5 holds nan", (with_nan, y), {}),
            (ebbtrain.InvalidInput, "absent.npz", "absent.npz", {}),
            (ebbtrain.NoPlan, "budget=", (x, y), {"budget": "1M"}),
        ]
        for kind, message, data, flags in cases:
            with self.subTest(message), self.assertRaisesRegex(kind, message):
                ebbtrain.train(MLP, data, **{**TRAINING, **flags})


class Inference(InFolder):
    def test_scores_and_outputs_are_the_commands(self):
        x, y = points()
        np.savez("points.npz", x=x, y=y)
        ebbtrain.train(MLP, (x, y), out="m.onnx", **TRAINING)
        done = command("eval", "m.onnx", "--data", "points.npz")[-1]
        score = ebbtrain.evaluate("m.onnx", (x, y), **SMALL)
        self.assertEqual((score.loss, score.accuracy), (done["loss"], done["accuracy"]))

        command("predict", "m.onnx", "--data", "points.npz", "--out", "c.npy")
        outputs = ebbtrain.predict("m.onnx", x, **SMALL).outputs
        np.testing.assert_array_equal(outputs, np.load("c.npy"))
        self.assertAlmostEqual((outputs.argmax(1) == y).mean(), score.accuracy, 5)

    def test_predicting_a_frame_writes_nothing(self):
        def written():
            # Without a journal, a new time of access is a write. Linux renews none that lies ahead.
            home = Path(os.environ["XDG_CACHE_HOME"])
            for path in [home, *home.rglob("*")] if not counts else []:
                os.utime(path, ns=(time.time_ns() + 10**13, path.stat().st_mtime_ns))
            return re.search(r"\nwrite_bytes: (\d+)", Path("/proc/self/io").read_text())[1]

        write_photos("photos", count=4)
        ebbtrain.train(CLASSIFIER, "photos", out="m.onnx", new_head=True, **TRAINING)
        ebbtrain.train(MLP, points(), out="mlp.onnx", **TRAINING)
        counts = []
        for i in range(3):  # the first measures its tasks
            ebbtrain.predict("m.onnx", f"photos/red/{i}.png", **SMALL)
            ebbtrain.predict("mlp.onnx", points(1, seed=i)[0], **SMALL)
            counts.append(written())
        self.assertEqual(counts[0], counts[2])

    def test_photos_get_their_classes(self):
        write_photos("photos")
        ebbtrain.train(CLASSIFIER, "photos", out="m.onnx", new_head=True, **TRAINING)
        lines = command("predict", "m.onnx", "--data", "photos/red")
        result = ebbtrain.predict("m.onnx", "photos/red", **SMALL)
        self.assertEqual(result.predictions, lines[:-1])
        self.assertIsNone(result.outputs)
        both = ebbtrain.predict("m.onnx", "photos/red", outputs=True, **SMALL)
        self.assertEqual(both.outputs.argmax(1).tolist(), [p["label"] for p in lines[:-1]])

    def test_an_answer_streams_and_stops(self):
        tokenizer = FIXTURES / "text" / "tokenizer.json"
        model = "zoo:gpt2,layers=1,width=32,heads=2,vocabulary=400"
        done = command(
            "generate", model, "--prompt", "the", "--tokenizer", tokenizer, "--max-tokens", "12"
        )[-1]
        pieces = []
        job = {"tokenizer": tokenizer, "max_tokens": 12, **SMALL}
        result = ebbtrain.generate(
            model, "the", callback=lambda e: pieces.append(e.text * (e.kind == "text")), **job
        )
        self.assertEqual((result.text, result.ids), (done["text"], done["ids"]))
        self.assertEqual("".join(pieces), result.text)
        stopped = ebbtrain.generate(model, "the", callback=lambda e: e.kind != "text", **job)
        self.assertEqual(stopped.ending, "stopped")


class Package(InFolder):
    def test_the_table_lists_who_takes_a_keyword(self):
        table = ebbtrain.options()
        self.assertEqual(table["lr"].takers, ("train", "Trainer"))
        self.assertIn("adamw8bit", table["optimizer"].choices)
        self.assertNotIn("json", table)

    def test_each_library_that_is_linked_has_a_package_to_name(self):
        library = Path(ebbtrain.__file__).parent / "lib" / _loading.SONAME
        needed = re.findall(r"NEEDED +(lib\S+)", subprocess.getoutput(f"objdump -p '{library}'"))
        self.assertIn("libopenblas.so.0", needed)
        for name in set(needed) - {"libc.so.6", "libm.so.6"}:
            advice = _loading.explain(f"{name}: cannot open shared object file")
            self.assertRegex(advice, r"sudo apt install \S+-dev")

    def test_the_camera_loop_says_what_it_lacks(self):
        command = [sys.executable, ROOT / "examples/camera_loop.py", CLASSIFIER, "photos"]
        command += ["--capture", "./no-camera"]
        loop = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(loop.returncode, 1)
        self.assertRegex(loop.stderr, "^No frame was taken: .*no-camera")

    def test_the_camera_loop_learns_from_corrections(self):
        write_photos("photos")
        Path("photos/red/0.png").rename("scene.png")
        arguments = [CLASSIFIER, "photos", "--retrain-after", "1", "--interval", "0.1"]
        arguments += ["--capture", "cp scene.png"]
        with subprocess.Popen(
            [sys.executable, ROOT / "examples/camera_loop.py", *arguments],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        ) as loop:  # fmt: skip
            self.assertEqual(loop.stdout.readline(), "no model yet\n")
            print("../outside\nred", file=loop.stdin, flush=True)
            verdict = next(line for line in loop.stdout if "%" in line or "Not trained" in line)
            loop.communicate()
        self.assertRegex(verdict, r"^(red|blue) \(")
        self.assertEqual(loop.returncode, 0)
        self.assertEqual(len(list(Path("photos/red").iterdir())), 12)
        self.assertFalse(Path("outside").exists())
