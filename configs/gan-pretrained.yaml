# The default GAN, pre-trained on UC Merced and then moved to the chips of a sample set.
task: gan
data:
  train: chips
pretrain:
  steps: 3000
  chips: ucmerced
  mix:
    - {labels: [forest, chaparral], weight: 2}
    - {labels: [freeway, intersection], weight: 1}
    - {labels: [golfcourse, baseballdiamond], weight: 2}
    - {labels: [buildings, denseresidential, mediumresidential, sparseresidential], weight: 5}
