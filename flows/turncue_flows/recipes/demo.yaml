description: Every stage from pretrained models, in a few minutes on two cores. It shows the path, not a good model.
data: {dev_share: 0.15, test_share: 0.2}
scenes: {copies: 3, snr_db: [15, 45]}
model:
  encoder: {layers: 2, readouts: 1}
  backbone: {layers: 2, feed_forward: 256}
encoder: {epochs: 3, max_steps: 400, batch_size: 4, learning_rate: 1.0e-3, dev_examples: 16}
align: {epochs: 3, batch_size: 8, learning_rate: 2.0e-3}
train: {epochs: 5, max_steps: 600, batch_size: 2, learning_rate: 1.0e-3, dev_examples: 16}
