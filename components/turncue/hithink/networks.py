"""Whisper and Qwen3-ASR as one kind of network: it hears audio, is told the playback state, and writes text.

After the transcript comes the end-of-text token, and after that the label, as an ordinary word. No token is new, so
LoRA alone can learn it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoProcessor, Qwen3ASRForConditionalGeneration, WhisperForConditionalGeneration

from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.errors import TurncueError
from turncue.hithink.config import DetectionConfig
from turncue.hithink.samples import LABELS
from turncue.pretrained.loading import config_of
from turncue.pretrained.whisper import whisper_frames
from turncue.training.objective import Batch, Example, collate

_TOKENS_PER_S = 12  # faster than anyone talks
_MELS_PER_S = 100


class Network(nn.Module, ABC):
    MODEL: Any
    LORA_TARGETS: str

    def __init__(self, name: str, detection: DetectionConfig, dtype: Any = "auto") -> None:
        super().__init__()
        self.model, self.processor = self.MODEL.from_pretrained(name, dtype=dtype), AutoProcessor.from_pretrained(name)
        self.detection, self.end = detection, self.processor.tokenizer.eos_token_id
        self.labels = [self.tokens(label.value)[0] for label in LABELS]
        if len(set(self.labels)) < len(LABELS):
            raise TurncueError(f"{name}: its tokenizer begins two of the labels alike")

    @abstractmethod
    def inputs(self, samples: Samples, speaking: bool) -> Example:
        """`mels`, (frames, bands), with their `mask`, and the prompt's `tokens`."""

    @abstractmethod
    def encode(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def decode(self, encoded: Tensor, tokens: Tensor) -> Tensor:
        """The last hidden state of each token."""

    def state(self, speaking: bool) -> str:
        return "speaking" if speaking and self.detection.playback else "listening"

    def tokens(self, text: str) -> list[int]:
        spaced = f" {text}" if text else ""
        return self.processor.tokenizer(spaced, add_special_tokens=False, split_special_tokens=True).input_ids

    def text(self, tokens: Sequence[int]) -> str:
        return self.processor.tokenizer.decode(tokens, skip_special_tokens=True).strip()

    def add_lora(self, rank: int) -> None:
        from peft import LoraConfig, LoraModel

        settings = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=self.LORA_TARGETS)
        # It changes the model in place. Held as an attribute, it would list every weight twice.
        self._merge = LoraModel(self.model, settings, "default").merge_and_unload

    def merge_lora(self) -> None:
        self._merge()
        vars(self.model).pop("peft_config", None)

    @torch.inference_mode()
    def transcribe(self, samples: Samples, speaking: bool, draft: Sequence[int] = ()) -> tuple[list[int], np.ndarray]:
        """The greedy transcript, and the probability of each label.

        Each pass keeps as much of the draft as the model agrees with, and its guesses for the rest are the next draft.
        With the last chunk's transcript as the first, few passes are needed.
        """
        inputs = collate([self.inputs(samples, speaking)])
        batch = {name: tensor.to(self.model.device) for name, tensor in inputs.items()}
        encoded, prompt, head = self.encode(batch), batch["tokens"][0].tolist(), self.model.get_output_embeddings()
        written, guessed = list[int](), [*draft, self.end]
        most = round(_TOKENS_PER_S * (1 + len(samples) / SAMPLE_RATE))
        while True:
            tokens = torch.tensor([[*prompt, *written, *guessed]], device=self.model.device)
            logits = head(self.decode(encoded, tokens)[0, -1 - len(guessed) :])
            if written[-1:] == [self.end]:
                return written[:-1], logits[0, self.labels].float().softmax(-1).cpu().numpy()
            predicted = logits.argmax(-1).tolist()
            for place, token in enumerate(predicted):
                written.append(self.end if len(written) >= most else token)
                is_as_guessed = guessed[place : place + 1] == written[-1:]
                if written[-1] == self.end and is_as_guessed:
                    return written[:-1], logits[place + 1, self.labels].float().softmax(-1).cpu().numpy()
                if not is_as_guessed:
                    break
            guessed = [] if written[-1] == self.end else [*predicted[place + 1 : -1], self.end]


