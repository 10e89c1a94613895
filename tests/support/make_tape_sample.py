"""Makes the dialogues in components/turncue/tape/sample, from the phrasebook. Their times are drawn, not recorded."""

import json
from random import Random

from turncue.corpus.synthesis import phrasebook
from turncue.tape.data.sources import sample_dialogues

REPLIES = [
    "Sure, I can help with that.",
    "Of course. Let me look, it will only take a moment.",
    "Thanks, I have found it. Is there anything else?",
    "I'm sorry about that. Could you tell me your name, please?",
    "Certainly, that is done now.",
    "One moment, please. I am checking that for you.",
]


def chat(rng):
    said = [text for _ in range(rng.randint(1, 3)) for text in (phrasebook.request(rng), rng.choice(REPLIES))]
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(said)]


def call(rng):
    sides, clock = {"user": [], "assistant": []}, rng.uniform(0, 2)

    def say(side, text, at):
        for word in text.split():
            sides[side].append((word, round(at, 2), round(at := at + 0.1 + 0.04 * len(word), 2)))
            at += rng.uniform(0.3, 1) * (side == "user" and rng.random() < 0.1)
        return at

    for message in chat(rng) + chat(rng):
        start, clock = clock, say(message["role"], message["content"], clock)
        if message["role"] == "assistant" and rng.random() < 0.35:
            say("user", rng.choice(["Yeah.", "Okay.", "Right."]), start + 0.5)
        elif message["role"] == "assistant" and rng.random() < 0.5:
            clock -= 1.2  # the user cuts in
        clock += rng.uniform(0.2, 0.9)
    return {
        side: dict(zip(("word", "start", "end"), zip(*words, strict=True), strict=True))
        for side, words in sides.items()
    }


def main():
    rng = Random(0)
    chats = [{"messages": chat(rng)} for _ in range(40)]
    calls = [
        {"conversation": f"call-{n}", "speaker": side, **words} for n in range(20) for side, words in call(rng).items()
    ]
    sample_dialogues().mkdir(exist_ok=True)
    for name, rows in (("chats", chats), ("calls", calls)):
        (sample_dialogues() / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
