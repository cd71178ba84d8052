"""API-GNN: Zhou et al., World Wide Web 25(1), 2022.

The equations are rebuilt from the paper's prose; docs/api-gnn.md lists them. σ is ELU, and
att(u, v) = LeakyReLU(aᵀ[Wu ‖ Wv]), in which aᵀW is one vector for u and one for v.
"""