class Whisper(Network):
    """It hears the audio and up to two seconds of silence, not the 30 s that it was made for."""

    MODEL = WhisperForConditionalGeneration
    LORA_TARGETS = r".*\.(q_proj|k_proj|v_proj|out_proj|fc1|fc2)"
    pads_to_30_s = False

    def inputs(self, samples: Samples, speaking: bool) -> Example:
        seconds = 30 if self.pads_to_30_s else len(samples) // SAMPLE_RATE + 2
        mels = self.processor.feature_extractor(samples, sampling_rate=SAMPLE_RATE, max_length=seconds * SAMPLE_RATE)
        marks = ["startofprev", "startoftranscript", self.detection.language, "transcribe", "notimestamps"]
        before, *opening = self.processor.tokenizer.convert_tokens_to_ids([f"<|{mark}|>" for mark in marks])
        if self.end in opening:
            raise TurncueError(f"this Whisper model has no language {self.detection.language}")
        return {
            "mels": torch.from_numpy(mels.input_features[0].T),
            "mask": torch.ones(seconds * _MELS_PER_S),
            "tokens": torch.tensor([before, *self.tokens(self.state(speaking)), *opening]),
        }

    def encode(self, batch: Batch) -> Tensor:
        # A batch's padding is more silence: the quietest value of each row, which is its floor.
        mels, encoder = batch["mels"][:, : int(batch["mask"].sum(1).max())], self.model.model.encoder
        mels = torch.where(batch["mask"][:, : mels.shape[1], None] > 0, mels, mels.amin((1, 2), keepdim=True))
        *_, last = whisper_frames(encoder, mels.to(self.model.dtype).transpose(1, 2))
        return encoder.layer_norm(last)

    def decode(self, encoded: Tensor, tokens: Tensor) -> Tensor:
        return self.model.model.decoder(tokens, encoder_hidden_states=encoded, use_cache=False).last_hidden_state


class Qwen(Network):
    MODEL = Qwen3ASRForConditionalGeneration
    LORA_TARGETS = r".*language_model.*\.(q|k|v|o|gate|up|down)_proj"

    def inputs(self, samples: Samples, speaking: bool) -> Example:
        given = self.processor.apply_transcription_request(
            samples, language=self.detection.language, prompt=self.state(speaking), return_tensors="pt"
        )
        return {"mels": given.input_features[0].T, "mask": given.input_features_mask[0], "tokens": given.input_ids[0]}

    def encode(self, batch: Batch) -> Tensor:
        chunk = 2 * self.model.config.audio_config.n_window
        frames = -(-int(batch["mask"].sum(1).max()) // chunk) * chunk
        mels = batch["mels"][:, :frames].to(self.model.dtype).transpose(1, 2)
        mask = batch["mask"][:, :frames].contiguous()
        return self.model.get_audio_features(mels, mask, return_dict=True).pooler_output

    def decode(self, encoded: Tensor, tokens: Tensor) -> Tensor:
        is_audio = (tokens == self.model.config.audio_token_id)[..., None]
        embedded = self.model.get_input_embeddings()(tokens).masked_scatter(is_audio, encoded)
        return self.model.model.language_model(inputs_embeds=embedded, use_cache=False).last_hidden_state


def family_of(name: str) -> type[Network]:
    families: dict[str, type[Network]] = {"whisper": Whisper, "qwen3_asr": Qwen}
    if (family := families.get(config_of(name).model_type)) is None:
        raise TurncueError(f"{name}: a HiThink model starts from Whisper or Qwen3-ASR")
    return family


def load_network(name: str, detection: DetectionConfig, dtype: Any = "auto") -> Network:
    return family_of(name)(name, detection, dtype)
