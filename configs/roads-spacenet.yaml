# Sat2Graph on SpaceNet 3. Run it in the folder of the four cities, with the test tiles moved out.
# Each city is a source, and so has its own stretch. See docs/published-benchmarks.md.
task: roads
data:
  train:
    - imagery: AOI_2_Vegas/PS-RGB
      labels: AOI_2_Vegas/geojson_roads
    - imagery: AOI_3_Paris/PS-RGB
      labels: AOI_3_Paris/geojson_roads
    - imagery: AOI_4_Shanghai/PS-RGB
      labels: AOI_4_Shanghai/geojson_roads
    - imagery: AOI_5_Khartoum/PS-RGB
      labels: AOI_5_Khartoum/geojson_roads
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
  spur_m: 25
  island_m: 100
  sure: 0.99
  faint: 0
  junction_m: 0
train:
  steps: 300000
  batch_size: 2
  checkpoint_steps: 5000
