#!/usr/bin/env python3
"""Writes chats that turn home-automation commands into JSON: 200 to train on, and 50 unseen.

    bench/commands_data.py FOLDER [--seed N]

The phrasings and their answers are model-labelled. No command is in both files. The unseen ones
draw on the same phrasings, rooms and devices, in other combinations and with other numbers.
"""

import argparse
import json
import random
from pathlib import Path

ROOMS = ["kitchen", "bedroom", "living room", "garage", "office", "bathroom", "hallway", "basement"]
OPENINGS = ["", "", "", "", "please ", "hey, ", "could you ", "can you ", "ok, ", "go ahead and "]
CLOSINGS = ["", "", "", "", " please", " for me", ", thanks", " now"]

# Each device in the answer, and what people call it.
NAMES = {
    "light": ["light", "lights", "lamp"],
    "fan": ["fan", "ceiling fan"],
    "tv": ["TV", "tv", "television"],
    "blinds": ["blinds", "shades"],
    "door": ["door"],
    "thermostat": ["thermostat", "temperature", "heating"],
    "speaker": ["speaker", "music"],
}

# An action, its devices, the range of its value, and its phrasings. One that starts with a capital
# is a whole remark, and takes no polite opening.
Task = tuple[str, list[str], range | None, list[str]]
TASKS: list[Task] = [
    (
        "on",
        ["light", "fan", "tv"],
        None,
        [
            "turn on the {room} {name}",
            "switch the {name} on in the {room}",
            "put the {room} {name} on",
            "I want the {name} in the {room} on",
            "Need the {room} {name} on",
        ],
    ),
    (
        "off",
        ["light", "fan", "tv"],
        None,
        [
            "turn off the {room} {name}",
            "switch the {name} off in the {room}",
            "shut off the {name} in the {room}",
            "kill the {room} {name}",
            "I'm leaving the {room}, turn the {name} off",
        ],
    ),
    (
        "open",
        ["blinds"],
        None,
        ["open the {room} {name}", "raise the {name} in the {room}", "open up the {room} {name}"],
    ),
    (
        "close",
        ["blinds"],
        None,
        ["close the {room} {name}", "lower the {name} in the {room}", "shut the {room} {name}"],
    ),
    (
        "lock",
        ["door"],
        None,
        ["lock the {room} {name}", "lock the {name} to the {room}", "lock up the {room}"],
    ),
    (
        "unlock",
        ["door"],
        None,
        ["unlock the {room} {name}", "unlock the {name} to the {room}", "unlock the {room}"],
    ),
    (
        "set",
        ["thermostat"],
        range(16, 27),
        [
            "set the {room} {name} to {value}",
            "make it {value} degrees in the {room}",
            "change the {name} in the {room} to {value} degrees",
            "I'd like {value} degrees in the {room}",
        ],
    ),
    (
        "set",
        ["light"],
        range(10, 100, 5),
        [
            "dim the {room} {name} to {value}%",
            "set the {name} in the {room} to {value} percent",
            "put the {room} brightness at {value}",
        ],
    ),
    (
        "set",
        ["speaker"],
        range(1, 11),
        [
            "set the {room} {name} to volume {value}",
            "change the volume in the {room} to {value}",
            "play the {name} in the {room} at level {value}",
        ],
    ),
]


def as_typed(text: str, is_question: bool, draw: random.Random) -> str:
    """People differ in their capitals and their last sign."""
    style = draw.random()
    if style < 0.45:
        return text[0].upper() + text[1:] + ("?" if is_question else draw.choice([".", ".", "!"]))
    return text.lower() if style < 0.85 else text[0].upper() + text[1:]


def draw_example(draw: random.Random) -> tuple[str, str, str]:
    """Gives the command without its polite words, the command as typed, and the answer."""
    action, devices, values, phrasings = draw.choices(TASKS, [4, 4, 2, 2, 2, 2, 3, 3, 3])[0]
    device, room = draw.choice(devices), draw.choice(ROOMS)
    answer: dict[str, str | int] = {"action": action, "device": device, "room": room}
    if values:
        answer["value"] = draw.choice(values)
    name = draw.choice(NAMES[device])
    bare = draw.choice(phrasings).format(room=room, name=name, value=answer.get("value"))
    opening = "" if bare[0].isupper() else draw.choice(OPENINGS)
    closing = "" if opening == "please " else draw.choice(CLOSINGS)
    typed = as_typed(opening + bare + closing, opening.endswith("you "), draw)
    return bare.lower(), typed, json.dumps(answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    draw = random.Random(arguments.seed)
    rows: dict[str, str] = {}
    while len(rows) < 250:
        bare, typed, answer = draw_example(draw)
        messages = [{"role": "user", "content": typed}, {"role": "assistant", "content": answer}]
        rows.setdefault(bare, json.dumps({"messages": messages}) + "\n")
    lines = list(rows.values())
    draw.shuffle(lines)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    (arguments.folder / "commands_train.jsonl").write_text("".join(lines[:200]))
    (arguments.folder / "commands_unseen.jsonl").write_text("".join(lines[200:]))


if __name__ == "__main__":
    main()
