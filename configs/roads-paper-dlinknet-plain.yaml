# Sun et al. (CVPR 2019): D-LinkNet with the plain 3×3 decoder, on RGB and the GPS layers.
# Give data.train.imagery, data.train.traces and data.train.labels. Leave an input out to do without.
task: roads
model:
  network: dlinknet
  line_filters: false
  encoder: resnet34.a1_in1k
traces:
  imagery_alone: 0
  traces_alone: 0
  simulated: 0
  road_width_m: 7
