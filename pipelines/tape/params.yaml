# The recipe that `dvc repro` runs. Change it here, or with `dvc exp run -S KEY=VALUE`.
name: tape-small
kind: tape
seed: 0
storage: null
cache_days: 14.0
data_workers: null
check_room: true
compute:
  device: auto
  workers: 1
  threads: null
  zero_stage: 0
  precision: auto
  offload: none
  max_failures: 2
data:
  paths: [../../components/turncue/tape/data/sample]
  corrections: null
  sources: {}
  user_channel: null
  dev_share: 0.1
  test_share: 0.2
  max_bad_share: 0.25
calls:
  max_word_error_rate: 0.3
  punctuator: null
  learn_punctuator: true
  trim_slight_overlaps: false
rewrite: null
model: HuggingFaceTB/SmolLM2-135M-Instruct
tape:
  spelling: long
  perception: word
  prompt: Write a voice assistant's tape.
  window: 256
  chat_overlaps: 0.45
speech:
  recogniser: openai/whisper-base
  language: en
  beams: 1
  voice: en_US-ljspeech-medium
  temperature: 0.5
  top_p: 0.95
  yield_bias: 1.6
  look_ahead: 2
  max_turn_clauses: 24
train:
  epochs: 1.0
  max_steps: null
  batch_size: 2
  micro_batch_size: null
  learning_rate: 0.0005
  warmup_share: 0.05
  weight_decay: 0.01
  checkpoint_steps: 50
  dev_examples: 8
  patience: null
  tokens: 100000
  max_repeats: 10.0
  call_share: 0.33
  source_weights: {}
  alpha: 0.7
  tau: 0.25
  cancel_leaning: true
  min_transition_recall: 0.25
evaluate:
  max_call_tokens: 30000
  max_chat_tokens: 5000
  max_untuned_call_tokens: 2000
gate:
  min_turn_taking_f1: 0.3
