# Chen et al.'s settings for Gowalla. For Amazon-Book: layers 4, learning_rate 0.001, batch_size 614400.
split: {method: random}
model:
  name: lr-gccf
  layers: 3
  init: random
  loss: bpr
  negatives: 5
  regularisation: 0.01
  learning_rate: 0.005
  batch_size: 1048576
  epochs: 350
  user_balance: 0
  popularity_power: 0
