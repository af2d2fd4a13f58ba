"""Updates of mixture weights, one module or package per prior."""
