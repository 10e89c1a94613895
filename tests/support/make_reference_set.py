"""Makes the reference set that ships in the package. Its wordings are in no corpus that a recipe trains on.

Run it with the synth extra: python tests/support/make_reference_set.py
"""

from itertools import cycle
from pathlib import Path
from random import Random

import numpy as np

from turncue.corpus.schema import Label, write_rows
from turncue.corpus.synthesis import scripts, speak
from turncue.corpus.synthesis.sounds import draw_sound

# None of them is in the sample corpus, which fine-tuning replays.
VOICES = ["en_GB-cori-high", "en_US-john-medium", "en_US-ljspeech-medium"]
REQUESTS = """The kitchen tap has been dripping since last night
Could somebody collect the old fridge on Thursday
My daughter left her coat on the number nine bus
Which platform does the airport shuttle leave from
We would like a quiet room away from the lift
The meter reading on this bill looks far too high
Is there a dentist who can see me this afternoon
Please put the spare key under the green flowerpot
I returned the boots but the refund has not appeared
How long does the ferry take in the winter
The engineer was supposed to come before lunch
Can I bring my dog into the waiting room
My screen went black after the latest update
We are running about twenty minutes behind
Do you still sell the smaller garden shed
Somebody has parked across our driveway again
I would rather pay the rest at the end of the month
What documents should I bring to the interview
The heating comes on in the middle of the night
Tell the driver to ring the top bell
Does the price include breakfast for the children
My glasses were meant to be ready by now
I think the bank has frozen the wrong account
Where can I charge an electric van near the harbour
The recycling was not picked up on our side of the road
Could you read me the last three transactions
Our neighbour signed for it and then went on holiday
I am looking for a beginners class in the evening
Why has the monthly fee gone up again
The lid was cracked when I opened the box""".splitlines()
ANSWERS = ["Yes.", "No.", "Half past six.", "The second one.", "Downtown.", "Both.", "Not yet.", "By card.", "Help."]
FEEDBACK = ["Yeah.", "Okay.", "Right.", "Uh-huh.", "I see.", "Sure.", "Got it.", "Alright."]
NOISES = 24


def scripted(rng):
    for text in REQUESTS:
        yield from (scripts.request(text, rng), scripts.request(text, rng), scripts.halting(text, rng))
    yield from (scripts.Script("answer", (scripts.Phrase(text),)) for text in ANSWERS)
    for text in FEEDBACK:
        yield from [scripts.Script("backchannel", (scripts.Phrase(text),), Label.BACKCHANNEL)] * len(VOICES)


def main():
    rng, noise_rng, rows = Random("reference"), np.random.default_rng(2718), []
    # Four to a cycle, so that each voice gets every kind of script, and the one that no model has heard gets most.
    for number, (script, voice) in enumerate(zip(list(scripted(rng)), cycle([VOICES[0], *VOICES]))):
        rows.append(speak.spoken_row(str(number), script, voice, rng))
    for number in range(NOISES):
        rows.append(speak._row(f"sound-{number}", draw_sound(noise_rng), speech=[], label=Label.NOISE, source="sound"))
    rows = [row.model_copy(update={"source": "reference", "split": "test"}) for row in rows]
    write_rows(rows, Path(__file__).parents[2] / "components/turncue/canary/reference_set.parquet")


if __name__ == "__main__":
    main()
