# A chip classifier for `rsx extract waste`, from a sample set.
task: waste
data:
  train: chips
