description: A whole model in one run, from pretrained models and the corpora that the model card lists.
extends: callers
start_from: null
data:
  sources:
    librispeech*: {role: holds, teacher: false}
    common_voice_en: {copies: 2}
    speechocean762: {use: held_out}
    an4: {use: held_out}
    coffee_orders: {use: test}
scenes: {overlap_hours: 8}
model:
  backbone: {layers: 1, feed_forward: 512}
encoder:
  epochs: 2
  max_steps: 5500
  batch_size: 4
  learning_rate: 6.0e-4
  teacher_weight: 0
  pause_weights: &pause_weights
    synthetic-*-dictation: 0.4
    synthetic*: 0.15
    getgoing: 0.6
    commands: 0
    acted_replies: 0
    common_voice_multilingual: 0.3
    # Its clips hold the ends of sentences, unmarked.
    librispeech*: 0
  pauses_count_after_s: {synthetic*: 0.6}
  cue_weight: 0.08
  checkpoint_steps: 500
  dev_examples: 32
align: {epochs: 1, max_steps: 600, batch_size: 8, learning_rate: 1.0e-3, languages: [en], checkpoint_steps: 500, dev_examples: 256}
train: {epochs: 2, learning_rate: 6.0e-4, pause_weights: *pause_weights, dev_examples: 128}
