"""The real policy, STT and threads, with a random model."""

import gc
import json
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch

from support.endpoint import chat_endpoint
from support.scripted_tape import REPLY, Scripted, Stage
from turncue import Detector, TurncueError
from turncue.llm.config import JudgeConfig
from turncue.llm.judge import Judge
from turncue.pretrained.loading import save_pretrained
from turncue.pretrained.prefix_cache import PrefixCache
from turncue.tape.config import SpeechConfig, TapeFormat
from turncue.tape.evaluation import protocols
from turncue.tape.format.entries import LEGAL_IN_LISTEN, LEGAL_IN_SPEAK, Token, agent, fault_of, token, user
from turncue.tape.manifest import TapeManifest
from turncue.tape.runtime.conversation import Conversation
from turncue.tape.runtime.perception import Silence, SpanFinder, Speech
from turncue.tape.runtime.policy import Clause, TapeModel, TapePolicy
from turncue.tape.runtime.readers import PauseReader
from turncue.tape.runtime.stt import is_hallucination, load_stt
from turncue.tape.vocabulary import untuned


@pytest.fixture(scope="module")
def bundle(tiny_models, tmp_path_factory):
    folder, form = tmp_path_factory.mktemp("tape"), TapeFormat(window=256, prompt="Talk.")
    network, vocabulary = untuned(tiny_models["backbone"]["name"], form)
    # Far from their pieces' mean, the tokens differ enough to be chosen.
    torch.nn.init.normal_(network.lm_head.weight[-7:].detach(), std=0.4, generator=torch.Generator().manual_seed(0))
    TapeManifest(files=save_pretrained(folder, network, vocabulary.tokenizer), tape=form, speech=SpeechConfig()).write(
        folder
    )
    return folder


@pytest.fixture(scope="module")
def model(bundle):
    return TapeModel(bundle)


def test_a_tape_model_is_no_detector(bundle):
    with pytest.raises(TurncueError, match="is a tape model, which cannot be used for this; it is for turncue talk"):
        Detector.load(bundle)


def test_the_cache_survives_a_rewrite_and_changes_no_answer(bundle):
    network = TapeModel(bundle).network.float()
    cache = PrefixCache(network)
    for tokens, computed in (([*range(50)], 50), ([*range(60)], 60), ([*range(55), 7, 8], 62), ([*range(40)], 63)):
        torch.testing.assert_close(
            cache.next_logits(tokens), network(torch.tensor([tokens])).logits[0, -1], atol=1e-4, rtol=0
        )
        assert cache.computed == computed


def test_decisions_are_legal_and_clauses_are_text_and_repeat_only_at_temperature_zero(model):
    tape = [user("[S.SPEAK] <user>"), token(Token.START_SPEAKING)]

    def clauses(temperature):
        return {TapePolicy(model, SpeechConfig(temperature=temperature), seed).clause(tape) for seed in range(3)}

    assert TapePolicy(model, SpeechConfig()).decide(tape[:1], LEGAL_IN_LISTEN) in LEGAL_IN_LISTEN
    assert (len(clauses(0)), len(clauses(1))) == (1, 3)
    assert not any(
        mark in clause.text for clause in clauses(1) for mark in model.vocabulary.tokenizer.get_added_vocab()
    )


