# A GAN for one label of a sample set: gradient penalty, augmentation and an averaged generator.
task: gan
data:
  train: chips
