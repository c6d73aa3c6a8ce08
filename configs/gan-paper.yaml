# The study's WGAN: clipped weights, CS-LBP codes in the generator's loss, and pre-training.
# `pretrain=null` trains on the chips alone.
task: gan
data:
  train: chips
model: {network: paper}
game: {learning_rate: 5.0e-5, critic_steps: 5, clip: 0.01, penalty: 0, augment: 0, average_steps: 0}
cslbp: {weight: 1, compare: codes}
pretrain:
  steps: 3000
  chips: ucmerced
  mix:
    - {labels: [forest, chaparral], weight: 2}
    - {labels: [freeway, intersection], weight: 1}
    - {labels: [golfcourse, baseballdiamond], weight: 2}
    - {labels: [buildings, denseresidential, mediumresidential, sparseresidential], weight: 5}