@pytest.mark.parametrize("minutes", [4, pytest.param(60, marks=pytest.mark.slow)])
def test_a_long_conversation_holds_its_memory_and_its_work_per_step(model, minutes):
    stage = Stage(policy := TapePolicy(model, SpeechConfig(), 0), max_turn_clauses=2)
    stage.policy.clause = lambda tape, write=policy.clause: Clause(f"so {write(tape).text[:9]}", Token.FINISH)
    work, held = [], []
    tracemalloc.start()
    for _ in range(minutes):
        before = policy.cache.computed
        for _ in range(6):
            stage.run("and then what happened?", 4, "yeah", 30, None, None, None)
        assert stage.sound and fault_of(stage.tape) is None
        del stage.settled[: max(n for n, entry in enumerate(stage.settled) if entry == token(Token.CONTINUE_LISTENING))]
        stage.sound = ""
        work.append(policy.cache.computed - before)
        gc.collect()  # also empties the free lists, which tracemalloc counts
        held.append(tracemalloc.get_traced_memory()[0])
        assert policy.cache._cache.get_seq_length() <= 256
    tracemalloc.stop()
    assert np.mean(work[minutes // 2 :]) < 1.3 * np.mean(work[: minutes // 2])
    assert held[-1] < held[0] + 200_000


def test_spans_and_silences_come_in_order_however_the_audio_is_cut(two_turns):
    def found(pieces):
        finder = SpanFinder()
        return [one for piece in np.array_split(two_turns, pieces) for one in finder.push(piece)]

    whole = found(1)
    assert [type(one) for one in whole] == ([Speech] + [Silence] * 5) + ([Speech] + [Silence] * 4)
    assert [one.end for one in whole] == [one.end for one in found(333)]
    assert whole[2].end - whole[1].end == pytest.approx(0.64)


def test_only_an_unsure_stock_phrase_is_dropped(two_turns):
    cases = [("Thank you.", -0.31), ("Thank you.", -0.2), ("A bye-law", -0.1), ("Goodbyes", -2), ("Yes", -2)]
    assert [is_hallucination(*case) for case in cases] == [True, False, False, False, False]
    assert len(load_stt(SpeechConfig(recogniser="openai/whisper-tiny", beams=2))(two_turns[:64000]).split()) > 2


def test_the_three_threads_answer_and_stop_when_told(two_turns):
    said, messages = iter(["why?", "stop"]), []
    reader = PauseReader(lambda _: next(said))
    conversation = Conversation(
        Scripted(), reader, lambda _: np.full(16000 * 4, 0.1, np.float32), SpeechConfig(), messages.append
    )
    heard, spoken = map(np.concatenate, zip(*conversation.hold([two_turns], instant=True), strict=True))
    kinds = [message["type"] for message in messages]
    assert kinds == ["user", "agent", "agent", "first_audio", "agent", "user", "interrupted"]
    assert np.array_equal(heard[: len(two_turns)], two_turns)
    sounding = np.flatnonzero(spoken)[[0, -1]] / 16000
    assert sounding == pytest.approx([messages[3]["time"], messages[-1]["time"]], abs=0.01)
    assert messages[3]["wait_s"] == pytest.approx(0.24, abs=0.09)
    assert agent(REPLY[0]) in conversation.controller.tape


def test_a_failure_on_any_thread_ends_the_conversation(two_turns):
    conversation = Conversation(Scripted(), PauseReader(lambda _: "why?"), lambda _: 1 / 0, SpeechConfig(), print)
    with pytest.raises(ZeroDivisionError):
        list(conversation.hold([two_turns], instant=True))


def chats(path, *dialogues):
    rows = [
        {
            "kind": texts[-1],
            "messages": [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)],
        }
        for texts in dialogues
    ]
    path.write_text(json.dumps(rows))
    return path


def test_both_interruption_protocols(tmp_path):
    # A chunk's last mark is stripped, so the scripted model speaks at a doubled one.
    errors = chats(tmp_path / "a.json", ["Fish fly?? So."], ["Cats bark?? So."], ["Well, why??"], ["Well, fine."])
    cut_in = chats(tmp_path / "b.json", ["Hi.", "So, it", "stop"], ["Hi.", "So, it", "yeah"])
    with chat_endpoint(lambda request: "yes" if "Fish" in request["asked"] or "stop" in request["asked"] else "no") as (
        url,
        _,
    ):
        judge = Judge(JudgeConfig(url=url), tmp_path / "judge.db")
        first, second = (
            protocols.machine_interrupts_user(Scripted(), judge, errors),
            protocols.user_interrupts_machine(Scripted(), judge, cut_in),
        )
        with pytest.raises(TurncueError, match=r"a\.json row 1: needs 3 messages"):
            protocols.user_interrupts_machine(Scripted(), judge, errors)
    assert [first[name] for name in ("mid", "end", "miss", "precision", "f1")] == pytest.approx(
        [0.5, 0.25, 0.25, 0.5, 0.6]
    )
    assert (second["proper_response_rate"], second["yield_rate"], second["proper_response_rate_after_yielding"]) == (
        0.5,
        0.5,
        1,
    )
    assert second["by_kind"] == {"stop": 1, "yeah": 0}


def test_word_by_word_an_interruption_is_judged_at_each_word(tmp_path):
    cut_in, policy = chats(tmp_path / "a.json", ["Hi there.", "So, it", "oh stop that now"]), Scripted("word")
    with chat_endpoint(lambda _: "yes") as (url, _):
        found = protocols.user_interrupts_machine(policy, Judge(JudgeConfig(url=url), tmp_path / "judge.db"), cut_in)
    assert found["yield_rate"] == 1
    assert policy.contexts[2].startswith(
        "<user>Hi [C.LISTEN] <user>there [S.SPEAK] So, [C.SPEAK] it <user>oh [C.SPEAK] <user>stop [S.LISTEN.I] "
        "<user>that [C.LISTEN] <user>now [C.LISTEN] <user><SIL> [S.SPEAK]"
    )


def test_multiple_choice_written_and_spoken(tmp_path, two_turns):
    soundfile.write(tmp_path / "q.wav", two_turns, 16000)
    rows = [{"prompt": "Which?", "reference": letter} for letter in "bAC"] + [{"audio": "q.wav", "reference": "A"}]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    (policy := Scripted()).clauses = iter(["A cat, I say, so B.", "A is right.", "No idea.", "It is D."])
    assert protocols.multiple_choice(policy, lambda: PauseReader(lambda _: "heard"), tmp_path / "q.json") == {
        "accuracy": 0.5,
        "unanswered": 0.25,
    }
    assert policy.contexts[-1].startswith("<user>heard [C.LISTEN] <user>heard [S.SPEAK]")


@pytest.mark.parametrize("bias", [-100, 100])
def test_the_bias_decides_only_whether_it_yields(model, bias):
    tape = [user("Hello."), token(Token.START_SPEAKING), agent("Good"), user("Wait")]
    policy, unbiased = (TapePolicy(model, SpeechConfig(yield_bias=own)) for own in (bias, 0))
    assert (policy.decide(tape, LEGAL_IN_SPEAK) is Token.YIELD) == (bias > 0)
    assert policy.decide(tape[:1], LEGAL_IN_LISTEN) is unbiased.decide(tape[:1], LEGAL_IN_LISTEN)
