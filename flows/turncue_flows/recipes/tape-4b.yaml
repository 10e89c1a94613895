kind: tape
description: The dialogue tape paper's model and token-matched mixture, on 4 GPUs.
compute: {device: cuda, workers: 4, zero_stage: 3, precision: bf16}
data:
  dev_share: 0.1
  test_share: 0.2
  sources:
    fisher*: {dev_share: 0.025}
calls: {punctuator: oliverguhr/fullstop-punctuation-multilang-large}
rewrite: {model: Qwen/Qwen3-32B}  # set rewrite.url to a server that holds it
model: Qwen/Qwen3-4B
tape: {window: 1024, perception: pause}  # the paper also trains with word
speech: {recogniser: openai/whisper-large-v3-turbo, beams: 5}
train:
  tokens: 1345000
  source_weights: {fisher*: 4}
  epochs: 60  # max_steps or patience ends it first
  max_steps: 300
  batch_size: 256
  micro_batch_size: 4
  learning_rate: 1.0e-5
  warmup_share: 0.03
  weight_decay: 0.01
  checkpoint_steps: 15
  patience: 6
  dev_examples: 256
