kind: hithink
description: The HiThink Turn paper's model and hyper-parameters, on 8 GPUs.
compute: {device: cuda, workers: 8, zero_stage: 2, precision: bf16}
label: {aligner: openai/whisper-small}
model: {name: Qwen/Qwen3-ASR-1.7B-hf, lora_rank: 32}
train:
  epochs: 2
  batch_size: 1024
  micro_batch_size: 32
  learning_rate: 1.0e-5
  warmup_share: 0.05
  checkpoint_steps: 500
  dev_examples: 1024
