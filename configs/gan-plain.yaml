# The plain WGAN that the study compares itself with.
task: gan
data:
  train: chips
model: {network: plain}
game: {learning_rate: 5.0e-5, critic_steps: 5, clip: 0.01, penalty: 0, augment: 0, average_steps: 0}
cslbp: {weight: 0}
