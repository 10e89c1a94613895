description: The TurnFSM paper's sizes and hyper-parameters, on 16 GPUs.
compute: {device: cuda, workers: 16, zero_stage: 3, precision: bf16}
scenes: {copies: 1}
model:
  # The paper gives the front end and the number of layers. The widths and windows are ours.
  encoder:
    kind: conformer
    teacher: openai/whisper-small
    layers: 6
    width: 512
    heads: 8
    feed_forward: 2048
    window_steps: 32
    readouts: 1
  adapter_width: 2048
  backbone: {name: Qwen/Qwen2.5-7B-Instruct}
  window_steps: 375
encoder: {epochs: 2, batch_size: 256, crop_steps: 200, learning_rate: 1.0e-3, checkpoint_steps: 2000, dev_examples: 1024}
align: {epochs: 2, batch_size: 256, micro_batch_size: 4, learning_rate: 6.0e-5, checkpoint_steps: 2000, dev_examples: 1024}
train: {epochs: 4, batch_size: 64, micro_batch_size: 1, learning_rate: 2.0e-5, checkpoint_steps: 2000, dev_examples: 1024}
export: bfloat16
