from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification, AutoTokenizer, BertConfig, Qwen3Config

from turncue.tape.config import CallConfig, SpeechConfig, TapeEvaluation, TapeFormat, TapeSchedule
from turncue.tape.data.chat_overlaps import with_overlaps
from turncue.tape.data.chats import serialised
from turncue.tape.data.dataset import StoredTape, make_tapes
from turncue.tape.data.dialogues import Message
from turncue.tape.data.recorded import full_stop_marks
from turncue.tape.data.sources import find_parts, sample_dialogues
from turncue.tape.data.spoken_chats import as_spoken, is_taught_backchannel
from turncue.tape.evaluation.scoring import f1_by_token, score
from turncue.tape.format.entries import SILENCE, Kind, Token, agent, fault_of, token, user
from turncue.tape.training.sac import SourceAwareLoss, logit_bias, offsets, tape_setup, weighted_losses
from turncue.tape.training.windows import sources_in, windows, with_random_silences, write_rows
from turncue.tape.vocabulary import Target, Vocabulary, untuned
from turncue.training.objective import collate
from turncue_flows.recipes.recipe import load_recipe

FORM = TapeFormat(window=256, prompt="Say {finish}.")


@pytest.fixture(scope="module")
def lm(tiny_models):
    return tiny_models["backbone"]["name"]


@pytest.fixture(scope="module")
def tapes():
    return [
        t for part in find_parts([sample_dialogues()]) for t in make_tapes(part, CallConfig(), SpeechConfig()).tapes
    ]


@pytest.fixture(scope="module")
def rows(lm, tapes, tmp_path_factory):
    folder, vocabulary, rng = tmp_path_factory.mktemp("windows"), Vocabulary(lm, FORM), np.random.default_rng(0)
    return folder, [
        one for split in ("train", "dev") for one in write_rows(tapes, split, vocabulary, rng, folder / split)
    ]


@pytest.mark.parametrize(("tau", "alpha", "expected"), [(1, 0.6, 1.654630), (0, 0.5, 0.807157)])
def test_the_loss_example(tau, alpha, expected):
    logits = torch.tensor([[0, 2, 0, 0, 1, 0], [0, 1, 0, 0, 0, 2], [1, 0, 2, 0, 0, 0], [0, 0, 0, 1, 0, 3]])
    wanted, added = torch.tensor([4, 5, 2, 5]), offsets(np.array([30, 40, 15, 12, 3]), tau, range(5), 6)
    shifts = torch.stack([added, torch.zeros(6)])
    losses, weights = weighted_losses(logits, wanted, wanted < 5, torch.arange(4) < 2, shifts, alpha)
    assert (losses.sum() / weights.sum()).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("is_call", [True, False])
@pytest.mark.parametrize("cancels", [True, False])
def test_only_with_the_logit_bias_cancelled_are_the_true_odds_the_best(is_call, cancels):
    wanted, logits = torch.tensor([0, 1, 1, 1]), torch.tensor([0.25, 0.75]).log().requires_grad_()
    shifts = torch.stack([torch.zeros(2), logit_bias(0.8, [0], 2) if cancels else torch.zeros(2)])
    weighted_losses(logits.expand(4, 2), wanted, wanted == 0, torch.full([4], is_call), shifts, 0.8)[0].sum().backward()
    assert (logits.grad.abs().max() < 1e-5) == cancels


def test_new_tokens_start_at_the_mean_of_their_pieces(lm):
    (model, vocabulary), before = untuned(lm, FORM), AutoModelForCausalLM.from_pretrained(lm)
    pieces = AutoTokenizer.from_pretrained(lm).encode("[S.LISTEN.INTERRUPT]", add_special_tokens=False)
    for side in ("get_input_embeddings", "get_output_embeddings"):
        new, old = (getattr(one, side)().weight for one in (model, before))
        torch.testing.assert_close(new[vocabulary.transitions[Token.YIELD]], old[pieces].mean(0))
    assert vocabulary.transitions[Token.FINISH] in vocabulary.prompt


