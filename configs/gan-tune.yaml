# For `rsx tune`: search the weight of the CS-LBP term and the strength of the augmentation.
task: gan
data:
  train: chips
tune:
  spaces: [cslbp, augment]
  trials: 12
