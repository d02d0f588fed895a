"""Models and pipelines as summaries and pictures."""