def test_text_that_spells_a_token_stays_text(lm):
    vocabulary, text = Vocabulary(lm, FORM), "[S.SPEAK] <user><SIL> <|end|>"
    tokens, targets = vocabulary.encode([user(text), token(Token.START_SPEAKING), agent(text)]).T
    marks = [one for one in tokens if one in vocabulary.tokenizer.get_added_vocab().values()]
    assert marks == [vocabulary.user, vocabulary.transitions[Token.START_SPEAKING]]
    assert targets.tolist() == [Target.NONE] * (1 + len(text)) + [Target.TRANSITION] + [Target.RESPONSE] * len(text)
    assert vocabulary.tokenizer.decode(tokens[targets == Target.RESPONSE]) == text


@pytest.mark.parametrize("length", [1, 200, 1000, 1001])
def test_windows_cover_a_tape(lm, length):
    vocabulary = Vocabulary(lm, FORM)
    found = list(windows(np.column_stack([1000 + np.arange(length), np.ones(length, int)]), vocabulary))
    assert all(len(one) <= FORM.window and one[-1].tolist() == [vocabulary.end, Target.NONE] for one in found)
    assert {int(one) for window in found for one in window[window[:, 1] > 0, 0]} == set(range(1000, 1000 + length))


def test_random_silences_keep_a_tape_valid(tapes):
    noisy = [with_random_silences(tape, np.random.default_rng(seed)) for seed, tape in enumerate(tapes)]
    assert not any(map(fault_of, noisy))
    assert sum(one.count(SILENCE) for one in noisy) > sum(tape.entries.count(SILENCE) for tape in tapes) + 60


@pytest.mark.parametrize("share", [0.2, 1])
def test_overlaps_in_chats_keep_the_tape_valid_and_every_word_of_the_users(tapes, share):
    chats, rng = [tape.entries for tape in tapes if tape.origin == "chat"], np.random.default_rng(0)
    assert [with_overlaps(chat, 0, rng) for chat in chats] == chats
    overlapped = [with_overlaps(chat, share, rng) for chat in chats]
    assert not any(map(fault_of, overlapped))
    assert any(token(Token.YIELD) in tape for tape in overlapped)
    for before, after in zip(chats, overlapped, strict=True):
        heard = " ".join(entry.text for entry in after if entry.kind is Kind.USER).lower()
        assert all(entry.text.lower() in heard for entry in before if entry.kind is Kind.USER)


@pytest.mark.parametrize("share", [0.2, 1])
def test_spoken_chats_are_valid_and_yield_at_the_first_word_that_is_no_acknowledgement(tapes, share):
    chats, rng, decisions = [tape.entries for tape in tapes if tape.origin == "chat"], np.random.default_rng(0), set()
    for tape in (as_spoken(chat, share, rng) for chat in chats):
        assert fault_of(tape) is None
        over = []
        for entry, after in pairwise(tape):
            assert entry.kind is not Kind.USER or " " not in entry.text
            if entry.kind is Kind.USER and after.text in (Token.CONTINUE_SPEAKING, Token.YIELD):
                over.append(entry.text)
                decisions.add(after.text)
                # An earlier acknowledgement in the same turn changes nothing.
                assert is_taught_backchannel(" ".join(over), may_go_on=True) == (after.text != Token.YIELD)
            elif entry == token(Token.START_SPEAKING):
                over = []
    assert len(decisions) == 2


def test_word_by_word_chats_are_only_cut_apart_outside_training(lm, tmp_path):
    form = FORM.model_copy(update={"perception": "word", "chat_overlaps": 1})
    vocabulary = Vocabulary(lm, form)
    chat = StoredTape("1", "chats", "chat", serialised([Message(True, "Hi. Is it cold?"), Message(False, "It is.")]))
    (rows,) = write_rows([chat], "test", vocabulary, np.random.default_rng(0), tmp_path / "test")
    assert vocabulary.tokenizer.decode(np.load(tmp_path / rows.file)[0, len(vocabulary.prompt) :, 0]).startswith(
        "<user> Hi,[C.LISTEN]<user> Is[C.LISTEN]<user> it[C.LISTEN]<user> cold?[S.SPEAK]It is.[S.LISTEN.NATURAL]"
    )


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_the_mixture_is_by_tokens(lm, rows, share):
    _, train, _ = tape_setup(lm, FORM, *rows, TapeSchedule(tokens=256 * 100, call_share=share))
    assert sum(bool(train.make(index, None)["is_call"]) for index in range(len(train.lengths))) == 100 * share
    assert len(train.lengths) == 100
    assert (train.transitions[-1] > 0) == (share > 0)  # only calls have interruptions


