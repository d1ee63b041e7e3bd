"""The paper's comparison of DialoFlow with a flat model, and its ablations."""
