"""Networks of the real kinds at the smallest sizes."""

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    PreTrainedTokenizerFast,
    Qwen3ASRConfig,
    Qwen3ASRFeatureExtractor,
    Qwen3ASRForConditionalGeneration,
    Qwen3ASRProcessor,
    WhisperConfig,
    WhisperModel,
)

from turncue.hithink.samples import LABELS
from turncue.turnfsm.model.ablations import predictor_for
from turncue.turnfsm.model.architecture import Architecture, EncoderShape
from turncue.turnfsm.model.network import TurnFSM

WINDOW = 12


def language_model(family="llama", **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"vocab_size": 256, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
    if family != "gpt_neox":
        sizes |= {"num_key_value_heads": 2, "head_dim": 8}
    config = AutoConfig.for_model(family, **sizes | changes)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def turnfsm(encoder="whisper", lm=None, width=32, states="probes"):
    lm = lm or language_model()
    shape = EncoderShape(
        kind=encoder,
        width=width,
        layers=2,
        heads=2,
        feed_forward=4 * width,
        window_steps=3,
        readouts=2,
        readout_width=16,
        convolution_kernel=5,
        vgg_channels=4,
    )
    architecture = Architecture(
        encoder=shape, adapter_width=32, backbone=lm.config.to_dict(), window_steps=WINDOW, states=states
    )
    model = TurnFSM(architecture, predictor=predictor_for(architecture, lm))
    # A new head says almost the same about everything, which would hide a disagreement.
    torch.nn.init.normal_(model.predictor.head.linear.weight, std=0.3)
    return model.eval()


def save_tiny_qwen_asr(folder):
    """A random Qwen3-ASR with its real processor class, on a vocabulary of bytes and a few words."""
    words = ByteLevelBPETokenizer()
    words.train_from_iterator([" ".join(["", *LABELS])] * 2, vocab_size=330, show_progress=False)
    marks = {"audio_token": "<|audio_pad|>", "audio_bos_token": "<|audio_start|>", "audio_eos_token": "<|audio_end|>"}
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words._tokenizer, eos_token="<|end|>", pad_token="<|end|>", extra_special_tokens=marks
    )
    template = (
        "{% for message in messages %}{% for part in message.content %}"
        "{{ part.text if part.type == 'text' else '<|audio_start|><|audio_pad|><|audio_end|>' }}"
        "{% endfor %}<|end|>{% endfor %}"
    )
    Qwen3ASRProcessor(Qwen3ASRFeatureExtractor(), tokenizer, template).save_pretrained(folder)
    audio = {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16, "d_model": 16}
    config = Qwen3ASRConfig(
        audio_config=audio | {"output_dim": 32, "downsample_hidden_size": 4},
        text_config=language_model("qwen3", vocab_size=len(tokenizer)).config.to_dict(),
        audio_token_id=tokenizer.audio_token_id,
        pad_token_id=tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    Qwen3ASRForConditionalGeneration(config).save_pretrained(folder)
    return str(folder)


def save_tiny_models(folder):
    language_model(vocab_size=257).save_pretrained(folder / "lm")
    bytes_only = ByteLevelBPETokenizer()
    bytes_only.train_from_iterator([], vocab_size=256, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bytes_only._tokenizer, eos_token="<|end|>")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}<|end|>{% endfor %}"
    tokenizer.save_pretrained(folder / "lm")
    sizes = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 64}
    sizes |= {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 8, "init_std": 0.1}
    WhisperModel(WhisperConfig(**sizes)).save_pretrained(folder / "whisper")
    return {
        "encoder": {"teacher": str(folder / "whisper")},
        "backbone": {"name": str(folder / "lm")},
        "adapter_width": 32,
    }
