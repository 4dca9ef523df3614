"""Whole runs on photos, text and tables: what they wrote and took, beside the forecast."""

import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from driver import CommandError, Parser, exit_with, positive
from PIL import Image

MIB = 1 << 20
BLOCK = 4096
ACCOUNT_TOLERANCE = 0.05
FORECAST_TOLERANCE = 0.10
TOKENIZER = Path(__file__).resolve().parent.parent / "tests/fixtures/text/tokenizer.json"

# The account drains as a run goes on, by this much a day. The benchmark adds that back.
ALLOWANCE = 8 << 30

PHOTOS = "zoo:smallcnn,channels=3,classes=2,size=96 --data photos --val 0.2 --run-dir run"
PHOTOS += " --lr 1e-3"
TABLE = "--data table.csv --label state --val 0.2 --lr 1e-3"
JOBS = {
    "photos": f"{PHOTOS} --batch 16 --epochs 3 --budget 128M",
    "photos-paged": f"{PHOTOS} --batch 24 --epochs 2 --budget 22M --no-remat",
    "text": f"zoo:gpt2,layers=2,width=128,heads=4 --data notes.txt --tokenizer {TOKENIZER} "
    "--seq-len 32 --batch 8 --steps 12 --checkpoint-every 5 --budget 256M --out notes.onnx",
    "table": f"zoo:mlp,width=64 {TABLE} --batch 32 --epochs 10 --budget 64M --run-dir run",
    "table-paged": f"zoo:mlp,width=1000,layers=3 {TABLE} --batch 700 --epochs 2 --budget 28M "
    "--run-dir run",
}


def make_data(folder: Path, scale: int) -> None:
    draw = random.Random(0)
    for index in range(100 * scale):
        kind = index % 2
        path = folder / "photos" / ("dark", "light")[kind] / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        colour = tuple(draw.randrange(120) + 100 * kind for _ in range(3))
        Image.new("RGB", (160, 120), colour).save(path)
    words = ["pump", "valve", "runs", "leaks", "slowly", "today", "the", "again"]
    (folder / "notes.txt").write_text(" ".join(draw.choices(words, k=20000 * scale)))
    rows = [
        f"{draw.gauss(row % 3, 1):.3f},{draw.gauss(0, 1):.3f},{'xyz'[row % 3]}"
        for row in range(2000 * scale)
    ]
    (folder / "table.csv").write_text("\n".join(["a,b,state", *rows, ""]))


def measure(command: str, flags: str, data: Path, folder: Path) -> list[float]:
    """Of a first run, with no cache or profile: bytes by the kernel, the account and the forecast,
    and of the checkpoints that proved needless; then seconds by the clock and the forecast."""
    folder.mkdir()
    for entry in ("photos", "notes.txt", "table.csv"):
        (folder / entry).symlink_to(data / entry)
    os.sync()
    words = [command, "train", *flags.split(), "--json", "--page-dir", "."]
    words += ["--max-writes", str(ALLOWANCE), "--write-ledger", "ledger"]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    # A debt at the start keeps the account above zero, where it would stop draining.
    debt, boot = ALLOWANCE // 32, Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    began = int(time.clock_gettime(time.CLOCK_BOOTTIME) * 1e6)
    record = f"ebbtrain write ledger 1\nboot {boot}\nmicroseconds {began}\n"
    (folder / "ledger").write_text(f"{record}bytes_per_day {ALLOWANCE}\nspent_bytes {debt}\n")
    start = time.monotonic()
    pipe, both = subprocess.PIPE, subprocess.STDOUT
    with subprocess.Popen(
        words, cwd=folder, env=environment, stdout=pipe, stderr=both, text=True
    ) as child:
        assert child.stdout
        lines = child.stdout.readlines()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.monotonic() - start
    if status:
        raise CommandError(words, os.waitstatus_to_exitcode(status), "".join(lines))
    done = json.loads([line for line in lines if line.startswith("{")][-1])
    ledger = dict(line.split() for line in (folder / "ledger").read_text().split("\n")[1:5])
    drained = (int(ledger["microseconds"]) - began) / 1e6 / 86400 * ALLOWANCE
    booked = int(ledger["spent_bytes"]) - debt + drained
    predicted = done["predicted_written_bytes"], done["predicted_total_seconds"]
    # Each checkpoint also syncs the metrics, whose last block is then written again.
    count = done["predicted_checkpoints"]
    each = done["predicted_parts"]["checkpoints"]["written_bytes"] / max(count, 1) + BLOCK
    unsaved = each * (count - done["checkpoints"])
    return [512 * usage.ru_oublock, booked, predicted[0], unsaved, seconds, predicted[1]]


def main() -> int:
    parser = Parser("writes", __doc__)
    parser.add_names("job", JOBS)
    parser.add_threads()
    parser.add_argument("--scale", type=positive, default=4, help="multiplies the data")
    options = parser.parse_args()
    print("| Job | Kernel, MiB | Account | Forecast | Time, s | Forecast, s | Bytes, as saved |")
    print("|---|---|---|---|---|---|---|")
    misses = 0
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        make_data(Path(name), options.scale)
        for job in options.jobs or JOBS:
            flags = f"{JOBS[job]} --threads {options.threads} --search off"
            kernel, booked, predicted, unsaved, seconds, predicted_seconds = measure(
                options.command, flags, Path(name), Path(name) / f"{job}.job"
            )
            errors = booked / kernel - 1, predicted / kernel - 1, (predicted - unsaved) / kernel - 1
            misses += abs(errors[0]) > ACCOUNT_TOLERANCE or abs(errors[2]) > FORECAST_TOLERANCE
            print(
                f"| {job} | {kernel / MIB:.2f} | {errors[0]:+.1%} | {errors[1]:+.1%} "
                f"| {seconds:.2f} | {predicted_seconds:.2f} | {errors[2]:+.1%} |",
                flush=True,
            )
    return 1 if misses else 0


if __name__ == "__main__":
    exit_with(main)
