"""SAT: Chen et al., Learning on Attribute-Missing Graphs (TPAMI 2022)."""
