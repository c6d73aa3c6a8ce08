# Sat2Graph on the City-scale benchmark, with its split. Run it in the folder of region_N_sat.png.
# docs/published-benchmarks.md has the commands that score it.
task: roads
data:
  train:
    imagery: region_*[0-7]_sat.png
    labels: region_*_refine_gt_graph.p
    pixel_size_m: 1
  val:
    imagery: region_*[13579]8_sat.png
    labels: region_*_refine_gt_graph.p
    pixel_size_m: 1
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
