description: Every stage from pretrained models, in a few minutes on two cores. It shows the path, not a good model.
ship: false
data: {dev_share: 0.1, test_share: 0.3}
scenes:  # mild, since minutes of training cannot learn every trick
  copies: 4
  snr_db: [15, 45]
  pitch: [0.92, 1.08]
  tempo: [0.9, 1.1]
  sound_share: 0.08
  fragment_share: 0
  hesitation_share: 0
  echo_share: 0
  overlap_hours: 0
model:
  encoder: {layers: 2, readouts: 1}
  backbone: {layers: 2, feed_forward: 256}
encoder: {epochs: 2, max_steps: 300, batch_size: 4, learning_rate: 1.0e-3, checkpoint_steps: 100, dev_examples: 16}
align: {epochs: 2, max_steps: 200, batch_size: 8, learning_rate: 2.0e-3, checkpoint_steps: 100}
train: {epochs: 2, max_steps: 300, batch_size: 2, feature_dropout: 0.3, checkpoint_steps: 100, dev_examples: 16}
