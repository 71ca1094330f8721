# Kim et al.'s settings for Gowalla. For Amazon-Book: flatness 10, degree_power 0.
split: {method: random}
model: {name: spectral, order: 8, flatness: 1.5, rank: 512, ideal_weight: 0.2, degree_power: 0.4, damping: 0, item_damping: 0}
