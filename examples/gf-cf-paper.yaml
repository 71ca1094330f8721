# Shen et al.'s settings for Gowalla and Yelp2018. For Amazon-Book: rank 0.
split: {method: random}
model: {name: spectral, variant: gf-cf, rank: 256, ideal_weight: 0.3, damping: 0, item_damping: 0}
