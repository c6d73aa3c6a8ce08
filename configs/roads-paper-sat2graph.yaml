# He et al. (ECCV 2020): the graph-tensor encoding at 1 m, with its losses, sampling and decoder.
# Give data.train.imagery and data.train.labels, which must be centrelines. It needs long training.
task: roads
model:
  encoder: dla34
  pretrained: false
  gte: true
crops:
  size_px: 352
  hard_share: 0.6
loss:
  bce: 0.1
  dice: 0
optimiser:
  learning_rate: 0.001
decoder:
  method: gte
  threshold: 0.05
  spur_m: 50
  island_m: 200
  sure: 0.99
  faint: 0
  junction_m: 0
train:
  steps: 300000
  batch_size: 2
  checkpoint_steps: 5000
