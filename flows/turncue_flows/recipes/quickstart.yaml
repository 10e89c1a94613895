description: Fine-tunes the bundled model on your data, or on the sample corpus.
start_from: bundled
data:
  sources:
    librispeech*: {role: holds}  # its clips end at arbitrary pauses
    "*impulse_response*": {role: impulse_response}
label: {aligner: openai/whisper-base}
scenes: {copies: 2}
train: {epochs: 2, max_steps: 2000, batch_size: 8, learning_rate: 1.0e-4}
