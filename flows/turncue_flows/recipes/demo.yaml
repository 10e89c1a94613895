description: Every stage from pretrained models, in a few minutes on two cores. It shows the path, not a good model.
data: {dev_share: 0.15, test_share: 0.2}
scenes: {copies: 4}
model:
  encoder: {layers: 2, readouts: 1}
  backbone: {layers: 2, feed_forward: 512}
encoder: {epochs: 1, max_steps: 150, batch_size: 4, learning_rate: 2.0e-3}
align: {epochs: 1, batch_size: 8, learning_rate: 2.0e-3}
train: {epochs: 6, batch_size: 4, learning_rate: 1.0e-3}
