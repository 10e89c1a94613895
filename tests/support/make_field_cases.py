"""Makes tests/streaming/field_cases.parquet, in voices that the bundled model never heard.

Run it with the synth extra: python tests/support/make_field_cases.py KOKORO_VOICES_FOLDER
"""

import sys
from pathlib import Path
from random import Random

from turncue.corpus.schema import write_rows
from turncue.corpus.synthesis.scripts import Phrase, Script
from turncue.corpus.synthesis.speak import spoken_row

VOICES = ["af_nova", "af_sarah", "am_eric", "am_puck", "bf_lily", "bm_lewis"]
# By kind: the pause between phrases, and wordings with | between their phrases.
CASES = {
    "answer": (0, ["Yes.", "No.", "Okay.", "Yeah.", "Sure."]),
    "finished": (
        0,
        [
            "I need to change my booking.",
            "Please close the garage door.",
            "Is the pharmacy open yet?",
            "Send me a new card.",
        ],
    ),
    "dictated": (
        0.8,
        [
            "My number is four one five,|two two six,|nine zero one eight.",
            "The code is seven seven three,|eight one,|five six two zero.",
            "My surname is Walsh, that's W-A,|L-S,|H.",
            "The address is robin,|dot hale,|at post dot net.",
        ],
    ),
    "hesitant": (
        1.5,
        [
            "I'd like to, um,|move my seat.",
            "Could you maybe, uh,|ring me back?",
            "The thing is that, um,|it broke.",
            "We wanted the, uh,|larger room.",
        ],
    ),
    "sentences": (
        0.3,
        [
            "The boiler stopped.|We have no hot water.",
            "I moved house.|You have the old address.|Can you fix it?",
            "It's my son's birthday.|We need a cake.",
            "The parcel came.|The box was empty.",
        ],
    ),
    "feedback": (0, ["Yeah.", "[[mˈhm]].", "Uh-huh.", "Right.", "Okay."]),  # noqa: RUF001
    "objection": (
        0.1,
        [
            "Yeah,|but that's not my street at all.",
            "Okay,|but I already paid for this one.",
            "Right,|but can you do it sooner than that?",
        ],
    ),
    "command": (0, ["Stop.", "Wait.", "No.", "Hold on."]),
}


def main(folder):
    rng, rows = Random(0), []
    for kind, (pause_s, wordings) in CASES.items():
        for number, wording in enumerate(wordings):
            script = Script(kind, tuple(Phrase(text, pause_s) for text in wording.split("|")))
            rows += [spoken_row(f"{number}-{voice}", script, f"{folder}/{voice}.bin", rng) for voice in VOICES]
    write_rows(rows, Path(__file__).parents[1] / "streaming/field_cases.parquet")


if __name__ == "__main__":
    main(sys.argv[1])