def test_without_sac_the_loss_is_the_models_own_and_training_raises_f1(lm, rows):
    objective, train, dev = tape_setup(lm, FORM, *rows, TapeSchedule(tau=0, alpha=0.5))
    batch = collate([train.make(index, None) for index in (0, 1, -2, -1)])
    own = objective.model(batch["tokens"], labels=batch["tokens"].masked_fill(batch["targets"] == 0, -100)).loss
    torch.testing.assert_close(objective.train()(batch).mean(), own)
    tallies = objective.eval()(collate([dev.make(index, None) for index in (0, -1)]))
    assert objective.summarise(tallies.detach().mean(0).numpy()).keys() == {"dev_loss", "transition_recall"}
    assert not objective.may_be_best({"transition_recall": 0.2})

    def scores():
        limits = TapeEvaluation(max_call_tokens=2000, max_chat_tokens=2000)
        found = score(objective.model, Vocabulary(lm, FORM), sources_in(*rows, "dev"), limits)
        return found["turn_taking_f1"]["value"], found["response_loss"]["value"]

    before, optimizer, rng = scores(), torch.optim.Adam(objective.train().parameters(), 1e-2), np.random.default_rng(0)
    for _ in range(60):
        optimizer.zero_grad()
        objective(
            collate([train.make(index, None) for index in rng.integers(len(train.lengths), size=4)])
        ).mean().backward()
        optimizer.step()
    f1, loss = scores()
    assert f1 > before[0] + 0.15 and loss < before[1] - 1


def test_f1_counts_text_as_a_wrong_answer_but_not_as_a_class():
    confusion = np.zeros((6, 6), int)
    confusion[0, 0], confusion[0, 5], confusion[5, 0], confusion[5, 5], confusion[1, 0] = 6, 1, 2, 99, 1
    assert f1_by_token(confusion).tolist() == [0.75, 0, 0, 0, 0]


def test_a_full_stop_model_marks_every_word(lm, tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 2048}
    model = AutoModelForTokenClassification.from_config(BertConfig(vocab_size=300, id2label={0: "0", 1: ","}, **sizes))
    model.classifier.bias.data[1] = 9
    model.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(lm).save_pretrained(tmp_path)
    assert full_stop_marks(["so", "then"] * 100, str(tmp_path)) == [","] * 200


def test_the_papers_model_builds_on_the_meta_device(lm):
    """The configuration has the published sizes of Qwen3-4B."""
    recipe = load_recipe("tape-4b")
    train, sizes = recipe.train, {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    assert (recipe.model, recipe.tape.window, recipe.compute.precision) == ("Qwen/Qwen3-4B", 1024, "bf16")
    assert (train.learning_rate, train.batch_size, train.max_steps, train.alpha, train.tau) == (1e-5, 256, 300, 0.6, 1)
    assert train.epochs * train.tokens / 1024 / train.batch_size >= train.max_steps
    config = Qwen3Config(
        vocab_size=151936,
        hidden_size=2560,
        intermediate_size=9728,
        num_hidden_layers=36,
        tie_word_embeddings=True,
        **sizes,
    )
    vocabulary = Vocabulary(lm, recipe.tape)
    with torch.device("meta"):
        model = vocabulary.extend(AutoModelForCausalLM.from_config(config))
    objective = SourceAwareLoss(model, list(vocabulary.transitions.values()), np.ones(5), train, 3)
    assert sum(weight.numel() for weight in objective.trainable().values()) == 4_022_468_096
