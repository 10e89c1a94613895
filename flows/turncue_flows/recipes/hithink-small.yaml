kind: hithink
description: HiThink's audio language model on Whisper, from transcribed turns, on two cores.
data:
  sources:
    librispeech*: {role: holds}  # its clips end at arbitrary pauses
    "*impulse_response*": {role: impulse_response}
label: {aligner: openai/whisper-tiny}
samples: {truncations: 2, max_alike: 40}
model: {name: openai/whisper-tiny, lora_rank: 32}
train:
  epochs: 2
  max_steps: 900
  batch_size: 8
  learning_rate: 1.0e-3
  label_weight: 4
  noisy_share: 0.6
  checkpoint_steps: 300
evaluate: {max_test_rows: 300}
