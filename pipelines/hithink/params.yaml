# The recipe that `dvc repro` runs. Change it here, or with `dvc exp run -S KEY=VALUE`.
name: hithink-small
kind: hithink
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
  paths: [../../components/turncue/corpus/sample_corpus]
  corrections: null
  sources:
    librispeech*:
      role: holds
    '*impulse_response*':
      role: impulse_response
  user_channel: null
  dev_share: 0.1
  test_share: 0.1
  max_bad_share: 0.25
label:
  teacher: []
  whisper: openai/whisper-base
  padding_stride: 16
  aligner: openai/whisper-tiny
intent:
  judge:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    url: null
    concurrency: 8
    retries: 5
    timeout_s: 120.0
  scorer: HuggingFaceTB/SmolLM2-135M-Instruct
  complete_above: 0.25
  incomplete_below: 0.01
samples:
  truncations: 2
  noise_clip_s: [0.5, 4.0]
  max_alike: 40
model:
  name: openai/whisper-tiny
  lora_rank: 32
  hearing:
    language: en
    max_audio_s: 28.0
    playback: true
    stop_on: prefix
train:
  epochs: 2.0
  max_steps: 900
  batch_size: 8
  micro_batch_size: null
  learning_rate: 0.001
  warmup_share: 0.05
  weight_decay: 0.01
  checkpoint_steps: 300
  dev_examples: 64
  patience: null
  label_weight: 4.0
  noisy_share: 0.6
evaluate:
  max_test_rows: 300
gate:
  min_label_accuracy: 0.5
