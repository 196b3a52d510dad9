"""Two measurements on SigLIP's published weights. docs/metrics.md reports them."""
