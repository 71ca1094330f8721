# GraphKGA: KNN imputation, GraphSAGE, then genetic k-means and its rating correction.
#   recpipe run ratings.csv --config examples/graphkga.yaml
# `--model graphkga` selects the same method, with the default task and split.
task: rating
split: {method: random}  # as the MovieLens benchmarks are split; on a dated log, prefer the default
impute: {method: knn}
model: {name: sage}  # or gcn, gat, gin
cluster: {method: genetic, clusters: 16}
export: {by_cluster: true}  # each list is drawn from the item segments that suit the user's segment
