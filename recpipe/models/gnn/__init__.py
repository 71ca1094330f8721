"""GraphSAGE, GCN, GAT and GIN."""
