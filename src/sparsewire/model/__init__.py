"""Model archives: packaging, loading, probing and scoring."""
