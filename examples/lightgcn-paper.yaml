# He et al.'s settings. Every step propagates the whole graph, so at this batch size it takes hours on a CPU.
split: {method: random}
model:
  name: lightgcn
  layers: 3
  init: random
  loss: bpr
  regularisation: 0.00005  # their 1e-4, which multiplies half the squared norm
  learning_rate: 0.001
  batch_size: 2048
  epochs: 1000
  user_balance: 0
  popularity_power: 0
