# Peng et al.'s settings for MovieLens 100K, as far as they apply: recpipe trains with Adam, so their SGD rate and
# batch size are left out. For MovieLens 1M: rank 300, rough_rank 30, dropout 0.5, loss adaptive, epochs 90.
split: {method: random}
model:
  name: gde
  dim: 64
  features: both
  rank: 188
  rough_rank: 2
  damping: 0
  beta: 1.5  # about their 4: recpipe measures eigenvalues against the second largest, not the largest
  dropout: 0.2
  loss: bpr
  regularisation: 0.01
  shrinkage: 0
  epochs: 50
  user_balance: 1
  popularity_power: 0
