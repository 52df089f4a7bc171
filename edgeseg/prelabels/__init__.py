"""Pre-labels: predicted masks as files that a labeling tool opens for correction."""
